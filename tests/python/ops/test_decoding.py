"""What a language model's step needs of the kernels: it pays for the filled part of its cache, and
holds each weight once."""

import ctypes
import mmap

import pytest
import torch
from torch.nn import functional

import opmux

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
SLOTS, HEADS, WIDTH = 1 << 16, 2, 64


@pytest.fixture(scope="module")
def simd():
    return opmux.Runtime(backends=["simd", "portable"], threads=3)


def assert_close(result, expected):
    """`expected` is in float64, and of the order of 1."""
    result = torch.from_dlpack(result)
    tolerance = 2 * torch.finfo(result.dtype).eps if result.itemsize == 2 else 1e-5
    torch.testing.assert_close(result.double(), expected, rtol=tolerance, atol=tolerance)


class Cache:
    """Zeros of shape [1, HEADS, SLOTS, WIDTH], whose pages are made only when they are touched."""

    def __init__(self, dtype):
        self.memory = mmap.mmap(-1, SLOTS * HEADS * WIDTH * dtype.itemsize)
        self.memory.madvise(mmap.MADV_NOHUGEPAGE)
        self.tensor = torch.frombuffer(self.memory, dtype=dtype).view(1, SLOTS, HEADS, WIDTH)
        self.tensor = self.tensor.transpose(1, 2)

    def touched_share(self):
        pages = (ctypes.c_ubyte * (len(self.memory) // mmap.PAGESIZE))()
        start, size = ctypes.c_void_p(self.tensor.data_ptr()), ctypes.c_size_t(len(self.memory))
        assert ctypes.CDLL(None).mincore(start, size, pages) == 0
        return sum(page & 1 for page in pages) / len(pages)


@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize(
    ("dtype", "hidden"),
    [
        *((dtype, hidden) for dtype in DTYPES for hidden in (False, -torch.inf)),
        *((dtype, torch.finfo(dtype).min) for dtype in DTYPES if dtype != torch.float16),
    ],
)
def test_attention_touches_only_the_keys_that_its_mask_admits(simd, dtype, hidden, queries):
    filled = slice(1001, 1400)
    keys, values = Cache(dtype), Cache(dtype)
    for cache in (keys, values):
        cache.tensor[:, :, filled].normal_()
    shown = torch.zeros(1, 1, queries, SLOTS, dtype=torch.bool)
    shown[..., filled] = torch.ones(queries, 399).tril(399 - queries).bool()
    mask = shown if hidden is False else (~shown).to(dtype).masked_fill_(~shown, hidden)
    query = torch.randn(1, 3 * HEADS, queries, WIDTH).to(dtype)
    result = simd.call(
        "scaled_dot_product_attention", query, keys.tensor, values.tensor, mask, enable_gqa=True
    )
    assert max(keys.touched_share(), values.touched_share()) < 0.01
    parts = (cache.tensor[:, :, filled].double() for cache in (keys, values))
    expected = functional.scaled_dot_product_attention(
        query.double(), *parts, shown[..., filled], enable_gqa=True
    )
    assert_close(result, expected)


def test_a_score_can_make_up_for_the_lowest_float16(simd):
    query, key = torch.tensor([[300.0]]).half(), torch.tensor([[0.0], [300]]).half()
    mask = torch.tensor([[0, torch.finfo(torch.half).min]]).half()
    assert simd.call("scaled_dot_product_attention", query, key, key, mask).tolist() == [[300]]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("heads", "group", "queries", "width"),
    [(1, 1, 1, 64), (2, 7, 1, 80), (1, 3, 4, 32), (2, 4, 5, 16), (1, 14, 24, 20)],
)
def test_threads_share_the_keys_of_grouped_heads(simd, dtype, heads, group, queries, width):
    """The later keys have larger scores, so each thread's part has a scale of its own."""
    slots = 1203
    query = torch.randn(1, heads * group, queries, width).to(dtype)
    key = (torch.randn(1, heads, slots, width) * torch.linspace(0.5, 2, slots)[:, None]).to(dtype)
    value = torch.randn(1, heads, slots, width).to(dtype)
    shown = torch.ones(queries, slots).tril(1000).triu(3).bool()
    first_third = shown & (torch.arange(slots) < 300) | (torch.arange(slots) == slots - 1)
    by_head = torch.randn(heads * group, queries, slots).masked_fill(~shown, -torch.inf).to(dtype)
    for mask in (None, shown, first_third, by_head[0], by_head):
        result = simd.call("scaled_dot_product_attention", query, key, value, mask, enable_gqa=True)
        if mask is not None and mask.is_floating_point():
            mask = mask.double()
        expected = functional.scaled_dot_product_attention(
            query.double(), key.double(), value.double(), mask, enable_gqa=True
        )
        assert_close(result, expected)


def test_a_query_under_a_finite_mask_weighs_all_keys_when_threads_share_them(simd):
    query, key, value = torch.randn(1, 2, 2, 64), *torch.randn(2, 1, 1, 3000, 64)
    mask = torch.full((2, 3000), torch.finfo(torch.float32).min)
    mask[0, :2000] = 0
    result = simd.call("scaled_dot_product_attention", query, key, value, mask, enable_gqa=True)
    expected = functional.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)
    assert_close(result, expected.double())


@pytest.mark.parametrize("shape", [(900, 700), (90_000, 3), (90_000, 1)])
@pytest.mark.parametrize("dim", [0, 1])
def test_the_last_of_equal_indices_wins(simd, shape, dim):
    source = torch.randn(shape) if dim == 0 else torch.randn(shape).t().contiguous()
    index = torch.randint(50, (source.shape[dim],))
    last = torch.tensor([(index == place).nonzero().max() for place in range(50)])
    expected = source.index_select(dim, last)
    spread = index.unsqueeze(1 - dim).expand(source.shape)
    calls = {
        "index_copy": (dim, index, source),
        "scatter.src": (dim, spread.contiguous(), source),
        "index_put": ([None] * dim + [index - 50], source),
    }
    for op, args in calls.items():
        result = simd.call(f"aten::{op}", torch.zeros_like(expected), *args)
        assert torch.equal(torch.from_dlpack(result), expected), op


PLACES = torch.tensor([7, 5000])
UPDATES = {
    "index_copy_": lambda cache, new: (cache, 2, PLACES, new),
    "index_put_": lambda cache, new: (cache, [None, None, PLACES], new),
    "scatter_.src": lambda cache, new: (cache, 2, PLACES[:, None].expand(new.shape), new),
    "copy_": lambda cache, new: (cache[:, :, 7:5001:4993], new),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("op", UPDATES)
def test_an_update_in_place_touches_only_what_it_writes(op, dtype, runtime, portable):
    for rt in (runtime, portable):
        cache, new = Cache(dtype), torch.randn(1, HEADS, 2, WIDTH).to(dtype)
        rt.call(f"aten::{op}", *UPDATES[op](cache.tensor, new))
        assert cache.touched_share() < 0.01
        assert torch.equal(cache.tensor[:, :, PLACES], new)


def test_an_update_reads_its_source_and_index_before_it_overwrites_them(simd):
    order = torch.randperm(40)
    expected = torch.arange(40)
    for op, arguments in (
        ("scatter_.src", lambda x: (0, x, x)),
        ("index_put_", lambda x: ([x], x)),
    ):
        x = order.clone()
        simd.call(f"aten::{op}", x, *arguments(x))
        assert torch.equal(x, expected), op


@pytest.mark.parametrize("first_rows", [1, 40])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_number_of_rows_reads_one_packed_weight(simd, dtype, first_rows):
    """The weight is large enough to be packed in several slabs. It is then wiped, so that reading
    it again, or packing it again, would give zeros."""
    depth = 701
    weight = (torch.rand((17 << 20) // depth // dtype.itemsize, depth) - 0.5).div_(8).to(dtype)
    x = torch.randn(40, depth).to(dtype)
    expected = functional.linear(x.double(), weight.double())
    marked = simd.constant(weight)
    simd.call("opmux::fused_linear", x[:first_rows], marked)
    weight.zero_()
    for rows in (1, 2, 3, 7, 13, 40):
        assert_close(simd.call("opmux::fused_linear", x[:rows], marked), expected[:rows])


def test_ops_share_a_packed_weight_only_if_it_is_the_same(simd):
    """All these weights have one address and one size, and all stay alive."""
    x, weight = torch.randn(5, 128), torch.randn(128, 128) / 11
    marked = []
    for _ in range(2):
        marked.append(simd.constant(weight))
        transposed = simd.call("aten::t", marked[-1])
        expected = functional.linear(x.double(), weight.double())
        assert_close(simd.call("opmux::fused_linear", x, marked[-1]), expected)
        assert_close(simd.call("aten::mm", x, transposed), expected)
        assert_close(simd.call("aten::mm", x, marked[-1]), x.double() @ weight.double())
        weight[-1, -1] += 1


@pytest.mark.parametrize("first_rows", [1, 130])
def test_onednn_packs_once_for_every_number_of_rows(first_rows):
    rt = opmux.Runtime(backends=["onednn"])
    x, weight = torch.randn(130, 300), torch.randn(200, 300).t() / 17
    expected = x.double() @ weight.double()
    marked = rt.constant(weight)
    for rows in (first_rows, 1, 5, 130):
        assert_close(rt.call("aten::mm", x[:rows], marked), expected[:rows])
        weight.zero_()


def test_a_column_major_input_reads_the_same_packed_weight(runtime):
    x, weight = torch.randn(130, 150).t(), torch.randn(130, 200) / 12
    expected = x.double() @ weight.double()
    marked = runtime.constant(weight)
    assert_close(runtime.call("aten::mm", x[:1], marked), expected[:1])
    weight.zero_()
    assert_close(runtime.call("aten::mm", x, marked), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_every_size_of_image_reads_one_packed_filter(simd, dtype):
    filters = (torch.randn(96, 80, 3, 3) / 27).to(dtype).to(memory_format=torch.channels_last)
    wide, marked = filters.double(), simd.constant(filters)
    for size in (3, 4, 9, 30):
        image = torch.randn(1, 80, size, size).to(dtype).to(memory_format=torch.channels_last)
        result = simd.call("aten::conv2d", image, marked)
        filters.zero_()
        assert_close(result, functional.conv2d(image.double(), wide))

"""Writes, shared memory and strides: a program has PyTorch's, whatever the rewrites have done."""

import copy

import numpy as np
import pytest
import torch
from command import report
from exported import Functional
from model_checks import assert_matches, save
from torch import nn
from torch.export import Dim
from torch.nn import functional

import opmux

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


def programs(runtime, model, *example, decomposed=False, **options):
    save(copy.deepcopy(model), copy.deepcopy(example), "m.pt2", decomposed, **options)
    return [runtime.load("m.pt2", optimize=optimize) for optimize in (True, False)]


def tensors(program, *inputs):
    return [torch.from_dlpack(output) for output in program(*inputs)]


def kernel_calls(*inputs):
    np.savez("inputs.npz", *inputs)
    profile = report("run", "m.pt2", "inputs.npz", "--profile")["profile"]
    return {row["op"]: row["calls"] for row in profile["ops"]}


def by_index_copy(cache, place, new):
    cache.index_copy_(2, place, new)


def by_indexing(cache, place, new):
    cache[:, :, place] = new


def through_a_transpose(cache, place, new):
    cache.transpose(1, 2).index_copy_(1, place, new.transpose(1, 2))


class Decoder(nn.Module):
    """Two layers of grouped-query attention, whose keys and values are in one buffer."""

    def __init__(self, write):
        super().__init__()
        self.write = write
        self.register_buffer("cache", torch.randn(2, 2, 1, 2, 16, 8))

    def forward(self, x, place):
        mask = (torch.arange(16) <= place)[None]
        for layer in range(2):
            self.write(self.cache[layer, 0], place, x[:, :2].sin())
            self.write(self.cache[layer, 1], place, x[:, 2:].cos())
            key, value = (
                self.cache[layer, i].unsqueeze(2).expand(1, 2, 2, 16, 8).reshape(1, 4, 16, 8)
                for i in range(2)
            )
            x = functional.scaled_dot_product_attention(x, key, value, mask)
        return x


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("write", [by_index_copy, by_indexing, through_a_transpose])
def test_a_cache_is_updated_in_place_and_its_heads_are_shared(runtime, write, decomposed):
    model, x = Decoder(write), torch.randn(1, 4, 1, 8)
    for program in programs(runtime, model, x, torch.tensor([0]), decomposed=decomposed):
        eager = copy.deepcopy(model)
        for place in torch.arange(4)[:, None]:
            assert_matches(program(x * place, place), eager(x * place, place))
    calls = kernel_calls(x, torch.tensor([1]))
    assert calls["aten::scaled_dot_product_attention"] == 2
    assert not {"aten::_to_copy", "aten::select_scatter", "aten::slice_scatter"} & set(calls)
    # A decomposed attention turns its mask into numbers.
    assert calls.get("aten::where.self", 0) <= 2


def keeps_the_old_row(x, a, b):
    old = a[0].clone()
    a[0] = x
    return old * 2, a.sum(0)


def shifts(x, a, b):
    b.copy_(a)
    a.add_(x)
    a[1] = a[0]
    return b * 1, a


def reads_between_writes(x, a, b):
    a.mul_(2)
    between = a.clone()
    a.add_(x)
    b.add_(between)
    return between, b.t()


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("step", [keeps_the_old_row, shifts, reads_between_writes])
def test_old_contents_that_are_still_needed_are_not_overwritten(runtime, step, decomposed):
    model = Functional(step, a=torch.randn(3, 3), b=torch.randn(3, 3))
    for program in programs(runtime, model, torch.randn(3), decomposed=decomposed):
        eager = copy.deepcopy(model)
        for x in torch.randn(3, 3):
            assert_matches(program(x), eager(x))


def test_a_cache_of_zeros_is_zeros_again_after_a_reset(runtime):
    model = Functional(
        lambda x, cache: cache.index_copy_(0, x, cache[x] + 1).sum(), cache=torch.zeros(99, 999)
    )
    for program in programs(runtime, model, torch.tensor([0])):
        for _ in range(2):
            assert [program(torch.tensor([n]))[0].tolist() for n in (0, 98, 98)] == [
                999,
                1998,
                2997,
            ]
            assert program.instance()(torch.tensor([5]))[0].tolist() == 999
            program.reset()


def test_the_profile_shows_core_s_copies_for_a_simple_kernel(runtime, test_plugins):
    programs(runtime, Functional(lambda x: x.t().relu().exp()), x := torch.randn(30, 40))
    np.savez("inputs.npz", x)
    words = "run", "m.pt2", "inputs.npz", "--profile", "--load", test_plugins / "scripted.so"
    copies = {row["op"]: row["copy_seconds"] for row in report(*words)["profile"]["ops"]}
    assert copies["aten::relu"] > copies["aten::exp"] == 0


def test_a_decomposed_update_may_broadcast(runtime):
    model = Functional(lambda x, b: (b + 1, b.copy_(x[:1] * 2))[0], b=torch.randn(4, 2))
    for program in programs(runtime, model, torch.randn(4, 2), decomposed=True):
        eager = copy.deepcopy(model)
        for x in torch.randn(3, 4, 2):
            assert_matches(program(x), eager(x))


def test_compare_passes_updates_that_were_moved_in_place(runtime):
    def step(x, b):
        b[0].zero_()
        b[:2].copy_(b[2:] + x)
        return b + x

    programs(runtime, Functional(step, b=torch.randn(4, 2)), torch.randn(2), decomposed=True)
    assert report("compare", "m.pt2", "[1.0, 2.0]")["passed"]


def test_outputs_of_nodes_that_depend_on_the_data_have_pytorch_s_layout(runtime):
    def step(x, b):
        y = b * b[b > 0].sum()
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), y, y

    model, x = Functional(step, b=torch.randn(4)), torch.randn(4, 4)
    for program in programs(runtime, model, x) * 2:
        chosen, first, second = tensors(program, x.t())
        assert (chosen.stride(), first.data_ptr()) == ((1, 4), second.data_ptr())


def test_a_write_elsewhere_does_not_stop_a_fusion(runtime):
    def step(x, memory, weight):
        memory.add_(x)
        return functional.linear(memory, weight).relu()

    model = Functional(step, memory=torch.randn(2, 4), weight=torch.randn(4, 4))
    programs(runtime, model, torch.randn(2, 4))
    assert kernel_calls(torch.randn(2, 4))["opmux::fused_linear"] == 1


@pytest.mark.parametrize("copy_of", [torch.ops.aten.contiguous, torch.flatten])
def test_an_input_s_own_strides_decide_whether_a_write_reaches_it(runtime, copy_of):
    model = Functional(lambda x: copy_of(x).mul_(2).sum())
    whole = torch.randn(3, 8)
    for program in programs(runtime, model, torch.randn(3, 4)):
        for x in [whole[:, :4], whole[0, :4].expand(3, 4), whole.view(6, 4)[1:4]] * 2:
            ours, theirs = copy.deepcopy(x), copy.deepcopy(x)
            assert_matches([program(ours), ours], [model(theirs), theirs])


class Images(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(2, 3, 1), nn.Conv2d(3, 4, 1)).requires_grad_(False)
        self.ending = ending

    def forward(self, x):
        return self.ending(self.layers(x))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_outputs_share_memory_as_in_pytorch_whatever_layout_the_plan_uses(runtime, memory_format):
    def ending(y):
        rows = [y.permute(0, 2, 3, 1).reshape(-1, 4) for _ in range(2)]
        return *rows, y[:, :2], y.flatten(1), y[:1].expand(5, -1, -1, -1)

    model, x = Images(ending), torch.randn(2, 2, 3, 5)
    given = x.contiguous(memory_format=memory_format)
    for program in programs(runtime, model, x) * 2:
        for changed in range(4):
            ours, theirs = tensors(program, given), model(given)
            assert [y.stride() for y in ours] == [y.stride() for y in theirs]
            ours[changed].add_(1)
            theirs[changed].add_(1)
            assert_matches(ours, theirs)


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_written_input_that_is_returned_is_the_input(runtime, decomposed):
    model = Functional(lambda x: (x.add_(1), x[1]))
    for program in programs(runtime, model, torch.zeros(2, 3), decomposed=decomposed) * 2:
        x = torch.zeros(2, 3)
        whole, row = tensors(program, x)
        assert (whole.data_ptr(), row.data_ptr()) == (x.data_ptr(), x[1].data_ptr())
        assert x.tolist() == [[1.0] * 3] * 2


def test_in_place_views_change_the_model_s_own_tensors_only(runtime):
    def turn(x):
        y = x * 2
        before = y[0]
        y.t_().unsqueeze_(0)
        y[0, 0] = 5
        return y, before, (x + 1).transpose_(0, 1).squeeze_().as_strided_((2, 2), (1, 2))

    x = torch.randn(2, 3)
    for program in programs(runtime, Functional(turn), x):
        assert_matches(program(x), turn(x))
    with pytest.raises(opmux.Error, match="strides of an input or a weight in place"):
        programs(runtime, Functional(lambda x, w: w.t_() + x, w=torch.randn(3, 3)), x[0])


def test_a_decomposition_s_as_strided_works_on_any_input(runtime):
    model = Functional(lambda x: x.diagonal(1) + x.unfold(1, 2, 2).sum())
    x = torch.randn(4, 4)
    save(model, (x,), "m.pt2")
    exported = torch.export.load("m.pt2").run_decompositions(
        {torch.ops.aten.diagonal.default: torch._refs.diagonal}
        | {torch.ops.aten.unfold.default: torch._refs.unfold}
    )
    assert "as_strided" in str(exported.graph)
    torch.export.save(exported, "m.pt2")
    program = runtime.load("m.pt2")
    for given in (x, x.t(), torch.randn(6, 9)[1:5, 1::2]):
        assert_matches(program(given), model(given))


def test_strides_that_match_only_at_the_example_s_size_are_kept(runtime):
    model = Functional(lambda x: (x * 1).as_strided((2, x.shape[1]), (4, 1)) + 0)
    shapes = (({1: Dim.AUTO},),)
    for program in programs(runtime, model, torch.randn(2, 5), dynamic_shapes=shapes):
        for x in (torch.randn(2, 6), torch.randn(2, 7)):
            assert_matches(program(x), model(x))


def test_padding_stays_before_a_convolution_whose_image_may_be_empty(runtime):
    def convolve(x, weight):
        return functional.conv2d(functional.pad(x, (1, 1, 1, 1)), weight)

    model = Functional(convolve, weight=torch.randn(3, 2, 2, 2))
    shapes = (({3: Dim.AUTO},),)
    for program in programs(runtime, model, torch.randn(1, 2, 3, 4), dynamic_shapes=shapes):
        assert_matches(program(torch.randn(1, 2, 3, 0)), model(torch.randn(1, 2, 3, 0)))


def test_a_file_whose_recorded_dtype_opmux_would_not_give_is_refused(runtime):
    torch.set_default_dtype(torch.float64)
    try:
        save(Functional(lambda x: (x / 3).double()), (torch.arange(4),), "m.pt2")
    finally:
        torch.set_default_dtype(torch.float32)
    with pytest.raises(opmux.FileError, match="gives float32, but the export recorded float64"):
        runtime.load("m.pt2")

"""What the suite cannot ask of the cuda plugin's own kernels, or asks only in its large cases."""

import mpmath
import pytest
import torch
from cuda_checks import on_cpu, simulated_runtime
from torch.nn import functional
from torch.utils._pytree import tree_map

import opmux

CAPTURED_STREAM = 77  # the handle that the simulation takes to be in a capture


class Simulation:
    def __init__(self):
        self.runtime = simulated_runtime()

    def __call__(self, op, *args, **kwargs):
        results = self.runtime.call(op, *map(self.moved, args), **kwargs)
        return on_cpu(results) if isinstance(results, opmux.Tensor) else [*map(on_cpu, results)]

    def moved(self, value):
        if isinstance(value, list):
            return [self.moved(item) for item in value]
        if not isinstance(value, torch.Tensor):
            return value
        return self.runtime.call("aten::_to_copy", value, device="ext")


@pytest.fixture(scope="module")
def simulated():
    return Simulation()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_every_forward_op_of_the_cpu_is_on_the_gpu(portable, simulated):
    """Core computes each other op from these, and no forward op from a backward one."""

    def kernels(runtime, plugin):
        return {
            (op["registered_as"], dtype)
            for op in runtime.ops()
            for dtype in op["plugins"].get(plugin, [])
        }

    forward = {kernel for kernel in kernels(portable, "portable") if "_backward" not in kernel[0]}
    assert {("aten::nonzero", "bool"), ("aten::_fft_r2c", "float32")} <= forward
    missing = sorted(forward - kernels(simulated.runtime, "simulated"))
    assert not missing, f"cuda lacks {missing}"


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_a_seed_gives_the_numbers_of_the_cpu(dtype, simulated):
    cpu = opmux.Runtime(backends=["portable"], seed=7)
    simulated.runtime.seed(7)
    for op in "aten::rand", "aten::randn":
        expected = torch.from_dlpack(cpu.call(op, [3, 700], dtype=dtype))
        assert torch.equal(simulated(op, [3, 700], dtype=dtype, device="ext"), expected)
    for count in 1, 2, 30_011:
        expected = torch.from_dlpack(cpu.call("aten::randperm", count))
        assert torch.equal(simulated("aten::randperm", count, device="ext"), expected)
    x = torch.randn(5, 6, 70).to(getattr(torch, dtype)).permute(2, 0, 1)
    expected = map(torch.from_dlpack, cpu.call("aten::native_dropout", x, 0.3, True))
    assert all(map(torch.equal, simulated("aten::native_dropout", x, 0.3, True), expected))


@pytest.mark.parametrize(("queries", "keys"), [(1, 9), (70, 131)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_attention_drops_the_weights_that_the_cpu_does(dtype, queries, keys, simulated):
    op = "aten::scaled_dot_product_attention"
    query = torch.randn(2, 4, queries, 8, dtype=dtype)
    key, value = (torch.randn(2, 2, keys, width, dtype=dtype) for width in (8, 130))
    for options in {"dropout_p": 0.3}, {"dropout_p": 0.8, "is_causal": True}:
        cpu = opmux.Runtime(backends=["portable"], seed=7)
        simulated.runtime.seed(7)
        expected = torch.from_dlpack(cpu.call(op, query, key, value, enable_gqa=True, **options))
        torch.testing.assert_close(
            simulated(op, query, key, value, enable_gqa=True, **options), expected
        )


def test_counts_over_many_blocks(simulated):
    x = torch.randint(3, (7, 1, 6007))
    assert torch.equal(simulated("aten::nonzero", x), x.nonzero())
    assert torch.equal(simulated("aten::masked_select", x, x[0] > 1), x.masked_select(x[0] > 1))
    repeats = x.flatten()
    assert torch.equal(
        simulated("aten::repeat_interleave.Tensor", repeats), torch.repeat_interleave(repeats)
    )


@pytest.mark.parametrize("repeats", [[3, -1, 2], [2**62] * 4 + [5]])
def test_repeats_that_give_no_size_are_an_error_at_once(repeats, simulated):
    with pytest.raises(opmux.Error, match="must not be negative, and their sum must not overflow"):
        simulated.runtime.call(
            "aten::repeat_interleave.Tensor", simulated.moved(torch.tensor(repeats))
        )
    simulated.runtime.synchronize()


def test_nothing_waits_for_a_count_during_a_capture():
    simulated = Simulation()
    runtime = simulated.runtime
    counts, mask = simulated.moved([torch.tensor([2, 0, 1]), torch.tensor([True, False, True])])
    runtime.use_stream("ext", CAPTURED_STREAM)
    for call in (
        ("nonzero", counts),
        ("masked_select", counts, mask),
        ("repeat_interleave.Tensor", counts),
    ):
        with pytest.raises(opmux.Error, match="while its stream is being captured"):
            runtime.call(f"aten::{call[0]}", *call[1:])
    repeated = runtime.call("aten::repeat_interleave.Tensor", counts, output_size=3)
    runtime.use_stream("ext", None)
    assert repeated.tolist() == [0, 0, 2]


@pytest.mark.parametrize("a", [29.5, 30.5, 1e3, 1e6, 1e12])
def test_incomplete_gamma_beyond_the_suites_range(a, simulated):
    """The CPU's kernel is less exact than this for a large a, so it is no reference here."""
    points = [a + deviations * a**0.5 for deviations in (-5, -1, 0, 0.5, 3)]

    def density(t):
        return mpmath.exp((a - 1) * mpmath.log(t) - t - mpmath.loggamma(a))

    with mpmath.workdps(35):
        spans = [[x + deviations * a**0.5 for deviations in (0, 5, 10, 40)] for x in points]
        above = [float(mpmath.quad(density, span, method="gauss-legendre")) for span in spans]
    shapes, x, above = torch.tensor([[a] * len(points), points, above], dtype=torch.float64)
    for op, expected in ("aten::igammac", above), ("aten::igamma", 1 - above):
        torch.testing.assert_close(simulated(op, shapes, x), expected, rtol=0, atol=1e-15)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.int64])
@pytest.mark.parametrize(("length", "k"), [(33, 2), (4097, 50), (8195, 7), (40_000, 512)])
def test_topk_keeps_the_earliest_of_equal_elements(length, k, dtype, simulated):
    x = (torch.randn(2, length, 2) * 20).to(dtype)
    if not dtype.is_floating_point:
        x[0, 3:, 0], x[0, 3:, 1] = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    for largest in True, False:
        expected = x.sort(dim=1, descending=largest, stable=True)
        found = simulated("aten::topk", x, k, 1, largest)
        assert all(torch.equal(a, b[:, :k]) for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32])
def test_transposes_with_partial_tiles(dtype, simulated):
    x = torch.randint(200, (2, 130, 3, 65)).to(dtype)
    for order in (0, 3, 2, 1), (3, 0, 1, 2), (0, 2, 3, 1):
        found = simulated("aten::clone", x.permute(order), memory_format="contiguous_format")
        assert torch.equal(found, x.permute(order))


@pytest.mark.parametrize(("queries", "keys", "width"), [(1, 3001, 64), (3, 517, 130), (1, 17, 6)])
def test_decoding_merges_its_splits_of_the_keys(queries, keys, width, simulated):
    query = torch.randn(2, 4, queries, width) * 3
    key, value = torch.randn(2, 2, 2, keys, width)
    # Whole splits are masked, and so are all keys of the second sequence.
    mask = (torch.arange(keys) % 300 > 150) | (torch.arange(keys) == keys - 1)
    mask = torch.stack([mask, torch.zeros_like(mask)])[:, None, None]
    for given in None, mask:
        expected = functional.scaled_dot_product_attention(
            query.double(), key.double(), value.double(), given, enable_gqa=True
        )
        found = simulated(
            "aten::scaled_dot_product_attention", query, key, value, given, enable_gqa=True
        )
        torch.testing.assert_close(found.double(), expected, rtol=0, atol=1e-5)


def test_a_declined_call_runs_in_parts_on_the_device(simulated):
    inputs = list(torch.randn(7, 5))
    # All inputs are still needed once the first two steps have their results.
    steps = ["t0 = neg(x0)", "t1 = abs(x1)", "t2 = add(t0, t1)"]
    steps += [f"t{i + 3} = add(t{i + 2}, x{i})" for i in range(7)]
    found = simulated("opmux::elementwise", inputs, "; ".join(steps))
    torch.testing.assert_close(found, sum(inputs, inputs[1].abs() - inputs[0]))

    values, scales = torch.randint(-128, 128, (3, 8), dtype=torch.int8), torch.rand(3).double()
    op = "quantized_decomposed::dequantize_per_channel"
    found = simulated(op, values, scales, None, 0, -128, 127, "int8")
    assert torch.equal(found, (values * scales[:, None]).float())
    assert {row["op"] for row in simulated.runtime.fallbacks()} >= {"opmux::elementwise", op}


@pytest.mark.parametrize("mapping", ["ASYMMETRIC", "SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_activations_get_the_bytes_that_the_parts_give(dtype, mapping, simulated, portable):
    x, block = (torch.randn(2, 9, 1500) * torch.rand(2, 9, 1) + 0.3).to(dtype), [1, 1, 1500]

    def on_both(op, *args):
        expected = portable.call(op, *args)
        found = simulated(op, *args)
        torch.testing.assert_close(found, tree_map(torch.from_dlpack, expected), rtol=0, atol=0)
        return found

    scale, zero_point = on_both("torchao::choose_qparams_affine", x, mapping, block, "int8")
    on_both("torchao::quantize_affine", x, block, scale, zero_point, "int8")
    fixed = (0.013, -7, -128, 127, "int8")
    values = on_both("quantized_decomposed::quantize_per_tensor", x, *fixed)
    on_both("quantized_decomposed::dequantize_per_tensor", values, *fixed)

"""The cases that are generated from each op's ranges."""

import itertools
import re
from pathlib import Path

import opmux_suite
import pytest
import torch
from command import report
from differential import DifferentialTester
from suite_cases import kills_pytorch, torch_call

SOURCE = Path(__file__).parents[2] / "plugins" / "rare_faults.cpp"
PLANTED = {
    (op, dtype.lower())
    for op, dtype in re.findall(r'\(\s*"(aten::[^"]+)",\s*(\w+),', SOURCE.read_text())
}
KERNELS = [name for name in opmux_suite.deterministic_kernels() if name.startswith("aten::")]
# It counts as random for its dropout, which its ranges leave out.
KERNELS.append("aten::scaled_dot_product_attention")


@pytest.fixture
def rare_faults(test_plugins, in_temporary_folder):
    return ["conform", "--load", test_plugins / "rare_faults.so", "--plugin", "rare_faults"]


def test_every_rare_fault_is_caught(rare_faults):
    assert len(PLANTED) >= 29
    failures = report(*rare_faults, status=1)["failures"]
    assert {(entry["op"], entry["dtype"], entry["kind"]) for entry in failures} == {
        (*place, "wrong") for place in PLANTED
    }


def test_the_same_kernels_pass_without_their_faults(rare_faults):
    Path("right.toml").write_text("[plugins.rare_faults.options]\nfaults = false")
    ops = [
        word
        for op in ("_softmax", "_log_softmax", "var_mean.correction", "cat")
        for word in ("--op", op)
    ]
    (counts,) = report(*rare_faults, *ops, "--config", "right.toml", "--seed", 1, "--no-deep")[
        "plugins"
    ]
    assert counts["passed"] > 1000


def test_a_plugin_with_few_kernels_gets_the_deep_cases_unless_it_asks_for_fewer(rare_faults):
    words = [*rare_faults, "--op", "abs", "--op", "asinh", "--no-cases"]
    for flags in (["--no-deep"], ["--max-elements", 10**6], ["--quick"]):
        assert not report(*words, *flags)["plugins"][0]["deep"]
    for flags in ([], ["--deep", "--max-elements", 0]):
        result = report(*words, *flags, status=1)
        assert result["plugins"][0]["deep"]
        assert {entry["op"] for entry in result["failures"]} == {"aten::abs", "aten::asinh"}


def test_a_plugin_with_many_kernels_gets_the_deep_cases_on_request():
    words = ["conform", "--plugin", "portable", "--op", "neg", "--dtype", "int8"]
    (usual,), (deep,) = (report(*words, *flags)["plugins"] for flags in ([], ["--deep"]))
    assert (usual["deep"], deep["deep"]) == (False, True)
    assert deep["self_compared"] > usual["self_compared"]


def calls(name, dtype="float32", seed=0):
    cases = opmux_suite.generated_cases(name, dtype, seed)
    return [torch_call(name, args, kwargs) for _, args, kwargs, _ in cases]


def test_every_two_values_meet():
    names = ("ceil_mode", "count_include_pad", "divisor_override")
    seen = [
        (call["kernel_size"][0], *(call[name] for name in names), call["self"].dim())
        for call in calls("aten::avg_pool2d")
    ]
    ranges = [(1, 2, 3, 4, 5, 7), (False, True), (False, True), (None, 1, 3, -7), (3, 4)]
    for a, b in itertools.combinations(range(len(ranges)), 2):
        met = {(values[a], values[b]) for values in seen}
        assert met >= set(itertools.product(ranges[a], ranges[b])), (a, b)


def test_large_values_are_reached():
    assert max(len(call["tensors"]) for call in calls("aten::cat")) > 512
    assert max(call["k"] for call in calls("aten::topk")) > 2048
    assert max(call["self"].dim() for call in calls("aten::sum.dim_IntList")) == 64
    largest = {int(call["self"].max()).bit_length() for call in calls("aten::neg", "int64")}
    assert largest >= {8, 9, 11, 12, 16, 17, 24, 25, 31, 32, 53, 54, 63}


def test_the_seed_decides_the_cases():
    def shown(seed):
        return [str(call) for call in calls("aten::gather", "int8", seed)]

    assert shown(5) == shown(5) != shown(6)


@pytest.mark.parametrize("name", KERNELS)
def test_the_reference_agrees_with_pytorch(name, portable):
    """It also shows that each op with a kernel has ranges."""
    tester = DifferentialTester(portable)
    for dtype in ("float32", "int64", "int8", "complex64"):
        cases = opmux_suite.generated_cases(name, dtype, 0)
        for _, args, kwargs, _ in cases[:: 1 + len(cases) // 40]:
            call = torch_call(name, args, kwargs)
            # PyTorch misreads or refuses some layouts, and its gelu takes at most 12 dims.
            plain = call.map(lambda tensor: tensor.clone(memory_format=torch.contiguous_format))
            if not kills_pytorch(plain) and not (name == "aten::gelu" and call["self"].dim() > 12):
                tester.check(plain)
    assert tester.counts["calls"] > 0
    assert not tester.mismatches, tester.report()

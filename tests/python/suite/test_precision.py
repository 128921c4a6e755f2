"""Precision profiles and the statistical tests, on right kernels as vendors write them."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
import torch
from command import opmux, report
from exported import save_model
from torch import nn

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

SEEDS = range(int(os.environ.get("OPMUX_VENDOR_SEEDS", "1")))
ATTENTION = "scaled_dot_product_attention"
DECLARED = {
    **{(op, "float32"): ["tf32"] for op in ("mm", "bmm", ATTENTION)},
    **{("convolution", dtype): ["winograd"] for dtype in ("float32", "float16", "bfloat16")},
    **{
        (op, "float32"): ["ftz"]
        for op in ("mul.Tensor", "reciprocal", "rsqrt", "floor", "gt.Tensor")
    },
    **{(op, "float32"): ["fast_math"] for op in ("exp", "log", "sin", "tanh")},
    ("div.Tensor", "float32"): ["ftz", "fast_math"],
}
# For each, the ops and the dtype that it spoils, and words of the message.
FAULTS = {
    "drops a term": (["mm"], "float32", "should be"),
    "bfloat16 for tf32": (["mm"], "float32", "should be"),
    "forgets to rescale": ([ATTENTION], "float32,float16,bfloat16", "should be"),
    "drops a tap": (["convolution"], "float32,float16,bfloat16", "should be"),
    "flushes normal numbers": (["reciprocal", "sigmoid"], "float32", "should be"),
    "compares loosely": (["gt.Tensor"], "float32", "should be"),
    "math in 16 bits": (["exp", "log", "sin"], "float32", "should be"),
    "cuts products": (["mm"], "bfloat16", ""),
    "cuts sums": (["sum.dim_IntList"], "float16", ""),
    "cuts elementwise results": (["mul.Tensor", "add.Tensor", "erf"], "bfloat16", "toward zero"),
    "too few bits": (["rand"], "float32,bfloat16", "too few random bits"),
    "low mean": (["rand"], "float32", "draws lie"),
    "short period": (["rand"], "float32", "come again"),
    "overlapping calls": (["rand"], "bfloat16", "in the results of"),
    "counts calls in 8 bits": (["rand"], "bfloat16", "come again"),
    "ignores the seed": (["randn"], "bfloat16", "come again"),
    "cuts the tails": (["randn"], "float32,bfloat16", "deviations"),
    "wide spread": (["randn"], "float32", "deviations"),
    "opposite pairs": (["randn"], "bfloat16", "not independent"),
    "swaps with any place": (["randperm"], "int64", "not well shuffled"),
    "never stays": (["randperm"], "int64", "not well shuffled"),
    "shuffles with 16 bits": (["randperm"], "int64", "not well shuffled"),
    "probability in 8 bits": (["native_dropout"], "float32", "were dropped"),
    "repeats the mask": (["native_dropout"], "float32", ""),
}


@pytest.fixture
def vendor(test_plugins):
    def flags(top="", **options):
        lines = [f"{key} = {json.dumps(value)}" for key, value in options.items()]
        Path("vendor.toml").write_text("\n".join([top, "[plugins.vendor.options]", *lines]))
        return ["--load", test_plugins / "vendor.so", "--config", "vendor.toml"]

    return flags


def conform(flags, *more, ops=(), status=0):
    chosen = [word for op in ops for word in ("--op", f"aten::{op}")]
    # These plain kernels are slow at the large cases, so only a run of many seeds has them.
    sizes = [] if len(SEEDS) > 1 else ["--max-elements", 0]
    return report("conform", *flags, "--plugin", "vendor", *chosen, *sizes, *more, status=status)


def place_of(entry):
    return entry["op"].removeprefix("aten::"), entry["dtype"]


@pytest.mark.parametrize("seed", SEEDS)
def test_right_kernels_pass_and_the_report_names_their_profiles(vendor, seed):
    result = conform(vendor(), "--seed", seed, "--junit", "report.xml")
    rows = {place_of(row): row for row in result["results"]}
    assert {place: rows[place].get("precision") for place in DECLARED} == DECLARED
    strict = [(ATTENTION, "bfloat16"), (ATTENTION, "float16"), ("var_mean.correction", "float32")]
    for place in [*strict, ("mm", "bfloat16"), ("rand", "float32")]:
        assert "precision" not in rows[place]
    assert [place for place in [*strict, *DECLARED] if rows[place]["passed"] < 20] == []
    assert '<property name="precision" value="tf32"/>' in Path("report.xml").read_text()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("form", ["small", "tf32"])
def test_other_winograd_kernels_pass(vendor, form, seed):
    flags = vendor(float32_winograd=form)
    conform(flags, "--dtype", "float32", "--seed", seed, ops=["convolution"])


def test_each_kernel_fails_without_its_profile(vendor):
    flags = vendor(declare=False, float32_winograd="small")
    ops = {op for op, _ in DECLARED}
    result = conform(flags, "--dtype", "float32", ops=ops, status=1)
    assert {place_of(entry) for entry in result["failures"]} == {(op, "float32") for op in ops}


def test_a_profile_can_be_assumed_and_widens_only_its_own_ops(vendor):
    flags = [*vendor(declare=False), "--dtype", "float32"]
    ops = ["bmm", "tanh", "floor"]
    result = conform(flags, "--precision", "tf32,winograd", ops=ops, status=1)
    assert result["precision"] == ["tf32", "winograd"]
    assert {place_of(entry)[0] for entry in result["failures"]} == {"tanh", "floor"}
    refused = opmux("conform", "--precision", "tf16", status=2).stderr
    assert "unknown precision profile 'tf16'" in refused


def test_a_saved_case_keeps_the_assumed_profiles(vendor):
    flags = [*vendor(declare=False, fault="compares loosely"), "--dtype", "float32"]
    result = conform(flags, "--precision", "ftz", ops=["gt.Tensor"], status=1)
    replay = shlex.split(result["failures"][0]["replay"])
    assert subprocess.run(replay, capture_output=True).returncode == 1
    vendor(declare=False)
    assert subprocess.run(replay, capture_output=True).returncode == 0


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(vendor, fault):
    ops, dtypes, words = FAULTS[fault]
    result = conform(vendor(fault=fault), "--dtype", dtypes, ops=ops, status=1)
    messages = {place_of(entry): entry["message"] for entry in result["failures"]}
    assert set(messages) == {(op, dtype) for op in ops for dtype in dtypes.split(",")}
    assert all(words in message for message in messages.values()), messages


@pytest.mark.parametrize(
    ("layer", "fault"), [("linear", "bfloat16 for tf32"), ("convolution", "drops a tap")]
)
def test_a_layers_profile_is_carried_through_its_epilogue(vendor, layer, fault):
    words = "--op", f"opmux::{layer}_elementwise", "--dtype", "float32"
    # Only the cases run whose steps this plugin has too.
    (row,) = conform(vendor(), *words)["results"]
    assert row["passed"] > 10
    assert conform(vendor(declare=False), *words, status=1)["failures"]
    assert conform(vendor(fault=fault), *words, status=1)["failures"]


def test_explain_and_ops_show_the_profiles(vendor):
    for op in ("aten::mm", "aten::matmul"):
        first = report("explain", op, *vendor())["candidates"][0]
        assert (first["plugin"], first["precision"]) == ("vendor", ["tf32"])
    assert "it declares ftz, fast_math" in opmux("explain", "aten::div.Tensor", *vendor()).stdout
    (row, *_) = report("ops", "--op", "aten::mm.default", *vendor())["ops"]
    assert row["precision"] == {"vendor": {"float32": ["tf32"]}}
    assert "(float32: tf32)" in opmux("ops", "--op", "aten::mm.default", *vendor()).stdout


def test_an_8_bit_op_has_the_profiles_of_its_float32_parts(vendor):
    question = ["explain", "aten::_scaled_mm", "--dtype", "float8_e4m3fn", "--backends", "vendor"]
    first = report(*question, *vendor())["candidates"][0]
    assert (first["plugin"], first["precision"]) == ("vendor", ["tf32"])
    why = opmux(*question, *vendor('precision = "strict"')).stdout
    assert "kernel for aten::mm declares tf32" in why


def test_the_config_leaves_out_kernels_by_their_profiles(vendor):
    def chosen(precision, op, dtype="float32"):
        flags = vendor(f"precision = {json.dumps(precision)}")
        return report("explain", op, "--dtype", dtype, *flags)["chosen"]

    assert chosen("strict", "aten::mm") != "vendor"
    assert chosen("strict", "aten::mm", "bfloat16") == "vendor"
    assert chosen(["tf32", "ftz"], "aten::mm") == "vendor"
    assert chosen(["tf32", "ftz"], "aten::div.Tensor") != "vendor"
    alone = ["--backends", "vendor", *vendor('precision = "strict"')]
    why = opmux("explain", "aten::mm", *alone).stdout
    assert "declares tf32, so the config's 'precision' leaves it out" in why
    refused = opmux("plugins", *vendor('precision = ["strict", "ftz"]'), status=2).stderr
    assert "vendor.toml:1: 'precision'" in refused


def test_the_suite_names_the_kernels_that_the_config_left_out(vendor):
    ops = ["exp", "rand"]
    more = ["--quick", "--dtype", "float32", "--junit", "out.xml"]
    assert conform(vendor(), *more, ops=ops)["warnings"] == []
    (warning,) = conform(vendor('precision = "strict"'), *more, ops=ops)["warnings"]
    assert warning.endswith("were not checked: aten::exp float32")
    assert "were not checked" in Path("out.xml").read_text()


def test_a_replay_says_why_its_kernel_did_not_run(vendor):
    flags = vendor(fault="math in 16 bits")
    (failure,) = conform(flags, "--quick", "--dtype", "float32", ops=["exp"], status=1)["failures"]
    said = opmux("replay", failure["case"], *vendor('precision = "strict"'), status=1).stdout
    assert "not run: its kernel for aten::exp declares fast_math" in said


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(8, 8, 3, padding=1, bias=False),
            nn.Flatten(),
            nn.Linear(8 * 9 * 9, 10, bias=False),
            nn.Tanh(),
        )

    def forward(self, x):
        return self.layers(x)


def test_compare_agrees_with_conform(vendor, tmp_path):
    torch.manual_seed(0)
    model = save_model(tmp_path / "network", Network(), torch.randn(2, 3, 9, 9))
    result = report("compare", *model, *vendor())
    judged = {row["op"]: row["precision"] for row in result["kernels"] if row["plugin"] == "vendor"}
    assert judged["aten::convolution"] == ["winograd"]
    assert judged["aten::tanh"] == ["fast_math"]
    report("compare", *model, *vendor(declare=False), "--precision", "winograd,tf32,fast_math")
    for options in ({"declare": False}, {"fault": "drops a tap"}):
        result = report("compare", *model, *vendor(**options), status=1)
        assert result["first_divergence"]["op"] == "aten::convolution"

"""opmux bench with --model and --baseline. The baselines hold times that no machine has."""

import copy
import json
from pathlib import Path

import pytest
import torch
from command import opmux, report
from exported import Functional, save_model
from strangers import SHAPES

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

RELU = ["bench", "--op", "aten::relu", "--shape", "64", "--plugin", "simd"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    def function(x, weight):
        for _ in range(3):
            x = (x @ weight).tanh()
        return x[1:].tanh()

    generator = torch.Generator().manual_seed(0)
    weight, x = (torch.randn(rows, 16, generator=generator) for rows in (16, 4))
    file = tmp_path_factory.mktemp("models") / "model"
    return ["--model", *save_model(file, Functional(function, weight=weight), x)]


def test_a_models_calls_are_weighted_by_their_counts(model):
    result = report("bench", *model)
    tanh = [row for row in result["rows"] if row["op"] == "aten::tanh"]
    assert [(row["shape"], row["count"]) for row in tanh] == [([4, 16], 3), ([3, 16], 1)]
    (product,) = (row for row in result["rows"] if row["unit"] == "GFLOP/s")
    assert product["count"] == 3
    assert "constant" in product["call"]

    kernels = result["model"]["kernels"]
    (kernel,) = (kernel for kernel in kernels if kernel["op"] == "aten::tanh")
    assert (kernel["plugin"], kernel["calls"]) == ("simd", 4)
    for plugin in ("simd", "portable"):
        weighted = sum(row["count"] * row["plugins"][plugin]["seconds"] for row in tanh)
        assert kernel["seconds_on"][plugin] == pytest.approx(weighted)
    assert kernel["seconds"] == pytest.approx(kernel["seconds_on"]["simd"])
    assert result["model"]["seconds"] == pytest.approx(sum(each["seconds"] for each in kernels))
    gains = [kernel["gain"] for kernel in kernels]
    assert gains == sorted(gains, reverse=True)
    assert all(0 <= kernel["gain"] < kernel["seconds"] for kernel in kernels)


def test_the_text_names_the_kernel_that_would_gain_most(model):
    said = opmux("bench", *model, "--op", "tanh", "--backends", "portable").stdout
    assert "A faster aten::tanh float32 would gain it most" in said
    assert "no kernel of the chosen" in opmux("bench", *model, "--op", "exp", status=1).stderr
    assert "excludes" in opmux("bench", *model, "--shape", "3", status=2).stderr


def test_a_wrong_kernel_in_a_model_is_not_timed(test_plugins):
    Path("c.toml").write_text("[plugins.faulty.options]\nonly = 'swaps operands'")
    files = save_model(Path("m"), Functional(torch.atan2), torch.ones(3), torch.zeros(3))
    words = ["--load", test_plugins / "faulty.so", "--config", "c.toml", "--model", *files]
    (row,) = report("bench", *words, status=1)["rows"]
    assert list(row["plugins"]["faulty"]) == ["fault"]


def test_a_models_calls_on_a_device(model, test_plugins):
    words = ["--load", test_plugins / "late.so", "--device", "ext", *model]
    result = report("bench", *words)
    (product,) = (row for row in result["rows"] if row["unit"] == "GFLOP/s")
    assert (product["ceiling"], product["runs_on"], product["count"]) == (None, "late", 3)
    assert all(0 <= each["gain"] < each["seconds"] for each in result["model"]["kernels"])


def test_fused_convolutions_count_as_arithmetic():
    words = ["--model", *SHAPES, "--op", "opmux::fused_convolution"]
    rows = report("bench", *words, "--plugin", "onednn")["rows"]
    assert {row["unit"] for row in rows} == {"GFLOP/s"}


@pytest.fixture(scope="module")
def relu_report():
    return report(*RELU)


@pytest.fixture
def old(relu_report):
    """A copy that a test may change."""
    return copy.deepcopy(relu_report)


def baseline(result, **timing):
    rows = [row | {"plugins": dict.fromkeys(row["plugins"], timing)} for row in result["rows"]]
    Path("old.json").write_text(json.dumps(result | {"rows": rows}))
    return ["--baseline", "old.json"]


def test_a_row_that_has_become_slower_by_more_than_its_noise_fails(old):
    assert old["versions"]["plugins"].keys() == {"simd"}
    assert report(*RELU, *baseline(old, seconds=100, noise=0))["baseline"] == {
        "compared": 1,
        "not_timed": 0,
        "slower": [],
    }
    (slower,) = report(*RELU, *baseline(old, seconds=1e-12, noise=0), status=1)["baseline"][
        "slower"
    ]
    assert (slower["op"], slower["plugin"], slower["seconds_before"]) == (
        "aten::relu",
        "simd",
        1e-12,
    )
    for noise, allowed in ((0, 0.1), (0.3, 0.3), (1e14, 0.5)):
        noisy = report(*RELU, *baseline(old, seconds=1e-12, noise=noise), status=1)
        assert noisy["baseline"]["slower"][0]["allowed"] == allowed

    # As version 1 first had it: with no noise, no versions and no machine.
    first = {key: old[key] for key in ("version", "rows")} | {"threads": 1000}
    done = opmux(*RELU, *baseline(first, seconds=1e-12), status=1)
    assert "SLOWER simd aten::relu(float32[64])" in done.stdout
    assert "timed on 1000 threads" in done.stderr


def test_a_plugin_that_no_longer_takes_a_call_fails(test_plugins, old):
    old["rows"][0]["plugins"]["naive"] = {}
    words = [*RELU, "--load", test_plugins / "naive.so", "--plugin", "naive"]
    assert "does not take the call" in opmux(*words, *baseline(old, seconds=100), status=1).stdout


def test_a_kernel_that_is_no_longer_registered_fails(test_plugins):
    words = ["bench", "--load", test_plugins / "vendor.so", "--plugin", "vendor"]
    words += ["--op", "aten::exp", "--shape", "64"]
    old = baseline(report(*words), seconds=100)
    Path("c.toml").write_text("precision = 'strict'")
    (slower,) = report(*words, *old, "--config", "c.toml", status=1)["baseline"]["slower"]
    assert (slower["op"], slower["seconds"]) == ("aten::exp", None)


def test_a_plugin_that_has_gone_fails_unless_others_were_chosen(old):
    old["rows"][0]["plugins"]["acme"] = {}
    flags = baseline(old, seconds=100)
    assert report(*RELU, *flags)["baseline"]["not_timed"] == 1
    (slower,) = report(*RELU[:-2], *flags, status=1)["baseline"]["slower"]
    assert (slower["plugin"], slower["seconds"]) == ("acme", None)


def test_a_models_rows_can_be_a_baseline(model):
    words = ["bench", *model, "--op", "tanh", "--plugin", "simd"]
    result = report(*words, *baseline(report(*words), seconds=1e-12), status=1)
    assert len(result["baseline"]["slower"]) == result["baseline"]["compared"] == 2


def test_a_baseline_that_shares_no_row_or_is_malformed_is_refused(old):
    other = ["bench", "--op", "aten::relu", "--shape", "65", *baseline(old, seconds=1)]
    assert "shares no row" in opmux(*other, status=2).stderr
    for timing in ({}, {"seconds": "1"}, {"seconds": 0}, {"seconds": 1, "noise": -1}):
        assert "cannot read the baseline" in opmux(*RELU, *baseline(old, **timing), status=2).stderr
    for content, cause in (
        ("", "bench --json"),
        ("[1]", "bench --json"),
        ("[" * 100_000, "nested"),
        (json.dumps(old)[:-9], "bench --json"),
        (json.dumps(old | {"version": 2}), "newer opmux"),
        (json.dumps(old | {"rows": []}), "no times"),
        (json.dumps(old | {"rows": 3}), "not a list"),
        (json.dumps({"version": 1, "error": "it failed"}), "bench --json"),
    ):
        Path("old.json").write_text(content)
        assert cause in opmux(*RELU, "--baseline", "old.json", status=2).stderr
    assert "missing.json" in opmux(*RELU, "--baseline", "missing.json", status=2).stderr

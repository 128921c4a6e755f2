"""opmux conform --model: a model's own calls are the cases."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from command import bash, opmux, report
from exported import Functional, archive_of, save_model
from strangers import MODEL, PICTURES

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

# The kernels of the plugin `culprits` go wrong at this width alone.
WIDTH = 1019


@pytest.fixture
def culprits(test_plugins):
    return ["--load", test_plugins / "culprits.so", "--plugin", "culprits"]


def model_of(function, *shape):
    inputs = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return ["--model", *save_model(Path("model"), Functional(function), inputs)]


def failures_of(result):
    return {entry["op"]: entry["kind"] for entry in result["failures"]}


def test_the_shipped_plugins_pass_on_a_models_calls():
    result = report("conform", "--model", MODEL, PICTURES, "--plugin", "simd,onednn")
    for plugin in ("simd", "onednn"):
        cells = [cell for cell in result["results"] if cell["plugin"] == plugin]
        assert any("conv" in cell["op"] and cell["passed"] > 15 for cell in cells)
    assert str(MODEL) in result["selection"]


def test_each_distinct_call_is_one_case(culprits):
    model = model_of(lambda x: (-(x.abs() - x).abs(), x[1:].abs(), x.t().abs()), 3, 5)
    cells = report("conform", *culprits, *model)["results"]
    calls = {cell["op"]: cell["model_calls"] for cell in cells}
    assert calls == {"aten::abs": 3, "aten::sub.Tensor": 1, "aten::neg": 1}
    cells = report("conform", *culprits, *model, "--op", "neg")["results"]
    assert [cell["op"] for cell in cells] == ["aten::neg"]


def test_shards_split_the_calls_of_one_op(culprits):
    words = ["conform", *culprits, *model_of(lambda x: (x.abs(), x[1:].abs(), x.t().abs()), 3, 5)]
    cells = [cell for i in (1, 2) for cell in report(*words, "--shard", f"{i}/2")["results"]]
    assert [cell["model_calls"] for cell in cells] == [2, 1]
    assert sum(cell["passed"] for cell in cells) == report(*words)["results"][0]["passed"]
    assert "use fewer" in opmux(*words, "--shard", "4/4", status=1).stdout


def test_it_finds_what_only_the_models_shapes_and_guard_pages_show(culprits):
    result = report("conform", *culprits, *model_of(lambda x: -x.abs(), 4, WIDTH), status=1)
    assert failures_of(result) == {"aten::abs": "crash", "aten::neg": "wrong"}
    crash = next(entry for entry in result["failures"] if entry["kind"] == "crash")
    assert "past the end of a buffer" in crash["message"]
    assert crash["arguments"] == f"(self=float32[{WIDTH}]) -> float32[{WIDTH}]"


def test_the_calls_after_a_crash_are_checked_too(culprits):
    result = report("conform", *culprits, *model_of(lambda x: -x.ceil(), 2, WIDTH), status=1)
    assert failures_of(result) == {"aten::ceil": "crash", "aten::neg": "wrong"}
    assert "did not run to its end" in result["warnings"][0]


def test_a_call_of_a_million_elements_is_shrunk(culprits):
    model = model_of(torch.neg, 1024, WIDTH)
    (failure,) = report("conform", *culprits, *model, status=1)["failures"]
    with np.load(failure["case"]) as saved:
        assert saved["self"].size == WIDTH
    opmux(*shlex.split(failure["replay"])[1:], status=1)


def test_a_model_cannot_make_a_known_failure_stale(culprits):
    Path("known.toml").write_text('[[failure]]\nop = "aten::neg"\nreason = "one width"')
    words = ["conform", *culprits, "--known-failures", "known.toml"]
    assert report(*words, *model_of(torch.neg, 2, WIDTH))["known_failures"]
    opmux(*words, *model_of(torch.neg, 2, 5))


def test_one_of_an_archives_programs_from_a_pipe(culprits):
    x = torch.ones(2, 3)
    programs = {
        f.__name__: torch.export.export(Functional(f), (x,)) for f in (torch.neg, torch.abs)
    }
    Path("two.pt2").write_bytes(archive_of(**programs))
    np.save("x.npy", x.numpy())
    flags = shlex.join(map(str, culprits))
    said = bash(f"cat two.pt2 | opmux conform {flags} --model - x.npy --program abs --json").stdout
    assert '"aten::abs"' in said
    assert '"aten::neg"' not in said


def test_wrong_usage_and_a_plugin_that_gets_no_call(culprits):
    model = model_of(torch.exp, 3)
    assert "no case ran on culprits" in opmux("conform", *culprits, *model, status=1).stdout
    for words, cause in (
        (["x.npy"], "only --model takes inputs"),
        (["--program", "a"], "--model"),
        (["--model", ""], "empty"),
        (["--model", "missing.pt2"], "missing.pt2"),
        (model[:2], "input"),
        ([*model, "--exhaustive"], "excludes"),
        ([*model, "--nothing"], "unknown option"),
    ):
        assert cause in opmux("conform", *culprits, *words, status=2).stderr

"""A plugin's own ops: in Python, in models, and under the suite."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from command import opmux as command
from command import report
from exported import Functional, save_model

import opmux

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


@torch.library.custom_op("acme::rms_norm", mutates_args=())
def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


@torch.library.custom_op("own::step", mutates_args=())
def step(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x + 1, torch.tensor(x.numel())


rms_norm.register_fake(lambda x, weight, eps=1e-6: torch.empty_like(x))
step.register_fake(lambda x: (torch.empty_like(x), x.new_empty((), dtype=torch.int64)))


@pytest.fixture(scope="module")
def acme(test_plugins):
    return opmux.Runtime(plugins=[test_plugins / "acme.so"])


@pytest.fixture
def own_ops(test_plugins):
    def flags(**options):
        lines = [f"plugins.own_ops.options.{key} = '{value}'" for key, value in options.items()]
        Path("own.toml").write_text("\n".join(lines))
        return ["--load", test_plugins / "own_ops.so", "--config", "own.toml"]

    return flags


def transposed_in_and_viewed_after(x, weight):
    return rms_norm(x.T, weight, 0.5).T.view(-1)


@pytest.mark.parametrize("optimize", [False, True])
def test_in_every_way_from_python(acme, optimize):
    model = Functional(transposed_in_and_viewed_after, weight=torch.randn(5))
    x = torch.randn(5, 3)
    opmux.torch.export(model, x, "m.pt2", runtime=acme)
    (result,) = acme.load("m.pt2", optimize=optimize)(x)
    torch.testing.assert_close(torch.from_dlpack(result), model(x))
    called = acme.call(torch.ops.acme.rms_norm.default, x.T, model.weight)
    with opmux.torch.Mode(acme):
        eager = rms_norm(x.T, model.weight)
    assert eager.stride() == x.T.stride()
    for own in (torch.from_dlpack(called), eager):
        torch.testing.assert_close(own, rms_norm(x.T, model.weight))
    with pytest.raises(opmux.UnsupportedError, match=r"(?s)acme::rms_norm.*load its plugin"):
        opmux.Runtime().load("m.pt2")


def test_the_suite_and_the_benchmark_take_them(test_plugins):
    load = ["--load", test_plugins / "acme.so", "--op", "acme::*"]
    (result,) = report("conform", *load, "--plugin", "acme")["plugins"]
    assert result["passed"] > 100
    assert "acme::rms_norm" in command("bench", *load).stdout


def test_a_fault_is_shrunk_replayed_and_may_be_known(own_ops):
    words = ["conform", *own_ops(fault="tail"), "--plugin", "own_ops"]
    (failure,) = report(*words, status=1)["failures"]
    assert (failure["op"], failure["dtype"]) == ("own::step", "float32")
    assert 16 < np.load(failure["case"])["x"].size <= 32
    command(*shlex.split(failure["replay"])[1:], status=1)
    command("replay", failure["case"], *own_ops())
    Path("known.toml").write_text("[[failure]]\nop = 'own::*'\nreason = 'its tail'")
    own_ops(fault="tail")
    command(*words, "--known-failures", "known.toml")


@pytest.mark.parametrize("case", ["T[2]", "T[8, 1024]", "T[64, 64, 64]", "T[20]:[1e5, 1e6]"])
def test_other_sizes_are_derived_from_any_case(own_ops, case):
    (result,) = report("conform", *own_ops(case=case), "--plugin", "own_ops")["plugins"]
    assert result["passed"] > 50


def test_a_tuned_config_keeps_the_ops_that_it_did_not_tune(test_plugins):
    command("tune", "--load", test_plugins / "acme.so", "--op", "aten::neg", "-o", "t.toml")
    assert report("explain", "acme::rms_norm", "--config", "t.toml")["chosen"] == "acme"


def test_what_cannot_be_checked_does_not_pass(own_ops):
    said = command("conform", *own_ops(fault="no reference"), "--plugin", "own_ops", status=1)
    assert "own::step cannot be checked: it has no reference" in said.stdout
    for case in ("T[3", "float[2], 1 2", "T[99999, 99999]", "T[2]:[3, 1]"):
        said = command("conform", *own_ops(case=case), "--plugin", "own_ops", status=2)
        assert f"cannot read the case '{case}'" in said.stderr
    said = command("conform", *own_ops(case="T[2], 1, 2"), "--plugin", "own_ops", status=1)
    assert "takes at most 2 arguments" in said.stdout


def test_compare_names_an_own_op(own_ops, tmp_path):
    files = save_model(tmp_path / "m", Functional(lambda x: step(x.exp())[0] * 2), torch.randn(40))
    assert report("compare", *files, *own_ops())["first_divergence"] is None
    found = report("compare", *files, *own_ops(fault="tail"), status=1)
    assert found["first_divergence"]["op"] == "own::step"
    assert found["warnings"] == []

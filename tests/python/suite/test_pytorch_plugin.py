"""PyTorch as a plugin."""

import numpy as np
import pytest
import torch
from strangers import MODEL, PICTURES, ROOT

import opmux

FOLDER = ROOT / "tests/pytorch"


def test_the_quick_suite_passes_but_for_the_known_failures():
    report = opmux.conform(
        FOLDER / "pytorch_cpu.py",
        plugin="pytorch",
        known_failures=FOLDER / "known_failures.toml",
        dtype=["float32", "int16"],
        quick=True,
        no_cases=True,
        jobs=1,
    )
    assert report["passed"], report["failures"] + report["objections"]
    assert report["plugins"][0]["passed"] > 20_000


@pytest.mark.parametrize("copies", [False, True])
def test_it_runs_what_another_plugin_lacks(copies, runtime):
    mine = opmux.Plugin("mine")
    mine.kernel("aten::relu", "float32")(lambda self: self.clip(0))
    plugins = [mine, opmux.torch.plugin(copies=copies)]
    rt = opmux.Runtime(plugins=plugins, backends=["mine", "pytorch"])
    (ours,), (theirs,) = (one.load(MODEL)(np.load(PICTURES)) for one in (runtime, rt))
    np.testing.assert_allclose(theirs.numpy(), ours.numpy(), rtol=1e-4, atol=1e-4)

    x, mean, variance = torch.tensor([[1.0], [3.0]]), torch.zeros(1), torch.ones(1)
    rt.call("aten::_native_batch_norm_legit", x, None, None, mean, variance, True, 1.0, 0.0)
    assert (mean.item(), variance.item()) == (2, 2)


def test_random_ops_follow_the_runtimes_seed_and_leave_pytorchs_alone():
    def draws(seed):
        rt = opmux.Runtime(plugins=[opmux.torch.plugin()], backends=["pytorch"], seed=seed)
        dropped = rt.call("native_dropout", torch.ones(64), 0.5, True)[1]
        return [rt.call("rand", [4]).tolist(), rt.call("rand", [4]).tolist(), dropped.tolist()]

    state = torch.get_rng_state()
    first = draws(1)
    assert first == draws(1)
    assert first[0] != first[1]
    assert all(a != b for a, b in zip(first, draws(2), strict=True))
    assert torch.equal(state, torch.get_rng_state())

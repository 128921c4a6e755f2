"""The faults of tests/plugins/reported, which come from public bug trackers, are real: each is
grossly wrong on a witness call, and right on a plain one."""

import functools
import re

import pytest
import torch
from reported import FAULTS
from reported.calls import Tensors

import opmux

each_fault = pytest.mark.parametrize("fault", FAULTS, ids=lambda f: f"{f.name}-{f.routing_dtype}")

# With this seed, a draw that has a chance of 2^-25 comes early.
SEED = 72


@pytest.fixture(scope="module")
def runtime_of(test_plugins):
    """A runtime with just one backend, so that no other can answer in its place."""

    @functools.cache
    def runtime(backend):
        plugins = [] if backend == "portable" else [test_plugins / f"{backend}.so"]
        return opmux.Runtime(plugins=plugins, backends=[backend], threads=1)

    return runtime


def caller(runtime, fault, make_arguments):
    """A function that makes the call, and returns a list of its results."""
    arguments = list(make_arguments(Tensors(fault.dtype)))
    named = arguments.pop() if isinstance(arguments[-1], dict) else {}
    runtime.seed(SEED)

    def run():
        results = runtime.call(fault.op, *arguments, **named)
        return [torch.from_dlpack(r) for r in (results if type(results) is tuple else [results])]

    run.arguments = arguments
    return run


def differs_grossly(got, want):
    """Integers by anything, and floats by a twentieth of the element's and the typical size."""
    if not want.is_floating_point():
        return not torch.equal(got, want)
    got, want = got.double(), want.double()
    typical = want.nan_to_num(0, 0, 0).abs().mean().item() if want.numel() else 0
    return not torch.allclose(got, want, rtol=0.05, atol=0.05 * typical, equal_nan=True)


@each_fault
def test_the_witness_is_grossly_wrong(fault, runtime_of):
    run = caller(runtime_of(fault.plugin), fault, fault.witness)
    if fault.shows:
        assert fault.shows(run)
    else:
        want = caller(runtime_of("portable"), fault, fault.witness)()
        assert any(map(differs_grossly, run(), want))


@each_fault
def test_a_plain_call_is_right(fault, runtime_of):
    got = caller(runtime_of(fault.plugin), fault, fault.plain)()
    if fault.op == "aten::rand":
        assert ((got[0] >= 0) & (got[0] < 1)).all()
    elif fault.op == "aten::randn":
        assert 0.3 < got[0].std() < 3
    elif fault.op == "aten::randperm":
        assert sorted(got[0].tolist()) == list(range(9))
    else:
        torch.testing.assert_close(got, caller(runtime_of("portable"), fault, fault.plain)())


# The first set's other witnesses with a `shows` take portable too long.
@pytest.mark.parametrize(
    "fault", [f for f in FAULTS if f.shows and (f.number > 4 or re.search("rand|dropout", f.op))]
)
def test_portable_does_not_show_the_fault(fault, runtime_of):
    assert not fault.shows(caller(runtime_of("portable"), fault, fault.witness))

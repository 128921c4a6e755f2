"""PyTorch's own test database, run through opmux. Every ATen call that it causes is compared."""

import contextlib
import itertools
import random
import warnings

import pytest
import torch
from differential import DTYPES, DifferentialTester
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

# Without --all-samples: all float32 samples and errors, and this many other dtypes, and
# samples of each other kind.
SEEDED_PART = 3
# The only ops of these families that opmux has are reached by a backward pass alone.
BACKWARD = ("pool", "conv", "embedding", "group_norm", "layer_norm", "unfold")

torch.set_num_threads(1)


def attempt(tester, function):
    """Returns whether the function reached opmux. The tester has judged any exception."""
    before = tester.counts["calls"]
    with contextlib.suppress(Exception), tester:
        function()
    return tester.counts["calls"] > before


def run_sample(tester, op, sample):
    def call(variant=op.op, first=sample.input):
        return variant(first, *sample.args, **sample.kwargs)

    reached = attempt(tester, call)
    # Only here do linear, attention and the other composites arrive whole.
    tester.only_composites = True
    with torch.inference_mode():
        reached |= attempt(tester, call)
    tester.only_composites = False
    if op.inplace_variant is not None and isinstance(sample.input, torch.Tensor):
        copy = sample.input.clone()
        attempt(tester, lambda: call(op.inplace_variant, copy))
    return reached


def run_backward(tester, op, sample):
    outputs = tree_leaves(op(sample.input, *sample.args, **sample.kwargs))
    outputs = [out for out in outputs if isinstance(out, torch.Tensor) and out.requires_grad]
    gradients = [torch.randn_like(out) for out in outputs]
    attempt(tester, lambda: torch.autograd.backward(outputs, gradients))


@pytest.mark.parametrize("op", op_db, ids=lambda op: op.full_name)
def test_opinfo(op, runtime, request, record_property):
    warnings.simplefilter("ignore")
    everything = request.config.getoption("--all-samples")
    chooser = random.Random(op.full_name)
    torch.manual_seed(0)

    def part(samples, whole=False):
        if everything or whole:
            return samples
        samples = list(itertools.islice(samples, 40))
        return chooser.sample(samples, min(SEEDED_PART, len(samples)))

    tester = DifferentialTester(runtime)
    tester.counts["entries"] = 1
    has_backward = any(word in op.name for word in BACKWARD)
    dtypes = [dtype for dtype in DTYPES if op.supports_dtype(dtype, "cpu")]
    others = [dtype for dtype in dtypes if dtype != torch.float32]
    for dtype in [*(set(dtypes) - set(others)), *part(others)]:
        for sample in part(op.sample_inputs("cpu", dtype), whole=dtype == torch.float32):
            if run_sample(tester, op, sample):
                tester.counts["samples that reached opmux"] += 1
                tester.counts["float32 samples that reached opmux"] += dtype == torch.float32
        if dtype == torch.float32 and not (everything or has_backward or tester.counts["calls"]):
            # Its other dtypes would take as long, and reach at most a cast.
            record_property("OpInfo: entries", 1)
            pytest.skip("no float32 sample calls an op that opmux has")
        if op.reference_inputs_func is not None:
            for sample in part(op.reference_inputs("cpu", dtype)):
                tester.counts["reference inputs that reached opmux"] += run_sample(
                    tester, op, sample
                )
        if has_backward and dtype in op.supported_backward_dtypes("cpu"):
            for sample in part(op.sample_inputs("cpu", dtype, requires_grad=True)):
                run_backward(tester, op, sample)
    for dtype in part([dtype for dtype in DTYPES if dtype not in dtypes]):
        # PyTorch raises for these, and so must opmux. Some cannot even be sampled.
        samples = []
        with contextlib.suppress(Exception):
            samples.extend(itertools.islice(op.sample_inputs("cpu", dtype), SEEDED_PART))
        for sample in samples:
            run_sample(tester, op, sample)
    if op.error_inputs_func is not None:
        for error in op.error_inputs("cpu"):
            tester.counts["error inputs that reached opmux"] += run_sample(
                tester, op, error.sample_input
            )

    for name, count in tester.counts.items():
        record_property(f"OpInfo: {name}", count)
    assert not tester.mismatches, tester.report()
    if tester.counts["calls"] == 0:
        pytest.skip("none of its calls is to an op that opmux has")

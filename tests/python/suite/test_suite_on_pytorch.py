"""The conformance suite's own cases, with PyTorch as the judge of the reference.

This covers the ops that OpInfo never reaches, and shows that the error inputs are errors.
"""

import re

import opmux_suite
import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torchao.quantization  # noqa: F401 (the two define their ops)
from differential import DifferentialTester, aten_op
from suite_cases import kills_pytorch, torch_call

from opmux.torch import _bridge

NAMESPACES = ("aten::", "quantized_decomposed::", "torchao::")
PYTORCH_OPS = [name for name in opmux_suite.op_names() if name.startswith(NAMESPACES)]


@pytest.mark.parametrize("name", PYTORCH_OPS)
def test_cases_agree_with_pytorch(name, portable, record_property):
    tester = DifferentialTester(portable)
    cases = opmux_suite.cases(name, 0)
    assert any(not fails for *_, fails in cases)
    for _, args, kwargs, _ in cases:
        call = torch_call(name, args, kwargs)
        if kills_pytorch(call):
            tester.counts["not run, since PyTorch would crash"] += 1
        else:
            tester.check(call)
    for kind, count in tester.counts.items():
        record_property(f"own cases on PyTorch: {kind}", count)
    assert not tester.mismatches, tester.report()


@pytest.mark.parametrize("name", PYTORCH_OPS)
def test_schemas_are_pytorchs(name, portable):
    for form in portable.ops(name if "." in name else f"{name}.default"):
        ours, theirs = torch._C.parse_schema(form["schema"]), aten_op(form["name"])._schema
        # Which letter marks an alias means nothing.
        assert re.sub(r"\([a-z]!", "(!", str(ours)) == re.sub(r"\([a-z]!", "(!", str(theirs))


@pytest.mark.parametrize("name", [name for name in PYTORCH_OPS if not name.startswith("aten::")])
def test_quantisation_is_torchaos_bit_for_bit(name, portable):
    calls = [torch_call(name, *case[1:3]) for case in opmux_suite.cases(name, 1) if not case[3]]
    assert calls
    for call in calls:
        ours = _bridge.run(portable, call.op, call.args, call.kwargs)
        theirs = call.op(*call.args, **call.kwargs)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True, msg=str(call))

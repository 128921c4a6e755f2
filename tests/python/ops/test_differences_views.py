"""The evidence for each difference in differences/views.py."""

import pytest
import torch
from differential import Call, DifferentialTester, aten_op

import opmux

LARGEST = 2**63 - 1


def test_a_huge_step_does_not_overflow(portable):
    x = torch.arange(4)
    with pytest.raises(RuntimeError):
        torch.ops.aten.slice(x, 0, 1, 4, LARGEST)
    assert portable.call("aten::slice.Tensor", x, 0, 1, 4, LARGEST).tolist() == [1]
    assert x.tolist()[1:4:LARGEST] == [1]

    assert torch.arange(0, 5, LARGEST).tolist() == []
    assert portable.call("aten::arange.start_step", 0, 5, LARGEST).tolist() == [0]
    assert list(range(0, 5, LARGEST)) == [0]

    tester = DifferentialTester(portable)
    tester.check(Call(aten_op("slice.Tensor"), (x, 0, 1, 4, LARGEST), {}))
    tester.check(Call(aten_op("arange.start_step"), (0, 5, LARGEST), {}))
    assert tester.counts["deliberate: no overflow on the way"] == 2


def test_no_size_is_negative(portable):
    assert torch.ones(()).expand(0, -1).shape == (0, -1)
    with pytest.raises(RuntimeError):
        torch.ones(1).expand(0, -1, 1)
    with pytest.raises(opmux.Error, match="cannot become -1"):
        portable.call("aten::expand", torch.ones(()), [0, -1])

"""What OpInfo's samples and the suite's cases do not ask of the short composites and views."""

import math

import pytest
import torch
from differential import Call, DifferentialTester, aten_op

import opmux

INF, NAN = math.inf, math.nan
PARTS = torch.tensor([1.0, INF, NAN, -0.0])
WORDS = torch.arange(-12, 12, dtype=torch.int32).view(2, 3, 4) * 70001


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("complex", (PARTS[:, None], PARTS)),
        ("view.dtype", (WORDS.transpose(0, 2), torch.float32)),
        ("view.dtype", (WORDS[:, 1:, 2:], torch.int64)),
        ("view.dtype", (WORDS[:, 1:, 1:], torch.uint8)),
        ("view.dtype", (WORDS[:, :, 1:3], torch.int64)),
        ("view.dtype", (WORDS.transpose(0, 2), torch.int16)),
        ("__rshift__.Scalar", (WORDS, 3)),
        ("__ilshift__.Tensor", (WORDS.clone(), torch.arange(4, dtype=torch.int8))),
        ("__ior__.Scalar", (WORDS.clone(), 5)),
        ("std", (torch.tensor([1e30, -2e30, 3e30]),)),
        ("ldexp.Tensor", (torch.tensor([1e-40, 1e30, 0.0]), torch.tensor([200, -200, 999]))),
        ("linalg_vector_norm", (torch.tensor([[1.0, -3.0], [NAN, 2.0]]), INF, [1])),
        ("linalg_vector_norm", (torch.tensor([[1.0, -3.0], [NAN, 2.0]]), -INF, [1])),
        ("linalg_vector_norm", (torch.tensor([[-1e30]]), 2, [1])),
        ("logsumexp", (torch.tensor([[-INF, -INF], [INF, 1.0], [1e30, 1e30]]), [1])),
        ("masked_fill.Tensor", (WORDS.to(torch.int8), WORDS > 0, torch.tensor(300))),
    ],
)
def test_hard_calls_agree_with_pytorch(runtime, name, args):
    tester = DifferentialTester(runtime)
    tester.check(Call(aten_op(name), args, {}))
    assert tester.counts["agreed"] + tester.counts["both raised"] == 1, tester.report()


def test_the_parts_of_a_complex_tensor_share_its_memory(runtime):
    numbers = runtime.call("complex", PARTS, PARTS)
    runtime.call("fill_", runtime.call("imag", numbers), NAN)
    pairs = runtime.call("view_as_real", numbers)
    runtime.call("neg_", runtime.call("real", runtime.call("view_as_complex", pairs)))
    expected = torch.stack([-PARTS, torch.full([4], NAN)], -1)
    torch.testing.assert_close(torch.from_dlpack(pairs), expected, equal_nan=True)


@pytest.mark.parametrize("stem", ["var", "aten::var", "std"])
def test_an_integer_names_a_dim_and_a_bool_asks_for_unbiased(runtime, stem):
    x = torch.arange(6.0).view(2, 3) ** 2
    function = getattr(torch, stem.removeprefix("aten::"))
    for argument in (0, 1, False, True):
        result = torch.from_dlpack(runtime.call(stem, x, argument))
        torch.testing.assert_close(result, function(x, argument))


def test_bytes_are_not_viewed_as_bools(runtime):
    with pytest.raises(opmux.UnsupportedError, match="cast it instead"):
        runtime.call("view.dtype", torch.tensor([2], dtype=torch.uint8), "bool")

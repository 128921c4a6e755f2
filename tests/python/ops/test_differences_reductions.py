"""The evidence for differences/reductions.py."""

import math

import pytest
import torch

import opmux

aten = torch.ops.aten


def results(runtime, *call):
    return [torch.from_dlpack(result) for result in runtime.call(*call)]


def test_the_mean_of_a_lane_with_an_infinity(portable):
    last, first = torch.tensor([1.0, math.inf]), torch.tensor([math.inf, 1.0])
    assert torch.var_mean(last)[1] == first.mean() == math.inf
    assert torch.var_mean(first)[1].isnan()
    for lane in (last, first):
        assert results(portable, "aten::var_mean.correction", lane)[1] == math.inf
        norm = results(portable, "aten::native_layer_norm", lane, [2], None, None, 1e-5)
        assert norm[1] == math.inf


def test_an_infinite_weight(portable):
    one = torch.ones(1)
    rest = (one * math.inf, None, one, one, 0.1, 0.0)
    dense = torch.full((2, 1, 2), 3.0)
    strided = torch.full((2, 1, 4), 3.0)[..., ::2]
    assert aten._native_batch_norm_legit_no_training(dense, *rest)[0].isnan().all()
    assert aten._native_batch_norm_legit_no_training(strided, *rest)[0].isposinf().all()
    for x in (dense, strided):
        ours = results(portable, "aten::_native_batch_norm_legit_no_training", x, *rest)
        assert ours[0].isposinf().all()


def test_a_weight_that_is_too_short(portable):
    memory = torch.tensor([1.0, 1.0, 7.0])
    args = (torch.ones(1, 3), memory[:2], None, torch.zeros(3), torch.ones(3), 0.1, 0.0)
    assert aten._native_batch_norm_legit_no_training(*args)[0].tolist() == [[1, 1, 7]]
    with pytest.raises(opmux.Error, match=r"weight must have shape \[3\], but has \[2\]"):
        portable.call("aten::_native_batch_norm_legit_no_training", *args)


def test_a_gradient_that_is_too_short(portable):
    memory = torch.tensor([1.0, 1.0, 7.0])
    one, three = torch.ones(1), torch.ones(3)
    args = (memory[:2], three, [3], one, one, three, three, [False, False, True])
    assert aten.native_layer_norm_backward(*args)[2].tolist() == [1, 1, 7]
    with pytest.raises(opmux.Error, match="grad_out must have 3 elements"):
        portable.call("aten::native_layer_norm_backward", *args)


def test_softmax_of_no_integers(portable):
    integers = torch.ones(3, dtype=torch.int64)
    with pytest.raises(RuntimeError):
        aten._softmax(integers, 0, False)
    assert aten._softmax(integers[:0], 0, False).dtype == torch.int64
    with pytest.raises(opmux.UnsupportedError):
        portable.call("aten::_softmax", integers[:0], 0, False)


def test_statistics_of_the_wrong_dtype_for_no_rows(portable):
    def arguments(rows):
        x, statistic = torch.ones(rows, 3).half(), torch.ones(rows, 1)
        return (x, x, [3], statistic, statistic, None, None, [True, False, False])

    with pytest.raises(RuntimeError):
        aten.native_layer_norm_backward(*arguments(1))
    assert aten.native_layer_norm_backward(*arguments(0))[0].shape == (0, 3)
    with pytest.raises(opmux.Error, match="mean is float32"):
        portable.call("aten::native_layer_norm_backward", *arguments(0))

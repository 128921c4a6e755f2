"""The evidence for each difference in differences/products.py, and what opmux gives instead."""

import pytest
import torch

import opmux

aten = torch.ops.aten
NAN, INF = float("nan"), float("inf")


@pytest.fixture
def ours(portable):
    return lambda op, *args, **kwargs: torch.from_dlpack(
        portable.call(f"aten::{op}", *args, **kwargs)
    )


def test_operands_are_checked_even_if_they_go_unused(ours):
    def operands(depth):
        return torch.ones(2, 3, depth), torch.ones(2, depth, 4, dtype=torch.int8)

    aten.bmm(*operands(0))
    with pytest.raises(RuntimeError):
        aten.bmm(*operands(1))
    with pytest.raises(opmux.Error, match="same dtype"):
        ours("bmm", *operands(0))


def test_linears_bias_does_not_depend_on_the_inputs_layout(ours):
    dense, weight, bias = torch.ones(2, 2, 3), torch.ones(4, 3), torch.ones(1, 1, 4)
    permuted = dense.transpose(0, 1)
    with pytest.raises(RuntimeError):
        aten.linear(dense, weight, bias)
    assert torch.equal(ours("linear", dense, weight, bias), aten.linear(permuted, weight, bias))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs two backends")
def test_convolutions_do_not_depend_on_pytorchs_choice_of_backend(ours):
    # A batch of one small image goes to PyTorch's own kernels, and a batch of two to oneDNN.
    def arguments(batch, bias=None):
        image = torch.ones(batch, 2, 3, 3, 3).contiguous(memory_format=torch.channels_last_3d)
        return image, torch.ones(2, 2, 2, 2, 2), bias, [1], [0], [1], False, [0], 1

    assert [aten.convolution(*arguments(batch)).stride(1) for batch in (1, 2)] == [8, 1]
    assert [ours("convolution", *arguments(batch)).stride(1) for batch in (1, 2)] == [1, 1]

    bias = torch.ones(2, dtype=torch.float64)
    aten.convolution(*arguments(1, bias))
    with pytest.raises(RuntimeError):
        aten.convolution(*arguments(2, bias))
    with pytest.raises(opmux.Error, match="same dtype"):
        ours("convolution", *arguments(1, bias))


def test_attention_is_pytorchs_unfused_formula(ours):
    ones = torch.ones(1, 1, 3, 2)
    for query, options in ((ones * NAN, {}), (ones, {"is_causal": True, "scale": -1.0})):
        fused = aten.scaled_dot_product_attention(query, ones, ones, **options)
        formula, _ = aten._scaled_dot_product_attention_math(query, ones, ones, **options)
        assert not torch.equal(fused.isnan(), formula.isnan())
        result = ours("scaled_dot_product_attention", query, ones, ones, **options)
        torch.testing.assert_close(result, formula, equal_nan=True)


def test_is_causal_hides_nan_too(ours):
    ones = torch.ones(1, 1, 2, 2)
    key = torch.tensor([[[[1, 1], [NAN, 1]]]])
    fused = aten.scaled_dot_product_attention(ones, key, ones, is_causal=True)
    formula, _ = aten._scaled_dot_product_attention_math(ones, key, ones, is_causal=True)
    assert fused[0, 0, 0, 0] == 1
    assert formula[0, 0, 0, 0].isnan()
    result = ours("scaled_dot_product_attention", ones, key, ones, is_causal=True)
    torch.testing.assert_close(result[0, 0, :, 0], torch.tensor([1, NAN]), equal_nan=True)


def test_cdist_is_the_norm_of_the_differences(ours):
    rows = torch.tensor([[NAN, 3], [0, 0]])
    assert torch.cdist(rows[:1], rows[1:], INF) == 3
    assert torch.pdist(rows, INF).isnan()
    assert ours("_cdist_forward", rows[:1], rows[1:], INF, None).isnan()

    far, near = torch.tensor([[INF, 3]]), torch.ones(1, 2)
    assert aten._cdist_forward(far, near, 2, 1).isnan()
    assert aten._cdist_forward(far, near, 2, 2) == INF
    assert ours("_cdist_forward", far, near, 2, 1) == INF


def test_private_ops_check_what_their_public_functions_do(ours):
    rows = torch.arange(6.0).reshape(2, 3).t()
    with pytest.raises(RuntimeError, match="contiguous"):
        aten._pdist_forward(rows)
    torch.testing.assert_close(ours("_pdist_forward", rows), torch.pdist(rows))

    aten._pdist_forward(rows.contiguous(), -1)
    with pytest.raises(RuntimeError):
        torch.pdist(rows, -1)
    with pytest.raises(opmux.Error, match="must not be negative"):
        ours("_pdist_forward", rows, -1)
    with pytest.raises(opmux.Error, match="normalization must be"):
        ours("_fft_r2c", rows, [0], 3, True)

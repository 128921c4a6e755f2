"""Differences in the composites of layers, ranks, random numbers and products."""

import torch

import opmux
from differences import difference, general, indexing

# They inherit these from their parts.
difference(
    "no arithmetic in 8-bit floats",
    *("addbmm", "addmv", "addr", "mv", "dot", "vdot", "inner", "tensordot", "einsum", "kron"),
    *("bilinear", "cumprod", "cummax", "cummin", "searchsorted", "pdist", "randn_like"),
    *("feature_dropout", "alpha_dropout", "feature_alpha_dropout"),
)(general.arithmetic_in_8_bit_floats)
difference(
    "sums in another order",
    *("conv3d", "conv_transpose3d", "mv", "dot", "addmv", "addbmm", "inner", "tensordot"),
    *("einsum", "bilinear"),
)(general.another_order)
difference("bags are the same in every dtype and mode", "embedding_bag")(indexing.irregular_bags)


@difference("out may be an input", "take", "kthvalue")
def out_is_an_input(call, ours, theirs):
    refused = isinstance(theirs, Exception) and "a single memory location" in str(theirs)
    has_out = any(argument.is_out for argument in call.op._schema.arguments)
    return refused and has_out and not isinstance(ours, Exception)


@difference(
    "checks that PyTorch skips",
    *("bilinear", "tensordot", "searchsorted", "bucketize", "bernoulli", "rand_like", "randn_like"),
    *("cummax", "cummin", "cumprod", "logcumsumexp", "pdist"),
)
def unchecked_dtype(call, ours, theirs):
    """PyTorch checks no dtype if an operand is empty, or if it has no sum to work out."""
    if not isinstance(ours, opmux.UnsupportedError) or isinstance(theirs, Exception):
        return False
    if call.stem == "aten::pdist":
        return theirs.numel() == 0
    if call.stem == "aten::tensordot":
        return call["self"].dtype == torch.bool
    return any(tensor.numel() == 0 or tensor.dim() == 0 for tensor in call.tensors())


@difference("in place, self keeps its shape", "addbmm")
def resized_in_place(call, ours, theirs):
    refused = isinstance(ours, Exception) and "cannot be written in place to self of" in str(ours)
    return refused and not isinstance(theirs, Exception) and theirs.shape != call["self"].shape


@difference("bags are the same in every dtype and mode", "embedding_bag")
def bags_without_gradients(call, ours, theirs):
    """If no gradient is needed, PyTorch leaves the last offset in the shapes of unused results."""
    if isinstance(ours, Exception) or isinstance(theirs, Exception):
        return False
    has_extra = call["include_last_offset"] and len(theirs[2]) == len(ours[2]) + 1
    wide = call.widened()
    exact = wide.op(*wide.args, **wide.kwargs)[0]
    rounding = torch.finfo(ours[0].dtype).eps
    return has_extra and torch.allclose(ours[0].double(), exact, rounding, 1e-5, equal_nan=True)


@difference("cubic weights round differently", "upsample_bicubic2d", "_upsample_bicubic2d_aa")
def cubic_weights(call, ours, theirs):
    """The weights have both signs, so their last bits show where bright pixels cancel."""
    if isinstance(ours, Exception) or isinstance(theirs, Exception):
        return False
    if (
        not ours.is_floating_point()
        or ours.dtype == torch.float64
        or not general.alike(ours, theirs)
    ):
        return False
    single = call.map(torch.Tensor.float)
    expected = single.op(*single.args, **single.kwargs)
    allowed = 8 * 2.0**-23 * single.tensors()[0].abs().max()
    rounding = 0 if ours.dtype == torch.float32 else torch.finfo(ours.dtype).eps * expected.abs()
    return bool(((ours - expected).abs() <= allowed + rounding).all())

"""Differences that every op has."""

import torch
from torch.utils._pytree import tree_leaves

import opmux
from differences import difference


@difference("out has the result's dtype")
def out_of_another_dtype(call, ours, theirs):
    has_out = any(argument.is_out for argument in call.op._schema.arguments)
    return has_out and isinstance(ours, Exception) and "the result is" in str(ours)


@difference("out does not partly overlap an input")
def partial_overlap(call, ours, theirs):
    return isinstance(ours, Exception) and "partly overlaps" in str(ours)


@difference(
    "sums in another order",
    *("convolution", "convolution_backward", "conv1d", "conv2d", "conv_transpose2d"),
    *("mm", "addmm", "baddbmm", "matmul", "linear", "sum"),
)
def another_order(call, ours, theirs):
    """The tuned plugins add in float32, in their own order. Where large terms cancel, that exceeds
    PyTorch's default tolerance, so they are held to 8 float32 epsilons of the terms' magnitude."""
    if isinstance(ours, Exception) or isinstance(theirs, Exception):
        return False
    wide = call.widened()
    exact, terms = (form.op(*form.args, **form.kwargs) for form in (wide, wide.map(torch.abs)))
    for own, other, truth, total in zip(
        *map(tree_leaves, (ours, theirs, exact, terms)), strict=True
    ):
        if own is None:
            continue
        if not own.is_floating_point() or own.dtype == torch.float64 or not alike(own, other):
            return False
        allowed = 8 * 2.0**-23 * total.abs() + torch.finfo(own.dtype).eps * truth.abs()
        if not ((own - truth).abs() <= allowed).all():
            return False
    return True


def alike(a, b):
    steps = zip(a.shape, a.stride(), b.stride(), strict=False)
    return (a.dtype, a.shape) == (b.dtype, b.shape) and all(n == 1 or s == t for n, s, t in steps)


@difference(
    "no arithmetic in 8-bit floats",
    *(
        "abs",
        "mul",
        "diff",
        "cumsum",
        "eq",
        "ne",
        "isnan",
        "isinf",
        "mm",
        "addmm",
        "matmul",
        "linear",
    ),
    *("all", "any", "max", "min", "var_mean"),
)
def arithmetic_in_8_bit_floats(call, ours, theirs):
    return isinstance(ours, opmux.UnsupportedError) and "does not take float8" in str(ours)

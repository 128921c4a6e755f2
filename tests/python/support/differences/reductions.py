"""Differences in reductions, softmax and normalisation."""

import torch
from torch.utils._pytree import tree_leaves

import opmux
from differences import difference

BATCH_NORMS = ("_native_batch_norm_legit", "_native_batch_norm_legit_no_training", "batch_norm")
BACKWARD = ("native_layer_norm_backward", "native_group_norm_backward")


def raised(outcome):
    return isinstance(outcome, Exception)


@difference(
    "an infinity in a mean or a norm",
    *("var_mean", "native_layer_norm", "native_group_norm", "group_norm", *BATCH_NORMS),
    *("std_mean", *BACKWARD),
)
def infinity_or_nan(call, ours, theirs):
    """Whether an infinite argument gives an infinity or NaN follows the op's plain formula. In
    PyTorch it depends on the infinity's place in its lane, and on the input's strides."""
    if raised(ours) or raised(theirs) or not any(t.isinf().any() for t in call.tensors()):
        return False
    wide = call.widened()
    exact = tree_leaves(wide.op(*wide.args, **wide.kwargs))
    differs = False
    for a, b, c in zip(tree_leaves(ours), tree_leaves(theirs), exact, strict=True):
        if a is None:
            continue
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return False
        finite = c.isfinite()
        try:
            torch.testing.assert_close(a[finite], c[finite].to(a.dtype))
        except AssertionError:
            return False
        if a[~finite].isfinite().any():
            return False
        differs |= not torch.allclose(a[~finite], b[~finite], equal_nan=True)
    return differs


@difference("nothing outside a tensor", *BATCH_NORMS, "native_layer_norm_backward")
def unchecked_sizes(call, ours, theirs):
    """A parameter, statistic or gradient of another size is an error. PyTorch leaves the check out
    here, and reads past the end of a tensor that is too short."""
    return raised(ours) and not raised(theirs) and " must have " in str(ours)


@difference(
    "checks that PyTorch skips",
    *("_softmax", "_log_softmax", "softmax", "log_softmax"),
    *("native_group_norm", "group_norm", "batch_norm", *BACKWARD),
)
def dtypes_of_empty_input(call, ours, theirs):
    """PyTorch rejects an integer input to these ops, or statistics of the wrong dtype, only if the
    input has elements."""
    if not raised(ours) or raised(theirs) or call.tensors()[0].numel() > 0:
        return False
    is_mixed = len({tensor.dtype for tensor in call.tensors()}) > 1
    return isinstance(ours, opmux.UnsupportedError) or (is_mixed and "float32" in str(ours))

"""Differences in views and factories."""

from differences import difference


@difference("no overflow on the way", "slice", "slice_copy", "arange")
def huge_step(call, ours, theirs):
    """Near 2**63 PyTorch's int64 arithmetic wraps, and it raises or drops elements. We give what
    Python's own slices and ranges do."""
    has_step = any(argument.name == "step" for argument in call.op._schema.arguments)
    is_huge = has_step and isinstance(call["step"], int) and abs(call["step"]) >= 2**62
    return is_huge and not isinstance(ours, Exception)


@difference("nothing outside a tensor", "expand")
def negative_size(call, ours, theirs):
    """PyTorch expands a 0-dim tensor to [0, -1], and the result keeps the -1 as a size. We raise,
    as it does for every other rank."""
    return not isinstance(theirs, Exception) and any(size < 0 for size in theirs.shape)

"""Differences that every op has."""

from differences import difference


@difference("out has the result's dtype")
def out_of_another_dtype(call, ours, theirs):
    has_out = any(argument.is_out for argument in call.op._schema.arguments)
    return has_out and isinstance(ours, Exception) and "the result is" in str(ours)


@difference("out does not partly overlap an input")
def partial_overlap(call, ours, theirs):
    return isinstance(ours, Exception) and "partly overlaps" in str(ours)

"""Differences of the short composites and the special functions."""

import torch

import opmux
from differences import difference


def is_refused(ours, words):
    return isinstance(ours, opmux.UnsupportedError) and words in str(ours)


@difference(
    "no arithmetic in 8-bit floats",
    *("float_power", "isfinite", "isreal", "outer", "ger", "linspace", "logspace", "multiply"),
    *("linalg_vector_norm", "std", "std_mean", "var", "absolute", "not_equal", "isclose"),
    "count_nonzero",
)
def arithmetic_in_8_bit_floats(call, ours, theirs):
    return is_refused(ours, "does not take float8")


@difference("checks that PyTorch skips", "linspace", "logspace")
def too_few_points_to_space(call, ours, theirs):
    """PyTorch refuses bool only where there is a step to take."""
    return is_refused(ours, "does not take bool") and call["steps"] <= 1


@difference("bytes are not viewed as bools", "view")
def view_as_bool(call, ours, theirs):
    return is_refused(ours, "as bool, whose bytes must be 0 or 1")


@difference("trigamma is infinite at its poles", "polygamma")
def trigamma_at_a_pole(call, ours, theirs):
    """PyTorch divides by sin(pi * x) ** 2, which is tiny at a negative integer, but not 0."""
    if isinstance(ours, Exception) or isinstance(theirs, Exception) or call["n"] != 1:
        return False
    x = call["self"].double()
    is_pole = (x < 0) & (x == x.floor())
    exact = x.polygamma(1).masked_fill(is_pole, torch.inf).to(theirs.dtype)
    close = torch.isclose(ours, exact, torch.finfo(ours.dtype).eps + 1e-7, 0, equal_nan=True)
    return bool(is_pole.any() and close.all())


@difference("no overflow on the way", "igamma", "igammac")
def extreme_shape_parameter(call, ours, theirs):
    """At the ends of float64's range, PyTorch's gamma of `self` overflows. We give the limits."""
    if isinstance(ours, Exception) or isinstance(theirs, Exception) or ours.dtype != torch.float64:
        return False
    a, x = torch.broadcast_tensors(call["self"], call["other"])
    is_extreme = (((a > 0) & (a < 1e-300)) | ((a > 1e300) & (x != a))) & (x > 0) & x.isfinite()
    below = ((a < 1) | (x > a)).double()
    limit = below if call.stem == "aten::igamma" else 1 - below
    expected = torch.where(is_extreme, limit, theirs)
    return bool(is_extreme.any()) and torch.allclose(ours, expected, 1e-7, 1e-7, equal_nan=True)

"""Differences of the elementwise ops."""

import torch

from differences import difference


def agree_apart_from(excused, ours, theirs):
    rest = ~excused
    return bool(excused.any()) and torch.allclose(ours[rest], theirs[rest], 1e-7, 0, equal_nan=True)


def are_alike_floats(ours, theirs):
    tensors = isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor)
    return (
        tensors
        and ours.is_floating_point()
        and (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    )


@difference("no overflow on the way", "fmod", "remainder")
def huge_quotient(call, ours, theirs):
    """Where self / other overflows, PyTorch's vector body gives NaN and its tail the exact
    remainder. opmux always gives the remainder."""
    if not are_alike_floats(ours, theirs):
        return False
    a, b = (torch.as_tensor(call[name], dtype=ours.dtype) for name in ("self", "other"))
    return agree_apart_from((a / b).isinf() & theirs.isnan() & ours.isfinite(), ours, theirs)


@difference("no overflow on the way", "sinh", "cosh", "hardswish")
def early_overflow(call, ours, theirs):
    """Just below the largest float, PyTorch gives an infinity because exp(x) or 6 * x overflows.
    opmux gives the finite result."""
    if not are_alike_floats(ours, theirs):
        return False
    near_the_end = ours.isfinite() & (6 * ours).isinf()
    return agree_apart_from(near_the_end & (theirs == 6 * ours), ours, theirs)


@difference("16-bit logit rounds once", "logit")
def logit_rounds_once(call, ours, theirs):
    """PyTorch rounds 1 - x and the quotient to 16 bits, which near 0.5 leaves few right digits.
    opmux clamps to the same bounds, and rounds only the result."""
    if not are_alike_floats(ours, theirs) or ours.element_size() != 2 or call["eps"] is None:
        return False
    x, low = call["self"], torch.tensor(call["eps"], dtype=ours.dtype)
    clamped = torch.where(x < low, low, torch.minimum(x, 1 - low))
    exact = clamped.double().logit().to(ours.dtype)
    return torch.allclose(ours, exact, 0, 0, equal_nan=True)

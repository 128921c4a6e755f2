"""Operands of the fused quantised ops, and the range that their results must lie in."""

import torch

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
BYTES = (torch.int8, torch.uint8)
ACTIVATIONS = {
    "none": lambda y: y,
    "relu": torch.relu,
    "relu6": torch.nn.functional.relu6,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": lambda y: torch.nn.functional.gelu(y, approximate="tanh"),
    "silu": torch.nn.functional.silu,
}
ROUNDING = 2.0**-24


def integers(draw, shape, dtype, low=None, high=None):
    """Half of the time, only the ends of the range, whose products would saturate 16 bits."""
    low = torch.iinfo(dtype).min if low is None else low
    high = torch.iinfo(dtype).max if high is None else high
    if draw.random() < 0.5:
        return draw.tensor(shape, dtype, low, high)
    return draw.relaid(torch.where(draw.tensor(shape, torch.bool), low, high).to(dtype))


def random_zero_point(draw, dtype):
    ends = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return draw.choice([*ends, 0, draw.randint(*ends), draw.randint(*ends)])


def random_output(draw, expected, bound):
    """The options for an output, and its least and greatest values if `expected` is within `bound`.

    A quantised output's scale is such that most values are not clamped.
    """
    dtype = draw.choice((*BYTES, *BYTES, torch.float32, *FLOATS))
    errors = (-bound, bound)
    if dtype in FLOATS:
        return {"out_dtype": dtype}, *((expected + error).to(dtype) for error in errors)
    scale, zero_point = (expected.abs().max().item() or 1) / 150, random_zero_point(draw, dtype)
    ends = [torch.iinfo(dtype).min, torch.iinfo(dtype).max]
    if draw.random() < 0.2:
        ends = sorted(draw.sample(range(*ends), 2))
    options = {"output_scale": scale, "output_zero_point": zero_point, "output_range": ends}
    limits = (((expected + error) / scale).round().add(zero_point).clamp(*ends) for error in errors)
    return options | {"out_dtype": dtype}, *limits

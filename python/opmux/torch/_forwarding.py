"""The ops whose kernels get, or must give, something other than what PyTorch's op does.

`opmux ops --op NAME` prints the contract that each of these follows.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opmux._core import Call

aten = torch.ops.aten

# PyTorch leaves it to the public functions above these ops to make their inputs contiguous.
WANT_CONTIGUOUS = {
    "aten::_embedding_bag",
    "aten::_pdist_forward",
    "aten::native_group_norm_backward",
    "aten::native_layer_norm_backward",
}


class Forwarded(NamedTuple):
    """What an adapter gets beside the op's arguments."""

    op: Any
    context: Call
    device: torch.device
    out: Any


def _generator(call: Forwarded) -> torch.Generator:
    """The CPU's generator reads only 32 bits of its seed, so those must differ between calls."""
    odd = 0x9E3779B97F4A7C15
    seed = hash((call.context.seed,)) + odd * call.context.offset
    return torch.Generator(call.device).manual_seed(seed % 2**64)


def _random(call: Forwarded, *args: Any, **kwargs: Any) -> Any:
    return call.op.overloadpacket.generator(*args, generator=_generator(call), **kwargs)


_generator_lock = threading.Lock()


def _with_dropout(probability: int) -> Callable[..., Any]:
    """Such an op takes no generator, and so borrows the device's own, one call at a time."""

    def adapter(call: Forwarded, *args: Any, **kwargs: Any) -> Any:
        if args[probability] == 0:
            return call.op(*args, **kwargs)
        device, state = call.device, _generator(call).get_state()
        devices = [] if device.type == "cpu" else [device]
        with _generator_lock, torch.random.fork_rng(devices, device_type=device.type):
            if devices:
                torch.get_device_module(device).set_rng_state(state, device)
            else:
                torch.set_rng_state(state)
            return call.op(*args, **kwargs)

    return adapter


def _arange(call: Forwarded, start: Any, end: Any, step: Any, **options: Any) -> Any:
    """Core has rounded the start and the step of integers, so the end no longer gives the count."""
    if step == 0:
        return torch.full(call.out.shape, start, **options)
    if not call.out.is_floating_point():
        end = start + (len(call.out) - 1) * step + (1 if step > 0 else -1)
    return call.op(start, end, step, **options)


def _as_bool(call: Forwarded, *args: Any) -> Any:
    return call.op(*args).bool()


def _sort(call: Forwarded, self: Tensor, dim: int, descending: bool) -> Any:
    return aten.sort.stable(self, stable=True, dim=dim, descending=descending)


def _upsample(call: Forwarded, input: Tensor, *args: Any) -> Any:
    *others, scales = args
    return call.op.overloadpacket.default(input, *others, *(scales or (None, None)))


def _or_ones(weight: Tensor | None, shape: list[int], input: Tensor) -> Tensor | None:
    """PyTorch keeps the statistics of a 16-bit input in float32 only if a weight is so too."""
    if weight is not None or input.element_size() > 2:
        return weight
    return input.new_ones(shape, dtype=torch.float32)


def _layer_norm(call: Forwarded, input: Tensor, shape: list[int], weight: Any, *rest: Any) -> Any:
    return call.op(input, shape, _or_ones(weight, shape, input), *rest)


def _layer_norm_backward(call: Forwarded, grad: Tensor, input: Tensor, *args: Any) -> Any:
    shape, mean, rstd, weight, _, wanted = args
    # PyTorch shapes the bias's gradient after a bias, of which it reads nothing.
    weight = _or_ones(weight, shape, input)
    return call.op(grad, input, shape, mean, rstd, weight, mean.new_empty(shape), wanted)


def _group_norm(call: Forwarded, input: Tensor, weight: Any, bias: Any, *args: Any) -> Any:
    batch, channels, pixels = args[:3]
    is_channels_last = input.ndim == 4 and input.is_contiguous(memory_format=torch.channels_last)
    if input.shape[:2] == (batch, channels) and is_channels_last:
        images = input
    else:
        images = input.reshape(batch, channels, pixels).contiguous()
    result, mean, rstd = call.op(images, _or_ones(weight, [channels], input), bias, *args)
    return result.reshape(input.shape), mean, rstd


def _group_norm_backward(call: Forwarded, grad: Tensor, input: Tensor, *args: Any) -> Any:
    mean, rstd, weight, batch, channels, pixels, *rest = args
    shape = batch, channels, pixels
    weight = _or_ones(weight, [channels], input)
    grads = call.op(grad.view(shape), input.view(shape), mean, rstd, weight, *shape, *rest)
    return None if grads[0] is None else grads[0].reshape(input.shape), *grads[1:]


ADAPTERS: dict[str, Callable[..., Any]] = {
    "aten::all": _as_bool,
    "aten::any.dims": _as_bool,
    "aten::arange.start_step": _arange,
    "aten::native_dropout": _with_dropout(probability=1),
    "aten::native_group_norm": _group_norm,
    "aten::native_group_norm_backward": _group_norm_backward,
    "aten::native_layer_norm": _layer_norm,
    "aten::native_layer_norm_backward": _layer_norm_backward,
    "aten::rand": _random,
    "aten::randn": _random,
    "aten::randperm": _random,
    "aten::scaled_dot_product_attention": _with_dropout(probability=4),
    "aten::sort": _sort,
    "aten::upsample_bilinear2d.vec": _upsample,
    "aten::upsample_nearest2d.vec": _upsample,
}

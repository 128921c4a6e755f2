"""PyTorch as a plugin: each of ATen's kernel ops is forwarded to it."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from opmux._core import Call
from opmux._errors import Decline
from opmux._plugin import Plugin
from opmux._schema import Schema, builtin_schemas

_WITH_GENERATOR = {"aten::rand", "aten::randn", "aten::randperm"}
# These take no generator, and so borrow the device's own, one call at a time.
_WITH_DROPOUT = {"aten::native_dropout": 1, "aten::scaled_dot_product_attention": 4}
_generator_lock = threading.Lock()


def _overload(name: str) -> OpOverload:
    packet, _, overload = name.removeprefix("aten::").partition(".")
    op: OpOverload = getattr(getattr(torch.ops.aten, packet), overload or "default")
    return op


def _generator(call: Call, device: torch.device) -> torch.Generator:
    """The CPU's generator reads only 32 bits of its seed, so those must differ between calls."""
    odd = 0x9E3779B97F4A7C15
    return torch.Generator(device).manual_seed((hash((call.seed,)) + odd * call.offset) % 2**64)


def _with_dropout(op: OpOverload, call: Call, device: torch.device, args: Any, kwargs: Any) -> Any:
    state = _generator(call, device).get_state()
    devices = [] if device.type == "cpu" else [device]
    with _generator_lock, torch.random.fork_rng(devices, device_type=device.type):
        if devices:
            torch.get_device_module(device).set_rng_state(state, device)
        else:
            torch.set_rng_state(state)
        return op(*args, **kwargs)


def _forwarder(schema: Schema, target: torch.device, copies: bool) -> Callable[..., Any]:
    name = schema.name
    op = _overload(f"{name}.generator" if name in _WITH_GENERATOR else name)
    mutated = [index for index, argument in enumerate(schema.arguments) if argument.mutated]

    def kernel(*given: Any, call: Call, **kwargs: Any) -> Any:
        device = target if copies else torch.device(call.device)
        args = given
        if copies:
            args = tree_map_only(torch.Tensor, lambda x: x.to(device, copy=True), given)
        if "device" in kwargs:
            # PyTorch's default dtype is the caller's to change, but opmux's is float32.
            dtype = kwargs["dtype"] or (None if name == "aten::_to_copy" else call.dtype)
            kwargs.update(device=device, pin_memory=None)
            kwargs["dtype"] = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        if name in _WITH_GENERATOR:
            kwargs["generator"] = _generator(call, device)
        try:
            if name in _WITH_DROPOUT and args[_WITH_DROPOUT[name]] > 0:
                return _with_dropout(op, call, device, args, kwargs)
            results = op(*args, **kwargs)
        except NotImplementedError as error:
            raise Decline(str(error).partition("\n")[0]) from None
        for index in mutated if copies else ():
            given[index].copy_(args[index])
        return results

    return kernel


def plugin(
    device: str | torch.device = "cpu",
    *,
    name: str = "pytorch",
    priority: int = 1000,
    copies: bool | None = None,
) -> Plugin:
    """A plugin that runs every kernel op of ATen on one of PyTorch's devices.

    Args:
        device: Such as "cpu", "cuda" or "mps".
        name: The plugin's.
        priority: The plugin's. With 1, it gets only what the tuned plugins lack.
        copies: If true, it is a plugin for the CPU, which copies each call to the device and back.
            That is the default for devices other than the CPU and CUDA.
    """
    target = torch.device(device)
    if copies is None:
        copies = target.type not in ("cpu", "cuda")
    on = "cpu" if copies else target.type
    made = Plugin(name, "torch", on, priority=priority, version=str(torch.__version__))
    for op, schema in builtin_schemas().items():
        if op.startswith("aten::") and schema.kind == "kernel" and schema.registered_as == op:
            made.kernel(op, strides=True)(_forwarder(schema, target, copies))
    return made

"""PyTorch as a plugin: each of ATen's kernel ops is forwarded to it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from opmux._core import Call
from opmux._errors import Decline, UsageError, first_line
from opmux._plugin import Plugin
from opmux._schema import Schema, builtin_schemas
from opmux.torch._forwarding import ADAPTERS, WANT_CONTIGUOUS, Forwarded


def _kernel(schema: Schema, target: torch.device, copies: bool) -> Callable[..., Any]:
    packet, _, overload = schema.name.removeprefix("aten::").partition(".")
    op = getattr(getattr(torch.ops.aten, packet), overload or "default")
    adapter = ADAPTERS.get(schema.name)
    mutated = [index for index, argument in enumerate(schema.arguments) if argument.mutated]

    def kernel(*given: Any, call: Call, out: Any, **kwargs: Any) -> Any:
        device = target if copies else torch.device(call.device)
        args = given
        if copies:
            args = tree_map_only(torch.Tensor, lambda x: x.to(device, copy=True), given)
        if "device" in kwargs:
            # The caller may have changed PyTorch's default dtype.
            kwargs.update(dtype=out.dtype, device=device, pin_memory=None)
        try:
            if adapter is None:
                results = op(*args, **kwargs)
            else:
                results = adapter(Forwarded(op, call, device, out), *args, **kwargs)
        except NotImplementedError as error:
            raise Decline(first_line(error)) from None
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
        name: The plugin's name.
        priority: The plugin's priority. With 1, it gets only what the tuned plugins lack.
        copies: If true, it is a plugin for the CPU, which copies each call to the device and back.
            That is the default for devices other than the CPU and CUDA.
    """
    target = torch.device(device)
    try:
        torch.empty(1, device=target)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"PyTorch cannot use the device {target}: {first_line(error)}") from None
    if copies is None:
        copies = target.type not in ("cpu", "cuda")
    on = "cpu" if copies else target.type
    made = Plugin(name, "torch", on, priority=priority, version=str(torch.__version__))
    for op, schema in builtin_schemas().items():
        if op.startswith("aten::") and schema.kind == "kernel" and schema.registered_as == op:
            made.kernel(op, strides=op not in WANT_CONTIGUOUS)(_kernel(schema, target, copies))
    return made

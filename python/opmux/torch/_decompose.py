"""Ways to express an op that opmux lacks in other ops."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from opmux._errors import InvalidArgumentError
from opmux.torch._gpu_attention import GPU_ATTENTION

Decomposition = Callable[..., Any]

aten = torch.ops.aten


# Common in eager code, and PyTorch decomposes them into its own primitives or not at all.
_OWN: dict[OpOverload, Decomposition] = {
    aten.lift_fresh.default: lambda self: self,
    aten._reshape_alias.default: aten.as_strided.default,
    aten.equal.default: lambda a, b: a.shape == b.shape and bool((a == b).all()),
    **GPU_ATTENTION,
}


def _signature(op: OpOverload) -> list[tuple[str, str]]:
    return [(arg.name, str(arg.type)) for arg in op._schema.arguments if not arg.is_out]


def functional_twin(op: OpOverload) -> OpOverload | None:
    """The op that gives what an in-place or out form writes."""
    packet = getattr(aten, op._schema.name.removeprefix("aten::").removesuffix("_"), None)
    if op.namespace != "aten" or packet is None:
        return None
    twins: list[OpOverload] = [getattr(packet, overload) for overload in packet.overloads()]
    fits = (
        twin for twin in twins if not twin._schema.is_mutable and _signature(twin) == _signature(op)
    )
    return next(fits, None)


@functools.cache
def is_view_in_place(op: object) -> bool:
    """Such as t_ or unsqueeze_, which change a tensor's shape and none of its memory."""
    if not isinstance(op, OpOverload) or op is aten.detach_.default:
        return False
    twin = functional_twin(op) if torch.Tag.inplace_view in op.tags else None
    return twin is not None and twin.is_view


def _through_twin(op: OpOverload, twin: OpOverload, *args: Any, **kwargs: Any) -> Any:
    outs = [kwargs.pop(arg.name) for arg in op._schema.arguments if arg.is_out]
    results = twin(*args, **kwargs)
    targets = outs or [args[0]]
    for target, result in zip(targets, results if len(targets) > 1 else [results], strict=True):
        # PyTorch may compute in an out's dtype, which a cast afterwards would not equal.
        fits_in_place = torch.can_cast(result.dtype, target.dtype) and target.shape == result.shape
        if not (result.dtype == target.dtype if outs else fits_in_place):
            raise InvalidArgumentError(
                f"{op.name()}: a result of {result.dtype} and shape {list(result.shape)} cannot be "
                f"written to a tensor of {target.dtype} and shape {list(target.shape)}"
            )
        if target.shape != result.shape:
            target.resize_(result.shape)
        target.copy_(result)
    return tuple(targets) if len(targets) > 1 else targets[0]


def _view_in_place(twin: OpOverload, self: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    view = twin(self, *args, **kwargs)
    with _disable_current_modes():
        return self.set_(view)


@functools.cache
def _core_table() -> dict[Any, Decomposition]:
    return dict(core_aten_decompositions())


@functools.cache
def decompositions(op: OpOverload) -> tuple[Decomposition, ...]:
    """In the order to try them. Each may return NotImplemented."""
    if op in _OWN:
        return (_OWN[op],)
    found: list[Decomposition | None] = [op.decompose]
    if op._schema.is_mutable and (twin := functional_twin(op)) is not None:
        if torch.Tag.inplace_view in op.tags:
            return (functools.partial(_view_in_place, twin),)
        found.append(functools.partial(_through_twin, op, twin))
    found.append(_core_table().get(op) or decomposition_table.get(op))
    return tuple(way for way in found if way is not None)

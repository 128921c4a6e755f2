"""Autocast's casts are not in a traced graph: they happen when PyTorch runs it."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._ops import OpOverload

# The dtype that autocast gives, for each kind of device on which it is on.
Autocast = dict[str, torch.dtype]


def current() -> Autocast:
    kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return {kind: torch.get_autocast_dtype(kind) for kind in kinds}


def entered(outer: Autocast, arguments: Sequence[Any]) -> Autocast:
    """The state inside `torch.autocast(*arguments)`."""
    kind, dtype, enabled = arguments[:3]
    inner = {other: theirs for other, theirs in outer.items() if other != kind}
    if enabled:
        inner[kind] = dtype or outer.get(kind) or torch.get_autocast_dtype(kind)
    return inner


@contextlib.contextmanager
def applied(state: Autocast) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for kind in current() | state:
            switch = torch.autocast(kind, state.get(kind), kind in state, cache_enabled=False)
            stack.enter_context(switch)
        yield


def casts_for(op: OpOverload, state: Autocast) -> bool:
    keys = (getattr(torch._C.DispatchKey, f"Autocast{kind.upper()}") for kind in state)
    return any(op.has_kernel_for_dispatch_key(key) for key in keys)


def within(op: OpOverload, state: Autocast) -> Autocast:
    """Autocast reaches the parts of a composite that has no rule of its own, such as einsum."""
    return state if state and op._can_decompose() and not casts_for(op, state) else {}


def may_cast_parts(op: OpOverload, state: Autocast) -> bool:
    return bool(within(op, state)) and not op.is_view and not op._schema.is_mutable

"""Makes opmux's random ops follow PyTorch's generator."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from opmux._runtime import Runtime
from opmux.torch._graphs import all_nodes


def draws_numbers(op: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Dropout and attention are random only while they drop something."""
    if not isinstance(op, OpOverload) or torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    arguments = op._schema.arguments
    given = {argument.name: argument.default_value for argument in arguments}
    given |= dict(zip((argument.name for argument in arguments), args, strict=False))
    given |= kwargs
    rate = given.get("dropout_p", given.get("p") if "dropout" in op.name() else None)
    return given.get("train") is not False and rate != 0


def is_random(module: fx.GraphModule) -> bool:
    return any(draws_numbers(node.target, node.args, node.kwargs) for node in all_nodes(module))


def _draw() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


def follow_generator(runtime: Runtime) -> None:
    """Seeds the runtime with a draw from PyTorch's generator.

    So `torch.manual_seed` decides the numbers, and they repeat when the generator is put back, as
    checkpointing does.
    """
    runtime._follow(_draw())


class Seeds:
    """Gives each random op a seed: from the runtime if it was given one, else from PyTorch."""

    _REMEMBERED = 1 << 16

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._source = random.Random(0)
        self._by_draw: dict[int, int] = {}
        self._times_seeded: int | None = None  # the runtime's count when `_source` was seeded

    def apply_next(self) -> None:
        if self._runtime._seed is None:
            follow_generator(self._runtime)
            return
        if self._times_seeded != self._runtime._times_seeded:
            self._times_seeded = self._runtime._times_seeded
            self._by_draw.clear()
            self._source.seed(self._runtime.call("rand", [], dtype="float64").tolist())
        # Checkpointing needs the same numbers again, so a seed is remembered by PyTorch's draw.
        draw = _draw()
        if draw not in self._by_draw:
            self._by_draw[draw] = self._source.getrandbits(64)
        self._runtime._follow(self._by_draw[draw])
        if len(self._by_draw) > self._REMEMBERED:
            del self._by_draw[next(iter(self._by_draw))]

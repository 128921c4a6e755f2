"""Decides whether a model that changes its attributes computes the same at every call.

Two calls are traced into one graph, and their results are compared by value numbering. A table that
the first call computes and the second looks up thus counts as the same, and so does a result that
is only kept for inspection. A value that came from the earlier call's inputs does not.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from opmux.torch._attributes import Path, Snapshot, assign
from opmux.torch._memory import storages_of, tensors_of, written_arguments
from opmux.torch._numbers import SYMBOLIC
from opmux.torch._random import draws_numbers


@dataclass(frozen=True)
class Repetition:
    same: bool
    # The part of the state whose value a call uses.
    read: frozenset[Path] = frozenset()


def _template_of(node: fx.Node) -> object:
    """The argument, if any, that gives only a dtype or a shape."""
    name = node.target._opname if isinstance(node.target, OpOverload) else ""
    if name.endswith("_like") or name.startswith("new_"):
        return node.args[0]
    return node.args[1] if name in ("type_as", "expand_as", "view_as", "reshape_as") else None


class _Calls:
    def __init__(self, model: torch.nn.Module, state: Sequence[Path]) -> None:
        mode: Any = get_proxy_mode()
        self._tracer = mode.tracer
        self._model = model
        self._state = state
        self._start = Snapshot(model)
        self._numbers: dict[Hashable, int] = {}
        # Nodes whose values belong to an earlier call alone.
        self._stale: set[fx.Node] = set()
        self.read: set[Path] = set()

    def trace(self, call: Callable[..., Any], args: Any, kwargs: Any) -> list[object]:
        """Describes all that a call gives and leaves behind, in terms of its own inputs."""
        held = Snapshot(self._model).tensors
        state = {path: torch.empty_like(held[path]) for path in self._state}
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.empty_like, (args, kwargs))
        given = [*state.values(), *tensors_of((args, kwargs))]
        sources = [self._node_of(tensor) for tensor in given]
        assign(self._model, state)
        outputs = call(*args, **kwargs)
        end = Snapshot(self._model)
        changed = {path: end.values.get(path) for path in end.changes_since(self._start)}
        results = [*pytree.tree_leaves(outputs), *given[len(state) :], *changed.values()]
        # A new node sees the writes that were made through views.
        marks = [self._node_of(x[...]) if isinstance(x, torch.Tensor) else x for x in results]
        self.read.update(path for path, node in zip(state, sources, strict=False) if node.users)
        numbers = self._number_nodes(sources)
        self._stale.update(sources)
        self._stale.update(x for x in numbers if draws_numbers(x.target, x.args, x.kwargs))
        return [*changed, *(numbers[x] if isinstance(x, fx.Node) else repr(x) for x in marks)]

    def _node_of(self, tensor: torch.Tensor) -> fx.Node:
        node: fx.Node = get_proxy_slot(tensor, self._tracer).proxy.node
        return node

    def _number_nodes(self, sources: Sequence[fx.Node]) -> dict[fx.Node, int]:
        positions = {node: position for position, node in enumerate(sources)}
        numbers: dict[fx.Node, int] = {}
        last_writes: dict[int, int] = {}

        def operand(used: fx.Node, user: fx.Node) -> Any:
            value: Any = used.meta.get("val")
            if used is _template_of(user) and user.args.count(used) == 1:
                return value.dtype, value.shape
            return numbers[used], [last_writes.get(storage) for storage in storages_of(value)]

        for node in self._tracer.graph.nodes:
            key: Hashable
            value = node.meta.get("val")
            if node in positions:
                key = positions[node]
            elif node in self._stale or (node.op == "placeholder" and torch.is_tensor(value)):
                key = node
            elif isinstance(value, SYMBOLIC) and not has_free_unbacked_symbols(value):
                key = str(value)
            elif node.op == "get_attr":
                key = self._constant(node)
            else:
                arguments = node.args, node.kwargs
                described = fx.map_arg(arguments, lambda used: operand(used, node))  # noqa: B023
                key = node.target, repr(described)
            numbers[node] = self._numbers.setdefault(key, len(self._numbers))
            written = written_arguments(node.target, node.args, node.kwargs)
            for storage in storages_of(fx.map_arg(written, lambda used: used.meta.get("val"))):
                last_writes[storage] = numbers[node]
        return numbers

    def _constant(self, node: fx.Node) -> Hashable:
        """Each call makes its literals, and the bodies of its control flow, anew."""
        value = fx.graph_module._get_attr(self._tracer.root, str(node.target))
        if isinstance(value, fx.GraphModule):
            return value.code
        if any(user.target is torch.ops.aten.lift_fresh_copy.default for user in node.users):
            with _disable_current_modes():
                return value.dtype, repr(value.tolist())
        return "attribute", id(value)


def repeat(
    model: torch.nn.Module,
    state: Collection[Path],
    call: Callable[..., Any],
    args: Any,
    kwargs: Any,
) -> Repetition:
    """Call it while the model is traced. The tensors in `state` may differ from call to call."""
    calls = _Calls(model, list(state))
    first = calls.trace(call, args, kwargs)
    try:
        second = calls.trace(call, args, kwargs)
    except Exception:  # the model's own code may raise anything
        return Repetition(same=False)
    return Repetition(first == second, frozenset(calls.read))

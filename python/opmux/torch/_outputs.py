"""Keeps the memory that a compiled graph's outputs share, with its inputs and with each other.

The code after a graph break may write through any of them, or look at their strides. So a program
gives the tensor that such an output is a view of, and the view's place; and PyTorch makes the view.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from opmux._errors import InvalidArgumentError
from opmux.torch._memory import storage_of
from opmux.torch._numbers import Numbers, typical
from opmux.torch._tensors import is_lazy, view_on, with_signs_of


@dataclass(frozen=True)
class _View:
    # Where the results have its sizes, its strides, and its distance from the base in bytes.
    place: slice
    like: torch.Tensor  # a fake, which has its dtype and its lazy signs
    detached: bool

    def of(self, base: torch.Tensor, values: Sequence[Any]) -> torch.Tensor:
        *layout, distance = values[self.place]
        shape, strides = layout[: len(layout) // 2], layout[len(layout) // 2 :]
        start = base.storage_offset() * base.element_size() + distance
        offset, excess = divmod(start, self.like.dtype.itemsize)
        if excess:
            raise InvalidArgumentError(
                f"a view as {self.like.dtype} cannot start at byte {start} of its storage"
            )
        if self.like.dtype == base.dtype and not is_lazy(self.like) and not is_lazy(base):
            return (base.detach() if self.detached else base).as_strided(shape, strides, offset)
        stored = view_on(base.untyped_storage(), self.like.dtype, shape, strides, offset)
        return with_signs_of(self.like, stored)


@dataclass(frozen=True)
class _Source:
    index: int  # among the inputs, followed by the program's results
    view: _View | None = None
    is_flag: bool = False

    def among(self, values: Sequence[Any]) -> Any:
        value = values[self.index]
        if self.view is not None:
            return self.view.of(value, values)
        return bool(value) if self.is_flag else value


def _value(node: object) -> Any:
    return node.meta.get("val") if isinstance(node, fx.Node) else None


def _tensor(node: object) -> torch.Tensor | None:
    return value if isinstance(value := _value(node), torch.Tensor) else None


def _is_all_of(view: torch.Tensor, base: torch.Tensor) -> bool:
    counts = {math.prod(map(typical, tensor.shape)) for tensor in (view, base)}
    return len(counts) == 1 and not is_lazy(view)


def _with_strides(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    dims = zip(tensor.shape, tensor.stride(), strides, strict=True)
    if all(size <= 1 or ours == theirs for size, ours, theirs in dims):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


class Outputs:
    def __init__(
        self, graph: fx.Graph, same_as: Sequence[int | None], differentiable: Sequence[bool]
    ) -> None:
        """Rewrites the graph's results. `same_as` has the input, if any, that each output is."""
        numbers = Numbers(graph)
        owners: dict[int, fx.Node] = {}
        for node in graph.nodes:
            numbers.note(node)
            if (tensor := _tensor(node)) is not None:
                owners.setdefault(storage_of(tensor), node)
        wanted: Any = graph.output_node().args[0]
        sharers = Counter(storage_of(x) for x in map(_tensor, wanted) if x is not None)
        values: list[Any] = graph.find_nodes(op="placeholder")
        inputs = len(values)
        # The strides that the views' places count on, for each base that the program gives.
        self._strides: dict[int, slice] = {}

        def index_of(value: object) -> int:
            if not isinstance(value, fx.Node) or value not in values:
                values.append(value)
                return len(values) - 1
            return values.index(value)

        def add_numbers(*sizes: Any) -> slice:
            values.extend(x if type(x) is int else numbers.node_for(x.node.expr) for x in sizes)
            return slice(len(values) - len(sizes), len(values))

        def source_of(output: Any, detached: bool) -> _Source:
            if isinstance(flag := _value(output), torch.SymBool):  # which no signature can hold
                number = graph.call_function(torch.sym_ite, (output, 1, 0))
                number.meta["val"] = torch.sym_ite(flag, 1, 0)
                return _Source(index_of(number), is_flag=True)
            if (view := _tensor(output)) is None:
                return _Source(index_of(output))
            owner = owners[storage_of(view)]
            base = owner.meta["val"]
            is_shared = owner.op == "placeholder" or sharers[storage_of(view)] > 1
            if is_lazy(base) or (not is_shared and _is_all_of(view, base)):
                return _Source(index_of(output))
            index = index_of(owner)
            if index >= inputs and index not in self._strides:
                self._strides[index] = add_numbers(*base.stride())
            view_start, base_start = (x.storage_offset() * x.dtype.itemsize for x in (view, base))
            place = add_numbers(*view.shape, *view.stride(), view_start - base_start)
            return _Source(index, _View(place, view, detached))

        with graph.inserting_before(graph.output_node()):
            self._sources = [
                source_of(output, not tracked) if same is None else _Source(same)
                for output, same, tracked in zip(wanted, same_as, differentiable, strict=True)
            ]
        # PyTorch cannot save a graph without a result.
        graph.output_node().args = (tuple(values[inputs:]) or (0,),)

    def assemble(self, inputs: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        values = [*inputs, *results]
        # A fake tensor's strides are not always those of PyTorch's kernel, which opmux follows.
        for index, strides in self._strides.items():
            values[index] = _with_strides(values[index], values[strides])
        return [source.among(values) for source in self._sources]

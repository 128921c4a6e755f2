"""Takes apart tensor subclasses, such as torchao's quantised weights, for what needs plain tensors.

A graph is then traced from the plain tensors within, and holds the subclass's own arithmetic.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from opmux.torch._dynamo_graph import add_weight, example_of, is_weight


@dataclass(frozen=True)
class Wrapping:
    """All of a subclass's tensor but the plain tensors within it."""

    kind: Any
    context: Any
    shape: torch.Size
    strides: tuple[int, ...]
    parts: dict[str, "Wrapping | None"]

    @staticmethod
    def of(tensor: Any) -> "Wrapping | None":
        if not is_traceable_wrapper_subclass(tensor):
            return None
        names, context = tensor.__tensor_flatten__()
        parts = {name: Wrapping.of(getattr(tensor, name)) for name in names}
        return Wrapping(type(tensor), context, tensor.shape, tensor.stride(), parts)

    def plain_parts(self, tensor: Any, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
        for name, inner in self.parts.items():
            if inner is None:
                yield prefix + name, getattr(tensor, name)
            else:
                yield from inner.plain_parts(getattr(tensor, name), f"{prefix}{name}_")

    def around(self, plain: Iterable[torch.Tensor]) -> Any:
        rest = iter(plain)
        parts = {
            name: next(rest) if inner is None else inner.around(rest)
            for name, inner in self.parts.items()
        }
        return self.kind.__tensor_unflatten__(parts, self.context, self.shape, self.strides)


def _look_up(indices: torch.Tensor, weight: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Some of torchao's tensors dequantise themselves for this only where no tracer sees it."""
    if type(weight).__module__.startswith("torchao."):
        weight = weight.dequantize()
    return functional.embedding(indices, weight, *args, **kwargs)


class _VisibleLookups(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_look_up if func is functional.embedding else func)(*args, **(kwargs or {}))


def _unwrap(module: torch.nn.Module, name: str, wrapping: Wrapping) -> property:
    """Replaces a weight by buffers, and returns what makes it again from those."""
    weight = getattr(module, name)
    module._parameters.pop(name, None)
    module._buffers.pop(name, None)
    names = []
    for part, tensor in wrapping.plain_parts(weight, f"{name}_"):
        while hasattr(module, part):
            part += "_"
        module._buffers[part] = tensor.detach()
        names.append(part)
    return property(lambda self: wrapping.around(getattr(self, part) for part in names))


@contextlib.contextmanager
def plain_weights(model: torch.nn.Module) -> Iterator[None]:
    """Within this, the model holds only plain tensors, and computes what it did before."""
    has_any = False
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            weights = itertools.chain(module._parameters.items(), module._buffers.items())
            wrapped = {name: found for name, x in weights if (found := Wrapping.of(x))}
            if not wrapped:
                continue
            has_any, kind = True, type(module)
            for table in "_parameters", "_buffers":
                stack.callback(vars(module).__setitem__, table, vars(module)[table])
                vars(module)[table] = vars(module)[table].copy()
            made = {name: _unwrap(module, name, wrapping) for name, wrapping in wrapped.items()}
            stack.callback(setattr, module, "__class__", kind)
            module.__class__ = type(kind.__name__, (kind,), {"__module__": kind.__module__, **made})
        with _VisibleLookups() if has_any else contextlib.nullcontext():
            yield


def _maker(wrapping: Wrapping) -> Callable[..., Any]:
    def wrap(*plain: torch.Tensor) -> Any:
        return wrapping.around(plain)

    return wrap


def _wrapping_of_weight(node: fx.Node) -> Wrapping | None:
    return Wrapping.of(example_of(node)) if is_weight(node) else None


class PlainInputs:
    """One of torch.compile's graphs, as one that takes the plain tensors within its weights."""

    def __init__(self, found: fx.GraphModule) -> None:
        inputs = found.graph.find_nodes(op="placeholder")
        self._wrappings = [_wrapping_of_weight(node) for node in inputs]
        self.graph = self._unwrapped(found) if any(self._wrappings) else found

    def _unwrapped(self, found: fx.GraphModule) -> fx.GraphModule:
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        wrapped = []
        inputs = found.graph.find_nodes(op="placeholder")
        for node, wrapping in zip(inputs, self._wrappings, strict=True):
            if wrapping is None:
                copies[node] = graph.node_copy(node)
                continue
            parts = wrapping.plain_parts(example_of(node), f"{node.name}_")
            arguments = tuple(add_weight(graph, name, tensor) for name, tensor in parts)
            wrapped.append((node, _maker(wrapping), arguments))
        for node, wrap, arguments in wrapped:
            copies[node] = graph.call_function(wrap, arguments)
        graph.output(graph.graph_copy(found.graph, copies))
        for lookup in graph.find_nodes(op="call_function", target=functional.embedding):
            lookup.target = _look_up
        module = fx.GraphModule(found, graph)
        vars(module)["compile_subgraph_reason"] = getattr(found, "compile_subgraph_reason", None)
        return module

    def of(self, inputs: Sequence[Any]) -> list[Any]:
        """The inputs of `graph`, from those of the graph that was found."""
        plain = []
        for value, wrapping in zip(inputs, self._wrappings, strict=True):
            plain += [x for _, x in wrapping.plain_parts(value)] if wrapping else [value]
        return plain

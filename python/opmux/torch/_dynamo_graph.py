"""Reads what torch.compile's tracer, Dynamo, has noted on a graph that it hands to a backend."""

from typing import Any

import torch
from torch import fx

from opmux.torch._graphs import all_nodes
from opmux.torch._memory import storages_of, tensors_of

# Dynamo sets this for an input that it found in a module.
_HELD_BY_MODULE = "_dynamo_static_input_type"


def example_of(node: object) -> Any:
    """The fake value that Dynamo left on a node."""
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def is_weight(node: fx.Node) -> bool:
    """Whether an input is a parameter, or another tensor that a module holds."""
    is_held = node.meta.get("tensor_dict", {}).get(_HELD_BY_MODULE)
    return bool(is_held) or isinstance(example_of(node), torch.nn.Parameter)


def add_weight(graph: fx.Graph, name: str, example: torch.Tensor) -> fx.Node:
    """Adds an input for which `is_weight` holds."""
    node = graph.placeholder(name)
    node.meta = {"example_value": example, "tensor_dict": {_HELD_BY_MODULE: True}}
    return node


def addressed_inputs(found: fx.GraphModule) -> list[int]:
    """The inputs that the graph reads by their place in the storage, as as_strided does."""
    operands = [
        example_of(operand)
        for node in all_nodes(found)
        if any(name in str(node.target) for name in ("as_strided", "storage_offset"))
        for operand in node.all_input_nodes
    ]
    storages = storages_of(operands)
    inputs = enumerate(found.graph.find_nodes(op="placeholder"))
    return [position for position, node in inputs if storages & storages_of(example_of(node))]


def device_of(found: fx.GraphModule) -> torch.device | None:
    """Where all of the graph runs, or None if it needs several devices.

    Beside a GPU's tensors it may take 0-dim ones from the CPU, which is how Python's floats come.
    """
    devices = {
        tensor.device
        for node in all_nodes(found)
        for tensor in tensors_of(example_of(node))
        if not (node.op == "placeholder" and tensor.is_cpu and tensor.dim() == 0)
    }
    return None if len(devices) > 1 else next(iter(devices), torch.device("cpu"))

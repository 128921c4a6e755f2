"""Reads FX graphs."""

import operator
from collections.abc import Iterator
from typing import Any

from torch import fx


def all_nodes(module: fx.GraphModule) -> Iterator[fx.Node]:
    """The nodes of the module's graph, and of the graphs within it, such as a branch's."""
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            yield from part.graph.nodes


def attribute(node: Any) -> Any:
    """What a `get_attr` node stands for."""
    return operator.attrgetter(node.target)(node.graph.owning_module)

"""Parts of a graph that opmux does not run: wrappers are inlined, loops and vmaps spelled out."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch import predispatch
from torch._higher_order_ops.flex_attention import math_attention
from torch.utils import _pytree as pytree

from opmux._errors import UnsupportedError
from opmux.torch._autocast import Autocast, entered
from opmux.torch._graphs import attribute

# Where each wrapper's arguments have its graph and its first operand.
_WRAPPERS = {
    "wrap_with_autocast": (4, 5),
    "wrap_with_set_grad_enabled": (1, 2),
    "wrap": (0, 1),
    "tag_activation_checkpoint": (0, 1),
    "hints_wrapper": (0, 1),
    "strict_mode": (0, 1),
    "invoke_subgraph": (0, 2),
}


def higher_order_name(node: fx.Node) -> str | None:
    return node.target.name() if isinstance(node.target, torch._ops.HigherOrderOperator) else None


def replace(node: fx.Node, results: Any) -> None:
    """`results` is one argument, or a sequence of them for a node with several results."""
    for user in list(node.users):
        if isinstance(results, (list, tuple)) and user.target is operator.getitem:
            position: Any = user.args[1]
            replace(user, results[position])
        elif isinstance(results, fx.Node):
            user.replace_input_with(node, results)
        else:
            user.args, user.kwargs = fx.map_arg(
                (user.args, user.kwargs), lambda used: results if used is node else used
            )
    node.graph.erase_node(node)


def _inline(module: fx.GraphModule, node: fx.Node, name: str) -> list[fx.Node]:
    graph_at, operands_at = _WRAPPERS[name]
    body: fx.GraphModule = attribute(node.args[graph_at])
    operands = pytree.tree_leaves(node.args[operands_at:])
    copies = dict(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
    added = []
    with module.graph.inserting_before(node):
        for inner in body.graph.nodes:
            if inner.op in ("placeholder", "output"):
                continue
            copies[inner] = module.graph.node_copy(inner, copies.__getitem__)
            added.append(copies[inner])
            if inner.op == "get_attr":
                copies[inner].target = f"{node.name}_{copies[inner].name}"
                setattr(module, copies[inner].target, attribute(inner))
    replace(node, fx.map_arg(body.graph.output_node().args[0], copies.__getitem__))
    return added


def flatten_regions(module: fx.GraphModule, outer: Autocast) -> dict[fx.Node, Autocast]:
    """Removes wrappers, and switches of autocast and gradients. Gives each node's autocast."""
    states: dict[fx.Node, Autocast] = {}

    def visit(nodes: list[fx.Node], stack: list[Autocast]) -> None:
        switches = []
        for node in nodes:
            name = higher_order_name(node)
            if name in _WRAPPERS:
                casts = name == "wrap_with_autocast"
                state = entered(stack[-1], node.args) if casts else stack[-1]
                visit(_inline(module, node, name), [state])
            elif node.target is torch.amp.autocast_mode._enter_autocast:
                stack.append(entered(stack[-1], node.args))
                switches.append(node)
            elif node.target is torch.amp.autocast_mode._exit_autocast:
                stack.pop()
                switches.append(node)
            elif node.target is torch._C._set_grad_enabled:
                switches.append(node)
            else:
                states[node] = stack[-1]
        for switch in reversed(switches):
            replace(switch, None)

    visit(list(module.graph.nodes), [outer])
    return states


def _scan(
    body: Callable[..., Any], carry: Sequence[Any], xs: Sequence[Any], extra: Sequence[Any]
) -> list[Any]:
    steps = []
    for step in range(xs[0].shape[0]):
        results = body(*carry, *(x[step] for x in xs), *extra)
        carry = results[: len(carry)]
        steps.append(results[len(carry) :])
    return [*carry, *(torch.stack(column) for column in zip(*steps, strict=True))]


def _associative_scan(body: Callable[..., Any], xs: Sequence[Any], extra: Sequence[Any]) -> Any:
    steps = [[x[0] for x in xs]]
    for step in range(1, xs[0].shape[0]):
        steps.append(body(*steps[-1], *(x[step] for x in xs), *extra))
    return [torch.stack(column) for column in zip(*steps, strict=True)]


_UNROLLED: dict[str, Callable[..., Any]] = {
    "flex_attention": math_attention,
    "scan": _scan,
    "associative_scan": _associative_scan,
    "map_impl": lambda body, xs, extra: _scan(body, [], xs, extra),
}


def span_from(node: fx.Node) -> list[fx.Node]:
    """The nodes that must be traced together: all of a vmap, or else just this one."""
    span, depth = [], 0
    while True:
        span.append(node)
        depth += node.target is predispatch._vmap_increment_nesting
        depth -= node.target is predispatch._vmap_decrement_nesting
        if depth <= 0:
            return span
        node = node.next


@contextlib.contextmanager
def restoring_vmap() -> Iterator[None]:
    """A failure within a span must not leave the caller inside its vmap."""
    depth = torch._C._functorch.get_dynamic_layer_stack_depth()
    try:
        yield
    finally:
        torch._C._functorch.pop_dynamic_layer_stack_and_undo_to_depth(depth)


def name_of(node: fx.Node) -> str:
    target: Any = node.target
    if target is predispatch._vmap_increment_nesting:
        return "vmap"
    return str(target.name() if isinstance(target, torch._ops.OperatorBase) else target.__name__)


def function_of(node: fx.Node) -> Any:
    """What to call, under a tracer, in the node's place."""
    if node.op == "get_attr":
        return lambda: attribute(node)
    name = higher_order_name(node)
    if name is None or name == "flat_apply":
        return node.target
    if name not in _UNROLLED:
        raise UnsupportedError(name)
    return _UNROLLED[name]

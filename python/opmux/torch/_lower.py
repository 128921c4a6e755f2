"""Rewrites a traced graph, in place, into ops that opmux has. Other nodes stay as they are."""

import contextlib
import itertools
import operator
from collections.abc import Container, Iterator
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._export.serde.serialize import _SYM_OPS
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from opmux._errors import UnsupportedError, first_line
from opmux._reports import Op
from opmux._runtime import Runtime
from opmux.torch import _autocast, _regions
from opmux.torch._autocast import Autocast
from opmux.torch._decompose import is_view_in_place
from opmux.torch._graphs import attribute
from opmux.torch._limits import require_float32_default
from opmux.torch._memory import storage_of, storages_of, tensors_of, written_storages
from opmux.torch._numbers import Numbers, typical
from opmux.torch._recording import MAY_RETURN_SELF
from opmux.torch._tracer import COPY_IS_WRITTEN, Tracer

aten = torch.ops.aten

# What a program takes besides the runtime's ops.
_BUILT_IN = {
    "aten::item",
    "aten::sym_constrain_range",
    "aten::sym_constrain_range_for_size",
}
_CONTROL_FLOW = {"cond", "while_loop"}
_ORIGIN = ("nn_module_stack", "stack_trace")
_DTYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128, torch.float8_e4m3fn, torch.float8_e5m2),
}


def _is_out_form(op: Op) -> bool:
    """A program cannot hold an out form. No other op writes to a keyword argument."""
    return "!" in op["schema"].partition("*")[2].partition("->")[0]


def _memory_order(tensor: torch.Tensor) -> list[int]:
    return sorted(range(tensor.dim()), key=lambda dim: -typical(tensor.stride(dim)))


def _significant_strides(tensor: torch.Tensor) -> list[int]:
    """The stride of a dim of size 1 means nothing."""
    dims = zip(tensor.shape, tensor.stride(), strict=True)
    return [typical(stride) for size, stride in dims if typical(size) > 1]


def _match_layout(result: Any, expected: Any, inputs: Container[int]) -> Any:
    """Later nodes count on the op's own strides, and may write to a fresh result."""
    if isinstance(result, (list, tuple)) and isinstance(expected, (list, tuple)):
        return [_match_layout(*pair, inputs) for pair in zip(result, expected, strict=True)]
    if not isinstance(result, torch.Tensor) or not isinstance(expected, torch.Tensor):
        return result
    if storage_of(expected) in inputs or result.dtype != expected.dtype:
        return result
    has_strides = _significant_strides(result) == _significant_strides(expected)
    if has_strides and storage_of(result) not in inputs:
        return result
    order = _memory_order(expected)
    dense = result.permute(order).clone(memory_format=torch.contiguous_format)
    return dense.permute([order.index(dim) for dim in range(len(order))])


def _after(node: fx.Node) -> Iterator[fx.Node]:
    while (node := node.next).op != "output":
        yield node


def _function_of(node: fx.Node) -> tuple[str, str]:
    """By this, a program tells a decomposition's as_strided from one that the author wrote."""
    name = getattr(node.target, "__name__", node.name)
    function: tuple[str, str] = node.meta.get("torch_fn") or (name, f"OpOverload.{name}")
    return function


def _check_view_in_place(node: fx.Node) -> None:
    """It becomes a plain view, which changes the tensor only for the nodes that take its result."""
    source: Any = node.args[0]
    while isinstance(op := source.target, OpOverload):
        if not op._schema.is_mutable and op.overloadpacket not in MAY_RETURN_SELF:
            return
        earlier = source.args[0]
        if storages_of(source.meta["val"]) != storages_of(earlier.meta["val"]):
            return
        if not op._schema.is_mutable and any(user > source for user in earlier.users):
            raise UnsupportedError("changes the shape of what may or may not be a copy")
        source = earlier
    if source.op in ("placeholder", "get_attr"):
        raise UnsupportedError("changes the shape or strides of an input or a buffer")


def _allow_any_strides(parts: list[fx.Node]) -> None:
    """A decomposition's `contiguous().view()` is just a view if the example was contiguous."""
    views, written = (aten.view.default, aten._unsafe_view.default), written_storages(parts)
    for node in parts:
        if node.target in views and storage_of(node.meta["val"]) not in written:
            node.target = aten.reshape.default


def _place(node: fx.Node) -> str:
    """For a message: the module that the node came from, or else the node's name."""
    path, _ = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", None))
    return str(path or node.name)


class _Lowering:
    def __init__(self, runtime: Runtime, fake_mode: FakeTensorMode, guarded: bool) -> None:
        self._names = {op["name"] for op in runtime.ops() if not _is_out_form(op)} | _BUILT_IN
        # opmux has these views only for real tensors, and their parts serve complex ones too.
        self._names -= {"aten::mH", "aten::adjoint", "aten::matrix_H"}
        # The planner recognises norms and attention by the parts of these.
        self._names -= {
            "aten::square",
            "aten::mT",
            "aten::repeat_interleave.self_int",
            "aten::einsum",
        }
        self._fake_mode = fake_mode
        self._shapes = fake_mode.shape_env or ShapeEnv()
        self._guarded = guarded
        # A strict export does not see autocast's casts, so what follows them is traced again.
        self._retyped: set[fx.Node] = set()
        self.problems: dict[str, str] = {}  # with the first place of each

    def rewrite(self, module: fx.GraphModule, outer: Autocast) -> None:
        states = _regions.flatten_regions(module, outer)
        numbers = Numbers(module.graph)
        tried: set[fx.Node] = set()
        for node in list(module.graph.nodes):
            if node._erased or node in tried:
                continue
            for tensor in tensors_of(node.meta.get("val")):
                if tensor.dtype not in _DTYPES or tensor.layout != torch.strided:
                    kind = tensor.dtype if tensor.layout == torch.strided else tensor.layout
                    self.problems.setdefault(f"tensors of {kind}", _place(node))
            if _regions.higher_order_name(node) in _CONTROL_FLOW:
                for branch in node.all_input_nodes:
                    if branch.op == "get_attr":
                        self.rewrite(attribute(branch), states[node])
            elif node.op == "call_function" and not self._stays(node, states[node]):
                tried.update(span := _regions.span_from(node))
                self._replace(span, numbers, states[node])
            numbers.note(node)
        for node in module.graph.find_nodes(op="get_attr"):
            if not node.users:
                module.graph.erase_node(node)
        # PyTorch's own clean-up would also delete the branches within a branch.
        used = {str(node.target).partition(".")[0] for node in module.graph.nodes}
        for name, _ in list(module.named_children()):
            if name not in used:
                delattr(module, name)
        module.recompile()

    def _stays(self, node: fx.Node, autocast: Autocast) -> bool:
        op = node.target
        if not isinstance(op, OpOverload):
            return op is operator.getitem or op in _SYM_OPS  # the arithmetic that a file can hold
        if is_view_in_place(op):
            return False
        # These copy a lazy tensor. opmux has none, and would give a view.
        if op in (aten.resolve_conj.default, aten.resolve_neg.default):
            return False
        if op.name() not in self._names or not self._retyped.isdisjoint(node.all_input_nodes):
            return False
        if _autocast.may_cast_parts(op, autocast):
            # A strict export records the dtypes that there would be without autocast.
            recorded = [tensor.dtype for tensor in tensors_of(node.meta.get("val"))]
            return recorded == self._dtypes(node, {}) == self._dtypes(node, autocast)
        return not _autocast.casts_for(op, autocast)

    def _dtypes(self, node: fx.Node, autocast: Autocast) -> list[torch.dtype] | None:
        args, kwargs = fx.map_arg((node.args, node.kwargs), lambda used: used.meta["val"])
        with self._faking(autocast), self._shapes.suppress_guards():
            try:
                results = _regions.function_of(node)(*args, **kwargs)
            except RuntimeError:  # such as for operands that only autocast brings to one dtype
                return None
        return [tensor.dtype for tensor in tensors_of(results)]

    @contextlib.contextmanager
    def _faking(self, autocast: Autocast) -> Iterator[None]:
        with (
            self._fake_mode,
            enable_python_dispatcher(),
            torch.no_grad(),
            self._shapes.ignore_fresh_unbacked_symbols(),
            _autocast.applied(autocast),
        ):
            yield

    @contextlib.contextmanager
    def _tracing(self, target: object, autocast: Autocast) -> Iterator[None]:
        with self._faking(autocast), contextlib.ExitStack() as stack:
            if target is aten.lstm.input:  # which would become one of oneDNN's ops
                stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
            # At autograd's level, composites such as linear would fall apart.
            stack.enter_context(torch._C._AutoDispatchBelowAutograd())
            yield

    def _replace(self, span: list[fx.Node], numbers: Numbers, autocast: Autocast) -> None:
        first = span[0]
        name = _regions.name_of(first)
        tracer = Tracer(first.graph, numbers, self._shapes, self._names, autocast)
        known_guards, before = len(self._shapes.guards), first.prev
        try:
            if is_view_in_place(first.target):
                _check_view_in_place(first)
            with first.graph.inserting_before(first):
                with self._tracing(first.target, autocast):
                    values = _trace(span, tracer)
                results = {node: pytree.tree_map(tracer.node_of, values[node]) for node in values}
                if tracer.copied and tracer.copied & written_storages(_after(span[-1])):
                    raise UnsupportedError(COPY_IS_WRITTEN)
                for guard in [] if self._guarded else self._shapes.guards[known_guards:]:
                    _assert_at_run_time(first.graph, numbers, guard.expr, name)
        except Exception as error:  # every problem is reported at once, at the end
            cause = first_line(error)
            problem = cause if cause.startswith(name) else f"{name} ({cause})"
            self.problems.setdefault(problem, _place(first))
            return
        added = list(itertools.takewhile(lambda node: node is not first, _after(before)))
        for node in added:
            node.meta.update({key: first.meta[key] for key in _ORIGIN if key in first.meta})
        is_view = is_view_in_place(first.target) or getattr(first.target, "is_view", True)
        if not is_view:
            _allow_any_strides(added)
        for node in reversed(span):
            self._inherit(results.get(node), node.meta.get("val"), numbers)
            _regions.replace(node, results.get(node))

    def _inherit(self, result: Any, old: Any, numbers: Numbers) -> None:
        """The rest of the graph knows a size that depends on the data by its old symbol."""
        if isinstance(result, (list, tuple)) and isinstance(old, (list, tuple)):
            for pair in zip(result, old, strict=True):
                self._inherit(*pair, numbers)
        elif isinstance(result, fx.Node) and result.op != "placeholder" and old is not None:
            if isinstance(old, torch.Tensor) and old.dtype != result.meta["val"].dtype:
                self._retyped.add(result)
            else:
                result.meta["val"] = old
                numbers.note(result)


def _trace(span: list[fx.Node], tracer: Tracer) -> dict[fx.Node, Any]:
    """Runs the nodes. Gives the values of those that the rest of the graph uses."""
    outside = {used for node in span for used in node.all_input_nodes}.difference(span)
    values = {node: tracer.value_of(node) for node in outside}
    inputs = storages_of(list(values.values()))
    with tracer, _regions.restoring_vmap():
        for node in span:
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            tracer.torch_fn = _function_of(node)
            values[node] = _regions.function_of(node)(*args, **kwargs)
        used = (node for node in span if not set(node.users).issubset(span))
        return {node: _match_layout(values[node], node.meta.get("val"), inputs) for node in used}


def _assert_at_run_time(graph: fx.Graph, numbers: Numbers, condition: Any, op: str) -> None:
    """A decomposition may take a branch that suits only some sizes."""
    if condition.func.__name__ == "Equality" and any(side.is_Symbol for side in condition.args):
        raise UnsupportedError(f"{op} with a dynamic size: its decomposition needs {condition}")
    message = f"{op} was decomposed for sizes where {condition}"
    check = graph.call_function(aten._assert_scalar.default, (numbers.node_for(condition), message))
    check.meta["val"] = None


def lower(
    module: fx.GraphModule, runtime: Runtime, fake_mode: FakeTensorMode, guarded: bool = False
) -> None:
    """With `guarded`, the caller checks what decompositions assume about sizes."""
    require_float32_default()
    fake_mode.allow_scalar_outputs = True  # a decomposition may call item()
    lowering = _Lowering(runtime, fake_mode, guarded)
    lowering.rewrite(module, _autocast.current())
    if lowering.problems:
        listed = "".join(f"\n  {what}, at {where}" for what, where in lowering.problems.items())
        raise UnsupportedError(
            f"opmux cannot express:{listed}\n"
            "Rewrite these parts with the ops that `opmux ops` lists, or run them in PyTorch. "
            "For a vendor's own op, give a runtime that has its plugin"
        )

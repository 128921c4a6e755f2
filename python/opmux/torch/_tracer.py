"""Records what PyTorch code does to fake tensors, as graph nodes of ops that opmux has."""

import contextlib
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv, guard_scalar
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from opmux._errors import UnsupportedError, first_line
from opmux.torch import _autocast
from opmux.torch._autocast import Autocast
from opmux.torch._decompose import functional_twin, is_view_in_place
from opmux.torch._export_decompositions import COPIED_VIEWS, export_decompositions
from opmux.torch._memory import storages_of, written_arguments
from opmux.torch._numbers import SYMBOLIC, Numbers
from opmux.torch._recording import MAY_RETURN_SELF

aten = torch.ops.aten

COPY_IS_WRITTEN = "a conjugate view, which opmux copies, is written to"


class Tracer(TorchDispatchMode):
    """Adds nodes at the graph's insertion point, and decomposes ops that are not among `names`."""

    def __init__(
        self,
        graph: fx.Graph,
        numbers: Numbers,
        shapes: ShapeEnv,
        names: Container[str],
        autocast: Autocast,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._shapes = shapes
        self._graph = graph
        self._numbers = numbers
        self._names = names
        self._autocast = autocast
        # The tensor is kept so that its id is not reused.
        self._nodes: dict[int, tuple[torch.Tensor, fx.Node]] = {}
        self._added: list[fx.Node] = []
        self._decomposing: list[OpOverload] = []
        # Memory that PyTorch would share through a view, and the recorded nodes do not.
        self.copied: set[int] = set()
        # The function that the new nodes come from, as PyTorch's metadata names it.
        self.torch_fn = ("", "")

    def value_of(self, node: fx.Node) -> Any:
        """What stands for the node in the code that is traced."""
        if node.op == "get_attr":
            return operator.attrgetter(str(node.target))(self._graph.owning_module)
        value = node.meta["val"]
        if isinstance(value, torch.Tensor):
            value = value.detach()
            # opmux's tensors hold their values, and are never lazily conjugated or negated.
            torch._C._set_conj(value, False)
            torch._C._set_neg(value, False)
            self._nodes[id(value)] = value, node
        return value

    def node_of(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._nodes[id(value)][1]
        if not isinstance(value, SYMBOLIC):
            return value
        try:
            return self._numbers.node_for(value.node.expr)
        except UnsupportedError:
            if not value.node.has_hint():
                raise
            # torch.compile then traces again for each other value, and an export is refused.
            return guard_scalar(value)

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prim":  # asks a fake tensor for its device
            return func(*args, **kwargs)
        if func is aten._assert_tensor_metadata.default:  # may predate a cast of autocast's
            return None
        if func is aten.lift_fresh.default and not isinstance(args[0], FakeTensor):
            return self._literal(args[0])
        if is_view_in_place(func):
            twin: Any = functional_twin(func)
            with self:
                view = twin(*args, **kwargs)
            args[0].as_strided_(view.shape, view.stride(), view.storage_offset())
            self._nodes[id(args[0])] = args[0], self.node_of(view)
            return args[0]
        if func.name() in self._names:
            if _autocast.may_cast_parts(func, self._autocast):
                with contextlib.suppress(UnsupportedError):
                    return self._decompose(func, args, kwargs)
            return self._record(func, args, kwargs)
        result = self._decompose(func, args, kwargs)
        if func in COPIED_VIEWS:
            self.copied |= storages_of((args, result))
        return result

    def _record(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.copied & storages_of(written_arguments(op, args, kwargs)):
            raise UnsupportedError(COPY_IS_WRITTEN)
        inputs, named = pytree.tree_map(self.node_of, (tuple(args), dict(kwargs)))
        # Whatever PyTorch assumes here, to choose among its kernels, the node takes any size.
        with self._shapes.suppress_guards():
            result: Any = None if op is aten._assert_scalar.default else op(*args, **kwargs)
        if op.overloadpacket in MAY_RETURN_SELF and args[0] is result:
            # It may be a copy for other strides, so it needs a node of its own.
            result = result.detach()
        node = self._add(op, inputs, named, result)
        if isinstance(result, (list, tuple)):
            for position, part in enumerate(result):
                self._add(operator.getitem, (node, position), {}, part)
        return result

    def _add(self, target: Callable[..., Any], args: Any, kwargs: Any, value: Any) -> fx.Node:
        node = self._graph.call_function(target, args, kwargs)
        node.meta.update(val=value, torch_fn=self.torch_fn)
        if isinstance(value, torch.Tensor):
            # The traced code may yet change the tensor's sizes in place.
            node.meta["val"] = value.detach()
            self._nodes.setdefault(id(value), (value, node))
        self._numbers.note(node)
        self._added.append(node)
        return node

    def _literal(self, tensor: torch.Tensor) -> torch.Tensor:
        """A few numbers from torch.tensor(), spelled out so that the file needs no new constant."""
        with _disable_current_modes():
            numbers = tensor.flatten().tolist()
        with self:
            parts = [torch.full([], number, dtype=tensor.dtype) for number in numbers]
            whole = torch.stack(parts) if parts else torch.zeros(0, dtype=tensor.dtype)
            return whole.view(tensor.shape)

    def _decompose(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        nested = "needs " if self._decomposing else ""
        failure = UnsupportedError(nested + op.name())
        # Some decompositions lead back to the op that they came from.
        if self._decomposing.count(op) > 1:
            raise failure
        self._decomposing.append(op)
        kept, outer = len(self._added), self._autocast
        self._autocast = _autocast.within(op, outer)
        try:
            for decompose in export_decompositions(op):
                try:
                    with self, _autocast.applied(self._autocast):
                        result = decompose(*args, **kwargs)
                    if result is not NotImplemented:
                        return result
                except UnsupportedError as error:
                    failure = error
                except Exception as error:  # PyTorch's decompositions refuse with any type
                    failure = UnsupportedError(f"{nested}{op.name()} ({first_line(error)})")
                self._undo(kept)
        finally:
            self._decomposing.pop()
            self._autocast = outer
        raise failure

    def _undo(self, kept: int) -> None:
        while len(self._added) > kept:
            self._erase(self._added.pop())

    def _erase(self, node: fx.Node) -> None:
        for user in list(node.users):  # sizes that were read from it
            self._erase(user)
        if not node._erased:
            self._graph.erase_node(node)

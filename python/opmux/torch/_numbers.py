"""Graph nodes that compute symbolic numbers from the sizes and numbers that a graph has."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from opmux._errors import UnsupportedError

Expression = Any  # SymPy's, which has no type hints
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _values_of(arguments: Any) -> Any:
    """With each node replaced by its fake tensor or symbolic number."""
    return fx.map_arg(arguments, lambda node: node.meta["val"])


def typical(size: int | torch.SymInt) -> int:
    """Good for ordering strides, and unlike int() it does not fix a dynamic size."""
    if isinstance(size, int):
        return size
    return int(size.node.expr.xreplace(dict.fromkeys(size.node.expr.free_symbols, 240)))


class _Appender(fx.proxy.GraphAppendingTracer):
    def create_node(self, kind: str, target: Any, *rest: Any, **named: Any) -> fx.Node:
        node = super().create_node(kind, target, *rest, **named)
        node.meta["val"] = target(*_values_of(node.args))
        return node


def _call(function: Callable[..., Any], *args: object) -> Any:
    for proxy in args:
        if isinstance(proxy, fx.Proxy):
            return proxy.tracer.create_proxy("call_function", function, args, {})
    return function(*args)


class _Arithmetic(PythonReferenceAnalysis):
    """Uses only what a file can hold. Of the ways to round, that is truncation."""

    @staticmethod
    def minimum(a: object, b: object) -> Any:
        return _call(torch.sym_min, a, b)

    @staticmethod
    def maximum(a: object, b: object) -> Any:
        return _call(torch.sym_max, a, b)

    @staticmethod
    def abs(x: Any) -> Any:
        return _call(torch.sym_max, x, -x)

    @staticmethod
    def sqrt(x: object) -> Any:
        return _call(torch.sym_sqrt, x)

    @staticmethod
    def log2(x: object) -> Any:
        raise NotImplementedError

    @staticmethod
    def round_decimal(a: object, b: object) -> Any:
        raise NotImplementedError

    @staticmethod
    def bitwise_xor(a: Any, b: Any) -> Any:
        return _call(operator.or_, a, b) - _call(operator.and_, a, b)

    @staticmethod
    def int_truediv(a: Any, b: Any) -> Any:
        return a / b

    @staticmethod
    def where(condition: object, a: object, b: object) -> Any:
        return _call(torch.sym_ite, condition, a, b)

    @staticmethod
    def trunc_to_int(x: fx.Proxy, dtype: torch.dtype) -> Any:
        return _call(math.trunc, x)

    @staticmethod
    def floor_to_int(x: fx.Proxy, dtype: torch.dtype) -> Any:
        whole = _call(math.trunc, x)
        return _call(torch.sym_ite, whole > x, whole - 1, whole)

    @staticmethod
    def ceil_to_int(x: fx.Proxy, dtype: torch.dtype) -> Any:
        whole = _call(math.trunc, x)
        return _call(torch.sym_ite, whole < x, whole + 1, whole)

    @staticmethod
    def round_to_int(a: fx.Proxy, dtype: torch.dtype) -> Any:
        """A half goes to the even neighbour, as in Python."""
        below = _Arithmetic.floor_to_int(a, dtype)
        is_up = (a - below > 0.5) | ((a - below >= 0.5) & (below % 2 > 0))
        return _call(torch.sym_ite, is_up, below + 1, below)


class Numbers:
    """Adds nodes at the graph's insertion point, using only nodes that `note` has been given."""

    def __init__(self, graph: fx.Graph) -> None:
        self._appender = _Appender(graph)
        self._sources: dict[Expression, list[tuple[fx.Node, Callable[[], fx.Node]]]] = {}

    def note(self, node: fx.Node) -> None:
        value = node.meta.get("val")
        if isinstance(value, SYMBOLIC):
            self._offer(value, node, lambda: node)
        elif isinstance(value, torch.Tensor):
            for dim, size in enumerate(value.shape):
                if isinstance(size, torch.SymInt):
                    self._offer(size, node, self._size_reader(node, dim))

    def node_for(self, expression: Expression) -> Any:
        """A node, or a plain number if the expression is one."""
        if (whole := self._find(expression)) is not None:
            return whole
        symbols = {}
        for symbol in expression.free_symbols:
            if (source := self._find(symbol)) is None:
                raise UnsupportedError(f"a size, {expression}, that no earlier tensor has")
            symbols[symbol] = fx.Proxy(source, self._appender)
        try:
            result = sympy_interp(_Arithmetic, symbols, expression)
        except (AttributeError, KeyError, NotImplementedError):  # it has no such function
            raise UnsupportedError(f"a number, {expression}, that a file cannot compute") from None
        return result.node if isinstance(result, fx.Proxy) else result

    def _size_reader(self, node: fx.Node, dim: int) -> Callable[[], fx.Node]:
        def read() -> fx.Node:
            size = node.graph.call_function(torch.ops.aten.sym_size.int, (node, dim))
            size.meta["val"] = node.meta["val"].shape[dim]
            return size

        return read

    def _offer(self, value: Any, node: fx.Node, make: Callable[[], fx.Node]) -> None:
        if value.node.expr.free_symbols:
            self._sources.setdefault(value.node.expr, []).append((node, make))

    def _find(self, expression: Expression) -> fx.Node | None:
        offers = self._sources.get(expression, [])
        return next((make() for node, make in offers if not node._erased), None)

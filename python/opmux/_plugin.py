"""A plugin whose kernels are Python functions."""

import numbers
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from opmux import _core
from opmux._arguments import as_integer, as_list, as_text, as_texts
from opmux._arrays import Run, arrays_named
from opmux._errors import UsageError
from opmux._kernel import kernel_for, shape_rule_for
from opmux._schema import Schema, own_schema, schema_to_register

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Kernel(NamedTuple):
    op: str
    dtypes: tuple[str, ...]
    strides: bool
    precision: int
    mutated: int
    run: Run


class OwnOp(NamedTuple):
    schema: str
    dtypes: tuple[str, ...]
    shapes: Callable[[list[Any]], object]
    reference: Run | None
    ulps: float
    ulps_of_largest: float
    cases: tuple[str, ...]


class Snapshot(NamedTuple):
    """What a runtime takes of a plugin when it starts."""

    name: str
    version: str
    priority: int
    device: str
    ops: tuple[OwnOp, ...]
    kernels: tuple[Kernel, ...]


def _as_tolerance(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < float("inf"):
        raise UsageError(f"{name} must be a finite number that is not negative, not {value!r}")
    return float(value)


class Plugin:
    """Kernels in Python. A runtime takes those that are registered by the time that it starts.

    Args:
        name: Up to 64 letters, digits, "_" and "-".
        arrays: What kernels get and give: "numpy", "torch", or "opmux" for `opmux.Tensor`.
        device: Where the kernels run, such as "cuda". Another plugin must provide that device.
        priority: The highest gets the call. The default outranks the shipped plugins.
        version: Free text, for reports.
    """

    def __init__(
        self,
        name: str,
        arrays: str = "numpy",
        device: object = "cpu",
        *,
        priority: int = 1000,
        version: str = "",
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", as_text("name", name)):
            raise UsageError(f"{name!r} cannot name a plugin: use 1 to 64 letters, digits, _ and -")
        self._name = name
        self._device = _core.device_name(as_text("device", str(device))).partition(":")[0]
        self._arrays = arrays_named(as_text("arrays", arrays), self._device)
        self._priority = as_integer("priority", priority, -(2**31), 2**31 - 1)
        self._version = as_text("version", version)
        self._schemas: dict[str, Schema] = {}
        self._ops: list[OwnOp] = []
        self._kernels: list[Kernel] = []

    @property
    def name(self) -> str:
        return self._name

    @property
    def device(self) -> str:
        return self._device

    def __repr__(self) -> str:
        return f"<opmux.Plugin {self._name!r} at {id(self):#x}>"

    def kernel(
        self,
        op: object,
        dtypes: object = None,
        *,
        strides: bool = False,
        precision: str | Iterable[str] = (),
    ) -> Callable[[_Function], _Function]:
        """A decorator that registers a function, and gives it back unchanged.

        The function takes the arguments of the op's schema. It returns the results, or takes `out`
        and writes them there. It may also take `call`, an `opmux.Call`, and raise `opmux.Decline`.

        Args:
            op: Such as "aten::add.Tensor". It serves the op's out, in-place and Scalar forms too.
            dtypes: The routing dtypes. Default: all that the op has, and the arrays can hold.
            strides: If true, arrays have any strides, and inputs that broadcast keep their shape.
            precision: Profiles by which the kernel is less exact, such as "tf32".
        """
        if callable(op) and not hasattr(op, "_schema"):
            raise UsageError('name the op and its overload, as in @plugin.kernel("aten::relu")')
        name = op.name() if hasattr(op, "_schema") else op  # type: ignore[attr-defined]
        schema = schema_to_register(as_text("op", name), self._schemas)
        chosen = self._dtypes(schema, dtypes)
        bits = sum({_core.precision_bits(one) for one in as_texts("precision", precision)})
        mutated = sum(argument.mutated << i for i, argument in enumerate(schema.arguments))

        def register(function: _Function) -> _Function:
            for kernel in self._kernels:
                if kernel.op == schema.name and (both := set(kernel.dtypes) & set(chosen)):
                    raise UsageError(
                        f"{self._name} already has a kernel of {schema.name} for {min(both)}"
                    )
            run = kernel_for(function, schema, self._arrays)
            self._kernels.append(Kernel(schema.name, chosen, bool(strides), bits, mutated, run))
            return function

        return register

    def define(
        self,
        schema: str,
        dtypes: object,
        *,
        shapes: Callable[..., Any],
        reference: Callable[..., Any] | None = None,
        ulps: float = 0,
        ulps_of_largest: float = 0,
        cases: Iterable[str] = (),
    ) -> None:
        """Defines an op of the plugin's own. Register its kernels afterwards.

        Args:
            schema: Such as "acme::rms_norm(Tensor x, Tensor weight, float eps=1e-6) -> Tensor".
            dtypes: Those that its first argument may have.
            shapes: Gets the arguments, as arrays without values, and raises if they are wrong. For
                each result it returns an array of that shape and dtype.
            reference: For the suite: a plain kernel on the CPU, whose floats are all float64.
            ulps: How far an element may be off, in units of its last place.
            ulps_of_largest: How far besides, in epsilons of the result's largest element.
            cases: For the suite: the arguments of valid calls, such as "T[4, 64], T[64]".
        """
        parsed = own_schema(as_text("schema", schema))
        if parsed.name in self._schemas:
            raise UsageError(f"{self._name} has defined {parsed.name} already")
        chosen = self._dtypes(parsed, dtypes)
        on_cpu = self._arrays.on_cpu()
        self._ops.append(
            OwnOp(
                parsed.text,
                chosen,
                shape_rule_for(shapes, parsed, on_cpu),
                None if reference is None else kernel_for(reference, parsed, on_cpu),
                _as_tolerance("ulps", ulps),
                _as_tolerance("ulps_of_largest", ulps_of_largest),
                tuple(as_texts("cases", cases)),
            )
        )
        self._schemas[parsed.name] = parsed._replace(dtypes=chosen)

    def _dtypes(self, schema: Schema, given: object) -> tuple[str, ...]:
        missing = self._arrays.missing_dtypes
        if given is None:
            return tuple(dtype for dtype in schema.dtypes if dtype not in missing)
        chosen = tuple(_core.dtype_name(dtype) for dtype in as_list(given))
        if lacking := missing.intersection(chosen):
            raise UsageError(f"{self._arrays.noun} cannot hold {min(lacking)}: use arrays='torch'")
        if not set(chosen) & set(schema.dtypes):
            raise UsageError(
                f"{schema.name} has none of the dtypes {list(chosen)}; it has "
                + ", ".join(schema.dtypes)
            )
        return chosen

    def _snapshot(self) -> Snapshot:
        ops, kernels = tuple(self._ops), tuple(self._kernels)
        return Snapshot(self._name, self._version, self._priority, self._device, ops, kernels)

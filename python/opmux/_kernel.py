"""Turns a user's function into what core calls as a kernel, or as a shape rule."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from opmux import _core
from opmux._arrays import Arrays, Run
from opmux._errors import Decline, describe_and_keep
from opmux._schema import Schema, convention_of

# The plugin ABI's statuses.
_FAILED, _UNSUPPORTED = 1, 2
# By their numbers in the ABI.
_MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")

Convert = Callable[[Any], Any]


class _WrongResultError(Exception):
    """A kernel broke its contract. It has returned by then, so no traceback is worth showing."""


def _converters(schema: Schema, arrays: Arrays, wrap: Convert) -> list[tuple[int, Convert]]:
    """The position and converter of each argument that core does not give in its final form."""
    by_type: dict[str, Convert] = {
        "Tensor": wrap,
        "Tensor[]": lambda items: [None if item is None else wrap(item) for item in items],
        "bool[]": lambda items: [bool(item) for item in items],
        "ScalarType": arrays.dtype,
        "Device": arrays.device,
        "Layout": lambda _: arrays.enum("strided"),
        "MemoryFormat": lambda number: arrays.enum(_MEMORY_FORMATS[number]),
    }
    types = [
        argument.type.translate(str.maketrans("", "", "?0123456789"))
        for argument in schema.arguments
    ]
    return [(index, by_type[name]) for index, name in enumerate(types) if name in by_type]


def _type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


def _one_for_each(result: object, count: int) -> Sequence[Any]:
    if not isinstance(result, (tuple, list)):
        raise _WrongResultError(f"the kernel returned a {_type_name(result)}, not {count} results")
    if len(result) != count:
        raise _WrongResultError(f"the kernel returned {len(result)} results, not {count}")
    return result


def _as_array(arrays: Arrays, index: int, result: object) -> Any:
    array = result if isinstance(result, arrays.types) else arrays.adopt(result)
    if array is None:
        what = "None" if result is None else f"a {_type_name(result)}"
        raise _WrongResultError(f"the kernel's result {index} is {what}, not {arrays.noun}")
    return array


def _check_data_dependent(op: str, args: list[Any], shape: tuple[int, ...]) -> None:
    """Where a result's shape depends on the data, only its first size does. Core leaves the rest
    to the kernel, unchecked."""
    others = (args[0].ndim,) if op == "aten::nonzero" else ()
    if len(shape) != 1 + len(others) or shape[1:] != others:
        wanted = ", ".join(["n", *map(str, others)])
        raise _WrongResultError(f"the kernel's result has the shape {shape}, not [{wanted}]")


def _copy_result(arrays: Arrays, index: int, result: Any, out: Any) -> None:
    if result.shape != out.shape or result.dtype != out.dtype:
        raise _WrongResultError(
            f"the kernel's result {index} has the dtype {result.dtype} and the shape "
            f"{tuple(result.shape)}, but must have {out.dtype} and {tuple(out.shape)}"
        )
    arrays.copy(out, result)


def _apart_from(arrays: Arrays, result: Any, outs: list[Any]) -> Any:
    """A result that is a view of an `out` could be overwritten before it is read."""
    is_view = any(out is not None and arrays.overlap(result, out) for out in outs)
    return copy.deepcopy(result) if is_view else result


def _dtypes_in(values: list[Any]) -> set[str]:
    flat = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return {item.dtype for item in flat if isinstance(item, _core.Tensor)}


def _reporting_failures(run: Run) -> Run:
    """No exception can pass through core, so each becomes a status and a reason."""

    def reporting(args: list[Any], outs: list[Any], call: _core.Call) -> object:
        try:
            run(args, outs, call)
        except Decline as decline:
            return _UNSUPPORTED, str(decline).encode(errors="replace").decode()
        except _WrongResultError as error:
            return _FAILED, str(error)
        except BaseException as error:
            return _FAILED, describe_and_keep(error)
        return None

    return reporting


def kernel_for(function: Callable[..., Any], schema: Schema, arrays: Arrays) -> Run:
    """The kernel returns None if it succeeds, and otherwise a status and a reason."""
    positional, keywords, takes_out, takes_call = convention_of(function, schema)
    wrap = arrays.wrap
    converters = _converters(schema, arrays, wrap)
    has_one_result = schema.returns == ("Tensor",)
    returns_one_array = has_one_result and not takes_out
    types, count_writes, layout_of = arrays.types, arrays.count_writes, arrays.layout_of
    inputs = [
        (index, argument.name)
        for index, argument in enumerate(schema.arguments)
        if argument.type.startswith("Tensor") and not argument.mutated
    ]

    def layouts_of(outs: list[Any]) -> object:
        return layout_of and [layout_of(out) for out in outs if out is not None]

    def is_written(given: Any, count: Callable[[Any], int]) -> bool:
        if type(given) is list:
            return any(is_written(item, count) for item in given)
        return given is not None and count(given) > 0

    def copy_results(returned: object, args: list[Any], outs: list[Any], call: _core.Call) -> None:
        copies = []
        results = (returned,) if has_one_result else _one_for_each(returned, len(outs))
        for index, result in enumerate(results):
            out = outs[index]
            if result is out:
                continue
            result = _as_array(arrays, index, result)
            if out is None:
                # Either its shape depends on the data, or the caller does not want it.
                sized = call._size_output(index, list(result.shape))
                if sized is None:
                    continue
                _check_data_dependent(schema.name, args, tuple(result.shape))
                out = wrap(sized)
            copies.append((index, _apart_from(arrays, result, outs) if takes_out else result, out))
        for index, result, out in copies:
            _copy_result(arrays, index, result, out)

    def call_function(args: list[Any], outs: list[Any], call: _core.Call) -> None:
        try:
            for index, convert in converters:
                if args[index] is not None:
                    args[index] = convert(args[index])
            outs = [None if out is None else wrap(out) for out in outs]
        except Exception:
            if missing := _dtypes_in(args + outs) & arrays.missing_dtypes:
                raise Decline(f"{arrays.noun} cannot hold {min(missing)}") from None
            raise
        named = dict(zip(keywords, args[positional:], strict=True)) if keywords else {}
        if takes_out:
            named["out"] = outs[0] if has_one_result else tuple(outs)
        if takes_call:
            named["call"] = call
        layouts = layouts_of(outs) if takes_out else None
        result = function(*args[:positional], **named)
        if takes_out and layouts != layouts_of(outs):
            raise _WrongResultError("the kernel resized `out`, or gave it other memory")
        if count_writes is not None:
            for index, name in inputs:
                if is_written(args[index], count_writes):
                    raise _WrongResultError(f"the kernel wrote to its input {name}")
        if returns_one_array and isinstance(result, types) and outs[0] is not None:
            _copy_result(arrays, 0, result, outs[0])
        elif result is not None:
            copy_results(result, args, outs, call)
        elif not takes_out:
            raise _WrongResultError("the kernel returned None: return a result, or take `out`")

    return _reporting_failures(arrays.in_context(call_function))


def shape_rule_for(
    function: Callable[..., Any], schema: Schema, arrays: Arrays
) -> Callable[[list[Any]], object]:
    """The rule returns each result's shape and dtype, or if it fails, a status and a reason."""
    positional, keywords, _, _ = convention_of(function, schema)
    converters = _converters(schema, arrays, lambda described: arrays.placeholder(*described))

    def run(args: list[Any]) -> object:
        try:
            for index, convert in converters:
                if args[index] is not None:
                    args[index] = convert(args[index])
            named = dict(zip(keywords, args[positional:], strict=True))
            result = function(*args[:positional], **named)
            results: Sequence[Any] = result if isinstance(result, (tuple, list)) else [result]
            if not all(isinstance(one, arrays.types) for one in results):
                return _FAILED, f"the shape rule must return {arrays.noun} for each result"
            return [(list(one.shape), _core.dtype_name(one.dtype)) for one in results]
        except BaseException as error:
            return _FAILED, describe_and_keep(error)

    return run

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
    """It has no traceback worth showing, since the kernel has returned."""


def _converters(schema: Schema, arrays: Arrays, wrap: Convert) -> list[tuple[int, Convert]]:
    """For the arguments that core does not give in their final form, by their positions."""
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
    """In each such op, only the first size depends on the data."""
    others = (args[0].ndim,) if op == "aten::nonzero" else ()
    if len(shape) != 1 + len(others) or shape[1:] != others:
        wanted = ", ".join(["n", *map(str, others)])
        raise _WrongResultError(f"the kernel's result has the shape {shape}, not [{wanted}]")


def _deliver(arrays: Arrays, index: int, result: Any, out: Any) -> None:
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


def kernel_for(function: Callable[..., Any], schema: Schema, arrays: Arrays) -> Run:
    """The result gives None, or else a status and the reason for it."""
    positional, keywords, takes_out, takes_call = convention_of(function, schema)
    wrap = arrays.wrap
    converters = _converters(schema, arrays, wrap)
    has_one_result = schema.returns == ("Tensor",)
    is_plain = has_one_result and not takes_out
    types, count_writes, place_of = arrays.types, arrays.count_writes, arrays.place_of
    inputs = [
        (index, argument.name)
        for index, argument in enumerate(schema.arguments)
        if argument.type.startswith("Tensor") and not argument.mutated
    ]

    def places_of(outs: list[Any]) -> object:
        return place_of and [place_of(out) for out in outs if out is not None]

    def is_written(given: Any, count: Callable[[Any], int]) -> bool:
        if type(given) is list:
            return any(is_written(item, count) for item in given)
        return given is not None and count(given) > 0

    def deliver(returned: object, args: list[Any], outs: list[Any], call: _core.Call) -> None:
        due = []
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
            due.append((index, _apart_from(arrays, result, outs) if takes_out else result, out))
        for index, result, out in due:
            _deliver(arrays, index, result, out)

    def run(args: list[Any], outs: list[Any], call: _core.Call) -> object:
        try:
            try:
                for index, convert in converters:
                    if args[index] is not None:
                        args[index] = convert(args[index])
                outs = [None if out is None else wrap(out) for out in outs]
            except Exception:
                if missing := _dtypes_in(args + outs) & arrays.missing_dtypes:
                    return _UNSUPPORTED, f"{arrays.noun} cannot hold {min(missing)}"
                raise
            named = dict(zip(keywords, args[positional:], strict=True)) if keywords else {}
            if takes_out:
                named["out"] = outs[0] if has_one_result else tuple(outs)
            if takes_call:
                named["call"] = call
            places = places_of(outs) if takes_out else None
            result = function(*args[:positional], **named)
            if takes_out and places != places_of(outs):
                raise _WrongResultError("the kernel resized `out`, or gave it other memory")
            if count_writes is not None:
                for index, name in inputs:
                    if is_written(args[index], count_writes):
                        raise _WrongResultError(f"the kernel wrote to its input {name}")
            if is_plain and isinstance(result, types) and outs[0] is not None:
                _deliver(arrays, 0, result, outs[0])
            elif result is not None:
                deliver(result, args, outs, call)
            elif not takes_out:
                raise _WrongResultError("the kernel returned None: return a result, or take `out`")
        except Decline as decline:
            return _UNSUPPORTED, str(decline).encode(errors="replace").decode()
        except _WrongResultError as error:
            return _FAILED, str(error)
        except BaseException as error:
            return _FAILED, describe_and_keep(error)
        return None

    return arrays.in_context(run)


def shape_rule_for(
    function: Callable[..., Any], schema: Schema, arrays: Arrays
) -> Callable[[list[Any]], object]:
    """The result gives a list of shapes and dtypes, or else a status and the reason for it."""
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

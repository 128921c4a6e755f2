"""An op's arguments, and how a Python function takes them."""

import difflib
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from opmux import _core
from opmux._errors import UsageError


class Argument(NamedTuple):
    name: str
    type: str
    keyword_only: bool
    mutated: bool


class Schema(NamedTuple):
    name: str
    text: str
    kind: str
    registered_as: str
    arguments: tuple[Argument, ...]
    returns: tuple[str, ...]
    dtypes: tuple[str, ...]


def _schema(described: tuple[Any, ...]) -> Schema:
    name, text, kind, registered_as, arguments, returns, dtypes = described
    arguments = tuple(Argument(*argument) for argument in arguments)
    return Schema(name, text, kind, registered_as, arguments, tuple(returns), tuple(dtypes))


@functools.cache
def builtin_schemas() -> dict[str, Schema]:
    return {described[0]: _schema(described) for described in _core.builtin_ops()}


def own_schema(text: str) -> Schema:
    return _schema(_core.parse_own_schema(text))


def schema_to_register(op: str, own: dict[str, Schema]) -> Schema:
    known = builtin_schemas() | own
    schema = known.get(op.removesuffix(".default"))
    if schema is None:
        stem = op.split(".")[0].split("::")[-1].removesuffix("_")
        kernels = [name for name, one in known.items() if one.registered_as == name]
        close = [name for name in kernels if name.split(".")[0].endswith(f"::{stem}")]
        close = close or difflib.get_close_matches(op, kernels)
        hint = f"did you mean {' or '.join(close)}?" if close else "`opmux ops` lists them"
        raise UsageError(f"a kernel cannot be registered for {op!r}; {hint}")
    if schema.registered_as != schema.name:
        raise UsageError(f"register {schema.registered_as}, which serves {op} too")
    if schema.kind == "view":
        raise UsageError(f"{op} is a view, which needs no kernel")
    return schema


class Convention(NamedTuple):
    """How to call a function: the first `positional` arguments by position, the rest by name."""

    positional: int
    keywords: tuple[str, ...]
    takes_out: bool
    takes_call: bool


def convention_of(function: Callable[..., Any], schema: Schema) -> Convention:
    """The function must take every argument, since to ignore one would give a wrong result."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        raise UsageError(f"{function!r} has no signature: wrap it in a function") from None
    names = [argument.name for argument in schema.arguments]
    extras = [name for name in ("out", "call") if name in signature.parameters.keys() - names]

    def fits(positional: int) -> bool:
        try:
            given = signature.bind(
                *names[:positional], **{name: name for name in names[positional:] + extras}
            )
        except TypeError:
            return False
        # A parameter with another name and a default, such as BLOCK=128, is meant for no argument.
        return all(
            value == name
            or (name not in names and signature.parameters[name].default is signature.empty)
            for name, value in given.arguments.items()
            if isinstance(value, str)
        )

    as_in_pytorch = sum(not argument.keyword_only for argument in schema.arguments)
    for positional in (as_in_pytorch, *range(len(names), -1, -1)):
        if fits(positional):
            keywords = tuple(names[positional:])
            return Convention(positional, keywords, "out" in extras, "call" in extras)
    raise UsageError(
        f"{getattr(function, '__name__', function)}{signature} does not fit {schema.text}: it must "
        f"take ({', '.join(names)}), and may take `out` and `call` too"
    )

"""Checks what users pass to the package's functions."""

import operator
import os
from collections.abc import Iterable
from typing import SupportsIndex

from opmux._errors import UsageError


def as_integer(name: str, value: SupportsIndex, lowest: int, highest: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise UsageError(f"{name} must be an integer, not {value!r}") from None
    if number < lowest or (highest is not None and number > highest):
        allowed = f"at least {lowest}" if highest is None else f"from {lowest} to {highest}"
        raise UsageError(f"{name} must be {allowed}, not {number}")
    return number


def as_text(name: str, value: object) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str) or "\0" in value:
        raise UsageError(f"{name} must be text, not {value!r}")
    return value.encode(errors="replace").decode()


def as_list(values: object) -> list[object]:
    """One value counts as a list of one."""
    is_one = isinstance(values, (str, type)) or not isinstance(values, Iterable)
    return [values] if is_one else list(values)  # type: ignore[call-overload]


def as_texts(name: str, values: object) -> list[str]:
    listed = as_list(values)
    is_one = len(listed) == 1 and listed[0] is values
    return [as_text(name if is_one else f"each of {name}", value) for value in listed]

"""The tensors and numbers that a module holds, in its submodules, containers and other objects."""

import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from types import NoneType, SimpleNamespace
from typing import Any

import torch

from opmux.torch._numbers import SYMBOLIC

# The keys that lead from the model to a value, such as ("_modules", "rnn", "state", 0).
Path = tuple[Any, ...]

_VALUES = (torch.Tensor, int, float, complex, str, NoneType, *SYMBOLIC)
_WEIGHT_TABLES = ("_parameters", "_buffers")
_LONGEST_PATH = 128


def name_of(path: Path) -> str:
    return ".".join(str(key) for key in path if key not in ("_modules", *_WEIGHT_TABLES))


def is_registered(path: Path) -> bool:
    """Whether the path leads to a parameter or a buffer, and not to a plain attribute."""
    return len(path) > 1 and path[-2] in _WEIGHT_TABLES


def _container_of(value: object) -> Any:
    if isinstance(value, (dict, list, deque, set)):
        return value
    if isinstance(value, (torch.nn.Module, SimpleNamespace)):
        return vars(value)
    # A logger, a class or a function holds no state of the model, and leads to the whole process.
    package = type(value).__module__.partition(".")[0]
    if package in sys.stdlib_module_names or package == "torch" or isinstance(value, type):
        return None
    contents = getattr(value, "__dict__", None)
    return contents if isinstance(contents, dict) else None


def _items(container: Any) -> list[tuple[Any, Any]]:
    return list(container.items() if isinstance(container, dict) else enumerate(container))


def _walk(value: Any, path: Path, visit: Callable[[Path, Any], Any], seen: dict[int, Any]) -> Any:
    """Puts what `visit` returns in the place of each value. `seen` collects the containers."""
    if isinstance(value, _VALUES):
        return visit(path, value)
    if len(path) > _LONGEST_PATH:
        return value
    if isinstance(value, tuple):
        parts = [_walk(part, (*path, at), visit, seen) for at, part in enumerate(value)]
        if all(map(operator.is_, parts, value)):
            return value
        return getattr(value, "_make", type(value))(parts)
    container = _container_of(value)
    if container is not None and id(container) not in seen:
        seen[id(container)] = container
        for key, old in () if isinstance(container, set) else _items(container):
            if (new := _walk(old, (*path, key), visit, seen)) is not old:
                container[key] = new
    return value


def assign(model: torch.nn.Module, values: Mapping[Path, object]) -> None:
    _walk(model, (), values.get, {})


def _same(one: object, other: object) -> bool:
    is_plain = type(one) is type(other) and isinstance(one, (int, float, complex, str))
    return one is other or (is_plain and one == other)


class Snapshot:
    """What a model holds at one moment. The tensors are not copied."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.values: dict[Path, Any] = {}
        containers: dict[int, Any] = {}
        _walk(model, (), self.values.setdefault, containers)
        self.tensors = {path: x for path, x in self.values.items() if isinstance(x, torch.Tensor)}
        self._contents = [(container, _items(container)) for container in containers.values()]

    def changes_since(self, earlier: "Snapshot") -> list[Path]:
        paths: Iterable[Path] = earlier.values | self.values
        return [
            path for path in paths if not _same(earlier.values.get(path), self.values.get(path))
        ]

    def restore(self) -> None:
        for container, items in self._contents:
            now = _items(container)
            if [(key, id(x)) for key, x in now] == [(key, id(x)) for key, x in items]:
                continue
            container.clear()
            if isinstance(container, dict):
                container.update(items)
            else:
                fill = container.update if isinstance(container, set) else container.extend
                fill(item for _, item in items)

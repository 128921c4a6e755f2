"""Finds the plugins that were installed as Python packages."""

import functools
import os
import warnings
from importlib.machinery import ModuleSpec
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec


def _spec_of(entry: EntryPoint) -> ModuleSpec | None:
    try:
        return find_spec(entry.value.partition(":")[0].strip())
    except Exception:  # a parent package is imported, and may raise anything
        return None


@functools.cache
def _entries() -> list[tuple[EntryPoint, ModuleSpec | None]]:
    found = sorted(entry_points(group="opmux.plugins"), key=lambda entry: entry.name)
    return [(entry, _spec_of(entry)) for entry in found]


@functools.cache
def packaged_python_plugins() -> dict[str, list[EntryPoint]]:
    """The entry points of the form `module:plugin`, by their modules' files."""
    files: dict[str, list[EntryPoint]] = {}
    for entry, spec in _entries():
        if ":" not in entry.value:
            continue
        if spec is None or not (spec.origin or "").endswith(".py"):
            warnings.warn(
                f"the opmux plugin {entry.name!r} is left out: {entry.value!r} is in no .py file",
                stacklevel=3,
            )
        else:
            files.setdefault(os.path.realpath(str(spec.origin)), []).append(entry)
    return files


@functools.cache
def packaged_plugin_folders() -> tuple[str, ...]:
    """An entry point without a colon names a package, whose folder holds a shared library."""
    folders: list[str] = []
    for entry, spec in _entries():
        if ":" in entry.value:
            continue
        if spec is None or not spec.submodule_search_locations:
            warnings.warn(
                f"the opmux plugin {entry.name!r} is left out: {entry.value!r} is not a package",
                stacklevel=3,
            )
        else:
            folders += spec.submodule_search_locations
    return tuple(folders)

"""Gives core the Python plugins that it asks for: in files, in packages, or as objects."""

import os
import sys
import threading
import types
import weakref

from opmux._errors import UsageError, describe_and_keep
from opmux._file_imports import PrivatePackage
from opmux._packaged_plugins import packaged_python_plugins
from opmux._plugin import Plugin, Snapshot

_objects: "weakref.WeakValueDictionary[str, Plugin]" = weakref.WeakValueDictionary()
_packages: dict[str, PrivatePackage] = {}


class _Running(threading.local):
    """The files that this thread is in the middle of running."""

    paths: tuple[str, ...] = ()


_running = _Running()


def name_for_core(plugin: Plugin) -> str:
    """A name that core takes in place of a path. It is valid for as long as the plugin lives."""
    _objects[repr(plugin)] = plugin
    return repr(plugin)


def file_of(plugin: Plugin) -> str:
    """The file from which another process can get the plugin."""
    # A script that only imports the plugin would do, but the less that runs again, the better.
    for _, module in sorted(sys.modules.items(), key=lambda item: item[0] == "__main__"):
        scope = vars(module).copy() if type(module) is types.ModuleType else {}
        file = scope.get("__file__")
        if any(value is plugin for value in scope.values()) and os.path.isfile(file or ""):
            return str(file)
    raise UsageError(
        f"the suite runs {plugin.name} in other processes, so it must be a global of a .py file"
    )


def refuse_while_loading(what: str) -> None:
    if _running.paths:
        raise UsageError(
            f"{what} was called while {_running.paths[-1]} was loaded as a plugin, which would "
            'never end: put it under `if __name__ == "__main__":`'
        )


def _module_in(path: str) -> types.ModuleType:
    """A file runs once, and again whenever it or one of the files beside it has changed."""
    if path not in _packages or not _packages[path].is_current():
        _packages[path] = PrivatePackage(path)
    return _packages[path].module


def _plugins_in(path: str) -> list[object]:
    if entries := packaged_python_plugins().get(path):
        return [entry.load() for entry in entries]
    return list({id(value): value for value in vars(_module_in(path)).values()}.values())


def open_plugins(name: bytes) -> list[Snapshot] | str:
    """The plugins of a file, or of a name from `name_for_core`. If there are none, the reason."""
    path = os.fsdecode(name)
    if plugin := _objects.get(path):
        return [plugin._snapshot()]
    if not os.path.isfile(path):
        return "it is not a file" if os.path.exists(path) else "there is no such file"
    if path in _running.paths:
        return "it loads itself, through a runtime that it starts"
    _running.paths += (path,)
    try:
        # By the type, since a lazy module would be imported to answer `isinstance`.
        found = [value for value in _plugins_in(path) if issubclass(type(value), Plugin)]
    except BaseException as error:
        return describe_and_keep(error)
    finally:
        _running.paths = _running.paths[:-1]
    snapshots = [plugin._snapshot() for plugin in found if isinstance(plugin, Plugin)]
    return snapshots or "none of its globals is an opmux.Plugin"


def installed_files() -> list[bytes]:
    """A plugin may start a runtime of its own while it is imported, and is then not part of it."""
    return [] if _running.paths else [os.fsencode(path) for path in packaged_python_plugins()]

"""Runs a plugin's file, with the files beside it, as a private package.

So two plugins may each have a `utils.py`, and loading a plugin changes nobody else's imports.
"""

import builtins
import importlib.util
import itertools
import linecache
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_PREFIX = "_opmux_plugin_"
_numbers = itertools.count()
_packages: dict[str, "PrivatePackage"] = {}


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        package = _packages[self.name.partition(".")[0]]
        # Cached bytecode would miss an edit within the same second.
        source = package.sources[self.path] = Path(self.path).read_bytes()
        # Triton and tracebacks read a function's text through this cache.
        linecache.checkcache(self.path)
        vars(module)["__builtins__"] = package.builtins
        exec(compile(source, self.path, "exec", dont_inherit=True), vars(module))


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_PREFIX) else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class PrivatePackage:
    def __init__(self, path: str) -> None:
        self.sources: dict[str, bytes] = {}
        self.builtins = vars(builtins) | {"__import__": self._import}
        self._path, self._folder = path, os.path.dirname(path)
        self._name = f"{_PREFIX}{next(_numbers)}"
        self._siblings: dict[str, bool] = {}
        if not _packages:
            sys.meta_path.insert(0, _Finder())
        _packages[self._name] = self
        importlib.invalidate_caches()
        package = ModuleSpec(self._name, None, is_package=True)
        package.submodule_search_locations = [self._folder]
        sys.modules[self._name] = importlib.util.module_from_spec(package)

        name = f"{self._name}._plugin"
        loader = _Loader(name, path)
        spec = ModuleSpec(name, loader, origin=path)
        spec.has_location = True
        self.module = sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(self.module)

    def is_current(self) -> bool:
        return all(
            os.path.isfile(file) and Path(file).read_bytes() == source
            for file, source in list(self.sources.items())
        )

    def _is_sibling(self, name: str) -> bool:
        spec = PathFinder.find_spec(name, [self._folder])
        # A file called triton.py must still be able to import Triton.
        if spec is None or spec.origin in (None, self._path):
            return False
        # What the application has imported from here is shared, and so is an installed library.
        usual = getattr(sys.modules.get(name), "__spec__", None)
        if usual is None and spec.submodule_search_locations:
            usual = PathFinder.find_spec(name)
        return usual is None or os.path.realpath(usual.origin or "") != spec.origin

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level == 0 and top not in self._siblings:
            self._siblings[top] = self._is_sibling(top)
        if level != 0 or not self._siblings[top]:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self._name}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._name}.{top}"]

"""A set of loaded plugins, and the routes to them."""

import math
import os
from collections.abc import Iterable
from typing import Any, SupportsIndex

from opmux import _core
from opmux._arguments import as_integer, as_list, as_text, as_texts
from opmux._errors import UsageError
from opmux._packaged_plugins import packaged_plugin_folders
from opmux._plugin import Plugin
from opmux._plugin_files import name_for_core
from opmux._program import Program
from opmux._reports import Candidate, Explanation, Fallback, Op, PluginInfo

_Path = str | os.PathLike[str]
_Model = _Path | bytes | bytearray | memoryview


def _seed(seed: SupportsIndex) -> int:
    return as_integer("seed", seed, -(2**63), 2**64 - 1) % 2**64


def _source(model: _Model) -> bytes | memoryview:
    """A path as bytes, or else a view of the file's content."""
    if isinstance(model, (str, os.PathLike)):
        as_text("path", model)
        return os.fsencode(model)
    try:
        content = memoryview(model)
    except (TypeError, ValueError):
        raise UsageError(f"path must be text, or a file's bytes, not {model!r}") from None
    return content if content.c_contiguous else memoryview(content.tobytes())


def _op_name(op: object) -> str:
    # PyTorch's op objects print as names that opmux reads.
    return as_text("op", str(op) if type(op).__module__ == "torch._ops" else op)


class Runtime:
    """Safe to call from many threads. The arguments beat the environment, which beats the config.

    Args:
        backends: Only these plugins, in this order. Default: all, by config and priority.
        config: A TOML file. Default: the one that OPMUX_CONFIG names, if any.
        threads: How many threads a call may use.
        seed: For random ops. Default: 0.
        plugins: Plugins to load, besides those that are searched for: `.so` files, `.py` files and
            `Plugin` objects. Each must load.
    """

    def __init__(
        self,
        backends: Iterable[str] | None = None,
        config: _Path | None = None,
        threads: int | None = None,
        seed: int | None = None,
        plugins: Iterable[_Path | Plugin] = (),
    ) -> None:
        names = [] if backends is None else as_texts("backends", backends)
        if backends is not None and not names:
            raise UsageError("backends is empty: name at least one, or pass None for all")
        self._seed = None if seed is None else _seed(seed)
        self._times_seeded = 0
        given = as_list(plugins)
        files = [name_for_core(one) if isinstance(one, Plugin) else one for one in given]
        self._core = _core.Runtime(
            None if config is None else as_text("config", config),
            as_texts("plugins", files),
            [name for entry in names for name in entry.split(",")],
            0 if threads is None else as_integer("threads", threads, 1, 2**31 - 1),
            self._seed or 0,
            list(packaged_plugin_folders()),
        )

    def call(self, op: str, /, *args: object, **kwargs: object) -> Any:
        """Runs an op, such as "aten::add.Tensor", with the arguments of its schema.

        Any DLPack tensor is taken without a copy. `out` is a tensor, or a tuple for several. The
        result is a Tensor, a tuple or list of them, a number, or None.
        """
        return self._core.call(
            op if type(op) is str and op.isascii() else _op_name(op), args, kwargs
        )

    def load(
        self, path: _Model, device: object = "cpu", optimize: bool = True, name: str | None = None
    ) -> Program:
        """Plans a `.pt2` file for a device. Once loaded, the program does not depend on the file.

        Args:
            path: The file's path, or its bytes.
            device: Where the program runs.
            optimize: If false, it runs as saved, node by node.
            name: Which of an archive's programs. Default: the only one, or the one called "model".
        """
        chosen = "" if name is None else as_text("name", name)
        on = as_text("device", str(device))
        return Program(_core.load(self._core, _source(path), on, bool(optimize), chosen))

    def load_all(
        self, path: _Model, device: object = "cpu", optimize: bool = True
    ) -> dict[str, Program]:
        """Every program of an archive, by its name. Equal weights are held once.

        A buffer that one of them updates is shared by all that have a buffer of that name.
        """
        on = as_text("device", str(device))
        programs = _core.load_all(self._core, _source(path), on, bool(optimize))
        return {name: Program(program) for name, program in programs.items()}

    def constant(self, tensor: object) -> _core.Tensor:
        """A read-only view of `tensor`, which you promise not to change while the view lives.

        A plugin may then prepare state from it once, such as packed weights.
        """
        return self._core.constant(tensor)

    def synchronize(self) -> None:
        """Waits for all work on devices, and raises what their kernels found wrong."""
        self._core.synchronize()

    def release_device_memory(self, captured: bool = False) -> None:
        """Waits for the devices, and gives back the memory that is cached for reuse.

        With `captured`, that includes the memory of the graphs that you have captured so far,
        which must not be launched again.
        """
        self._core.release_device_memory(bool(captured))

    def use_stream(self, device: object, stream: int | None) -> None:
        """Queues later calls on the caller's stream, by its handle; with None, on opmux's again."""
        handle = None if stream is None else as_integer("stream", stream, 0, 2**64 - 1)
        self._core.use_stream(as_text("device", str(device)), handle)

    @property
    def threads(self) -> int:
        return self._core.threads()

    def seed(self, seed: int) -> None:
        """Restarts the random numbers."""
        self._seed = _seed(seed)
        self._times_seeded += 1
        self._core.seed(self._seed)

    def _follow(self, draw: int) -> None:
        """Makes the next random numbers depend on the seed, and on another generator's draw."""
        self._core.seed((self._seed or 0) ^ draw)

    def plugins(self) -> list[PluginInfo]:
        """Every plugin file that was found, the loaded ones first and best first."""
        return [
            PluginInfo(name=name, path=path, priority=priority, status=status, reason=reason)
            for name, path, priority, status, reason in self._core.plugins()
        ]

    def ops(self, glob: str = "*") -> list[Op]:
        """The ops that match, each followed by its out and in-place forms."""
        return [
            Op(name=name, schema=schema, kind=kind, plugins=plugins, registered_as=registered_as)
            for name, schema, kind, plugins, registered_as in self._core.ops(as_text("glob", glob))
        ]

    def explain(
        self, op: str, dtype: object, shape: Iterable[int] = (), device: object = "cpu"
    ) -> Explanation:
        """Who gets a call whose largest tensor has this dtype and shape, and why not the others."""
        if not isinstance(shape, Iterable):
            raise UsageError(f"shape must be a list of sizes, not {shape!r}")
        elements = math.prod(as_integer("a size", size, 0, 2**63 - 1) for size in shape)
        name, routed, chosen, summary, candidates = self._core.explain(
            _op_name(op),
            dtype,
            as_integer("the number of elements", elements, 0, 2**63 - 1),
            as_text("device", str(device)),
        )
        return Explanation(
            op=name,
            dtype=routed,
            chosen=chosen or None,
            summary=summary,
            candidates=[Candidate(plugin=plugin, reason=reason) for plugin, reason in candidates],
        )

    def fallbacks(self) -> list[Fallback]:
        """How often each plugin has declined each op, or its device's calls went to the CPU."""
        return [
            Fallback(op=op, dtype=dtype, plugin=plugin, count=count, through_host=through_host)
            for op, dtype, plugin, count, through_host in self._core.fallbacks()
        ]

"""A loaded model."""

import collections
import functools
import threading
from typing import Any

from opmux import _core


@functools.lru_cache(maxsize=256)
def _outputs_type(names: tuple[str, ...]) -> Any:
    """A named tuple that also takes a name as an index, as the dict that the model gave does."""
    places = {name: place for place, name in enumerate(names)}
    fields: Any = collections.namedtuple("Outputs", names, rename=True)  # type: ignore[misc]

    class Outputs(fields):
        __slots__ = ()

        def __getitem__(self, key: Any) -> Any:
            return tuple.__getitem__(self, places[key] if isinstance(key, str) else key)

        def __reduce__(self) -> tuple[Any, ...]:
            return _named_outputs, (names, tuple(self))

    return Outputs


def _named_outputs(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    """Pickles refer to this function by its name."""
    return _outputs_type(names)._make(values)


class Program:
    """What `Runtime.load` gives. Threads may share one; they take turns if it has state."""

    def __init__(self, program: _core.Program) -> None:
        self._core = program
        names = tuple(output["name"] for output in program.outputs())
        has_names = any(name != f"out{place}" for place, name in enumerate(names))
        self._outputs_type: type[tuple[Any, ...]] = _outputs_type(names) if has_names else tuple

    def __call__(self, /, *args: object, **kwargs: object) -> tuple[Any, ...]:
        """Runs the model on DLPack tensors and numbers, given by position or name.

        Inputs and outputs are flat, in the order in which PyTorch flattens them. Outputs that were
        in a dict can be had by their names too.
        """
        on_main_thread = threading.get_ident() == threading.main_thread().ident
        outputs = self._core.run(args, kwargs, on_main_thread)
        if self._outputs_type is tuple:
            return outputs
        return tuple.__new__(self._outputs_type, outputs)

    def reset(self) -> None:
        """Puts the buffers that the model updates back as they were saved.

        That resets the programs that share one too. After a run that failed or was interrupted, a
        program that has any needs this to run again.
        """
        self._core.reset()

    def instance(self) -> "Program":
        """A program on the same weights, with buffers of its own, as they were saved."""
        return Program(self._core.instance())

    @property
    def inputs(self) -> list[dict[str, Any]]:
        """A dict of `name`, `dtype` and `shape` for each, and `value` if the export fixed it.

        A size that varies is None, and so is the shape of what is no tensor.
        """
        return self._core.inputs()

    @property
    def outputs(self) -> list[dict[str, Any]]:
        """As `inputs`. One that was in a dict is named by its key, and any other as "out0" is."""
        return self._core.outputs()

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(spec["name"] for spec in self.inputs)

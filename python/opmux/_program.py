"""A loaded model."""

import threading
from typing import Any

from opmux import _core


class Program:
    """What `Runtime.load` gives. Threads may share one; they take turns if it has state."""

    def __init__(self, program: _core.Program) -> None:
        self._core = program

    def __call__(self, /, *args: object, **kwargs: object) -> tuple[Any, ...]:
        """Runs the model on DLPack tensors and numbers, given by position or name.

        Inputs and outputs are flat, in the order in which PyTorch flattens them.
        """
        return self._core.run(args, kwargs, threading.get_ident() == threading.main_thread().ident)

    def reset(self) -> None:
        """Puts the buffers that the model updates back as they were saved.

        After a run that failed or was interrupted, a program that has any needs this to run again.
        """
        self._core.reset()

    def instance(self) -> "Program":
        """A program on the same weights, with the buffers that the model updates as saved."""
        return Program(self._core.instance())

    @property
    def input_names(self) -> tuple[str, ...]:
        return self._core.input_names()

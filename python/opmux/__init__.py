"""PyTorch's tensor operators, on backends that are loaded at run time."""

import importlib
from typing import TYPE_CHECKING

from opmux._conform import conform
from opmux._core import Call, Tensor
from opmux._core import __version__ as __version__
from opmux._errors import (
    Decline,
    Error,
    FileError,
    InvalidArgumentError,
    KernelError,
    OutOfMemoryError,
    UnsupportedError,
    UsageError,
)
from opmux._plugin import Plugin
from opmux._program import Program
from opmux._runtime import Runtime

__all__ = [
    "Call",
    "Decline",
    "Error",
    "FileError",
    "InvalidArgumentError",
    "KernelError",
    "OutOfMemoryError",
    "Plugin",
    "Program",
    "Runtime",
    "Tensor",
    "UnsupportedError",
    "UsageError",
    "conform",
]

if TYPE_CHECKING:
    from opmux import torch as torch
else:

    def __getattr__(name: str) -> object:
        # Only the bridge needs PyTorch, so it is imported on first use.
        if name == "torch":
            return importlib.import_module("opmux.torch")
        raise AttributeError(f"module 'opmux' has no attribute {name!r}")

"""The bridge to PyTorch. The rest of opmux does not need it."""

import importlib
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from opmux.torch._plugin import plugin

__all__ = ["Mode", "export", "export_causal_lm", "plugin"]

# These take seconds to import, which each worker of the conformance suite would pay.
_ON_FIRST_USE = {
    "Mode": "_mode",
    "backend": "_compile",
    "export": "_export",
    "export_causal_lm": "_causal_lm",
}

if TYPE_CHECKING:
    from opmux.torch._causal_lm import export_causal_lm
    from opmux.torch._compile import backend as backend
    from opmux.torch._export import export
    from opmux.torch._mode import Mode
else:

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'opmux.torch' has no attribute {name!r}")
        return getattr(importlib.import_module(f"opmux.torch.{_ON_FIRST_USE[name]}"), name)


# PyTorch registers an entry point by itself, and fails if the name is taken by then.
if not entry_points(group="torch_dynamo_backends", name="opmux"):
    from torch._dynamo import register_backend

    from opmux.torch._compile import backend

    register_backend(backend, name="opmux")  # type: ignore[arg-type]

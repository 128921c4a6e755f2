"""The bridge to PyTorch. The rest of opmux does not need it."""

from importlib.metadata import entry_points

from opmux.torch._causal_lm import export_causal_lm
from opmux.torch._compile import backend
from opmux.torch._export import export
from opmux.torch._mode import Mode
from opmux.torch._plugin import plugin

__all__ = ["Mode", "export", "export_causal_lm", "plugin"]

# PyTorch registers an entry point by itself, and fails if the name is taken by then.
if not entry_points(group="torch_dynamo_backends", name="opmux"):
    from torch._dynamo import register_backend

    register_backend(backend, name="opmux")  # type: ignore[arg-type]

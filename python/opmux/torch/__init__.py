"""The bridge to PyTorch. The rest of opmux does not need it."""

from opmux.torch._mode import Mode

__all__ = ["Mode"]

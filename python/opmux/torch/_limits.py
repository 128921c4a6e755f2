"""Refuses tensors and settings of PyTorch that opmux has nothing like."""

import torch

from opmux._errors import UnsupportedError


def require_dense(tensor: torch.Tensor) -> None:
    if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError(
            f"only dense CPU and CUDA tensors are supported, not {tensor.type()}"
        )


def require_float32_default() -> None:
    if torch.get_default_dtype() != torch.float32:
        raise UnsupportedError(f"opmux's default dtype is float32, not {torch.get_default_dtype()}")

"""The kernels that PyTorch picks for attention on a GPU, before a dispatch mode sees the call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

aten = torch.ops.aten


def _needs_gradient(*tensors: Tensor | None) -> bool:
    """The backward ops read a log-sum-exp, which opmux's attention does not give."""
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def _attend(query: Tensor, key: Tensor, *others: Any, scale: float | None) -> Any:
    shares_heads = query.shape[1] != key.shape[1]
    return aten.scaled_dot_product_attention.default(
        query, key, *others, scale=scale, enable_gqa=shares_heads
    )


def _laid_out_as(query: Tensor, result: Tensor) -> Tensor:
    return torch.empty_like(query).copy_(result) if result.shape == query.shape else result


def _efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wants_log_sum_exp: bool,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    if wants_log_sum_exp or _needs_gradient(query, key, value, bias):
        return NotImplemented
    result = _attend(query, key, value, bias, dropout_p, is_causal, scale=scale)
    return result.transpose(1, 2).contiguous().transpose(1, 2), None, None, None


def _cudnn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wants_log_sum_exp: bool,
    dropout_p: float = 0,
    is_causal: bool = False,
    wants_mask: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    if wants_log_sum_exp or wants_mask or _needs_gradient(query, key, value, bias):
        return NotImplemented
    result = _attend(query, key, value, bias, dropout_p, is_causal, scale=scale)
    lengths = query.shape[2], key.shape[2]
    return _laid_out_as(query, result), None, None, None, *lengths, None, None, None


def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0,
    is_causal: bool = False,
    wants_mask: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    # Its causal mask ends at the last key, where the others start at the first.
    if is_causal and query.shape[2] != key.shape[2]:
        return NotImplemented
    return _cudnn(query, key, value, None, False, dropout_p, is_causal, wants_mask, scale=scale)


# Each gives the strides that its kernel does, and None for what only a backward pass needs.
GPU_ATTENTION: dict[OpOverload, Callable[..., Any]] = {
    aten._scaled_dot_product_efficient_attention.default: _efficient,
    aten._scaled_dot_product_cudnn_attention.default: _cudnn,
    aten._scaled_dot_product_flash_attention.default: _flash,
}

"""Views and copies of PyTorch's tensors that keep their exact strides."""

from collections.abc import Sequence

import torch

from opmux.torch._memory import span_of


def is_lazy(tensor: torch.Tensor) -> bool:
    """Whether its memory holds its values conjugated or negated."""
    return tensor.is_conj() or tensor.is_neg()


def as_stored(tensor: torch.Tensor) -> torch.Tensor:
    """A view that has the values as they are in memory."""
    return with_signs_of(tensor, tensor)


def with_signs_of(like: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Conjugates and negates `tensor` lazily, as `like` is."""
    tensor = tensor.conj() if like.is_conj() else tensor
    return torch._neg_view(tensor) if like.is_neg() else tensor


def view_on(
    storage: torch.UntypedStorage,
    dtype: torch.dtype,
    shape: Sequence[int],
    strides: Sequence[int],
    offset: int,
) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, strides)


def resizable(borrowed: torch.Tensor) -> torch.Tensor:
    """A copy in PyTorch's own memory, which eager code expects to be able to resize."""
    storage = borrowed.untyped_storage().clone()
    return view_on(storage, borrowed.dtype, borrowed.shape, borrowed.stride(), 0)


def copy_of(tensor: torch.Tensor, keep_offset: bool = True) -> torch.Tensor:
    """A copy with the same strides, and no lazy sign. To keep the offset, it copies the storage."""
    start = 0 if keep_offset else int(tensor.storage_offset())
    length = tensor.untyped_storage().nbytes() if keep_offset else span_of(tensor)
    flat = tensor.detach().as_strided([length // tensor.element_size()], [1], start).clone()
    copy = flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset() - start).detach()
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(copy, tensor.requires_grad)
    return copy

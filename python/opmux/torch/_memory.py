"""Which tensors share memory, and which of it a graph writes to."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

aten = torch.ops.aten

# Their schemas do not say that they update the running statistics when this argument is true.
_NORMS = (aten.batch_norm.default, aten.native_batch_norm.default, aten.instance_norm.default)
_UPDATES = 5


def storage_of(tensor: torch.Tensor) -> int:
    """The same for fake tensors that would share memory."""
    # Sparse tensors, and those inside a vmap, have no storage.
    identity: int = tensor.untyped_storage()._cdata if torch._C._has_storage(tensor) else id(tensor)
    return identity


def tensors_of(values: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def storages_of(values: object) -> set[int]:
    return set(map(storage_of, tensors_of(values)))


def written_arguments(op: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    if op in _NORMS:
        return list(args[3:_UPDATES]) if args[_UPDATES] else []
    if not isinstance(op, OpOverload) or not op._schema.is_mutable:
        return []
    return [
        args[position] if position < len(args) else kwargs.get(formal.name)
        for position, formal in enumerate(op._schema.arguments)
        if formal.alias_info is not None and formal.alias_info.is_write
    ]


def written_storages(nodes: Iterable[fx.Node]) -> set[int]:
    written = [written_arguments(node.target, node.args, node.kwargs) for node in nodes]
    return storages_of(fx.map_arg(written, lambda node: node.meta.get("val")))


def span_of(tensor: torch.Tensor) -> int:
    """In bytes, from its first element to the end of its last."""
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (reach + 1) * tensor.element_size() if tensor.numel() else 0


def fills_storage(tensor: torch.Tensor) -> bool:
    """Whether its storage starts and ends where it does."""
    return span_of(tensor) == tensor.untyped_storage().nbytes()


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
    """With the same strides, and never lazy. To keep the offset, it copies the whole storage."""
    start = 0 if keep_offset else int(tensor.storage_offset())
    length = tensor.untyped_storage().nbytes() if keep_offset else span_of(tensor)
    flat = tensor.detach().as_strided([length // tensor.element_size()], [1], start).clone()
    copy = flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset() - start).detach()
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(copy, tensor.requires_grad)
    return copy


def overlap(values: Sequence[object], written: Collection[int]) -> bool:
    """Whether a real tensor at one of the positions in `written` reaches into another."""
    if not written:
        return False
    tensors = ((x, at in written) for at, x in enumerate(values) if isinstance(x, torch.Tensor))
    end_of_any = end_of_written = 0
    for start, span, is_written in sorted((x.data_ptr(), span_of(x), w) for x, w in tensors):
        if span and start < (end_of_any if is_written else end_of_written):
            return True
        end_of_any = max(end_of_any, start + span)
        if is_written:
            end_of_written = max(end_of_written, start + span)
    return False

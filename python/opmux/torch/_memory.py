"""Which tensors share memory, and which of it a graph writes to."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

aten = torch.ops.aten

# These update their running statistics in training, although their schemas do not say so.
_NORMS = (aten.batch_norm.default, aten.native_batch_norm.default, aten.instance_norm.default)
_RUNNING_MEAN, _RUNNING_VAR, _TRAINING = 3, 4, 5


def storage_of(tensor: torch.Tensor) -> int:
    """Identifies the storage. Fake tensors that would share memory get the same number too."""
    # Sparse tensors, and those inside a vmap, have no storage.
    identity: int = tensor.untyped_storage()._cdata if torch._C._has_storage(tensor) else id(tensor)
    return identity


def tensors_of(values: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def storages_of(values: object) -> set[int]:
    return set(map(storage_of, tensors_of(values)))


def written_arguments(op: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    if op in _NORMS:
        return [args[_RUNNING_MEAN], args[_RUNNING_VAR]] if args[_TRAINING] else []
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
    """The bytes from the tensor's first element to the end of its last."""
    dims = zip(tensor.shape, tensor.stride(), strict=True)
    reach = sum((size - 1) * stride for size, stride in dims)
    return (reach + 1) * tensor.element_size() if tensor.numel() else 0


def fills_storage(tensor: torch.Tensor) -> bool:
    """Whether its storage starts and ends where it does."""
    return span_of(tensor) == tensor.untyped_storage().nbytes()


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

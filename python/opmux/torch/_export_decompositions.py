"""Decompositions for export, of ops that models use and PyTorch does not break down far enough."""

import torch
from torch._ops import OpOverload

from opmux.torch import _fast_paths
from opmux.torch._decompose import Decomposition, decompositions

aten, prims = torch.ops.aten, torch.ops.prims


# Views that opmux can give only as copies, which will do as long as nothing writes to either side.
COPIED_VIEWS: dict[OpOverload, Decomposition] = {
    aten._conj.default: aten._conj_physical.default,
    aten._neg_view.default: aten.neg.default,
}

_DECOMPOSITIONS: dict[OpOverload, Decomposition] = {
    **COPIED_VIEWS,
    aten._native_multi_head_attention.default: _fast_paths.multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _fast_paths.encoder_layer,
    aten._embedding_bag_forward_only.default: aten._embedding_bag.default,
    prims.convert_element_type.default: lambda self, dtype: self.to(dtype, copy=True),
    prims.mul.default: torch.mul,
}


def export_decompositions(op: OpOverload) -> tuple[Decomposition, ...]:
    """In the order to try them. Each may return NotImplemented."""
    own = _DECOMPOSITIONS.get(op)
    return (*(() if own is None else (own,)), *decompositions(op))

"""Decompositions for export, of ops that models use and PyTorch does not break down far enough."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from opmux.torch import _fast_paths
from opmux.torch._decompose import Decomposition, decompositions

aten = torch.ops.aten


def _complex(real: Tensor, imaginary: Tensor) -> Tensor:
    return imaginary * 1j + real


def _fft_c2c(self: Tensor, dims: Sequence[int], normalization: int, forward: bool) -> Tensor:
    real, imaginary = (
        aten._fft_r2c(part, dims, normalization, False) for part in (self.real, self.imag)
    )
    if not forward:
        real, imaginary = aten._conj_physical(real), aten._conj_physical(imaginary)
    return _complex(real, imaginary)


def _running(self: Tensor, dim: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """In as many steps as the length has bits."""
    length, reach = self.shape[dim] if self.dim() else 1, 1
    while reach < length:
        earlier, later = (
            self.narrow(dim, 0, length - reach),
            self.narrow(dim, reach, length - reach),
        )
        self = torch.cat([self.narrow(dim, 0, reach), combine(earlier, later)], dim)
        reach *= 2
    return self


def _cumprod(self: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    fractional = self.is_floating_point() or self.is_complex()
    result = dtype or (self.dtype if fractional else torch.int64)
    wide = torch.promote_types(result, torch.float32) if result.is_floating_point else result
    return _running(self.to(result).to(wide), dim, torch.mul).to(result)


def _running_extreme(pick: Callable[[Tensor, Tensor], Tensor]) -> Decomposition:
    def decompose(self: Tensor, dim: int) -> Any:
        if self.dim() == 0:
            return NotImplemented
        values = _running(self, dim, pick)
        places = torch.ones_like(self, dtype=torch.int64).cumsum(dim) - 1
        return values, _running(places * ((self == values) | self.isnan()), dim, torch.maximum)

    return decompose


def _searchsorted(
    edges: Tensor,
    self: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: object = None,
) -> Tensor:
    """Counts the edges that come after each value, for which their order does not matter."""
    edges, values = edges.unsqueeze(-2) if edges.dim() > 1 else edges, self.unsqueeze(-1)
    after = edges > values if right or side == "right" else edges >= values
    return (~after).sum(-1).to(torch.int32 if out_int32 else torch.int64)


def _histc(self: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Any:
    if min == max:  # the range would come from the data
        return NotImplemented
    values = self.flatten()
    inside = (values >= min) & (values <= max)
    places = torch.where(inside, (values - min) * bins / (max - min), 0).long().clamp(max=bins - 1)
    return values.new_zeros(bins).scatter_add(0, places, inside.to(self.dtype))


def _one_hot(self: Tensor, num_classes: int = -1) -> Any:
    if num_classes == -1:
        return NotImplemented
    return self.new_zeros((*self.shape, num_classes)).scatter(-1, self.unsqueeze(-1), 1)


def _adaptive_max_pool(self: Tensor, output_size: Sequence[int]) -> tuple[Tensor, ...]:
    rank = len(output_size)
    sizes = self.shape[-rank:]
    if all(count == 1 for count in output_size):
        found = self.flatten(-rank).max(-1)
        return tuple(part.view(*part.shape, *output_size) for part in found)
    pairs = list(zip(sizes, output_size, strict=True))
    if all(size % count == 0 for size, count in pairs):
        pool = aten.max_pool2d_with_indices if rank == 2 else aten.max_pool3d_with_indices
        return tuple(pool(self, [size // count for size, count in pairs]))
    spans = (
        [slice(i * size // count, ((i + 1) * size + count - 1) // count) for i in range(count)]
        for size, count in pairs
    )
    places = torch.arange(math.prod(sizes)).view(sizes)
    whole, cells = (slice(None),) * (self.dim() - rank), []
    for window in itertools.product(*spans):
        value, place = self[whole + window].flatten(-rank).max(-1)
        cells.append((value, places[window].flatten()[place]))
    return tuple(
        torch.stack(part, -1).unflatten(-1, output_size) for part in zip(*cells, strict=True)
    )


def _bilinear(left: Tensor, right: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result = torch.einsum("...i,oij,...j->...o", left, weight, right)
    return result if bias is None else result + bias


def _grouped_mm(rows: Tensor, weights: Tensor, offs: Tensor | None = None, *rest: object) -> Any:
    """The groups' sizes depend on the data, so every expert is applied to every row."""
    if offs is None or rows.dim() != 2 or weights.dim() != 3 or any(x is not None for x in rest):
        return NotImplemented
    places = torch.arange(rows.shape[0]).unsqueeze(1)
    result = rows.new_zeros(rows.shape[0], weights.shape[2])
    for group in reversed(range(weights.shape[0])):
        result = torch.where(places < offs[group], rows @ weights[group], result)
    return result


def _kthvalue(self: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    picked = (part.narrow(dim, k - 1, 1) for part in self.sort(dim))
    return tuple(part if keepdim else part.squeeze(dim) for part in picked)


def _median(self: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    values, places = _kthvalue(self, (self.shape[dim] + 1) // 2, dim, keepdim)
    has_nan, first_nan = self.isnan().max(dim, keepdim)
    values = values.masked_fill(has_nan, math.nan) if self.is_floating_point() else values
    return values, torch.where(has_nan, first_nan, places)


def _diagonal_scatter(self: Tensor, source: Tensor, *place: int) -> Tensor:
    result = self.clone()
    result.diagonal(*place).copy_(source)
    return result


def _random_like(draw: Callable[..., Tensor]) -> Decomposition:
    return lambda self, *, dtype=None, **_: draw(self.shape, dtype=dtype or self.dtype)


def _randint(low: int, high: int, size: Sequence[int], **options: Any) -> Any:
    if high - low > 2**32:  # beyond which a double's bits would favour some numbers
        return NotImplemented
    drawn = (torch.rand(size, dtype=torch.float64) * (high - low)).long() + low
    return drawn.to(options.get("dtype") or torch.int64)


def _rrelu(
    self: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, *_: object
) -> Any:
    return NotImplemented if training else aten.leaky_relu(self, (lower + upper) / 2)


def _assert(self: Tensor, message: str = "an assertion failed") -> None:
    aten._assert_scalar.default(self.ne(0).long().item() != 0, message)


# Views that opmux can give only as copies, which will do as long as nothing writes to either side.
COPIED_VIEWS: dict[OpOverload, Decomposition] = {
    aten.view_as_real.default: aten.view_as_real_copy.default,
    aten.view_as_complex.default: lambda self: _complex(self[..., 0], self[..., 1]),
    aten._conj.default: aten._conj_physical.default,
    aten._neg_view.default: aten.neg.default,
}

# By name, since some exist only once another library has defined them.
_DECOMPOSITIONS: dict[str, Decomposition] = {
    **{op.name(): copy for op, copy in COPIED_VIEWS.items()},
    "aten::complex": _complex,
    # PyTorch's own leaves out the copy if the example needs none.
    "aten::ravel": lambda self: aten.contiguous.default(self).view(-1),
    "aten::polar": lambda size, angle: _complex(size * angle.cos(), size * angle.sin()),
    "aten::_fft_c2c": _fft_c2c,
    "aten::cumprod": _cumprod,
    "aten::cummax": _running_extreme(torch.maximum),
    "aten::cummin": _running_extreme(torch.minimum),
    "aten::logcumsumexp": lambda self, dim: _running(self, dim, torch.logaddexp),
    "aten::searchsorted.Tensor": _searchsorted,
    "aten::histc": _histc,
    "aten::one_hot": _one_hot,
    "aten::adaptive_max_pool2d": _adaptive_max_pool,
    "aten::adaptive_max_pool3d": _adaptive_max_pool,
    "aten::bilinear": _bilinear,
    "aten::_grouped_mm": _grouped_mm,
    "transformers::grouped_mm_fallback": _grouped_mm,
    "aten::_native_multi_head_attention": _fast_paths.multi_head_attention,
    "aten::_transformer_encoder_layer_fwd": _fast_paths.encoder_layer,
    "aten::kthvalue": _kthvalue,
    "aten::median.dim": _median,
    "aten::median": lambda self: _median(self.flatten(), 0)[0],
    "aten::diagonal_scatter": _diagonal_scatter,
    "aten::rand_like": _random_like(torch.rand),
    "aten::randn_like": _random_like(torch.randn),
    "aten::randint.low": _randint,
    "aten::randint": lambda high, size, **options: _randint(0, high, size, **options),
    "aten::rrelu": _rrelu,
    "aten::_embedding_bag_forward_only": aten._embedding_bag.default,
    "aten::_assert_async": _assert,
    "aten::_assert_async.msg": _assert,
    "prims::convert_element_type": lambda self, dtype: self.to(dtype, copy=True),
    "prims::exp2": lambda self: 2**self,
    "prims::fmax": lambda a, b: torch.where((a > b) | b.isnan(), a, b),
    "prims::fmin": lambda a, b: torch.where((a < b) | b.isnan(), a, b),
    "prims::mul": torch.mul,
    "prims::round": torch.round,
}


def export_decompositions(op: OpOverload) -> tuple[Decomposition, ...]:
    """In the order to try them. Each may return NotImplemented."""
    own = _DECOMPOSITIONS.get(op.name())
    return (*(() if own is None else (own,)), *decompositions(op))

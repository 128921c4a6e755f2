// The geometry of views, which the view ops share with the ops that copy them.
#pragma once

#include <opmux/value.hpp>

#include "rules/parts.hpp"

namespace opmux::views {

/// Broadcasts `self`. A size of -1 keeps the dim's own.
Tensor expanded(TensorView self, IntList sizes);

/// `shape`, with its -1, if it has one, worked out so that it holds `count` elements.
Dims infer_shape(IntList shape, int64_t count);

/// As `self.view(sizes)`, but returns an undefined tensor if self's strides allow no such view.
/// `sizes` must hold as many elements as self.
Tensor try_view(TensorView self, IntList sizes);

/// Copies `source`'s elements in row-major order to `target`, which has as many.
void copy_in_order(const Parts& parts, const Tensor& target, TensorView source);

// Each of these reads the arguments of the op of its name.

Tensor alias(const OpArguments& call);
Tensor as_strided(const OpArguments& call);
Tensor diagonal(const OpArguments& call);
Tensor expand(const OpArguments& call);
Tensor narrow(const OpArguments& call);
Tensor permute(const OpArguments& call);
Tensor select(const OpArguments& call);
Tensor slice(const OpArguments& call);
Tensor squeeze(const OpArguments& call);
Tensor squeeze_dim(const OpArguments& call);
Tensor squeeze_dims(const OpArguments& call);
Tensor t(const OpArguments& call);
Tensor transpose(const OpArguments& call);
Tensor unfold(const OpArguments& call);
Tensor unsqueeze(const OpArguments& call);
Tensor view_as_real(const OpArguments& call);

Tensors chunk(const OpArguments& call);
Tensors split(const OpArguments& call);
Tensors split_with_sizes(const OpArguments& call);
Tensors unbind(const OpArguments& call);

}  // namespace opmux::views

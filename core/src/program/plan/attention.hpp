// What the passes on attention share.
#pragma once

#include "program/plan/passes.hpp"

namespace opmux::program {

using Attention = schema::scaled_dot_product_attention;
using SoftmaxAttention = schema::opmux_softmax_attention;

inline constexpr std::string_view kAttention = "aten::scaled_dot_product_attention";
inline constexpr std::string_view kSoftmaxAttention = "opmux::softmax_attention";

/// Whether the two have batch dims (all but the last two), and the same ones in every run.
inline bool have_same_batch_dims(const TensorType& a, const TensorType& b) {
  if (a.rank() != b.rank() || a.rank() < 3) return false;
  for (int64_t dim = 0; dim < a.rank() - 2; ++dim) {
    if (!a.has_size_of(dim, b, dim)) return false;
  }
  return true;
}

inline bool have_same_last_two_dims(const TensorType& a, const TensorType& b) {
  return a.rank() >= 2 && b.rank() >= 2 && a.has_size_of(-1, b, -1) && a.has_size_of(-2, b, -2);
}

}  // namespace opmux::program

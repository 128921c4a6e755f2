// Spells out a strided view as the reshapes, permutes, slices and expands that give its values.
#pragma once

#include <opmux/value.hpp>
#include <optional>
#include <vector>

#include "base/common.hpp"

namespace opmux {

struct ViewOp {
  enum class Kind : std::uint8_t { Reshape, Permute, Slice, Expand };

  Kind kind;
  Ints sizes;       ///< of its result
  Ints dims{};      ///< a permute's
  int64_t dim = 0;  ///< a slice's
  int64_t start = 0;
};

/// Returns the ops that turn `base` into `view`. `base` is dense, and `view` starts `offset`
/// elements into it. Neither is empty. There are no such ops for a view whose windows overlap, or
/// that crosses the ends of rows.
std::optional<std::vector<ViewOp>> view_ops_for(TensorView base, TensorView view, int64_t offset);

}  // namespace opmux

// Large tensors that repeat a small one, the tile. Where an op treats the slices along a dim
// independently, its results repeat along that dim too, and the reference computes only one tile.
#pragma once

#include "conformance/bounds/expectation.hpp"

namespace opmux::conformance {

/// A tensor of these sizes, in which the last tile along a dim may be cut short. `memory_order`
/// lists its dims from the outermost, and is empty for a contiguous tensor.
Tensor repeated(const Tensor& tile, IntList sizes, IntList memory_order = {});

/// Whether each tile of the results is what `of_tile` expects. Only the first adds to `spread`.
bool are_all_tiles_right(const Expectation& of_tile, const Tensors& results,
                         ErrorSpread* spread = nullptr);

}  // namespace opmux::conformance

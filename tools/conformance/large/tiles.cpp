#include "conformance/large/tiles.hpp"

#include <algorithm>
#include <numeric>
#include <opmux/sdk/dims.hpp>

namespace opmux::conformance {
namespace {

Tensor part_of(const Tensor& tensor, IntList sizes, int64_t offset = 0) {
  return tensor.as_strided(sizes, tensor.strides(), tensor.storage_offset() + offset);
}

Ints outermost_first(const Tensor& tensor) {
  Ints dims(static_cast<size_t>(tensor.rank()));
  std::iota(dims.begin(), dims.end(), 0);
  std::ranges::sort(dims, std::greater<>(), [&](int64_t dim) { return tensor.strides()[dim]; });
  return dims;
}

int64_t tiles_along(int64_t size, int64_t tile_size) { return (size + tile_size - 1) / tile_size; }

int64_t tile_count(const Tensor& whole, const Tensor& tile) {
  if (!whole.defined() || tile.numel() == 0) return 1;
  int64_t count = 1;
  for (int64_t dim = 0; dim < whole.rank(); ++dim)
    count *= tiles_along(whole.sizes()[dim], tile.sizes()[dim]);
  return count;
}

bool can_repeat(const Tensor& whole, const Tensor& tile) {
  if (!whole.defined() || !tile.defined()) return whole.defined() == tile.defined();
  return (tile.numel() > 0 || whole.numel() == 0) &&
         std::ranges::equal(whole.sizes(), tile.sizes(), std::greater_equal<>());
}

/// The tile of this row-major number. What an edge cuts off is taken from the first tile.
Tensor tile_of(const Tensor& whole, const Tensor& first, int64_t number) {
  if (number >= tile_count(whole, first)) return first;
  sdk::Dims sizes = first.sizes();
  int64_t offset = 0;
  for (int64_t dim = whole.rank(); dim-- > 0;) {
    const int64_t count = tiles_along(whole.sizes()[dim], sizes[dim]);
    const int64_t start = number % count * sizes[dim];
    number /= count;
    offset += start * whole.strides()[dim];
    sizes[dim] = std::min(sizes[dim], whole.sizes()[dim] - start);
  }
  Tensor part = part_of(whole, sizes, offset);
  if (part.sizes() == first.sizes()) return part;
  Tensor completed = first.copy_as(first.dtype());
  part_of(completed, sizes).copy_from(part);
  return completed;
}

/// Compares the tensor with itself, one tile further along each dim in turn.
bool repeats_bit_for_bit(const Tensor& whole, const Tensor& tile) {
  if (tile_count(whole, tile) == 1) return true;
  // Dims are taken in memory order, so that the two parts are contiguous and need no copy.
  const Ints order = outermost_first(whole);
  sdk::Dims sizes;
  sdk::Dims strides;
  for (const int64_t dim : order) {
    sizes.push_back(whole.sizes()[dim]);
    strides.push_back(whole.strides()[dim]);
  }
  for (int64_t i = 0; i < whole.rank(); ++i) {
    const int64_t period = tile.sizes()[order[static_cast<size_t>(i)]];
    sizes[i] -= period;
    const int64_t start = whole.storage_offset();
    if (sizes[i] > 0 &&
        first_bit_difference(whole.as_strided(sizes, strides, start),
                             whole.as_strided(sizes, strides, start + (period * strides[i]))) >= 0)
      return false;
    sizes[i] = period;
  }
  return true;
}

}  // namespace

Tensor repeated(const Tensor& tile, IntList sizes, IntList memory_order) {
  if (sizes == tile.sizes() && memory_order.empty()) return tile;
  Ints strides(static_cast<size_t>(memory_order.size()));
  for (int64_t i = memory_order.size(), stride = 1; i-- > 0; stride *= sizes[memory_order[i]])
    strides[static_cast<size_t>(memory_order[i])] = stride;
  Tensor whole = Tensor::empty_strided(sizes, strides, tile.dtype());
  sdk::Dims filled = tile.sizes();
  part_of(whole, filled).copy_from(tile);
  // Innermost first, so that most of the elements are copied in long runs.
  Ints order = outermost_first(whole);
  std::ranges::reverse(order);
  for (const int64_t dim : order) {
    while (filled[dim] < whole.sizes()[dim]) {
      sdk::Dims copied = filled;
      copied[dim] = std::min(filled[dim], whole.sizes()[dim] - filled[dim]);
      part_of(whole, copied, filled[dim] * whole.strides()[dim]).copy_from(part_of(whole, copied));
      filled[dim] += copied[dim];
    }
  }
  return whole;
}

bool are_all_tiles_right(const Expectation& of_tile, const Tensors& results, ErrorSpread* spread) {
  const Tensors& expected = of_tile.plain_results();
  if (!std::ranges::equal(results, expected, can_repeat)) return false;
  Tensors first;
  int64_t count = 1;
  for (size_t i = 0; i < results.size(); ++i) {
    first.push_back(results[i].defined() ? part_of(results[i], expected[i].sizes()) : Tensor());
    count = std::max(count, tile_count(results[i], first[i]));
  }
  if (!of_tile.judge(first, spread).empty()) return false;
  if (std::ranges::equal(results, first, repeats_bit_for_bit)) return true;
  // A kernel may round otherwise at the edge of its own blocks, or break ties otherwise.
  for (int64_t number = 1; number < count; ++number) {
    Tensors tile;
    for (size_t i = 0; i < results.size(); ++i)
      tile.push_back(tile_of(results[i], first[i], number));
    if (!of_tile.judge(tile).empty()) return false;
  }
  return true;
}

}  // namespace opmux::conformance

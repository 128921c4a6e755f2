#include "program/plan/joined_weights.hpp"

#include <algorithm>

#include "program/plan/equal_nodes.hpp"
#include "rules/restride.hpp"

namespace opmux::program {
namespace {

/// A copy slows loading down, and one call saves next to nothing beside reading more than this.
constexpr int64_t kLargestCopy = 4 << 20;
/// A copy that stays on the heap cannot leave memory once it is packed, so it must be this small.
constexpr int64_t kLargestOnHeap = 64 << 10;

int64_t bytes_of(const Tensor& tensor) { return tensor.numel() * item_size(tensor.dtype()); }

int64_t total_rows(const Tensors& weights) {
  int64_t rows = 0;
  for (const Tensor& weight : weights) rows += weight.sizes()[0];
  return rows;
}

}  // namespace

bool are_adjacent(const Tensors& matrices) {
  const void* end = matrices.front().data();
  for (const Tensor& matrix : matrices) {
    if (!matrix.is_contiguous() || matrix.data() != end) return false;
    end = static_cast<const char*>(end) + bytes_of(matrix);
  }
  return true;
}

Tensor WeightJoiner::join_weights(const Tensors& weights) {
  const auto [entry, is_new] = joined_.try_emplace(key_of(weights));
  Tensor& joined = entry->second;
  if (!is_new) return joined;
  const Tensor& first = weights.front();
  const Ints sizes{total_rows(weights), first.sizes()[1]};
  if (are_adjacent(weights)) {
    joined = target_.as_weight(Tensor::borrow(static_cast<const void*>(first.data()), sizes,
                                              first.dtype(), {},
                                              std::make_shared<const Tensors>(weights)));
    return joined;
  }
  const int64_t bytes = checked_numel(sizes) * item_size(first.dtype());
  if (bytes > (file_has_room_ ? kLargestCopy : kLargestOnHeap)) return {};
  const Tensor copy = concatenated(weights, weights, first.dtype());
  const Tensor stored = target_.new_weight(copy);
  if (stored.data() == copy.data() && bytes > kLargestOnHeap) {
    file_has_room_ = false;
  } else {
    joined = stored;
  }
  return joined;
}

Tensor WeightJoiner::join_parameters(const Tensors& parts, const Tensors& weights, DType dtype) {
  if (std::ranges::none_of(parts, &Tensor::defined)) return {};
  Tensor& joined = joined_[text(key_of(weights), key_of(parts), dtype)];
  if (!joined.defined()) joined = target_.new_weight(concatenated(parts, weights, dtype));
  return joined;
}

Tensor WeightJoiner::concatenated(const Tensors& parts, const Tensors& weights, DType dtype) const {
  Dims sizes = std::ranges::find_if(parts, &Tensor::defined)->sizes();
  sizes[0] = total_rows(weights);
  Tensor joined = Tensor::empty(sizes, dtype);
  // Adding this zero changes no number, not even the sign of another zero.
  const double zero = -0.0;
  int64_t start = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const int64_t rows = weights[i].sizes()[0];
    const Tensor part = parts[i].defined() ? parts[i] : Tensor::borrow(&zero, {}, DType::Float64);
    narrowed(joined, 0, start, rows).copy_from(part);
    target_.evict(part);
    start += rows;
  }
  return joined;
}

}  // namespace opmux::program

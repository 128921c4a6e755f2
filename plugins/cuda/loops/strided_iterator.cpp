#include "strided_iterator.hpp"

#include <algorithm>
#include <bit>
#include <opmux/sdk/strided_walk.hpp>
#include <utility>

namespace opmux::cuda::loops {
namespace {

/// Vectorizing a row with a tail takes a second launch, which pays only for a row this long.
#ifdef OPMUX_SIMULATED
constexpr int64_t kLongRow = 32;
#else
constexpr int64_t kLongRow = 65536;
#endif

void advance(Offsets& offsets, const Offsets& strides, int64_t count) {
  for (size_t k = 0; k < kMaxOffsets; ++k) offsets[k] += count * strides[k];
}

Offsets scaled(const Offsets& strides, int64_t factor) {
  Offsets result{};
  advance(result, strides, factor);
  return result;
}

OffsetCalculator::Dim with_divider(int64_t size, const Offsets& strides) {
  const auto divisor = static_cast<std::uint64_t>(size);
  const auto shift = static_cast<std::uint32_t>(std::bit_width(divisor - 1));
  const std::uint64_t excess = (std::uint64_t{1} << shift) - divisor;
  return {strides, static_cast<std::uint32_t>(size),
          static_cast<std::uint32_t>(((excess << 32U) / divisor) + 1), shift};
}

}  // namespace

StridedIterator StridedIterator::over(List<sdk::TensorView> tensors) {
  const int64_t rank = tensors[0].rank();
  StridedIterator iter;
  for (int64_t dim = 0; dim < rank; ++dim) {
    Offsets strides{};
    for (size_t k = 0; const sdk::TensorView tensor : tensors) {
      strides.at(k++) = sdk::broadcast_stride(tensor, dim, rank) * item_size(tensor.dtype());
    }
    iter.add_dim(tensors[0].size(dim), strides);
  }
  iter.merge_dims();
  return iter;
}

void StridedIterator::add_dim(int64_t size, const Offsets& strides, int64_t order) {
  const auto outer =
      std::ranges::find_if(dims_, [&](const Dim& dim) { return dim.order >= order; });
  dims_.insert(outer, {size, strides, order});
}

void StridedIterator::merge_dims() {
  size_t kept = 0;
  for (const Dim& dim : dims_) {
    if (dim.size == 1) continue;
    if (kept > 0 && dim.strides == scaled(dims_[kept - 1].strides, dims_[kept - 1].size)) {
      dims_[kept - 1].size *= dim.size;
    } else {
      dims_[kept++] = dim;
    }
  }
  dims_.resize(kept);
  if (dims_.empty()) dims_.push_back({1, {}, 0});
}

int StridedIterator::coalesce_into_words(int64_t item_size, size_t moved, int64_t alignment) {
  Offsets next_byte{};
  std::fill_n(next_byte.begin(), moved, 1);
  add_dim(item_size, next_byte, -1);
  merge_dims();
  if (dims_[0].strides != next_byte) return 1;
  auto bits = static_cast<std::uint64_t>(alignment | dims_[0].size);
  for (size_t k = 0; k < moved; ++k) {
    bits |= static_cast<std::uint64_t>(starts_[k]);
    for (size_t dim = 1; dim < dims_.size(); ++dim) {
      bits |= static_cast<std::uint64_t>(dims_[dim].strides[k]);
    }
  }
  const int64_t word = alignment_of(bits);
  *this = take_vectors(word);
  merge_dims();
  return static_cast<int>(word);
}

bool StridedIterator::divides_into_vectors(int64_t width) const {
  return dims_[0].size % width == 0 || (dims_.size() == 1 && dims_[0].size >= kLongRow);
}

StridedIterator StridedIterator::take_vectors(int64_t width) {
  Dim& row = dims_[0];
  StridedIterator vectors = *this;
  vectors.dims_[0] = {row.size / width, scaled(row.strides, width), row.order};
  advance(starts_, row.strides, row.size - (row.size % width));
  row.size %= width;
  return vectors;
}

LaunchSplitter::LaunchSplitter(StridedIterator iter) : iter_(std::move(iter)) {
  iter_.merge_dims();
  const std::vector<StridedIterator::Dim>& dims = iter_.dims();
  if (std::ranges::count(dims, 0, &StridedIterator::Dim::size) > 0) return;
  int64_t room = OffsetCalculator::kMaxPositions;
  while (split_dim_ + 1 < std::min(dims.size(), OffsetCalculator::kMaxDims) &&
         dims[split_dim_].size <= room) {
    room /= dims[split_dim_++].size;
  }
  chunk_ = std::min(dims[split_dim_].size, room);
  chunks_ = (dims[split_dim_].size + chunk_ - 1) / chunk_;
  count_ = chunks_;
  for (size_t dim = split_dim_ + 1; dim < dims.size(); ++dim) count_ *= dims[dim].size;
}

OffsetCalculator LaunchSplitter::operator[](int64_t index) const {
  const std::vector<StridedIterator::Dim>& dims = iter_.dims();
  OffsetCalculator calculator{1, static_cast<std::uint32_t>(split_dim_), iter_.starts(), {}};
  const int64_t first = (index % chunks_) * chunk_;
  advance(calculator.starts, dims[split_dim_].strides, first);
  index /= chunks_;
  for (size_t dim = split_dim_ + 1; dim < dims.size(); index /= dims[dim++].size) {
    advance(calculator.starts, dims[dim].strides, index % dims[dim].size);
  }
  for (size_t dim = 0; dim <= split_dim_; ++dim) {
    const int64_t size =
        dim < split_dim_ ? dims[dim].size : std::min(chunk_, dims[dim].size - first);
    calculator.dims[dim] = with_divider(size, dims[dim].strides);
    calculator.count *= calculator.dims[dim].size;
  }
  return calculator;
}

}  // namespace opmux::cuda::loops

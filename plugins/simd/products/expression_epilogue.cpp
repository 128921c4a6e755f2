#include "products/expression_epilogue.hpp"

#include <algorithm>
#include <opmux/sdk/sub_view.hpp>
#include <optional>
#include <utility>

namespace opmux::simd::inline products {
namespace {

/// In elements. A block stays in the second-level cache, and pays for planning the loops over it.
constexpr int64_t kBlockSize = 64 << 10;
/// Narrower rows are copied into runs, again for each block.
constexpr int64_t kFewestColumns = 16;

}  // namespace

ExpressionEpilogue::ExpressionEpilogue(const Call& call, TensorViews others, Run run,
                                       const void* code)
    : call_(call), run_(run), code_(code) {
  inputs_[input_count_++] = call.output().raw();
  for (const opmux_tensor* other : others) inputs_[input_count_++] = other;
}

int64_t ExpressionEpilogue::block_rows(int64_t columns) { return ceil_div(kBlockSize, columns); }

bool ExpressionEpilogue::choose_blocks(const Matrix& out, int64_t rows, int64_t columns) {
  const bool is_the_output =
      out.data == call_.output().data() && out.column_stride == 1 && out.row_stride == columns;
  goes_by_blocks_ = is_the_output && columns >= kFewestColumns && rows * columns >= kBlockSize &&
                    find_axes(columns) && rows_.size * columns >= kBlockSize / 4;
  return goes_by_blocks_;
}

/// Returns false unless the output is dense, and each input is a batch of matrices beside it.
bool ExpressionEpilogue::find_axes(int64_t columns) {
  const TensorView output = call_.output();
  Dims innermost_first;
  for (int64_t dim = 0; dim < output.rank(); ++dim) {
    if (output.size(dim) > 1) innermost_first.push_back(dim);
  }
  std::ranges::sort(innermost_first, {}, [&](int64_t dim) { return output.stride(dim); });
  Axis* axis = &columns_;
  int64_t extent = 1;
  for (const int64_t dim : innermost_first) {
    if (output.stride(dim) != extent) return false;
    if (extent == columns) axis = &rows_;
    Axis next{output.size(dim)};
    bool continues = true;
    for (size_t k = 0; k < input_count_; ++k) {
      next.strides[k] = broadcast_stride(inputs_[k], dim, output.rank());
      continues = continues && next.strides[k] == axis->size * axis->strides[k];
    }
    if (axis->size == 1) {
      *axis = next;
    } else if (continues) {
      axis->size *= next.size;
    } else if (axis == &rows_) {
      axis = &batch_;
      *axis = next;
    } else {
      return false;
    }
    extent *= next.size;
  }
  return columns_.size == columns;
}

void ExpressionEpilogue::apply(const Matrix& block, int64_t rows, int64_t columns) const {
  const bool is_transposed = block.column_stride != 1;
  if (is_transposed) std::swap(rows, columns);
  // The other threads are busy with blocks of their own.
  opmux_call on_this_thread = call_.raw();
  on_this_thread.threads = 1;
  const int64_t offset =
      (block.as<std::byte>() - call_.output().data<std::byte>()) / item_size(block.dtype);
  const int64_t left = offset % columns_.size;
  const int64_t end = (offset / columns_.size) + rows;
  for (int64_t row = offset / columns_.size; row < end;) {
    const int64_t matrix = row / rows_.size;
    const int64_t top = row % rows_.size;
    const int64_t height = std::min(end - row, rows_.size - top);
    std::array<std::optional<SubView>, kMaxInputs> views;
    std::array<const opmux_tensor*, kMaxInputs> parts{};
    for (size_t k = 0; k < input_count_; ++k) {
      const Dims strides{rows_.strides[k], columns_.strides[k]};
      const Dims sizes{strides[0] == 0 ? 1 : height, strides[1] == 0 ? 1 : columns};
      const int64_t start = (matrix * batch_.strides[k]) + (top * strides[0]) + (left * strides[1]);
      parts[k] = views[k].emplace(inputs_[k], sizes, strides).at(start).raw();
    }
    run_(code_, Call(on_this_thread), TensorViews(parts.data(), input_count_));
    row += height;
  }
}

void ExpressionEpilogue::finish() const {
  if (!goes_by_blocks_) run_(code_, call_, TensorViews(inputs_.data(), input_count_));
}

}  // namespace opmux::simd::inline products

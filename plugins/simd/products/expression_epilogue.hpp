// Applies an expression to a layer's result, a block at a time, while that block is in the cache.
#pragma once

#include <array>
#include <opmux/sdk/expression.hpp>

#include "products/product.hpp"

namespace opmux::simd::inline products {

/// The expression's first input is the call's output, which it overwrites. A block is identified by
/// its address there, so a product may cut and transpose its result as it likes.
class ExpressionEpilogue {
 public:
  /// Runs the compiled expression on the call's threads, and writes over the first input.
  using Run = void (*)(const void* code, const Call& call, TensorViews inputs);

  ExpressionEpilogue(const Call& call, TensorViews others, Run run, const void* code);

  /// `out` is the result of the layer's product, or of the first in a batch. If this returns true,
  /// the layer must give every element of the output to `apply`, once.
  bool choose_blocks(const Matrix& out, int64_t rows, int64_t columns);

  /// The block is a part of the output that holds its final sums. Threads may call this at once.
  void apply(const Matrix& block, int64_t rows, int64_t columns) const;

  /// Makes one pass over the whole output, unless the layer went by blocks.
  void finish() const;

  /// How many rows of this width are worth a call of `apply`.
  static int64_t block_rows(int64_t columns);

 private:
  static constexpr size_t kMaxInputs = Expression::kMaxInputs;

  /// Some dims of the output, which are one run in every input.
  struct Axis {
    int64_t size = 1;
    std::array<int64_t, kMaxInputs> strides{};
  };

  bool find_axes(int64_t columns);

  const Call& call_;
  Run run_;
  const void* code_;
  size_t input_count_ = 0;
  std::array<const opmux_tensor*, kMaxInputs> inputs_{};
  bool goes_by_blocks_ = false;
  // The output as a batch of matrices. A scale for each image, say, is why there are several.
  Axis columns_;
  Axis rows_;
  Axis batch_;
};

/// Returns what the layer is to give its blocks to. That is null if it has no epilogue, or if one
/// pass afterwards is as fast.
inline const ExpressionEpilogue* for_blocks_of(ExpressionEpilogue* epilogue, const Matrix& out,
                                               int64_t rows, int64_t columns) {
  return epilogue != nullptr && epilogue->choose_blocks(out, rows, columns) ? epilogue : nullptr;
}

/// Collects the rows that one thread has finished, from the top of `out` down, into blocks.
class FinishedRows {
 public:
  /// It does nothing if `epilogue` is null.
  FinishedRows(const ExpressionEpilogue* epilogue, const Matrix& out, int64_t columns)
      : epilogue_(epilogue),
        top_(out),
        columns_(columns),
        block_rows_(epilogue == nullptr ? INT64_MAX : ExpressionEpilogue::block_rows(columns)) {}

  void add(int64_t rows) {
    rows_ += rows;
    if (rows_ >= block_rows_) flush();
  }

  /// Call this after the last row.
  void flush() {
    if (epilogue_ == nullptr || rows_ == 0) return;
    epilogue_->apply(top_, rows_, columns_);
    top_ = top_.from(std::exchange(rows_, 0), 0);
  }

 private:
  const ExpressionEpilogue* epilogue_;
  Matrix top_;
  int64_t columns_;
  int64_t block_rows_;
  int64_t rows_ = 0;
};

}  // namespace opmux::simd::inline products

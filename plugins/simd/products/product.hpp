// Describes a matrix product, for the kernels that are made of them.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "simd.hpp"

namespace opmux::simd::inline products {

/// A chunk size of at most `longest` that cuts `count` into nearly equal parts, so that the last is
/// not tiny.
constexpr int64_t even_chunk(int64_t count, int64_t longest) {
  return count <= longest ? count : ceil_div(count, ceil_div(count, longest));
}

/// Where a matrix's elements are. Its sizes are kept in the Product.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::Float32;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  /// The last two dims of `tensor`, broadcast where it has one element or no such dim.
  static Matrix of(TensorView tensor, int64_t offset = 0) {
    if (tensor.numel() == 0) return {nullptr, tensor.dtype()};
    return {tensor.address(offset), tensor.dtype(),
            tensor.rank() < 2 || tensor.size(-2) == 1 ? 0 : tensor.stride(-2),
            tensor.size(-1) == 1 ? 0 : tensor.stride(-1)};
  }

  Matrix moved(int64_t elements) const {
    return {static_cast<std::byte*>(data) + (elements * item_size(dtype)), dtype, row_stride,
            column_stride};
  }
  Matrix from(int64_t row, int64_t column) const {
    return moved((row * row_stride) + (column * column_stride));
  }
  Matrix transposed() const { return {data, dtype, column_stride, row_stride}; }

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

enum class Activation : std::uint8_t { None, Relu, Relu6, Gelu, GeluTanh, Silu };

/// Core has checked the name.
inline Activation activation_named(std::string_view name) {
  constexpr std::array<std::string_view, 6> kNames{"none", "relu",      "relu6",
                                                   "gelu", "gelu_tanh", "silu"};
  return static_cast<Activation>(std::ranges::find(kNames, name) - kNames.begin());
}

/// What a fused op makes of its sums: activation(sum + residual).
struct Fusion {
  Activation activation = Activation::None;
  Matrix residual{};  ///< none if it has no data

  bool is_none() const { return activation == Activation::None && residual.data == nullptr; }
  Fusion from(int64_t row, int64_t column) const {
    return {activation, residual.from(row, column)};
  }
};

class ExpressionEpilogue;

/// Some columns of a `b` that was packed once: in its own dtype, and in the blocks that a product
/// reads.
struct Slab {
  const void* panels = nullptr;
  int64_t width = 0;  ///< in columns, rounded up to whole panels
};

/// An `a` whose rows are runs of equal length that lie apart in memory, as the patches of a
/// channels-last image do. Offsets are in elements from `a.data`.
struct ScatteredRows {
  static constexpr int64_t kMostRuns = 64;
  /// Shorter runs are faster copied together than read where they lie.
  static constexpr int64_t kShortestRun = 16;

  struct Row {
    int64_t offset;
    std::uint64_t present;  ///< a bit for each run; one without it is all zeros
  };

  const Row* rows;
  std::array<int64_t, kMostRuns> run_offsets;  ///< from the row's
  int64_t run_length;
};

/// out = fusion(alpha * a * b + beta * added), computed in the compute dtype of `a`.
struct Product {
  /// Writes a block of a `b` that exists nowhere as a matrix, in panels: see gemm-inl.hpp.
  using Gather = void (*)(const Product& product, int64_t first_row, int64_t depth,
                          int64_t first_column, int64_t width, void* panels);
  /// The same for a strip of `a`, in rows that are `pitch` apart and have a vector to spare.
  using GatherRows = void (*)(const Product& product, int64_t first_row, int64_t rows,
                              int64_t first_column, int64_t width, void* strip, int64_t pitch);

  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  Matrix a{};
  Matrix b{};
  Matrix out{};
  Matrix added{};  ///< none if it has no data; it may be `out`
  double alpha = 1;
  double beta = 1;
  Fusion fusion{};
  /// Gets each block of `out` once that is written, unless it is null.
  const ExpressionEpilogue* expression = nullptr;

  // Two other sources for `b`. With either, `b` stays put, and `first_column` tells the part.
  const Slab* slabs = nullptr;  ///< all of it, packed; only the last slab may be narrower
  Gather gather = nullptr;
  const void* gather_state = nullptr;
  int64_t first_column = 0;

  // Likewise for `a`.
  GatherRows gather_rows = nullptr;
  int64_t first_row = 0;
  /// With `gather_rows`, it may tell where the rows lie, so that most strips need no copy.
  const ScatteredRows* scattered = nullptr;

  bool reads_a() const { return gather_rows == nullptr; }
  bool reads_b() const { return slabs == nullptr && gather == nullptr; }

  Product part(int64_t row, int64_t height, int64_t column, int64_t width) const {
    Product part = *this;
    part.rows = std::min(height, rows - row);
    part.columns = std::min(width, columns - column);
    if (reads_a()) {
      part.a = a.from(row, 0);
    } else {
      part.first_row += row;
    }
    part.fusion = fusion.from(row, column);
    part.out = out.from(row, column);
    part.added = added.from(row, column);
    if (reads_b()) {
      part.b = b.from(0, column);
    } else {
      part.first_column += column;
    }
    return part;
  }

  void transpose() {
    std::swap(rows, columns);
    a = std::exchange(b, a.transposed()).transposed();
    out = out.transposed();
    added = added.transposed();
    fusion.residual = fusion.residual.transposed();
  }
};

}  // namespace opmux::simd::inline products

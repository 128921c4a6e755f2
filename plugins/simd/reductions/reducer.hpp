// Reduces a tensor of any layout and dtype, with the three vector functions of a Reducer. This part
// is compiled once for all instruction sets.
//
// A row is the elements that give one result. Rows that are contiguous go to `Reducer::rows`. Rows
// that are strided and lie side by side, as in a sum over dim 0, go to `Reducer::columns` as the
// columns of an InputTile.
#pragma once

#include <opmux/sdk/strided_walk.hpp>

#include "reductions/row_tiles.hpp"

namespace opmux::simd {

/// The partial results of some rows: two arrays, with an item for each row. The first holds a
/// total, an extreme or a mean. For the second see Reducer::Second.
struct Partials {
  void* first;
  void* second;
};

/// Rows that are contiguous and of the type that a reducer reads, `pitch` elements apart.
struct DenseRows {
  const void* data;
  int64_t pitch;

  template <class T>
  const T* row(int64_t index) const {
    return static_cast<const T*>(data) + (index * pitch);
  }
};

/// The most rows that a reducer gets at once. As columns they are also at most kTileBytes wide.
inline constexpr int64_t kMaxTileRows = 1536;
inline constexpr int64_t kTileBytes = 4 * kMaxTileRows;
/// How much of an InputTile's height can always be read at once, in `Reducer::columns`.
inline constexpr int64_t kRowsPerRead = 4;
/// The longest part of a row that a reducer gets at once.
inline constexpr int64_t kPieceBytes = 16384;

/// A matrix within the input.
struct InputTile {
  const Call& call;
  Converter convert;
  const std::byte* data;
  DType dtype;
  DType wanted;
  int64_t height;
  int64_t width;
  int64_t pitch;
  int64_t stride;
  std::byte* buffer;

  /// The result is valid until the next read.
  DenseRows read(int64_t first, int64_t count) const {
    const std::byte* start = data + (first * pitch * item_size(dtype));
    return stride == 1 && dtype == wanted ? DenseRows{start, pitch} : converted(start, count);
  }

  DenseRows converted(const std::byte* start, int64_t count) const;
};

struct Reducer {
  enum class Second : std::uint8_t {
    None,
    Index,    ///< int64: the index of the extreme
    Squares,  ///< double: the sum of the squared deviations from the mean
  };

  DType reads;
  DType first;
  Second second;
  /// Bounds the rounding errors of `columns`.
  int64_t max_height;
  /// Reduces each of `count` contiguous rows. A length of 0 gives the result of an empty reduction.
  void (*rows)(DenseRows x, int64_t count, int64_t length, Partials out);
  /// Reduces each column of the tile. `out` is padded to whole vectors.
  void (*columns)(const InputTile& x, Partials out);
  /// Merges `other` into `into`, which cover different parts of the same rows. `share` is the
  /// fraction of their elements that `other` covers, and `length` is how many `into` covers.
  void (*merge)(Partials into, Partials other, int64_t count, double share, double length);
  Converter convert;
  /// As `columns`, for `count` slabs: small tiles that need no converting and lie `apart` elements
  /// from each other, as in a sum of [N, 4, 3] over dim 1. One alone is too little work for a call.
  /// It may be null.
  void (*slabs)(const InputTile& first, int64_t count, int64_t apart, Partials out) = nullptr;
};

/// Where one of the two partials goes in the end.
struct ReducedTo {
  void* data = nullptr;
  DType dtype = DType::Float64;
  double divisor = 1;  ///< only for partials in double
};

struct Reduction {
  const void* data;
  DType dtype;
  ReducedTo first;
  ReducedTo second;
  /// One position for each row: its offsets in the input, and in the two results.
  StridedWalk<3> kept_dims;
  /// One position for each element of a row. An argmax counts its indices in this order.
  StridedWalk<1> reduced_dims;
  /// The size of the dim of `kept_dims` that is next to the innermost. 1 is always safe.
  int64_t outer_size = 1;
};

/// The result does not depend on the number of threads.
void reduce_rows(const Call& call, const Reducer& reducer, const Reduction& reduction);

/// Reduces the call's first argument. A result that is not wanted is None.
void reduce_dims(const Call& call, const Reducer& reducer, IntList dims, TensorView first,
                 TensorView second = {}, double first_divisor = 1, double second_divisor = 1);

/// The list of all of a tensor's dims.
Dims every_dim(TensorView tensor);

/// How many elements each row has.
int64_t row_length(TensorView tensor, IntList dims);

}  // namespace opmux::simd

// Reduces a tensor of any layout and dtype with three small vector functions. The elements that
// give one result are a lane. This part is compiled once for all instruction sets.
#pragma once

#include <opmux/sdk/strided_walk.hpp>

#include "reductions/row_tiles.hpp"

namespace opmux::simd {

/// What is known of some lanes after a part of each: two arrays, with an item for each lane. The
/// first holds a total, an extreme or a mean. For the second see Reducer::Second.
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

/// The most lanes that a reducer gets at once. As columns they are at most kTileBytes wide, too.
inline constexpr int64_t kTileLanes = 1536;
inline constexpr int64_t kTileBytes = 4 * kTileLanes;
/// How many of a tile's rows can always be read at once, where lanes are columns.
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
    Index,    ///< int64: the place of the extreme
    Squares,  ///< double: the sum of the squared deviations from the mean
  };

  DType reads;
  DType first;
  Second second;
  /// Bounds the rounding errors of `columns`.
  int64_t max_height;
  /// Each of `count` rows is a lane. A length of 0 gives what an empty lane reduces to.
  void (*rows)(DenseRows x, int64_t count, int64_t length, Partials out);
  /// Each column is a lane. `out` has room for whole vectors.
  void (*columns)(const InputTile& x, Partials out);
  /// Adds other parts of the same lanes. `share` is theirs of the elements of both, and `length`
  /// is how many `into` stands for.
  void (*merge)(Partials into, Partials other, int64_t count, double share, double length);
  Converter convert;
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
  /// Each lane's offsets in the input, and in the two results.
  StridedWalk<3> across;
  /// Its order is the one that indices count in.
  StridedWalk<1> along;
};

/// The result does not depend on the number of threads.
void reduce_lanes(const Call& call, const Reducer& reducer, const Reduction& reduction);

/// Reduces the call's first argument. A result that is not wanted is None.
void reduce_dims(const Call& call, const Reducer& reducer, IntList dims, TensorView first,
                 TensorView second = {}, double first_divisor = 1, double second_divisor = 1);

/// The list of all of a tensor's dims.
Dims every_dim(TensorView tensor);

/// How many elements each lane has.
int64_t lane_length(TensorView tensor, IntList dims);

}  // namespace opmux::simd

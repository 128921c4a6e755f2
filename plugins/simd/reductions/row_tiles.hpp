// Runs an op that works along one dim and keeps the shape, such as softmax. A row is the elements
// along that dim. This shares the rows among threads and converts dtypes, and is compiled once for
// all instruction sets.
#pragma once

#include <type_traits>

#include "simd.hpp"

namespace opmux::simd {

/// Floats are summed in their own width only within a block, so errors do not pile up.
template <class T>
using WideTotal = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

/// Some rows, in the type that the op computes in. The input `x` and the output `y` may be the
/// same.
struct RowTile {
  const void* x;
  void* y;
  int64_t first;  ///< the first row's number
  int64_t count;
  int64_t size;  ///< of a row
  /// For contiguous rows, the distance from one row to the next. Strided rows lie side by side, as
  /// the columns of a matrix, and this is the distance between two elements of one.
  int64_t pitch;
};

/// Borrows a function of a RowTile.
class RowTileFunction {
 public:
  template <class Body>
  RowTileFunction(const Body& body)
      : body_(&body), run_([](const void* erased, const RowTile& tile) {
          (*static_cast<const Body*>(erased))(tile);
        }) {}

  void operator()(const RowTile& tile) const { run_(body_, tile); }

 private:
  const void* body_;
  void (*run_)(const void*, const RowTile&);
};

/// An input and the call's first output, which lie in memory as [outer, size, inner].
struct RowLayout {
  TensorView input;
  int64_t outer;
  int64_t size;
  int64_t inner;
  DType computed;
  int64_t cost;  ///< of an element, where reading it costs 1
  Converter convert;
};

/// The rows along `dim` of the call's first argument, which is contiguous.
RowLayout row_layout_along(const Call& call, int64_t dim, DType computed, int64_t cost,
                           Converter convert);

/// For an `inner` of 1, where each row is contiguous.
void for_contiguous_rows(const Call& call, const RowLayout& layout, RowTileFunction body);

inline constexpr int64_t kMaxStridedRows = 512;

/// For any other `inner`, where rows lie side by side as columns. A tile has at most
/// kMaxStridedRows.
void for_strided_rows(const Call& call, const RowLayout& layout, RowTileFunction body);

}  // namespace opmux::simd

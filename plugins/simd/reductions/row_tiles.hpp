// Hands the lanes of a dense tensor to an op whose result has the same shape, such as softmax.
// It shares them among threads and converts dtypes, and is compiled once for all instruction sets.
#pragma once

#include <type_traits>

#include "simd.hpp"

namespace opmux::simd {

/// An instruction set's `convert`.
using Converter = void (*)(const Call& call, void* to, DType to_dtype, int64_t to_stride,
                           const void* from, DType from_dtype, int64_t from_stride, int64_t count);

constexpr int64_t pieces_in(int64_t count, int64_t piece) { return (count + piece - 1) / piece; }

/// Floats are summed in their own width only within a block, so errors do not pile up.
template <class T>
using WideTotal = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

/// Some lanes, in the computing type. `x` and `y` may be the same.
struct Slab {
  const void* x;
  void* y;
  int64_t first;  ///< the first lane's number
  int64_t count;
  int64_t size;  ///< of a lane
  /// From one row to the next. A row is a lane, or else holds one element of each lane.
  int64_t pitch;
};

/// Borrows a function of a Slab.
class SlabBody {
 public:
  template <class Body>
  SlabBody(const Body& body)
      : body_(&body), run_([](const void* erased, const Slab& slab) {
          (*static_cast<const Body*>(erased))(slab);
        }) {}

  void operator()(const Slab& slab) const { run_(body_, slab); }

 private:
  const void* body_;
  void (*run_)(const void*, const Slab&);
};

/// An input and the call's first output, which lie in memory as [outer, size, inner].
struct Slabs {
  TensorView input;
  int64_t outer;
  int64_t size;
  int64_t inner;
  DType computed;
  int64_t cost;  ///< of an element, where reading it costs 1
  Converter convert;
};

/// The lanes along `dim` of the call's first argument, which is contiguous.
Slabs slabs_along(const Call& call, int64_t dim, DType computed, int64_t cost, Converter convert);

/// Where `inner` is 1, so that lanes are rows.
void for_slabs_of_rows(const Call& call, const Slabs& slabs, SlabBody body);

inline constexpr int64_t kSlabColumns = 512;

/// Lanes are columns, and a slab has at most kSlabColumns.
void for_slabs_of_columns(const Call& call, const Slabs& slabs, SlabBody body);

}  // namespace opmux::simd

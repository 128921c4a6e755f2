// Picking elements and slices by tensors of indices.
#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/indexing.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "movement/movement-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

using namespace movement;

/// Indices into a loop's strides. Those of Out and Self are in bytes, and that of Index is in
/// elements.
enum Operand : std::uint8_t { Out, Self, Index };
using Strides = std::array<int64_t, 3>;

/// The dim of self that an index selects along.
struct IndexedDim {
  int64_t size;
  int64_t stride;  ///< in bytes
  bool wraps;      ///< a negative index counts from the end

  HWY_INLINE bool holds(int64_t index) const {
    return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(size);
  }
  HWY_INLINE int64_t offset_of(int64_t index) const {
    return (HWY_LIKELY(holds(index)) ? index : from_the_end(index, size, wraps)) * stride;
  }

  static HWY_NOINLINE int64_t from_the_end(int64_t index, int64_t size, bool wraps) {
    return wraps ? wrapped_index(index, size) : checked_index(index, size);
  }
};

/// One tile of the output, each of whose elements is self's at the place that an index gives.
struct Lookup {
  byte* out;
  const byte* self;
  const int64_t* index;
  int64_t rows;
  int64_t columns;
  Strides row_strides;
  Strides column_strides;
  IndexedDim indexed_dim;
  int64_t item;
  bool streams;
};

/// Each row has one index.
HWY_NOINLINE void pick_rows(const Lookup t) {
  const bool is_run = t.column_strides[Out] == t.item && t.column_strides[Self] == t.item;
  const int64_t size = t.columns * t.item;
  const bool streams = t.streams && size >= kShortestStream;
  // The processor cannot guess where a row starts, but follows a long one by itself.
  const int64_t fetched = std::min<int64_t>(size, 8 * kLineBytes);
  const int64_t lead = size > 4 * kLineBytes ? 2 : 8;
  for (int64_t row = 0; row < t.rows; ++row) {
    byte* const to = t.out + (row * t.row_strides[Out]);
    const byte* const from = t.self + (row * t.row_strides[Self]) +
                             t.indexed_dim.offset_of(t.index[row * t.row_strides[Index]]);
    if (!is_run) {
      copy_block(
          {to, from, 1, t.columns, 0, 0, t.column_strides[Out], t.column_strides[Self], t.item});
      continue;
    }
    const int64_t later = std::min(row + lead, t.rows - 1);
    if (const int64_t index = t.index[later * t.row_strides[Index]]; t.indexed_dim.holds(index)) {
      prefetch_bytes(t.self + (later * t.row_strides[Self]) + (index * t.indexed_dim.stride),
                     fetched);
    }
    streams ? copy_bytes<true>(to, from, size) : copy_bytes(to, from, size);
  }
  if (streams) hwy::FlushStream();
}

/// Plain loads, since gather instructions are no faster on most processors.
template <size_t Size>
HWY_NOINLINE void pick_elements(const Lookup t) {
  using Element = hwy::UnsignedFromSize<Size>;
  constexpr int64_t kItem = Size;
  constexpr int64_t kGroup = 8;
  const bool within_rows =
      t.column_strides == Strides{kItem, 0, 1} && t.indexed_dim.stride == kItem;
  const IndexedDim in_row{t.indexed_dim.size, kItem, t.indexed_dim.wraps};
  for (int64_t row = 0; row < t.rows; ++row) {
    byte* const to = t.out + (row * t.row_strides[Out]);
    const byte* const from = t.self + (row * t.row_strides[Self]);
    const int64_t* const index = t.index + (row * t.row_strides[Index]);
    // The next row of self will be read in no order.
    const byte* const next =
        row + 1 < t.rows && t.columns <= t.indexed_dim.size ? from + t.row_strides[Self] : to;
    int64_t at = 0;
    for (; within_rows && at + kGroup <= t.columns; at += kGroup) {
      hwy::Prefetch(next + (at * kItem));
      // All loads come first, so that none waits for a store that might be to its address.
      std::array<Element, kGroup> group;
      HWY_UNROLL(8)
      for (size_t i = 0; i < kGroup; ++i) {
        std::memcpy(&group[i], from + in_row.offset_of((index + at)[i]), Size);
      }
      HWY_UNROLL(8)
      for (size_t i = 0; i < kGroup; ++i)
        std::memcpy(to + (at * kItem) + (i * Size), &group[i], Size);
    }
    for (; at < t.columns; ++at) {
      std::memcpy(to + (at * t.column_strides[Out]),
                  from + (at * t.column_strides[Self]) +
                      t.indexed_dim.offset_of(index[at * t.column_strides[Index]]),
                  Size);
    }
  }
}

/// The strides of self and of the index are along the output's dims.
void look_up(const Call& call, IntList self_strides, const int64_t* index, IntList index_strides,
             const IndexedDim& indexed_dim) {
  const TensorView out = call.output();
  const byte* const self = call.tensor(schema::kSelf).data<byte>();
  const int64_t item = item_size(out.dtype());
  TiledLoops<3> loops;
  for (int64_t dim = 0; dim < out.rank(); ++dim) {
    if (out.size(dim) == 1) continue;
    loops.add(
        {out.size(dim), {out.stride(dim) * item, self_strides[dim] * item, index_strides[dim]}});
  }
  loops.merge();
  const TiledLoop<3> columns = loops.take_innermost();
  const TiledLoop<3> rows = loops.take_innermost();
  const bool picks_rows = columns.strides[Index] == 0;
  const int64_t cost = picks_rows ? item + (kLineBytes / columns.size) : item + 16;
  for_each_tile(call, loops, rows, columns, cost, 1,
                [&](const Strides& at, int64_t height, int64_t width) HWY_ATTR {
                  const Lookup tile{out.data<byte>() + at[Out],
                                    self + at[Self],
                                    index + at[Index],
                                    height,
                                    width,
                                    rows.strides,
                                    columns.strides,
                                    indexed_dim,
                                    item,
                                    out.numel() * item >= kStreamingBytes};
                  if (picks_rows) return pick_rows(tile);
                  dispatch_size(item, [&]<size_t Size>() HWY_ATTR { pick_elements<Size>(tile); });
                });
}

IndexedDim along(TensorView self, int64_t dim, bool wraps) {
  const int64_t size = self.size(dim);
  return {size, size > 1 ? self.stride(dim) * item_size(self.dtype()) : 0, wraps};
}

Dims strides_without(TensorView self, int64_t dim) {
  Dims strides = self.strides();
  if (self.rank() > 0) strides[dim] = 0;
  return strides;
}

void gather(const Call& call) {
  const schema::gather args{call};
  const TensorView self = args.self;
  const int64_t dim = args.dim;
  const TensorView index = args.index;
  // A 0-dim self goes with an index of one dim too.
  const Dims self_strides = self.rank() == 0 ? Dims{0} : strides_without(self, dim);
  look_up(call, self_strides, index.data<int64_t>(), index.strides(), along(self, dim, false));
}

void index_select(const Call& call) {
  const schema::index_select args{call};
  const TensorView self = args.self;
  const int64_t dim = args.dim;
  const TensorView index = args.index;
  if (self.numel() == 0 || index.numel() == 0) {
    for (int64_t i = 0; i < index.numel(); ++i) {
      checked_index(index.data<int64_t>()[i * index.stride(0)], self.size(dim));
    }
    return;
  }
  Dims index_strides = Dims::filled(self.rank(), 0);
  if (self.rank() > 0) index_strides[dim] = index.stride(0);
  look_up(call, strides_without(self, dim), index.data<int64_t>(), index_strides,
          along(self, dim, false));
}

/// Makes several indices into one, of offsets in bytes, which is contiguous.
const int64_t* combine_indices(const Call& call, IntList indexed, IntList sizes, IntList strides) {
  const schema::index_Tensor args{call};
  auto* const offsets = call.scratch<int64_t>(product(sizes));
  call.parallel_for(product(sizes), grain_for(4), [&](int64_t begin, int64_t end) HWY_ATTR {
    std::fill(offsets + begin, offsets + end, 0);
    for (const int64_t dim : indexed) {
      const TensorView index = args.indices[dim];
      const IndexedDim indexed_dim = along(args.self, dim, true);
      const StridedWalk<2> iter(sizes, {strides, index.strides()});
      iter.for_each_row(begin, end, [&](const auto& at, int64_t length) HWY_ATTR {
        const int64_t* const row = index.data<int64_t>() + at[1];
        const int64_t stride = iter.row_strides()[1];
        for (int64_t i = 0; i < length; ++i)
          offsets[at[0] + i] += indexed_dim.offset_of(row[i * stride]);
      });
    }
  });
  return offsets;
}

void index_tensor(const Call& call) {
  const schema::index_Tensor args{call};
  const TensorView self = args.self;
  const TensorViews indices = args.indices;
  Dims indexed;
  Dims self_strides;
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    if (indices[dim] != nullptr) {
      indexed.push_back(dim);
    } else {
      self_strides.push_back(self.stride(dim));
    }
  }
  const TensorView first = indices[indexed[0]];
  const int64_t* index = first.data<int64_t>();
  Dims own_strides = first.strides();
  IndexedDim indexed_dim = along(self, indexed[0], true);
  if (indexed.size() > 1) {
    for (int64_t dim = 0; dim < first.rank(); ++dim) {
      own_strides[dim] = product(first.sizes().drop(dim + 1));
    }
    index = combine_indices(call, indexed, first.sizes(), own_strides);
    indexed_dim = {INT64_MAX, 1, false};
  }
  const int64_t place = indexed.back() - indexed[0] < indexed.size() ? indexed[0] : 0;
  Dims index_strides = Dims::filled(self_strides.size(), 0);
  for (int64_t dim = 0; dim < first.rank(); ++dim) {
    self_strides.insert(place + dim, 0);
    index_strides.insert(place + dim, own_strides[dim]);
  }
  look_up(call, self_strides, index, index_strides, indexed_dim);
}

void register_indexing(Registry& registry) {
  registry.add("aten::gather", kAllTypes, kTakesStrides, gather);
  registry.add("aten::index_select", kAllTypes, kTakesStrides, index_select);
  registry.add("aten::index.Tensor", kAllTypes, kTakesStrides, index_tensor);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(indexing)
#endif

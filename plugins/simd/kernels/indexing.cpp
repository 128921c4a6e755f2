// Picking and replacing elements and slices by tensors of indices.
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
  const int64_t fetched = std::min<int64_t>(size, 8 * kCacheLine);
  const int64_t lead = size > 4 * kCacheLine ? 2 : 8;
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
      prefetch_lines(t.self + (later * t.row_strides[Self]) + (index * t.indexed_dim.stride),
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
  const int64_t cost = picks_rows ? item + (kCacheLine / columns.size) : item + 16;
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

/// The strides of a contiguous tensor of these sizes, in elements.
Dims contiguous_strides(IntList sizes) {
  Dims strides = sizes;
  for (int64_t dim = 0; dim < sizes.size(); ++dim) strides[dim] = product(sizes.drop(dim + 1));
  return strides;
}

/// The indices of `tensor[indices]` as one index, with the strides of the tensor and of that index
/// along the dims of the result.
struct AdvancedIndex {
  AdvancedIndex(TensorView tensor, TensorViews indices) : tensor_(tensor), indices_(indices) {
    for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
      if (indices[dim] != nullptr) {
        indexed_.push_back(dim);
      } else {
        tensor_strides.push_back(tensor.stride(dim));
      }
    }
    const TensorView first = indices[indexed_[0]];
    index = first.data<int64_t>();
    indexed_dim = along(tensor, indexed_[0], true);
    first_dim = indexed_.back() - indexed_[0] < indexed_.size() ? indexed_[0] : 0;
    end_dim = first_dim + first.rank();
    index_strides = Dims::filled(tensor_strides.size(), 0);
    for (int64_t dim = 0; dim < first.rank(); ++dim) {
      tensor_strides.insert(first_dim + dim, 0);
      index_strides.insert(first_dim + dim, first.strides()[dim]);
    }
  }

  bool has_several() const { return indexed_.size() > 1; }

  /// Checks the indices, and replaces them by one of offsets in bytes. Several indices need this.
  void combine(const Call& call) {
    const IntList sizes = TensorView(indices_[indexed_[0]]).sizes();
    const Dims strides = contiguous_strides(sizes);
    auto* const offsets = call.scratch<int64_t>(product(sizes));
    call.parallel_for(product(sizes), grain_for(4), [&](int64_t begin, int64_t end) HWY_ATTR {
      std::fill(offsets + begin, offsets + end, 0);
      for (const int64_t dim : indexed_) {
        const TensorView own = indices_[dim];
        const IndexedDim own_dim = along(tensor_, dim, true);
        const StridedWalk<2> iter(sizes, {strides, own.strides()});
        iter.for_each_row(begin, end, [&](const auto& at, int64_t length) HWY_ATTR {
          const int64_t* const row = own.data<int64_t>() + at[1];
          const int64_t stride = iter.row_strides()[1];
          for (int64_t i = 0; i < length; ++i)
            offsets[at[0] + i] += own_dim.offset_of(row[i * stride]);
        });
      }
    });
    index = offsets;
    indexed_dim = {INT64_MAX, 1, false};
    for (int64_t dim = 0; dim < sizes.size(); ++dim) index_strides[first_dim + dim] = strides[dim];
  }

  const int64_t* index;
  IndexedDim indexed_dim;
  Dims tensor_strides;
  Dims index_strides;
  /// The result's dims from `first_dim` up to `end_dim` are those of the indices.
  int64_t first_dim;
  int64_t end_dim;

 private:
  TensorView tensor_;
  TensorViews indices_;
  Dims indexed_;
};

void index_tensor(const Call& call) {
  const schema::index_Tensor args{call};
  AdvancedIndex picked(args.self, args.indices);
  if (picked.has_several()) picked.combine(call);
  look_up(call, picked.tensor_strides, picked.index, picked.index_strides, picked.indexed_dim);
}

/// An input that stays as it is while the output is written: a copy, if the two are one tensor.
struct UnaliasedInput {
  UnaliasedInput(const Call& call, TensorView input)
      : data(input.data<byte>()), strides(input.rank() == 0 ? Dims{0} : Dims(input.strides())) {
    if (input.numel() == 0 || input.data() != call.output().data()) return;
    data = call.scratch<byte>(input.numel() * item_size(input.dtype()));
    if (input.rank() > 0) strides = contiguous_strides(input.sizes());
    copy_strided(call, input.sizes(), {data, input.dtype(), strides}, Strided::of(input));
  }

  byte* data;
  Dims strides;
};

/// Writes each element of a source to the place in the output that an index gives. Of two that go
/// to one place the later wins, as in PyTorch. So one thread goes in order through the dims that
/// are indexed, and threads share only the other dims. The operand Self stands for the source.
class Scatter {
 public:
  Scatter(const Call& call, const byte* source, const int64_t* index, const IndexedDim& indexed_dim)
      : call_(call),
        source_(source),
        index_(index),
        indexed_dim_(indexed_dim),
        item_(item_size(call.output().dtype())) {}

  /// Add the source's dims in their order. These strides are all in elements.
  void add_dim(int64_t size, bool is_indexed, Strides strides) {
    strides = {strides[Out] * item_, strides[Self] * item_, strides[Index]};
    is_indexed ? indexed_.add_dim(size, strides) : shared_.add({size, strides});
  }

  /// The output starts as a copy of `self`.
  void run(TensorView self) const {
    const TensorView out = call_.output();
    if (out.data() != self.data())
      copy_strided(call_, out.sizes(), Strided::of(out), Strided::of(self));
    StridedWalk<3> shared;
    for (size_t place = 0; place < shared_.size(); ++place)
      shared.add_dim(shared_[place].size, shared_[place].strides);
    if (indexed_.count() == 0) return;
    const Strides strides = shared.row_strides();
    const bool has_runs = strides[Out] == item_ && shared.row_size() >= kShortestRun;
    const bool copies_slices = has_runs && strides[Index] == 0;
    // Threads should not write to the same lines.
    const int64_t grain =
        std::max(kBytesPerThread / (indexed_.count() * (copies_slices ? item_ : item_ + 16)),
                 strides[Out] == item_ ? 4 * kCacheLine / item_ : 1);
    call_.parallel_for(shared.count(), grain, [&](int64_t begin, int64_t end) HWY_ATTR {
      shared.for_each_row(begin, end, [&](const Strides& at, int64_t length) HWY_ATTR {
        if (copies_slices) return write_slices(at, {length, strides});
        dispatch_size(item_, [&]<size_t Size>() HWY_ATTR {
          write_elements<Size>(at, {length, strides}, has_runs);
        });
      });
    });
  }

 private:
  static constexpr int64_t kShortestRun = 4;

  static Strides moved(const Strides& at, const Strides& strides, int64_t count = 1) {
    return {at[Out] + (count * strides[Out]), at[Self] + (count * strides[Self]),
            at[Index] + (count * strides[Index])};
  }

  /// All of `run` has one index.
  HWY_NOINLINE void write_slices(const Strides& start, const TiledLoop<3> run) const {
    byte* const out = call_.output().data<byte>() + start[Out];
    indexed_.for_each([&](const Strides& at) HWY_ATTR {
      byte* const to = out + indexed_dim_.offset_of(index_[start[Index] + at[Index]]);
      const byte* const from = source_ + start[Self] + at[Self];
      if (run.strides[Self] == item_) return copy_bytes(to, from, run.size * item_);
      copy_block({to, from, 1, run.size, 0, 0, item_, run.strides[Self], item_});
    });
  }

  template <size_t Size>
  HWY_NOINLINE void write_along(const Strides& at, const TiledLoop<3> loop) const {
    byte* const to = call_.output().data<byte>() + at[Out];
    const byte* const from = source_ + at[Self];
    const int64_t* const index = index_ + at[Index];
    const IndexedDim indexed_dim = indexed_dim_;
    for (int64_t i = 0; i < loop.size; ++i) {
      std::memcpy(
          to + (i * loop.strides[Out]) + indexed_dim.offset_of(index[i * loop.strides[Index]]),
          from + (i * loop.strides[Self]), Size);
    }
  }

  /// The inner loop is along `row` if that is a run of the output, and else along the indexed dims.
  template <size_t Size>
  void write_elements(const Strides& start, const TiledLoop<3>& row, bool is_run) const {
    for (int64_t i = 0; i < (is_run ? 1 : row.size); ++i) {
      const Strides first = moved(start, row.strides, i);
      indexed_.for_each_row(0, indexed_.count(), [&](const Strides& at, int64_t length) HWY_ATTR {
        const Strides& strides = indexed_.row_strides();
        if (!is_run) return write_along<Size>(moved(first, at), {length, strides});
        for (int64_t k = 0; k < length; ++k)
          write_along<Size>(moved(moved(first, at), strides, k), row);
      });
    }
  }

  const Call& call_;
  const byte* source_;
  const int64_t* index_;
  IndexedDim indexed_dim_;
  int64_t item_;
  StridedWalk<3> indexed_;
  TiledLoops<3> shared_;
};

void scatter(const Call& call) {
  const schema::scatter_src args{call};
  const TensorView out = call.output();
  const UnaliasedInput index(call, args.index);
  const UnaliasedInput source(call, args.src);
  Scatter writes(call, source.data, typed<int64_t>(index.data), along(out, args.dim, false));
  if (args.index.numel() == 0) writes.add_dim(0, true, {});
  for (int64_t dim = 0; dim < args.index.rank() && args.index.numel() > 0; ++dim) {
    const bool is_indexed = dim == args.dim;
    writes.add_dim(args.index.size(dim), is_indexed,
                   {is_indexed ? 0 : out.stride(dim), source.strides[dim], index.strides[dim]});
  }
  writes.run(args.self);
}

Status index_put(const Call& call) {
  const schema::index_put args{call};
  if (args.accumulate) return call.unsupported("it does not accumulate");
  AdvancedIndex places(call.output(), args.indices);
  if (places.has_several() || places.index == call.output().data()) places.combine(call);
  const UnaliasedInput values(call, args.values);
  Scatter writes(call, values.data, places.index, places.indexed_dim);
  for (int64_t dim = 0; dim < args.values.rank(); ++dim) {
    writes.add_dim(args.values.size(dim), dim >= places.first_dim && dim < places.end_dim,
                   {places.tensor_strides[dim], values.strides[dim], places.index_strides[dim]});
  }
  writes.run(args.self);
  return Status::Ok;
}

void register_indexing(Registry& registry) {
  registry.add("aten::gather", kAllTypes, kTakesStrides, gather);
  registry.add("aten::index_select", kAllTypes, kTakesStrides, index_select);
  registry.add("aten::index.Tensor", kAllTypes, kTakesStrides, index_tensor);
  registry.add("aten::scatter.src", kAllTypes, kTakesStrides | kTakesAliasing, scatter);
  registry.add("aten::index_put", kAllTypes, kTakesStrides | kTakesAliasing, index_put);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(indexing)
#endif

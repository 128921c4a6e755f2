// The elements of a tensor that tensors of indices select, and how to read them.
#pragma once

#include <vector>

#include "copy.hpp"

namespace opmux::cuda::loops {

/// The offset that an index out of range gives. Kernels skip it.
inline constexpr int64_t kBadOffset = -1;

/// Turns the int64 indices for one dim of a tensor into byte offsets along it.
struct IndexReader {
  std::byte* indices;
  int64_t size;
  int64_t stride;
  bool wraps;  ///< whether a negative index counts from the end
  Faults faults;

  IndexReader(const Queue& queue, TensorView index, TensorView indexed, int64_t dim, bool may_wrap)
      : indices(index.data<std::byte>()),
        size(indexed.size(dim)),
        stride(indexed.numel() > 0 ? byte_stride(indexed, dim) : 0),
        wraps(may_wrap),
        faults(queue) {}

  OPMUX_DEVICE int64_t operator()(int64_t offset) const {
    const auto index = item_at<int64_t>(indices + offset);
    if (wraps && index < 0 && index >= -size) return (index + size) * stride;
    return faults.in_range(index, size) ? index * stride : kBadOffset;
  }
};

/// Pairs each element of `part` with one of `whole`, as in `part = whole[indices]`. All strides are
/// in bytes, and there is one for each of `sizes`.
struct Selection {
  struct Index {
    IndexReader reader;
    Dims strides;
  };

  TensorView whole;
  TensorView part;
  Dims sizes;
  Dims whole_strides;  ///< 0 where only the indices move through it
  std::vector<Index> indices;

  /// The OR of the strides by which indices move through `whole`.
  int64_t indexed_strides() const {
    int64_t bits = 0;
    for (const Index& index : indices) bits |= index.reader.stride;
    return bits;
  }
};

/// The byte strides of `index`, broadcast to a shape of `rank` dims in which its own dims start at
/// `first_dim`.
inline Dims index_strides_in(TensorView index, int64_t first_dim, int64_t rank) {
  Dims strides = Dims::filled(rank, 0);
  for (int64_t dim = 0; dim < std::min(index.rank(), rank); ++dim) {
    strides[first_dim + dim] = byte_stride(index, dim);
  }
  return strides;
}

/// For one index along `dim`, whose own dims start at `first_dim` in `sizes`.
inline Selection select_along(const Queue& queue, TensorView whole, int64_t dim, TensorView index,
                              TensorView part, IntList sizes, int64_t first_dim) {
  Selection selection{whole, part, sizes, {}, {}};
  for (int64_t d = 0; d < sizes.size(); ++d) {
    selection.whole_strides.push_back(d == dim ? 0 : byte_stride(whole, d));
  }
  selection.indices.push_back({IndexReader(queue, index, whole, dim, false),
                               index_strides_in(index, first_dim, sizes.size())});
  return selection;
}

/// For `whole[indices]`, which has the shape of `part`.
inline Selection select_by(const Queue& queue, TensorView whole, TensorViews indices,
                           TensorView part) {
  Selection selection{whole, part, part.sizes(), {}, {}};
  Dims indexed;
  for (int64_t dim = 0; dim < whole.rank(); ++dim) {
    if (indices[dim] != nullptr) {
      indexed.push_back(dim);
    } else {
      selection.whole_strides.push_back(byte_stride(whole, dim));
    }
  }
  const int64_t first_dim = indexed.back() - indexed[0] < indexed.size() ? indexed[0] : 0;
  while (selection.whole_strides.size() < part.rank()) selection.whole_strides.insert(first_dim, 0);
  for (const int64_t dim : indexed) {
    selection.indices.push_back({IndexReader(queue, indices[dim], whole, dim, true),
                                 index_strides_in(indices[dim], first_dim, part.rank())});
  }
  return selection;
}

/// Where one slice starts, in bytes, in the two tensors of a selection.
struct alignas(kWidestWord) Slice {
  int64_t whole;
  int64_t part;
};

/// Adds one index's offset to the start of each slice. `at` holds the slice's number, the byte
/// offset of its index, its start in `whole` before any index is added, and its start in `part`.
struct FindSlices {
  Slice* slices;
  IndexReader reader;
  bool is_first;

  OPMUX_DEVICE void operator()(const OffsetsAt<4>& at) const {
    const int64_t start = is_first ? at[2] : slices[at[0]].whole;
    const int64_t offset = reader(at[1]);
    slices[at[0]] = {start == kBadOffset || offset == kBadOffset ? kBadOffset : start + offset,
                     at[3]};
  }
};

/// Splits a selection, which must not be empty, into slices within which the indices do not change.
/// The slices are numbered in row-major order. The constructor reads and checks every index.
struct Slices {
  Slice* starts = nullptr;
  int64_t count = 1;
  /// Each position has the byte offsets within a slice of `whole` and of `part`, and the slice's
  /// number.
  StridedIterator iter;

  Slices(const Call& call, const Queue& queue, const Selection& selection) {
    Dims numbers = Dims::filled(selection.sizes.size(), 0);
    int64_t order = INT64_MAX;
    for (const Selection::Index& index : selection.indices)
      order = std::min(order, index.reader.stride);
    for (int64_t dim = selection.sizes.size(); dim-- > 0;) {
      const int64_t size = selection.sizes[dim];
      const int64_t stride = selection.whole_strides[dim];
      bool is_within = stride != 0;
      for (const Selection::Index& index : selection.indices)
        is_within = is_within && index.strides[dim] == 0;
      if (is_within) {
        iter.add_dim(size, {stride, byte_stride(selection.part, dim)});
      } else if (size > 1) {
        numbers[dim] = std::exchange(count, count * size);
        start_strides_ |= stride | byte_stride(selection.part, dim);
      }
    }
    iter.add_dim(count, {0, 0, 1}, order);
    start_strides_ |= selection.indexed_strides();

    starts = call.scratch<Slice>(count);
    for (const Selection::Index& index : selection.indices) {
      StridedIterator across;
      for (int64_t dim = 0; dim < numbers.size(); ++dim) {
        if (numbers[dim] == 0) continue;
        across.add_dim(selection.sizes[dim],
                       {numbers[dim], index.strides[dim], selection.whole_strides[dim],
                        byte_stride(selection.part, dim)});
      }
      for_each_position<4>(queue, across,
                           FindSlices{starts, index.reader, &index == selection.indices.data()});
    }
  }

  /// Makes the iterator step by words.
  WordCopier copier(TensorView to, TensorView from) { return {iter, to, from, start_strides_}; }

 private:
  int64_t start_strides_ = 0;  ///< the OR of all strides that add up to a start, for its alignment
};

/// `at` holds the byte offsets into `part`, `whole` and the index tensor.
struct ReadByIndex {
  WordCopier copy_word;
  IndexReader reader;

  OPMUX_DEVICE void operator()(const OffsetsAt<3>& at) const {
    const int64_t offset = reader(at[2]);
    if (offset != kBadOffset) copy_word({at[0], at[1] + offset});
  }
};

struct ReadSlices {
  WordCopier copy_word;
  const Slice* slices;

  OPMUX_DEVICE void operator()(const OffsetsAt<3>& at) const {
    const Slice slice = slices[at[2]];
    if (slice.whole != kBadOffset) copy_word({slice.part + at[1], slice.whole + at[0]});
  }
};

/// Fills `part`, which is not empty. One index takes one launch and no scratch memory.
inline void read_selection(const Call& call, const Queue& queue, const Selection& selection) {
  if (selection.indices.size() > 1) {
    Slices slices(call, queue, selection);
    const WordCopier copy_word = slices.copier(selection.part, selection.whole);
    return for_each_position<3>(queue, slices.iter, ReadSlices{copy_word, slices.starts});
  }
  const Selection::Index& index = selection.indices[0];
  StridedIterator iter;
  for (int64_t dim = 0; dim < selection.sizes.size(); ++dim) {
    iter.add_dim(selection.sizes[dim], {byte_stride(selection.part, dim),
                                        selection.whole_strides[dim], index.strides[dim]});
  }
  const WordCopier copy_word(iter, selection.part, selection.whole, index.reader.stride);
  for_each_position<3>(queue, iter, ReadByIndex{copy_word, index.reader});
}

}  // namespace opmux::cuda::loops

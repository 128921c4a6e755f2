// Ops that keep the elements which pass a test: nonzero and masked_select. A running count gives
// each its place, and the host waits for the last count, to size the result.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "driver.hpp"
#include "expansion.hpp"
#include "staged_tensor.hpp"

namespace opmux::cuda::thread_groups {

/// Where the true elements of a mask go, when they are packed together.
struct Compaction {
  const bool* mask;
  const int64_t* totals = nullptr;
  int64_t count = 0;

  /// `flags` is contiguous and bool.
  Compaction(const Call& call, const Queue& queue, TensorView flags)
      : mask(flags.data<const bool>()) {
    if (flags.numel() == 0) return;
    totals = running_totals(call, queue, flags);
    count = read_count(queue, totals + flags.numel() - 1);
  }
};

/// `at` holds an element's position in self.
struct WriteCoordinates {
  Compaction kept;
  int64_t* to;
  int64_t rank;
  std::array<int64_t, kMaxRank> sizes;

  OPMUX_DEVICE void operator()(const loops::OffsetsAt<1>& at) const {
    if (!kept.mask[at[0]]) return;
    int64_t* const row = to + ((kept.totals[at[0]] - 1) * rank);
    int64_t rest = at[0];
#pragma unroll 1
    for (int64_t dim = rank - 1; dim >= 0; rest /= sizes[dim--]) row[dim] = rest % sizes[dim];
  }
};

inline void nonzero(const Call& call, const Queue& queue) {
  require_no_capture(queue);
  const TensorView self = call.tensor(schema::kSelf);
  const StagedTensor flags(call, queue, self, packed_strides(self.sizes()), DType::Bool);
  const Compaction kept(call, queue, flags.read());
  const TensorView out = call.size_output(0, {kept.count, self.rank()});
  WriteCoordinates kernel{kept, out.data<int64_t>(), self.rank(), {}};
  std::ranges::copy(self.sizes(), kernel.sizes.begin());
  loops::for_each_index(queue, self.numel(), kernel);
}

/// `at` holds a word's byte offset within its element, and that element's position in self.
struct MoveSelected {
  Compaction kept;
  std::byte* to;
  std::byte* from;
  int64_t item;
  int word;

  OPMUX_DEVICE void operator()(const loops::OffsetsAt<2>& at) const {
    if (!kept.mask[at[1]]) return;
    loops::move_word(to + ((kept.totals[at[1]] - 1) * item) + at[0], from + (at[1] * item) + at[0],
                     word);
  }
};

inline void masked_select(const Call& call, const Queue& queue) {
  require_no_capture(queue);
  const schema::masked_select args{call};
  const Compaction kept(call, queue, args.mask);
  const TensorView out = call.size_output(0, {kept.count});
  const int64_t item = item_size(call.dtype());
  // A complex number need only be aligned as its parts are.
  const int64_t word = item_size(real_dtype(call.dtype()));
  loops::StridedIterator iter;
  iter.add_dim(item / word, {word, 0}, 0);
  iter.add_dim(args.self.numel(), {0, 1}, 1);
  loops::for_each_position<2>(queue, iter,
                              MoveSelected{kept, out.data<std::byte>(), args.self.data<std::byte>(),
                                           item, static_cast<int>(word)});
}

inline void register_compaction(Kernels& kernels) {
  kernels.add("aten::nonzero", kAllTypes, kTakesStrides, nonzero);
  kernels.add("aten::masked_select", kAllTypes | kFloat8s, 0, masked_select);
}

}  // namespace opmux::cuda::thread_groups

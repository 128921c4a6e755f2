// Ops that spread elements out by a running count: masked_scatter and repeat_interleave.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "cumsum.hpp"
#include "driver.hpp"
#include "loops/access.hpp"
#include "loops/strided_loop.hpp"

namespace opmux::cuda::thread_groups {

/// The inclusive sums of a contiguous tensor of bools or integers, in scratch memory.
inline const int64_t* running_totals(const Call& call, const Queue& queue, TensorView counts) {
  const loops::ScratchTensor totals(call, {counts.numel()}, DType::Int64);
  write_cumsum<int64_t>(call, queue, SubView(counts, {counts.numel()}, {1}).at(0), 0,
                        totals.view());
  return totals.view().data<int64_t>();
}

struct MaskedScatter {
  std::byte* to;
  std::byte* self;
  std::byte* source;
  const bool* mask;
  const int64_t* totals;
  int64_t count;
  int64_t available;
  int item;
  int word;  ///< a complex number is aligned only to its parts
  Faults faults;

  OPMUX_DEVICE void operator()(const loops::OffsetsAt<1>& at) const {
    const int64_t i = at[0];
    if (i == count - 1 && totals[i] > available) faults.report(totals[i], available);
    const bool is_taken = mask[i] && totals[i] <= available;
    std::byte* const from = is_taken ? source + ((totals[i] - 1) * item) : self + (i * item);
    for (int done = 0; done < item; done += word)
      loops::move_word(to + (i * item) + done, from + done, word);
  }
};

inline void masked_scatter(const Call& call, const Queue& queue) {
  const schema::masked_scatter args{call};
  const int64_t count = call.output().numel();
  loops::for_each_index(
      queue, count,
      MaskedScatter{call.output().data<std::byte>(), args.self.data<std::byte>(),
                    args.source.data<std::byte>(), args.mask.data<const bool>(),
                    running_totals(call, queue, args.mask), count, args.source.numel(),
                    static_cast<int>(item_size(call.dtype())),
                    static_cast<int>(item_size(real_dtype(call.dtype()))),
                    Faults(queue, "the mask selects {} elements, but source has only {}")});
}

struct CheckRepeats {
  Accessor<int64_t> repeats;
  const int64_t* totals;
  int64_t count;
  int64_t wanted;
  Faults negative;
  Faults overflow;
  Faults mismatch;

  OPMUX_DEVICE void operator()(const loops::OffsetsAt<1>& at) const {
    const int64_t i = at[0];
    if (repeats.at(i) < 0) return negative.report(repeats.at(i));
    if (totals[i] < 0 && (i == 0 || totals[i - 1] >= 0)) return overflow.report();
    if (i == count - 1 && totals[i] != wanted) mismatch.report(totals[i], wanted);
  }
};

/// Finds the first total that is beyond a place. Even bad totals keep the search within bounds.
struct FindRepeated {
  Accessor<int64_t> output;
  const int64_t* totals;
  int64_t count;

  OPMUX_DEVICE void operator()(const loops::OffsetsAt<1>& at) const {
    int64_t low = 0;
    for (int64_t high = count - 1; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (totals[middle] > at[0]) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    output.set(at[0], low);
  }
};

/// Replaces `total` with -1 if a repeat is negative, or if their sum overflows.
struct MarkBadRepeats {
  Accessor<int64_t> repeats;
  const int64_t* totals;
  int64_t* total;

  OPMUX_DEVICE void operator()(const loops::OffsetsAt<1>& at) const {
    if (repeats.at(at[0]) < 0 || totals[at[0]] < 0) *total = -1;
  }
};

/// Waits for the sum of the repeats. Bad ones are an error at once, since they give no size.
inline int64_t wait_for_total(const Call& call, const Queue& queue, TensorView repeats,
                              const int64_t* totals) {
  auto* const on_device = call.scratch<int64_t>(1);
  check(cudaMemcpyAsync(on_device, totals + repeats.numel() - 1, sizeof(int64_t),
                        cudaMemcpyDeviceToDevice, queue.stream),
        "copying within the GPU");
  loops::for_each_index(queue, repeats.numel(),
                        MarkBadRepeats{Accessor<int64_t>(repeats), totals, on_device});
  const int64_t total = read_count(queue, on_device);
  require(total >= 0, "repeats must not be negative, and their sum must not overflow");
  return total;
}

inline void repeat_interleave(const Call& call, const Queue& queue) {
  const schema::repeat_interleave_Tensor args{call};
  if (!args.output_size) require_no_capture(queue);
  const int64_t count = args.repeats.numel();
  const int64_t* const totals = running_totals(call, queue, args.repeats);
  if (args.output_size) {
    loops::for_each_index(
        queue, count,
        CheckRepeats{Accessor<int64_t>(args.repeats), totals, count, *args.output_size,
                     Faults(queue, "repeats must not be negative, but one is {}"),
                     Faults(queue, "the sum of the repeats overflows"),
                     Faults(queue, "the repeats add up to {}, but output_size is {}")});
  }
  const TensorView out =
      args.output_size ? call.output()
                       : call.size_output(0, {wait_for_total(call, queue, args.repeats, totals)});
  loops::for_each_index(queue, out.numel(), FindRepeated{Accessor<int64_t>(out), totals, count});
}

inline void register_expansion(Kernels& kernels) {
  kernels.add("aten::masked_scatter", kAllTypes, 0, masked_scatter);
  kernels.add("aten::repeat_interleave.Tensor", kIntegers, 0, repeat_interleave);
}

}  // namespace opmux::cuda::thread_groups

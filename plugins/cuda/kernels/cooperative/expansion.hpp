// Ops that spread elements out by a running count: masked_scatter and repeat_interleave.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "cumsum.hpp"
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

inline Status repeat_interleave(const Call& call, const Queue& queue) {
  const schema::repeat_interleave_Tensor args{call};
  if (!args.output_size) return call.unsupported("it needs output_size, or it would have to wait");
  const int64_t count = args.repeats.numel();
  const int64_t* const totals = running_totals(call, queue, args.repeats);
  loops::for_each_index(
      queue, count,
      CheckRepeats{Accessor<int64_t>(args.repeats), totals, count, *args.output_size,
                   Faults(queue, "repeats must not be negative, but one is {}"),
                   Faults(queue, "the sum of the repeats overflows"),
                   Faults(queue, "the repeats add up to {}, but output_size is {}")});
  loops::for_each_index(queue, *args.output_size,
                        FindRepeated{Accessor<int64_t>(call.output()), totals, count});
  return Status::Ok;
}

inline void register_expansion(Kernels& kernels) {
  kernels.add("aten::masked_scatter", kAllTypes, 0, masked_scatter);
  kernels.add("aten::repeat_interleave.Tensor", kIntegers, 0, repeat_interleave);
}

}  // namespace opmux::cuda::thread_groups

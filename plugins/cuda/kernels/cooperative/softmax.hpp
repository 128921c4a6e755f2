// Softmax and log-softmax along one dim of a contiguous tensor. The elements along that dim form a
// row, and for each element x of it:
//
//   softmax(x)     = exp(x - max) / sum        where max is the row's largest element,
//   log_softmax(x) = (x - max) - log(sum)      and sum adds up exp(x - max) over the row.
//
// A contiguous row that fits in the registers of one thread group takes one kernel, which reads it
// once. Any other row takes an online softmax, which reads it twice.
//
// W is the type that the kernels compute in: double for float64, and otherwise float. An
// `Accessor<W>` loads and stores a tensor of any float dtype as W. A vec4 is four neighbouring
// elements that move in one access, and a `Fragment<W, N>` is N values in one thread's registers.
#pragma once

#include <cmath>
#include <limits>
#include <opmux/sdk/schema.hpp>

#include "thread_groups/reduce.hpp"
#include "thread_groups/row_kernels.hpp"

namespace opmux::cuda::thread_groups {

/// Loads give this past the end of a row, because it changes neither the max nor the sum.
template <class W>
inline constexpr W kMinusInfinity = -std::numeric_limits<W>::infinity();

/// The result is never -infinity, because x - max would then be NaN for an x of -infinity.
template <class W, int Count>
OPMUX_DEVICE W fragment_max(const Fragment<W, Count>& values) {
  W max = std::numeric_limits<W>::lowest();
#pragma unroll
  for (int item = 0; item < Count; ++item) max = std::fmax(max, values[item]);
  return max;
}

/// The kernel for rows that fit in registers. A thread group (part of a warp, a warp or a block)
/// takes one row, and each of its threads holds `Vec4s` vec4s of that row.
template <class W, int Vec4s>
struct SoftmaxInRegisters {
  static constexpr int kItems = Vec4s * kVec4Size;

  Accessor<W> input;
  Accessor<W> output;
  int64_t row_length;
  bool is_log;

  /// Every thread of the group runs each lambda, with its own index in the group. `all_reduce`
  /// combines what the threads return, and gives the result to all of them.
  OPMUX_DEVICE void operator()(const ThreadGroup& group) const {
    // The group's row, as an array of aligned vec4s. The threads take them in turn, so that their
    // accesses coalesce.
    const Vec4Row row{group.index() * row_length, row_length};
    PerThread<Fragment<W, kItems>> registers(group);

    // Pass 1: load the row into registers, and find its max.
    const W max = group.all_reduce(
        [&](int thread) {
          registers[thread] = input.template load<Vec4s>(
              /*stride=*/1, /*padding=*/kMinusInfinity<W>,
              [&](int vec4) { return row[thread + (vec4 * group.size())]; });
          return fragment_max(registers[thread]);
        },
        [](W a, W b) { return std::fmax(a, b); });

    // Pass 2: sum exp(x - max). The registers keep that term, or x - max for log-softmax.
    const W sum = group.all_reduce(
        [&](int thread) {
          W thread_sum = 0;
#pragma unroll
          for (int item = 0; item < kItems; ++item) {
            const W shifted = registers[thread][item] - max;
            const W term = std::exp(shifted);
            registers[thread][item] = is_log ? shifted : term;
            thread_sum += term;
          }
          return thread_sum;
        },
        [](W a, W b) { return a + b; });

    // Pass 3: divide by the sum, or subtract its logarithm, and store the row.
    const W factor = is_log ? 1 : 1 / sum;
    const W subtracted = is_log ? std::log(sum) : 0;
    group.for_each_thread([&](int thread) {
#pragma unroll
      for (int item = 0; item < kItems; ++item)
        registers[thread][item] = (registers[thread][item] * factor) - subtracted;
      output.store(registers[thread], /*stride=*/1,
                   [&](int vec4) { return row[thread + (vec4 * group.size())]; });
    });
  }
};

/// Turns an element into its result, once the max and the sum of its row are known.
template <class W>
struct RowNormalizer {
  W max;
  W correction;  ///< log(sum) for log-softmax, and otherwise 1 / sum
  bool is_log;

  OPMUX_DEVICE W operator()(W x) const {
    return is_log ? (x - max) - correction : std::exp(x - max) * correction;
  }
};

/// Finds a row's max and sum together. `reduce_rows` starts each thread at `identity`, has it
/// `accumulate` the fragments that it loads, `combine`s the threads' states, and calls `finish`.
template <class W>
struct OnlineSoftmaxReducer {
  using Compute = W;

  /// The max and the sum of the elements that have been seen so far.
  struct State {
    W max;
    W sum;
  };

  RowNormalizer<W>* normalizers;  ///< the output, with one for each row
  bool is_log;

  OPMUX_DEVICE W padding() const { return kMinusInfinity<W>; }
  OPMUX_DEVICE State identity() const { return {std::numeric_limits<W>::lowest(), 0}; }

  /// Each sum is relative to its own max, so the one with the smaller max is rescaled.
  OPMUX_DEVICE State combine(State a, State b) const {
    const W rescale = std::exp(-std::fabs(a.max - b.max));
    if (a.max < b.max) return {b.max, b.sum + (a.sum * rescale)};
    return {a.max, a.sum + (b.sum * rescale)};
  }

  /// Softmax does not need `position_of`, which tells where in the row a value lies.
  template <int Count, class Position>
  OPMUX_DEVICE void accumulate(State& state, const Fragment<W, Count>& values,
                               const Position& /*position_of*/) const {
    State partial{fragment_max(values), 0};
#pragma unroll
    for (int item = 0; item < Count; ++item) partial.sum += std::exp(values[item] - partial.max);
    state = combine(state, partial);
  }

  OPMUX_DEVICE void finish(State state, int64_t row) const {
    normalizers[row] = {state.max, is_log ? std::log(state.sum) : 1 / state.sum, is_log};
  }
};

/// `queue` holds the GPU and the stream.
template <class W>
void launch_softmax(const Call& call, const Queue& queue, bool is_log) {
  const schema::_softmax args{call};
  const TensorView self = args.self;
  if (self.numel() == 0) return;

  // The tensor is [outer][row_length][inner], so a row is contiguous only if inner is 1.
  const int64_t row_length = self.size(args.dim);
  const int64_t inner = self.rank() == 0 ? 1 : product(self.sizes().drop(args.dim + 1));
  const int64_t rows = self.numel() / row_length;

  // A row may start or end within a vec4, so this is the most vec4s that any row touches.
  const int64_t vec4s_per_row = Vec4Row::max_vec4s(row_length);
  const bool fits_in_registers = vec4s_per_row <= int64_t{kMaxGroupSize} * kMaxVec4sPerThread<W>;
  if (inner == 1 && fits_in_registers) {
    // The launcher chooses the size of a group, and so how many vec4s each thread holds.
    return launch_group_per_row<W>(queue, rows, vec4s_per_row, [&]<int Vec4s>() {
      return SoftmaxInRegisters<W, Vec4s>{Accessor<W>(self), Accessor<W>(call.output()), row_length,
                                          is_log};
    });
  }

  // Online softmax, pass 1: reduce each row to its normalizer.
  auto* const normalizers = call.scratch<RowNormalizer<W>>(rows);
  reduce_rows(call, queue, self, {args.dim}, OnlineSoftmaxReducer<W>{normalizers, is_log});

  // Pass 2: apply to each element the normalizer of its row. The table of normalizers is indexed by
  // [outer][inner] if `by_inner` is set, and otherwise by [middle].
  const TableShape shape =
      inner == 1
          ? TableShape{.outer = 1, .middle = rows, .inner = row_length, .by_inner = false}
          : TableShape{
                .outer = rows / inner, .middle = row_length, .inner = inner, .by_inner = true};
  apply_functor_table<W>(queue, self, call.output(), normalizers, shape);
}

template <bool IsLog>
void softmax(const Call& call, const Queue& queue) {
  dispatch_compute_type<kFloats>(call.dtype(),
                                 [&]<class W>() { launch_softmax<W>(call, queue, IsLog); });
}

inline void register_softmax(Kernels& kernels) {
  // The kernels do not declare that they take strides, so core gives them contiguous tensors.
  kernels.add("aten::_softmax", kFloats, /*takes=*/0, softmax<false>);
  kernels.add("aten::_log_softmax", kFloats, /*takes=*/0, softmax<true>);
}

}  // namespace opmux::cuda::thread_groups

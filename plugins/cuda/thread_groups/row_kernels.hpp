// The two ways in which softmax and the norms write their output. Either a thread group holds a row
// in its registers, or an earlier kernel makes a table of functors, and each element goes through
// one.
#pragma once

#include "thread_groups/thread_group.hpp"
#include "thread_groups/vec4.hpp"

namespace opmux::cuda::thread_groups {

inline constexpr int kMinVec4sPerThread = 2;

/// How many vec4s a thread's registers hold at most.
template <class W>
inline constexpr int kMaxVec4sPerThread = sizeof(W) == 4 ? 8 : kMinVec4sPerThread;

/// Launches one group for each of `rows` rows, which have `vec4s` vec4s each. `make` is a `[&]<int
/// Vec4s>() {...}` that returns the kernel in which each thread holds that many vec4s.
template <class W, class Make>
void launch_group_per_row(const Queue& queue, int64_t rows, int64_t vec4s, const Make& make) {
  // More vec4s per thread make the groups smaller. That is faster, unless the rows are short or too
  // few to fill the GPU.
  const int64_t threads = ceil_div(vec4s, kMinVec4sPerThread);
  const bool is_short_or_few =
      threads <= kWarpSize ||
      (threads <= kMaxGroupSize && rows * threads <= resident_threads(queue) / 2);
  if (is_short_or_few) {
    return launch_groups(queue, {rows, group_size_for(threads, kMaxGroupSize)},
                         make.template operator()<kMinVec4sPerThread>());
  }
  launch_groups(queue,
                {rows, group_size_for(ceil_div(vec4s, kMaxVec4sPerThread<W>), kMaxGroupSize)},
                make.template operator()<kMaxVec4sPerThread<W>>());
}

/// The shape of a contiguous [outer][middle][inner] tensor. Its table of functors is indexed by
/// [outer][inner] if `by_inner` is set, and otherwise by [middle].
struct TableShape {
  int64_t outer;
  int64_t middle;
  int64_t inner;
  bool by_inner;
};

/// Writes `functor(x)` for each element x, with the functor that the table holds for it.
template <class W, class Functor>
struct ApplyFunctorTable {
  static constexpr int kVec4s = sizeof(W) == 4 ? 4 : 2;

  Accessor<W> input;
  Accessor<W> output;
  const Functor* table;
  TableShape shape;
  int64_t threads_across;  ///< along the inner dim
  int64_t threads_down;    ///< along the middle dim

  OPMUX_DEVICE void operator()(Thread thread) const {
    const int64_t count = shape.outer * threads_down * threads_across;
    for (int64_t task = thread.index; task < count; task += thread.count) {
      const int64_t line = task / threads_across;
      const int64_t outer_index = line / threads_down;
      map(outer_index, line - (outer_index * threads_down), task - (line * threads_across));
    }
  }

  /// A thread's vec4s all need the same four functors: they differ only in the middle index if
  /// `by_inner` is set, and otherwise only in the inner one.
  OPMUX_DEVICE void map(int64_t outer_index, int64_t down, int64_t across) const {
    const auto locate = [&](int vec4) {
      const int64_t middle_index = shape.by_inner ? (down * kVec4s) + vec4 : down;
      const int64_t start = ((outer_index * shape.middle) + middle_index) * shape.inner;
      if (!shape.by_inner) return Vec4Row{start, shape.inner}[across + (vec4 * threads_across)];
      return vec4_at(start + (across * kVec4Size),
                     middle_index < shape.middle ? shape.inner - (across * kVec4Size) : 0);
    };
    auto values = input.template load<kVec4s>(1, 0, locate);
#pragma unroll
    for (int item = 0; item < kVec4Size; ++item) {
      const int64_t inner_index = (across * kVec4Size) + (values.has(item) ? item : 0);
      const Functor functor =
          table[shape.by_inner ? (outer_index * shape.inner) + inner_index : down];
#pragma unroll
      for (int vec4 = 0; vec4 < kVec4s; ++vec4)
        values[(vec4 * kVec4Size) + item] = functor(values[(vec4 * kVec4Size) + item]);
    }
    output.store(values, 1, locate);
  }
};

template <class W, class Functor>
void apply_functor_table(const Queue& queue, TensorView input, TensorView output,
                         const Functor* table, const TableShape& shape) {
  using Kernel = ApplyFunctorTable<W, Functor>;
  const int64_t across = shape.by_inner ? ceil_div(shape.inner, kVec4Size)
                                        : ceil_div(Vec4Row::max_vec4s(shape.inner), Kernel::kVec4s);
  const int64_t down = shape.by_inner ? ceil_div(shape.middle, Kernel::kVec4s) : shape.middle;
  launch(queue, grid_for(queue, shape.outer * down * across),
         Kernel{Accessor<W>(input), Accessor<W>(output), table, shape, across, down});
}

}  // namespace opmux::cuda::thread_groups

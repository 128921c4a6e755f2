// Cumulative sums along the middle dim of a contiguous [outer][length][inner] tensor.
#pragma once

#include "reducers.hpp"
#include "thread_groups/thread_group.hpp"

namespace opmux::cuda::thread_groups {

/// If there are few rows, each is split into parts, with a group for each part. A first kernel then
/// sums the parts, and a second scans each part from the total of those before it.
template <class W>
struct CumsumKernelBase {
  static constexpr int kVec4s = 2;
  static constexpr int kItems = kVec4s * kVec4Size;
  using Local = Wrapping<W>;
  /// The sum that is carried between chunks. A float would stop growing in a long row.
  using Carry = std::conditional_t<std::is_integral_v<W>, std::uint64_t, double>;

  Accessor<W> input;
  Accessor<W> output;
  int64_t length;
  int64_t inner;
  int64_t rows;
  int64_t part_length;  ///< a multiple of what a group takes at once, unless there is one part
  Carry* totals;        ///< [part][row], or null for one part

  struct Part {
    int64_t row;
    int64_t number;
    int64_t offset;
    int64_t length;
  };

  OPMUX_DEVICE Part part_of(const ThreadGroup& group) const {
    const int64_t number = group.index() / rows;
    const int64_t row = group.index() - (number * rows);
    const int64_t outer = row / inner;
    const int64_t begin = number * part_length;
    return {row, number, (((outer * length) + begin) * inner) + (row - (outer * inner)),
            length - begin < part_length ? length - begin : part_length};
  }

  OPMUX_DEVICE Vec4Span span_of(const Part& part, int64_t done, int thread, int vec4) const {
    const int64_t position = done + (int64_t{thread} * kItems) + (int64_t{vec4} * kVec4Size);
    return vec4_at(part.offset + (position * inner), part.length - position);
  }

  /// The running sums of a thread's elements alone.
  OPMUX_DEVICE Fragment<W, kItems> thread_sums(const Part& part, int64_t done, int thread) const {
    auto sums = input.template load<kVec4s>(
        inner, 0, [&](int vec4) { return span_of(part, done, thread, vec4); });
#pragma unroll
    for (int item = 1; item < kItems; ++item)
      sums[item] = static_cast<W>(static_cast<Local>(sums[item - 1]) + sums[item]);
    return sums;
  }

  template <class Partial>
  static OPMUX_DEVICE Carry all_reduce_sum(const ThreadGroup& group, const Partial& partial) {
    return group.all_reduce(partial, [](Carry a, Carry b) { return a + b; });
  }
};

template <class W>
struct SumParts : CumsumKernelBase<W> {
  using Work = CumsumKernelBase<W>;

  OPMUX_DEVICE void operator()(const ThreadGroup& group) const {
    const auto part = this->part_of(group);
    const auto total = Work::all_reduce_sum(group, [&](int thread) {
      typename Work::Carry sum = 0;
      for (int64_t done = 0; done < part.length; done += int64_t{group.size()} * Work::kItems)
        sum += this->thread_sums(part, done, thread)[Work::kItems - 1];
      return sum;
    });
    group.on_first_thread([&] { this->totals[group.index()] = total; });
  }
};

template <class W>
struct WriteCumsum : CumsumKernelBase<W> {
  using Work = CumsumKernelBase<W>;
  using Local = Work::Local;

  OPMUX_DEVICE void operator()(const ThreadGroup& group) const {
    const auto part = this->part_of(group);
    auto carry = Work::all_reduce_sum(group, [&](int thread) {
      typename Work::Carry sum = 0;
      for (int64_t earlier = thread; earlier < part.number; earlier += group.size())
        sum += this->totals[(earlier * this->rows) + part.row];
      return sum;
    });
    PerThread<Fragment<W, Work::kItems>> sums(group);
    // Even a short last part loops over the full length, so that all groups reach the same
    // barriers.
    for (int64_t done = 0; done < this->part_length; done += int64_t{group.size()} * Work::kItems) {
      const Local total = group.exclusive_scan(
          [&](int thread) {
            sums[thread] = this->thread_sums(part, done, thread);
            return static_cast<Local>(sums[thread][Work::kItems - 1]);
          },
          [&](int thread, Local before) {
            const auto base = static_cast<Local>(carry + before);
#pragma unroll
            for (int item = 0; item < Work::kItems; ++item)
              sums[thread][item] = static_cast<W>(base + sums[thread][item]);
            this->output.store(sums[thread], this->inner,
                               [&](int vec4) { return this->span_of(part, done, thread, vec4); });
          });
      carry += total;
    }
  }
};

template <class W>
void write_cumsum(const Call& call, const Queue& queue, TensorView input, int64_t dim,
                  TensorView output) {
  using Work = CumsumKernelBase<W>;
  constexpr int64_t kMaxParts = 1024;
  constexpr int64_t kMinChunks = 8;
  if (input.numel() == 0) return;
  const int64_t length = input.size(dim);
  const int64_t inner = input.rank() == 0 ? 1 : product(input.sizes().drop(dim + 1));
  const int64_t rows = input.numel() / length;
  // Rows that are neighbours in memory get one thread each, so that the loads coalesce.
  const int size = inner > 1 ? 1 : group_size_for(ceil_div(length, Work::kItems), kBlockThreads);
  const int64_t chunk = int64_t{size} * Work::kItems;
  const int64_t chunks = ceil_div(length, chunk);
  const int64_t wanted = std::clamp<int64_t>(
      std::min(resident_threads(queue) / (rows * size), chunks / kMinChunks), 1, kMaxParts);
  const int64_t part_length = wanted == 1 ? length : ceil_div(chunks, wanted) * chunk;
  const int64_t parts = ceil_div(length, part_length);
  const Work work{Accessor<W>(input),
                  Accessor<W>(output),
                  length,
                  inner,
                  rows,
                  part_length,
                  parts > 1 ? call.scratch<typename Work::Carry>(parts * rows) : nullptr};
  launch_groups(queue, {(parts - 1) * rows, size}, SumParts<W>{work});
  launch_groups(queue, {parts * rows, size}, WriteCumsum<W>{work});
}

}  // namespace opmux::cuda::thread_groups

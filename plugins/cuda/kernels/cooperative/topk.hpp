// topk by selection. Each pass cuts a row's candidates into segments, and keeps the k best of each.
// Once few are left, each finds its place by counting those that beat it. Among equal elements the
// earliest wins. sort, and topk with a large k, go to CUB.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "library_calls.hpp"
#include "loops/ordering.hpp"
#include "loops/strided_loop.hpp"
#include "thread_groups/thread_group.hpp"

namespace opmux::cuda::thread_groups {

/// The elements of each row that may still be among its k best, in their order in the row. A better
/// element has a smaller key.
struct Candidates {
  loops::Rows input;
  loops::Ordering ordering;
  const int64_t* positions;  ///< [rows][count], or null while every element is a candidate
  int64_t count;

  OPMUX_DEVICE int64_t position(int64_t row, int64_t index) const {
    return positions == nullptr ? index : positions[(row * count) + index];
  }

  /// `start` is the row's offset.
  OPMUX_DEVICE loops::Key key(int64_t start, int64_t position) const {
    return ordering.key_of(input.read(start + (position * input.inner)));
  }
};

/// A group holds a segment's keys in registers, and finds the kth smallest bit by bit.
struct SelectInSegments {
  static constexpr int kPerThread = 16;
  /// Two counts of a segment's keys share an int, for one scan.
  static constexpr int kCountRange = 1 << 16;
  using Keys = std::array<loops::Key, kPerThread>;

  Candidates candidates;
  int64_t* kept;  ///< [rows][kept_count]
  int64_t kept_count;
  int64_t segments;  ///< in each row
  int k;

  OPMUX_DEVICE void operator()(const ThreadGroup& group) const {
    const int64_t row = group.index() / segments;
    const int64_t segment = group.index() % segments;
    const auto index_of = [&](int thread, int item) {
      return (((segment * group.size()) + thread) * kPerThread) + item;
    };
    PerThread<Keys> keys(group);
    group.for_each_thread([&](int thread) {
      const int64_t start = candidates.input.offset(row, 0);
#pragma unroll
      for (int item = 0; item < kPerThread; ++item) {
        // The padding comes last and has the largest key, so it never takes an element's place.
        const int64_t index = index_of(thread, item);
        keys[thread][item] = index < candidates.count
                                 ? candidates.key(start, candidates.position(row, index))
                                 : ~loops::Key{0};
      }
    });

    loops::Key threshold = 0;
    int ties_wanted = k;
#pragma unroll 1
    for (int bit = candidates.ordering.bits; bit-- > 0;) {
      const loops::Key tried = threshold | (loops::Key{1} << bit);
      const int below =
          group.all_reduce([&](int thread) { return counts(keys[thread], tried) % kCountRange; },
                           [](int a, int b) { return a + b; });
      if (below >= k) continue;
      threshold = tried;
      ties_wanted = k - below;
    }

    int64_t* const out = kept + (row * kept_count) + (segment * k);
    group.exclusive_scan(
        [&](int thread) { return counts(keys[thread], threshold); },
        [&](int thread, int before) {
          int ties = before / kCountRange;
          int place = (before % kCountRange) + (ties < ties_wanted ? ties : ties_wanted);
#pragma unroll
          for (int item = 0; item < kPerThread; ++item) {
            const loops::Key key = keys[thread][item];
            const int64_t index = index_of(thread, item);
            const bool is_kept = key < threshold || (key == threshold && ties < ties_wanted);
            if (key == threshold) ++ties;
            if (is_kept && index < candidates.count) out[place++] = candidates.position(row, index);
          }
        });
  }

  /// How many keys are below `limit`, plus kCountRange for each that equals it.
  static OPMUX_DEVICE int counts(const Keys& keys, loops::Key limit) {
    int below = 0;
    int equal = 0;
#pragma unroll
    for (int item = 0; item < kPerThread; ++item) {
      below += int{keys[item] < limit};
      equal += int{keys[item] == limit};
    }
    return below + (equal * kCountRange);
  }
};

/// `at` holds a row and the index of one of its candidates.
struct PlaceCandidates {
  Candidates candidates;
  loops::Rows values;
  int64_t* indices;

  OPMUX_DEVICE void operator()(const loops::OffsetsAt<2>& at) const {
    const int64_t start = candidates.input.offset(at[0], 0);
    const int64_t position = candidates.position(at[0], at[1]);
    const loops::Key own = candidates.key(start, position);
    int64_t rank = 0;
    for (int64_t other = 0; other < candidates.count; ++other) {
      const loops::Key key = candidates.key(start, candidates.position(at[0], other));
      rank += int64_t{key < own || (key == own && other < at[1])};
    }
    if (rank >= values.length) return;
    // The value comes from the input, since a key has lost a zero's sign and a NaN's payload.
    const int64_t target = values.offset(at[0], rank);
    values.write(target, candidates.input.read(start + (position * candidates.input.inner)));
    indices[target] = position;
  }
};

inline Status topk(const Call& call, const Queue& queue) {
  /// Placing takes the square of the count, so a large k is better sorted.
  constexpr int64_t kLargestSelected = 512;
  constexpr int64_t kFewCandidates = 32;
  const schema::topk args{call};
  const TensorView self = args.self;
  const int64_t k = args.k;
  if (k > kLargestSelected) return sort_along(call, queue, self, args.dim, args.largest);
  const int64_t length = self.size(args.dim);
  const int64_t inner = self.rank() == 0 ? 1 : product(self.sizes().drop(args.dim + 1));
  const int64_t rows = self.numel() / length;
  const loops::Ordering ordering = loops::ordering_of(self.dtype(), args.largest);
  Candidates candidates{{self.data(), ordering.bits, length, inner, 0}, ordering, nullptr, length};
  while (candidates.count > std::max(k, kFewCandidates)) {
    const int threads =
        group_size_for(ceil_div(candidates.count, SelectInSegments::kPerThread), kBlockThreads);
    const int64_t segment_length = int64_t{threads} * SelectInSegments::kPerThread;
    const int64_t segments = ceil_div(candidates.count, segment_length);
    const int64_t last_length = candidates.count - ((segments - 1) * segment_length);
    const int64_t kept_count = ((segments - 1) * k) + std::min(k, last_length);
    auto* const kept = call.scratch<int64_t>(rows * kept_count);
    launch_groups(queue, {rows * segments, threads},
                  SelectInSegments{candidates, kept, kept_count, segments, static_cast<int>(k)});
    candidates.positions = kept;
    candidates.count = kept_count;
  }
  loops::StridedIterator iter;
  iter.add_dim(candidates.count, {0, 1});
  iter.add_dim(rows, {1, 0});
  loops::for_each_position<2>(queue, iter,
                              PlaceCandidates{candidates,
                                              {call.output(0).data(), ordering.bits, k, inner, 0},
                                              call.output(1).data<int64_t>()});
  return Status::Ok;
}

inline Status sort(const Call& call, const Queue& queue) {
  const schema::sort args{call};
  return sort_along(call, queue, args.self, args.dim, args.descending);
}

inline void register_topk(Kernels& kernels) {
  kernels.add("aten::sort", kReals, 0, sort);
  kernels.add("aten::topk", kNumbers, 0, topk);
}

}  // namespace opmux::cuda::thread_groups

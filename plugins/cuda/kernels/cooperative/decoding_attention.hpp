// Attention for a few queries, as in decoding. They alone would leave the GPU idle, so the keys are
// cut into splits. A thread group takes one query and one split, and a second kernel merges them.
#pragma once

#include <cmath>

#include "attention_operands.hpp"
#include "thread_groups/thread_group.hpp"

namespace opmux::cuda::thread_groups {

/// A softmax's sums over some of the keys, of weights that are exp(score - max).
struct PartialSoftmax {
  float max = std::numeric_limits<float>::lowest();
  float weights = 0;

  /// Raises the maximum, and returns the factor by which the earlier sums shrink.
  OPMUX_DEVICE float raise_to(float score) {
    const float raised = std::fmax(max, score);
    const float factor = std::exp(max - raised);
    max = raised;
    weights *= factor;
    return factor;
  }
};

/// The splits' results. A row is one query of one matrix.
struct AttentionSplits {
  PartialSoftmax* softmaxes;  ///< [rows][count]
  float* sums;                ///< of weight * value: [rows][count][value features]
  int64_t rows;
  int64_t count;
  int64_t length;  ///< how many keys each one has
};

/// Each thread of a group has one vec4 of the features of the query, the keys and the values.
struct AttendToSplit : AttentionOperands<float> {
  static constexpr int kKeysAtOnce = 4;
  using Vec4 = Fragment<float, kVec4Size>;
  using PerKey = std::array<float, kKeysAtOnce>;

  AttentionSplits splits;

  /// Neighbouring groups take neighbouring heads, which often share their keys.
  OPMUX_DEVICE void operator()(const ThreadGroup& group) const {
    const int64_t row = group.index() % splits.rows;
    const int64_t split = group.index() / splits.rows;
    const int64_t matrix = row / shape.queries;
    const int64_t i = row % shape.queries;
    const int64_t keys = shape.key.offset(shape.batch, matrix);
    const int64_t values = shape.value.offset(shape.batch, matrix);
    const int64_t masks = shape.mask.offset(shape.batch, matrix) + (i * shape.mask.row_stride);
    const int64_t visible = shape.is_causal && i < shape.keys ? i + 1 : shape.keys;
    const int64_t query_row =
        shape.query.offset(shape.batch, matrix) + (i * shape.query.row_stride);
    PerThread<Vec4> queries(group);
    PerThread<Vec4> sums(group);
    group.for_each_thread([&](int thread) {
      queries[thread] = query.load<1>(shape.query.column_stride, 0, [&](int) {
        return own_vec4(shape.query, query_row, shape.features, thread);
      });
      sums[thread] = {};
    });

    PartialSoftmax softmax;
    // Every group takes as many turns, since the groups of a warp shuffle together.
#pragma unroll 1
    for (int64_t first = split * splits.length; first < (split + 1) * splits.length;
         first += kKeysAtOnce) {
      PerKey added;
      unsigned read_mask = 0;
#pragma unroll
      for (int n = 0; n < kKeysAtOnce; ++n) {
        if (first + n >= visible) continue;
        added[n] = mask.at(masks + ((first + n) * shape.mask.column_stride));
        // So the empty slots of a static cache cost no reads.
        if (is_bare_softmax || added[n] != kLowerBound<float>) read_mask |= 1U << n;
      }
      const auto is_read = [&](int n) { return ((read_mask >> n) & 1U) != 0; };
      const auto load_rows = [&](const Accessor<float>& from, const Matrices& matrices,
                                 int64_t start, int64_t width, int thread) {
        return from.load<kKeysAtOnce>(matrices.column_stride, 0, [&](int n) {
          return own_vec4(matrices, start + ((first + n) * matrices.row_stride),
                          is_read(n) ? width : 0, thread);
        });
      };

      PerKey scores = group.all_reduce(
          [&](int thread) {
            return dots(queries[thread], load_rows(key, shape.key, keys, shape.features, thread));
          },
          [](const PerKey& a, const PerKey& b) { return added_up(a, b); });
      float largest = kLowerBound<float>;
#pragma unroll
      for (int n = 0; n < kKeysAtOnce; ++n) {
        scores[n] = is_read(n) ? (scores[n] * scale) + added[n] : kLowerBound<float>;
        largest = std::fmax(largest, scores[n]);
      }
      const float rescale = softmax.raise_to(largest);
      PerKey weights;
#pragma unroll
      for (int n = 0; n < kKeysAtOnce; ++n) weights[n] = std::exp(scores[n] - softmax.max);
      softmax.weights += (weights[0] + weights[1]) + (weights[2] + weights[3]);
      group.for_each_thread([&](int thread) {
        add_weighted(sums[thread], rescale, weights,
                     load_rows(value, shape.value, values, shape.value_features, thread));
      });
    }

    const int64_t slot = (row * splits.count) + split;
    group.on_first_thread([&] { splits.softmaxes[slot] = softmax; });
    group.for_each_thread([&](int thread) {
#pragma unroll
      for (int item = 0; item < kVec4Size; ++item) {
        const int64_t feature = (int64_t{thread} * kVec4Size) + item;
        if (feature < shape.value_features)
          splits.sums[(slot * shape.value_features) + feature] = sums[thread][item];
      }
    });
  }

  static OPMUX_DEVICE Vec4Span own_vec4(const Matrices& matrices, int64_t row_start, int64_t width,
                                        int thread) {
    const int64_t column = int64_t{thread} * kVec4Size;
    return vec4_at(row_start + (column * matrices.column_stride), width - column);
  }

  static OPMUX_DEVICE PerKey added_up(PerKey a, const PerKey& b) {
#pragma unroll
    for (int n = 0; n < kKeysAtOnce; ++n) a[n] += b[n];
    return a;
  }

  static OPMUX_DEVICE PerKey dots(const Vec4& own,
                                  const Fragment<float, kKeysAtOnce * kVec4Size>& rows) {
    PerKey products{};
#pragma unroll
    for (int index = 0; index < kKeysAtOnce * kVec4Size; ++index)
      products[index / kVec4Size] += own[index % kVec4Size] * rows[index];
    return products;
  }

  static OPMUX_DEVICE void add_weighted(Vec4& sums, float rescale, const PerKey& weights,
                                        const Fragment<float, kKeysAtOnce * kVec4Size>& rows) {
#pragma unroll
    for (int item = 0; item < kVec4Size; ++item) {
      float added = 0;
#pragma unroll
      for (int n = 0; n < kKeysAtOnce; ++n) added += weights[n] * rows[(n * kVec4Size) + item];
      sums[item] = (sums[item] * rescale) + added;
    }
  }
};

/// A group gives one element of the output, and its threads share the splits.
struct MergeSplits : AttentionOperands<float> {
  struct Totals {
    float weights;
    float sum;
  };

  AttentionSplits splits;

  OPMUX_DEVICE void operator()(const ThreadGroup& group) const {
    const int64_t row = group.index() / shape.value_features;
    const int64_t feature = group.index() % shape.value_features;
    const int64_t first = row * splits.count;
    const int64_t end = first + splits.count;
    const float max = group.all_reduce(
        [&](int thread) {
          float largest = kLowerBound<float>;
          for (int64_t slot = first + thread; slot < end; slot += group.size())
            largest = std::fmax(largest, splits.softmaxes[slot].max);
          return largest;
        },
        [](float a, float b) { return std::fmax(a, b); });
    const Totals totals = group.all_reduce(
        [&](int thread) {
          Totals own{0, 0};
          for (int64_t slot = first + thread; slot < end; slot += group.size()) {
            const PartialSoftmax softmax = splits.softmaxes[slot];
            const float factor = std::exp(softmax.max - max);
            own.weights += softmax.weights * factor;
            own.sum += splits.sums[(slot * shape.value_features) + feature] * factor;
          }
          return own;
        },
        [](Totals a, Totals b) { return Totals{a.weights + b.weights, a.sum + b.sum}; });
    group.on_first_thread([&] {
      // A query whose keys are all masked gives 0, or 0 / 0 in a bare softmax.
      const bool is_empty = totals.weights == 0 && !is_bare_softmax;
      output.set(shape.output.offset(shape.batch, row / shape.queries) +
                     (row % shape.queries * shape.output.row_stride) +
                     (feature * shape.output.column_stride),
                 is_empty ? totals.sum : totals.sum / totals.weights);
    });
  }
};

inline int64_t vec4s_of_a_head(const AttentionShape& shape) {
  return ceil_div(std::max(shape.features, shape.value_features), kVec4Size);
}

inline bool suits_decoding(const AttentionShape& shape) {
  constexpr int64_t kMostQueries = 4;
  return shape.queries <= kMostQueries && shape.keys > 0 && vec4s_of_a_head(shape) <= kBlockThreads;
}

inline void attend_in_splits(const Call& call, const Queue& queue,
                             const AttentionOperands<float>& operands, int64_t matrices) {
  // A shorter split would spend more on its results than on its keys. A longer one would add up too
  // many roundings in a row.
  constexpr int64_t kShortestSplit = 16;
  constexpr int64_t kLongestSplit = 256;
  const AttentionShape& shape = operands.shape;
  const int64_t keys = shape.is_causal ? std::min(shape.keys, shape.queries) : shape.keys;
  const int64_t rows = matrices * shape.queries;
  const int threads = group_size_for(vec4s_of_a_head(shape), kBlockThreads);
  const int64_t wanted = ceil_div(resident_threads(queue), rows * threads);
  int64_t length =
      std::min(keys, std::clamp(ceil_div(keys, wanted), kShortestSplit, kLongestSplit));
  length = ceil_div(length, AttendToSplit::kKeysAtOnce) * AttendToSplit::kKeysAtOnce;
  const int64_t count = ceil_div(keys, length);
  const AttentionSplits splits{call.scratch<PartialSoftmax>(rows * count),
                               call.scratch<float>(rows * count * shape.value_features), rows,
                               count, length};
  launch_groups(queue, {rows * count, threads}, AttendToSplit{operands, splits});
  // Interleaved groups read neighbouring features together.
  const int mergers = group_size_for(ceil_div(count, 8), kMaxGroupSize / kWarpSize);
  launch_groups(queue, {rows * shape.value_features, mergers, true}, MergeSplits{operands, splits});
}

}  // namespace opmux::cuda::thread_groups

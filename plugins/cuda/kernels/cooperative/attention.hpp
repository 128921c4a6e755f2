// Attention, with an online softmax. A thread group takes one tile of queries and loops over the
// tiles of keys. It rescales its sums whenever a query's largest score grows, so only one tile of
// scores ever exists.
#pragma once

#include <cmath>
#include <opmux/sdk/philox.hpp>
#include <opmux/sdk/schema.hpp>
#include <type_traits>

#include "attention_operands.hpp"
#include "attention_shape.hpp"
#include "decoding_attention.hpp"
#include "thread_groups/thread_group.hpp"
#include "thread_groups/vec4.hpp"

namespace opmux::cuda::thread_groups {

/// Weight i in row-major order takes Philox's numbers for counter i, as it does on the CPU.
struct AttentionDropout {
  Philox random;
  double p;
};

template <class W>
struct Attention : AttentionOperands<W> {
  using AttentionOperands<W>::query;
  using AttentionOperands<W>::key;
  using AttentionOperands<W>::value;
  using AttentionOperands<W>::output;
  using AttentionOperands<W>::mask;
  using AttentionOperands<W>::shape;
  using AttentionOperands<W>::scale;
  using AttentionOperands<W>::is_bare_softmax;

  /// The threads form a square, and each has four rows and four columns of a square tile.
  static constexpr int kSide = sizeof(W) == 4 ? 16 : 8;
  static constexpr int kThreads = kSide * kSide;
  static constexpr int kTile = kSide * kVec4Size;
  /// How many tiles of the values' features a group covers. More groups cover the rest.
  static constexpr int kValueTiles = 2;
  static constexpr int kWidth = kValueTiles * kTile;

  struct alignas(16) Vec4 : std::array<W, kVec4Size> {};
  /// Each row is padded by a vec4, to avoid bank conflicts when a column is read.
  using Tile = std::array<std::array<Vec4, kSide + 1>, kTile>;
  using Subtile = Fragment<W, kVec4Size * kVec4Size>;

  struct Shared {
    Tile left;   ///< queries, and then weights
    Tile right;  ///< keys, and then values
    std::array<std::array<Vec4, kSide>, kSide>
        row_parts;  ///< each thread's max or sum for its rows
  };

  struct ThreadState {
    Subtile scores;  ///< its columns are kSide apart
    std::array<Subtile, kValueTiles> accumulators;
    Vec4 row_max;
    Vec4 row_sum;  ///< of the thread's own columns
  };

  /// Where a group works. The offsets are those of its matrices.
  struct Task {
    int64_t matrix;  ///< its number in the batch
    int64_t first_query;
    int64_t first_feature;
    int64_t query;
    int64_t key;
    int64_t value;
    int64_t mask;
    int64_t output;
  };

  AttentionDropout dropout;

  OPMUX_DEVICE void operator()(const ThreadGroup& group) const {
    const Task task = task_of(group.index());
    SharedMemory<Shared> memory;
    Shared& shared = *memory;
    PerThread<ThreadState> state(group);
    group.for_each_thread([&](int thread) {
      state[thread] = {};
#pragma unroll
      for (int row = 0; row < kVec4Size; ++row)
        state[thread].row_max[row] = std::numeric_limits<W>::lowest();
    });
    const int64_t end = task.first_query + kTile;
    const int64_t key_end = shape.is_causal && end < shape.keys ? end : shape.keys;
    for (int64_t first_key = 0; first_key < key_end; first_key += kTile) {
      compute_scores(group, task, first_key, shared, state);
      group.for_each_thread_then_sync([&](int thread) {
        shared.row_parts[thread / kSide][thread % kSide] =
            mask_scores(task, first_key, thread, state[thread].scores);
      });
      group.for_each_thread([&](int thread) { update_softmax(thread, shared, state[thread]); });
      if (dropout.p > 0) {
        group.for_each_thread([&](int thread) { drop_weights(task, first_key, thread, shared); });
      }
      accumulate_values(group, task, first_key, shared, state);
    }
    group.for_each_thread_then_sync([&](int thread) {
      shared.row_parts[thread / kSide][thread % kSide] = state[thread].row_sum;
    });
    group.for_each_thread([&](int thread) { finish(task, thread, shared, state[thread]); });
  }

  /// The last queries come first, since under is_causal they take the longest.
  OPMUX_DEVICE Task task_of(int64_t number) const {
    const int64_t down = ceil_div(shape.queries, kTile);
    const int64_t across = ceil_div(shape.value_features, kWidth);
    const int64_t matrix = number / down / across;
    return {matrix,
            (down - 1 - (number % down)) * kTile,
            number / down % across * kWidth,
            shape.query.offset(shape.batch, matrix),
            shape.key.offset(shape.batch, matrix),
            shape.value.offset(shape.batch, matrix),
            shape.mask.offset(shape.batch, matrix),
            shape.output.offset(shape.batch, matrix)};
  }

  /// Finds a thread's four vec4s in the tile at (`row`, `column`) of a matrix.
  struct SubtileLocator {
    int64_t offset;
    int64_t row_stride;
    int64_t rows;
    int64_t columns;

    OPMUX_DEVICE SubtileLocator(const Matrices& matrices, int64_t start, int64_t row,
                                int64_t row_count, int64_t column, int64_t column_count, int thread)
        : row_stride(matrices.row_stride) {
      row += int64_t{thread / kSide} * kVec4Size;
      column += int64_t{thread % kSide} * kVec4Size;
      offset = start + (row * row_stride) + (column * matrices.column_stride);
      rows = row_count - row;
      columns = column_count - column;
    }

    OPMUX_DEVICE Vec4Span operator()(int row) const {
      return vec4_at(offset + (row * row_stride), row < rows ? columns : 0);
    }
  };

  /// Copies a tile into shared memory. What lies outside the matrix becomes 0.
  static OPMUX_DEVICE void load_tile(Tile& tile, const Accessor<W>& from, const Matrices& matrices,
                                     const SubtileLocator& locate, int thread) {
    const Subtile loaded = from.template load<kVec4Size>(matrices.column_stride, 0, locate);
#pragma unroll
    for (int row = 0; row < kVec4Size; ++row) {
      Vec4 packed;
#pragma unroll
      for (int item = 0; item < kVec4Size; ++item) packed[item] = loaded[(row * kVec4Size) + item];
      tile[(thread / kSide * kVec4Size) + row][thread % kSide] = packed;
    }
  }

  OPMUX_DEVICE bool has_queries(const Task& task, int thread) const {
    return task.first_query + (int64_t{thread / kSide} * kVec4Size) < shape.queries;
  }

  /// Computes queries * keys^T for one tile of keys, into each thread's `scores`.
  OPMUX_DEVICE void compute_scores(const ThreadGroup& group, const Task& task, int64_t first_key,
                                   Shared& shared, PerThread<ThreadState>& state) const {
    group.for_each_thread([&](int thread) { state[thread].scores = {}; });
    for (int64_t first = 0; first < shape.features; first += kTile) {
      group.for_each_thread_then_sync([&](int thread) {
        load_tile(shared.left, query, shape.query,
                  {shape.query, task.query, task.first_query, shape.queries, first, shape.features,
                   thread},
                  thread);
        load_tile(shared.right, key, shape.key,
                  {shape.key, task.key, first_key, shape.keys, first, shape.features, thread},
                  thread);
      });
      const int vec4s = vec4s_in(shape.features - first);
      group.for_each_thread_then_sync([&](int thread) {
        if (has_queries(task, thread)) add_scores(state[thread].scores, shared, thread, vec4s);
      });
    }
  }

  static OPMUX_DEVICE int vec4s_in(int64_t left) {
    return left < kTile ? static_cast<int>(ceil_div(left, kVec4Size)) : kSide;
  }

  static OPMUX_DEVICE void add_scores(Subtile& scores, const Shared& shared, int thread,
                                      int vec4s) {
#pragma unroll 1
    for (int vec4 = 0; vec4 < vec4s; ++vec4) {
#pragma unroll
      for (int index = 0; index < kVec4Size * kVec4Size; ++index) {
        const Vec4 a = shared.left[(thread / kSide * kVec4Size) + (index / kVec4Size)][vec4];
        const Vec4 b = shared.right[(thread % kSide) + (index % kVec4Size * kSide)][vec4];
#pragma unroll
        for (int item = 0; item < kVec4Size; ++item) scores[index] += a[item] * b[item];
      }
    }
  }

  /// Scales and masks a thread's scores, and returns the largest in each of its rows.
  OPMUX_DEVICE Vec4 mask_scores(const Task& task, int64_t first_key, int thread,
                                Subtile& scores) const {
    Vec4 row_max;
#pragma unroll
    for (int row = 0; row < kVec4Size; ++row) {
      const int64_t i = task.first_query + (int64_t{thread / kSide} * kVec4Size) + row;
      const int64_t visible = shape.is_causal && i < shape.keys ? i + 1 : shape.keys;
      const int64_t mask_row = task.mask + (i * shape.mask.row_stride);
      row_max[row] = kLowerBound<W>;
#pragma unroll
      for (int column = 0; column < kVec4Size; ++column) {
        const int64_t j = first_key + (thread % kSide) + (int64_t{column} * kSide);
        W& score = scores[(row * kVec4Size) + column];
        score = i < shape.queries && j < visible
                    ? (score * scale) + mask.at(mask_row + (j * shape.mask.column_stride))
                    : kLowerBound<W>;
        row_max[row] = std::fmax(row_max[row], score);
      }
    }
    return row_max;
  }

  /// Raises the row maxima, rescales the sums to match, and writes exp(score - max) to shared
  /// memory.
  static OPMUX_DEVICE void update_softmax(int thread, Shared& shared, ThreadState& state) {
    Vec4 row_max = state.row_max;
#pragma unroll 4
    for (int other = 0; other < kSide; ++other) {
      const Vec4 part = shared.row_parts[thread / kSide][other];
#pragma unroll
      for (int row = 0; row < kVec4Size; ++row) row_max[row] = std::fmax(row_max[row], part[row]);
    }
#pragma unroll
    for (int row = 0; row < kVec4Size; ++row) {
      const W rescale = std::exp(state.row_max[row] - row_max[row]);
      state.row_sum[row] *= rescale;
#pragma unroll
      for (int column = 0; column < kVec4Size; ++column) {
        const int index = (row * kVec4Size) + column;
        const int key_index = (thread % kSide) + (column * kSide);
        const W weight = std::exp(state.scores[index] - row_max[row]);
        state.row_sum[row] += weight;
        shared.left[(thread / kSide * kVec4Size) + row][key_index / kVec4Size]
                   [key_index % kVec4Size] = weight;
#pragma unroll
        for (int tile = 0; tile < kValueTiles; ++tile) state.accumulators[tile][index] *= rescale;
      }
    }
    state.row_max = row_max;
  }

  /// Drops some of the weights that this same thread has just written. The row sums keep them. The
  /// loop is not unrolled, so that calls without dropout lose no registers to it.
  OPMUX_DEVICE void drop_weights(const Task& task, int64_t first_key, int thread,
                                 Shared& shared) const {
    const W factor = dropout.p < 1 ? static_cast<W>(1 / (1 - dropout.p)) : 0;
#pragma unroll 1
    for (int index = 0; index < kVec4Size * kVec4Size; ++index) {
      const int row = (thread / kSide * kVec4Size) + (index / kVec4Size);
      const int column = (thread % kSide) + (index % kVec4Size * kSide);
      const int64_t query_number = (task.matrix * shape.queries) + task.first_query + row;
      const auto counter =
          static_cast<std::uint64_t>((query_number * shape.keys) + first_key + column);
      shared.left[row][column / kVec4Size][column % kVec4Size] *=
          dropout.random.uniform(counter)[0] >= dropout.p ? factor : 0;
    }
  }

  /// Adds weights * values to the accumulators. Its first barrier also makes the weights visible.
  OPMUX_DEVICE void accumulate_values(const ThreadGroup& group, const Task& task, int64_t first_key,
                                      Shared& shared, PerThread<ThreadState>& state) const {
    const int vec4s = vec4s_in(shape.keys - first_key);
#pragma unroll
    for (int tile = 0; tile < kValueTiles; ++tile) {
      const int64_t first = task.first_feature + (int64_t{tile} * kTile);
      if (first >= shape.value_features) continue;
      group.for_each_thread_then_sync([&](int thread) {
        load_tile(
            shared.right, value, shape.value,
            {shape.value, task.value, first_key, shape.keys, first, shape.value_features, thread},
            thread);
      });
      group.for_each_thread_then_sync([&](int thread) {
        if (has_queries(task, thread))
          add_values(state[thread].accumulators[tile], shared, thread, vec4s);
      });
    }
  }

  static OPMUX_DEVICE void add_values(Subtile& accumulators, const Shared& shared, int thread,
                                      int vec4s) {
#pragma unroll 1
    for (int vec4 = 0; vec4 < vec4s; ++vec4) {
#pragma unroll
      for (int index = 0; index < kVec4Size * kVec4Size; ++index) {
        const int row = index / kVec4Size;
        const Vec4 weights = shared.left[(thread / kSide * kVec4Size) + row][vec4];
        const Vec4 values = shared.right[(vec4 * kVec4Size) + (index % kVec4Size)][thread % kSide];
#pragma unroll
        for (int item = 0; item < kVec4Size; ++item)
          accumulators[(row * kVec4Size) + item] += weights[index % kVec4Size] * values[item];
      }
    }
  }

  /// Divides by the row sums, and stores. A query whose keys are all masked has a sum of 0, and
  /// gives 0, or 0 / 0 in a bare softmax.
  OPMUX_DEVICE void finish(const Task& task, int thread, const Shared& shared,
                           ThreadState& state) const {
    Vec4 factors;
#pragma unroll
    for (int row = 0; row < kVec4Size; ++row) {
      W row_sum = 0;
#pragma unroll 1
      for (int other = 0; other < kSide; ++other)
        row_sum += shared.row_parts[thread / kSide][other][row];
      factors[row] = row_sum == 0 && !is_bare_softmax ? 1 : 1 / row_sum;
    }
#pragma unroll
    for (int tile = 0; tile < kValueTiles; ++tile) {
#pragma unroll
      for (int index = 0; index < kVec4Size * kVec4Size; ++index)
        state.accumulators[tile][index] *= factors[index / kVec4Size];
      output.store(state.accumulators[tile], shape.output.column_stride,
                   SubtileLocator(shape.output, task.output, task.first_query, shape.queries,
                                  task.first_feature + (int64_t{tile} * kTile),
                                  shape.value_features, thread));
    }
  }
};

template <class Args>
inline constexpr bool kIsBareSoftmax = std::is_same_v<Args, schema::opmux_softmax_attention>;

template <class W, class Args>
void attend(const Call& call, const Queue& queue, const AttentionShape& shape, double dropout_p) {
  using Kernel = Attention<W>;
  const Args args{call};
  const AttentionOperands<W> operands{
      Accessor<W>(args.query),          Accessor<W>(args.key),
      Accessor<W>(args.value),          Accessor<W>(call.output()),
      AttentionMask<W>(args.attn_mask), shape,
      static_cast<W>(*args.scale),      kIsBareSoftmax<Args> && shape.keys > 0};
  const int64_t matrices = call.output().numel() / (shape.queries * shape.value_features);
  if constexpr (std::is_same_v<W, float>) {
    if (dropout_p == 0 && suits_decoding(shape))
      return attend_in_splits(call, queue, operands, matrices);
  }
  const int64_t groups = matrices * ceil_div(shape.queries, Kernel::kTile) *
                         ceil_div(shape.value_features, Kernel::kWidth);
  const AttentionDropout dropout{{call.raw().seed, call.raw().offset}, dropout_p};
  launch_groups(queue, {groups, Kernel::kThreads}, Kernel{operands, dropout}, 1);
}

template <class Args>
Status attention(const Call& call, const Queue& queue) {
  const Args args{call};
  bool is_causal = false;
  double dropout_p = 0;
  if constexpr (!kIsBareSoftmax<Args>) {
    dropout_p = args.dropout_p;
    is_causal = args.is_causal;
  }
  const TensorView output = call.output();
  if (output.numel() == 0) return Status::Ok;
  BatchShape batch{};
  for (int64_t dim = output.rank() - 2; dim-- > 0;) {
    if (output.size(dim) == 1) continue;
    if (batch.rank == kMaxBatchDims) return call.unsupported("it takes at most 8 batch dims");
    batch.sizes[batch.rank++] = output.size(dim);
  }
  const AttentionShape shape{batch,
                             matrices_of(args.query, output),
                             matrices_of(args.key, output),
                             matrices_of(args.value, output),
                             matrices_of(args.attn_mask, output),
                             matrices_of(output, output),
                             output.size(-2),
                             args.key.size(-2),
                             args.key.size(-1),
                             output.size(-1),
                             is_causal};
  dispatch_compute_type<kFloats>(
      call.dtype(), [&]<class W>() { attend<W, Args>(call, queue, shape, dropout_p); });
  return Status::Ok;
}

inline void register_attention(Kernels& kernels) {
  kernels.add("aten::scaled_dot_product_attention", kFloats, kTakesStrides,
              attention<schema::scaled_dot_product_attention>);
  kernels.add("opmux::softmax_attention", kFloats, kTakesStrides,
              attention<schema::opmux_softmax_attention>);
}

}  // namespace opmux::cuda::thread_groups

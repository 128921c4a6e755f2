// Attention. A team takes a tile of queries through the keys, a tile at a time, and rescales what
// it has summed whenever a query's largest score grows. So only one tile of scores ever exists.
#pragma once

#include <cmath>
#include <opmux/sdk/schema.hpp>

#include "attention_shape.hpp"
#include "teams/quads.hpp"
#include "teams/team.hpp"

namespace opmux::cuda::teams {

template <class W>
struct Attention {
  /// The members form a square, and each has four rows and four columns of a square tile.
  static constexpr int kSide = sizeof(W) == 4 ? 16 : 8;
  static constexpr int kMembers = kSide * kSide;
  static constexpr int kTile = kSide * kQuad;
  /// How many tiles of the values' features a team covers. More teams cover the rest.
  static constexpr int kValueTiles = 2;
  static constexpr int kWidth = kValueTiles * kTile;

  struct alignas(16) Four : std::array<W, kQuad> {};
  /// A row has a spare quad, so that a column is spread over the memory's banks.
  using Tile = std::array<std::array<Four, kSide + 1>, kTile>;
  using Square = Handful<W, kQuad * kQuad>;

  struct Shared {
    Tile left;   ///< queries, and then weights
    Tile right;  ///< keys, and then values
    std::array<std::array<Four, kSide>, kSide> row_parts;
  };

  struct Own {
    Square scores;  ///< its columns are kSide apart
    std::array<Square, kValueTiles> mixed;
    Four largest;
    Four total;  ///< of the member's own columns
  };

  /// Where a team works. The offsets are those of its matrices.
  struct Task {
    int64_t first_query;
    int64_t first_feature;
    int64_t query;
    int64_t key;
    int64_t value;
    int64_t mask;
    int64_t output;
  };

  Computed<W> query;
  Computed<W> key;
  Computed<W> value;
  Computed<W> output;
  const std::uint8_t* bool_mask;
  Computed<float> float_mask;
  const double* double_mask;
  AttentionShape shape;
  W scale;

  OPMUX_DEVICE void operator()(const Team& team) const {
    const Task task = task_of(team.index());
    TeamMemory<Shared> memory;
    Shared& shared = *memory;
    PerMember<Own> own(team);
    team.each([&](int member) {
      own[member] = {};
#pragma unroll
      for (int row = 0; row < kQuad; ++row)
        own[member].largest[row] = std::numeric_limits<W>::lowest();
    });
    const int64_t end = task.first_query + kTile;
    const int64_t seen = shape.is_causal && end < shape.keys ? end : shape.keys;
    for (int64_t first_key = 0; first_key < seen; first_key += kTile) {
      score(team, task, first_key, shared, own);
      team.together([&](int member) {
        shared.row_parts[member / kSide][member % kSide] =
            mask_scores(task, first_key, member, own[member].scores);
      });
      team.each([&](int member) { weigh(member, shared, own[member]); });
      mix(team, task, first_key, shared, own);
    }
    team.together(
        [&](int member) { shared.row_parts[member / kSide][member % kSide] = own[member].total; });
    team.each([&](int member) { finish(task, member, shared, own[member]); });
  }

  /// The last queries come first, since under is_causal they take the longest.
  OPMUX_DEVICE Task task_of(int64_t number) const {
    const int64_t down = pieces_of(shape.queries, kTile);
    const int64_t across = pieces_of(shape.value_features, kWidth);
    const int64_t matrix = number / down / across;
    return {(down - 1 - (number % down)) * kTile,    number / down % across * kWidth,
            shape.query.offset(shape.batch, matrix), shape.key.offset(shape.batch, matrix),
            shape.value.offset(shape.batch, matrix), shape.mask.offset(shape.batch, matrix),
            shape.output.offset(shape.batch, matrix)};
  }

  /// A member's four quads in the tile at (`row`, `column`) of a matrix.
  struct Corner {
    int64_t offset;
    int64_t row_stride;
    int64_t rows;
    int64_t columns;

    OPMUX_DEVICE Corner(const Matrices& matrices, int64_t start, int64_t row, int64_t row_count,
                        int64_t column, int64_t column_count, int member)
        : row_stride(matrices.row_stride) {
      row += int64_t{member / kSide} * kQuad;
      column += int64_t{member % kSide} * kQuad;
      offset = start + (row * row_stride) + (column * matrices.column_stride);
      rows = row_count - row;
      columns = column_count - column;
    }

    OPMUX_DEVICE QuadPlace operator()(int row) const {
      return quad_at(offset + (row * row_stride), row < rows ? columns : 0);
    }
  };

  /// What lies outside the matrix becomes 0.
  static OPMUX_DEVICE void fetch(Tile& tile, const Computed<W>& from, const Matrices& matrices,
                                 const Corner& corner, int member) {
    const Square loaded = from.template load<kQuad>(matrices.column_stride, 0, corner);
#pragma unroll
    for (int row = 0; row < kQuad; ++row) {
      Four four;
#pragma unroll
      for (int item = 0; item < kQuad; ++item) four[item] = loaded[(row * kQuad) + item];
      tile[(member / kSide * kQuad) + row][member % kSide] = four;
    }
  }

  OPMUX_DEVICE bool has_queries(const Task& task, int member) const {
    return task.first_query + (int64_t{member / kSide} * kQuad) < shape.queries;
  }

  OPMUX_DEVICE void score(const Team& team, const Task& task, int64_t first_key, Shared& shared,
                          PerMember<Own>& own) const {
    team.each([&](int member) { own[member].scores = {}; });
    for (int64_t first = 0; first < shape.features; first += kTile) {
      team.together([&](int member) {
        fetch(shared.left, query, shape.query,
              {shape.query, task.query, task.first_query, shape.queries, first, shape.features,
               member},
              member);
        fetch(shared.right, key, shape.key,
              {shape.key, task.key, first_key, shape.keys, first, shape.features, member}, member);
      });
      const int quads = quads_in(shape.features - first);
      team.together([&](int member) {
        if (has_queries(task, member)) add_scores(own[member].scores, shared, member, quads);
      });
    }
  }

  static OPMUX_DEVICE int quads_in(int64_t left) {
    return left < kTile ? static_cast<int>(pieces_of(left, kQuad)) : kSide;
  }

  static OPMUX_DEVICE void add_scores(Square& scores, const Shared& shared, int member, int quads) {
#pragma unroll 1
    for (int quad = 0; quad < quads; ++quad) {
#pragma unroll
      for (int place = 0; place < kQuad * kQuad; ++place) {
        const Four a = shared.left[(member / kSide * kQuad) + (place / kQuad)][quad];
        const Four b = shared.right[(member % kSide) + (place % kQuad * kSide)][quad];
#pragma unroll
        for (int item = 0; item < kQuad; ++item) scores[place] += a[item] * b[item];
      }
    }
  }

  OPMUX_DEVICE W mask_at(int64_t offset) const {
    if (bool_mask != nullptr) return bool_mask[offset] != 0 ? 0 : kBottom<W>;
    if constexpr (std::is_same_v<W, double>) {
      if (double_mask != nullptr) return double_mask[offset];
    }
    return float_mask.exists() ? float_mask.at(offset) : 0;
  }

  /// Scales and masks a member's scores, and returns the largest in each of its rows.
  OPMUX_DEVICE Four mask_scores(const Task& task, int64_t first_key, int member,
                                Square& scores) const {
    Four largest;
#pragma unroll
    for (int row = 0; row < kQuad; ++row) {
      const int64_t i = task.first_query + (int64_t{member / kSide} * kQuad) + row;
      const int64_t visible = shape.is_causal && i < shape.keys ? i + 1 : shape.keys;
      const int64_t mask_row = task.mask + (i * shape.mask.row_stride);
      largest[row] = kBottom<W>;
#pragma unroll
      for (int column = 0; column < kQuad; ++column) {
        const int64_t j = first_key + (member % kSide) + (int64_t{column} * kSide);
        W& own = scores[(row * kQuad) + column];
        own = i < shape.queries && j < visible
                  ? (own * scale) + mask_at(mask_row + (j * shape.mask.column_stride))
                  : kBottom<W>;
        largest[row] = std::fmax(largest[row], own);
      }
    }
    return largest;
  }

  static OPMUX_DEVICE void weigh(int member, Shared& shared, Own& own) {
    Four largest = own.largest;
#pragma unroll 4
    for (int other = 0; other < kSide; ++other) {
      const Four part = shared.row_parts[member / kSide][other];
#pragma unroll
      for (int row = 0; row < kQuad; ++row) largest[row] = std::fmax(largest[row], part[row]);
    }
#pragma unroll
    for (int row = 0; row < kQuad; ++row) {
      const W shrink = std::exp(own.largest[row] - largest[row]);
      own.total[row] *= shrink;
#pragma unroll
      for (int column = 0; column < kQuad; ++column) {
        const int place = (row * kQuad) + column;
        const int key_place = (member % kSide) + (column * kSide);
        const W weight = std::exp(own.scores[place] - largest[row]);
        own.total[row] += weight;
        shared.left[(member / kSide * kQuad) + row][key_place / kQuad][key_place % kQuad] = weight;
#pragma unroll
        for (int tile = 0; tile < kValueTiles; ++tile) own.mixed[tile][place] *= shrink;
      }
    }
    own.largest = largest;
  }

  /// Its first wait is also the one for the weights.
  OPMUX_DEVICE void mix(const Team& team, const Task& task, int64_t first_key, Shared& shared,
                        PerMember<Own>& own) const {
    const int quads = quads_in(shape.keys - first_key);
#pragma unroll
    for (int tile = 0; tile < kValueTiles; ++tile) {
      const int64_t first = task.first_feature + (int64_t{tile} * kTile);
      if (first >= shape.value_features) continue;
      team.together([&](int member) {
        fetch(shared.right, value, shape.value,
              {shape.value, task.value, first_key, shape.keys, first, shape.value_features, member},
              member);
      });
      team.together([&](int member) {
        if (has_queries(task, member)) add_values(own[member].mixed[tile], shared, member, quads);
      });
    }
  }

  static OPMUX_DEVICE void add_values(Square& mixed, const Shared& shared, int member, int quads) {
#pragma unroll 1
    for (int quad = 0; quad < quads; ++quad) {
#pragma unroll
      for (int place = 0; place < kQuad * kQuad; ++place) {
        const int row = place / kQuad;
        const Four weights = shared.left[(member / kSide * kQuad) + row][quad];
        const Four values = shared.right[(quad * kQuad) + (place % kQuad)][member % kSide];
#pragma unroll
        for (int item = 0; item < kQuad; ++item)
          mixed[(row * kQuad) + item] += weights[place % kQuad] * values[item];
      }
    }
  }

  /// A query from which every key is hidden has a total of 0, and gives 0.
  OPMUX_DEVICE void finish(const Task& task, int member, const Shared& shared, Own& own) const {
    Four factors;
#pragma unroll
    for (int row = 0; row < kQuad; ++row) {
      W total = 0;
#pragma unroll 1
      for (int other = 0; other < kSide; ++other)
        total += shared.row_parts[member / kSide][other][row];
      factors[row] = total == 0 ? 1 : 1 / total;
    }
#pragma unroll
    for (int tile = 0; tile < kValueTiles; ++tile) {
#pragma unroll
      for (int place = 0; place < kQuad * kQuad; ++place)
        own.mixed[tile][place] *= factors[place / kQuad];
      output.store(
          own.mixed[tile], shape.output.column_stride,
          Corner(shape.output, task.output, task.first_query, shape.queries,
                 task.first_feature + (int64_t{tile} * kTile), shape.value_features, member));
    }
  }
};

template <class W>
void attend(const Call& call, const Queue& queue, const AttentionShape& shape) {
  using Kernel = Attention<W>;
  const schema::scaled_dot_product_attention args{call};
  const TensorView mask = args.attn_mask;
  const DType mask_dtype = mask ? compute_dtype(mask.dtype()) : DType::Float32;
  const Kernel kernel{Computed<W>(args.query),
                      Computed<W>(args.key),
                      Computed<W>(args.value),
                      Computed<W>(call.output()),
                      mask_dtype == DType::Bool ? mask.data<const std::uint8_t>() : nullptr,
                      Computed<float>(mask_dtype == DType::Float32 ? mask : TensorView()),
                      mask_dtype == DType::Float64 ? mask.data<const double>() : nullptr,
                      shape,
                      static_cast<W>(*args.scale)};
  const int64_t matrices = call.output().numel() / (shape.queries * shape.value_features);
  const int64_t teams = matrices * pieces_of(shape.queries, Kernel::kTile) *
                        pieces_of(shape.value_features, Kernel::kWidth);
  launch_teams(queue, {teams, Kernel::kMembers}, kernel, 1);
}

inline Status attention(const Call& call, const Queue& queue) {
  const schema::scaled_dot_product_attention args{call};
  if (args.dropout_p > 0) return call.unsupported("it has no dropout");
  const TensorView output = call.output();
  if (output.numel() == 0) return Status::Ok;
  BatchShape batch{};
  for (int64_t dim = output.rank() - 2; dim-- > 0;) {
    if (output.size(dim) == 1) continue;
    if (batch.rank == kMostBatchDims) return call.unsupported("it takes at most 8 batch dims");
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
                             args.is_causal};
  dispatch_computed<kFloats>(call.dtype(), [&]<class W>() { attend<W>(call, queue, shape); });
  return Status::Ok;
}

inline void register_attention(Kernels& kernels) {
  kernels.add("aten::scaled_dot_product_attention", kFloats, kTakesStrides, attention);
}

}  // namespace opmux::cuda::teams

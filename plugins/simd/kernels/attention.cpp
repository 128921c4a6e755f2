// Attention, a block of queries against a block of keys at a time. Each query keeps its largest
// score so far, and its sums are scaled down when a later block has a larger one.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "common/workspace.hpp"
#include "products/product.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "products/few_queries-inl.hpp"
#include "products/fusion-inl.hpp"
#include "products/key_ranges-inl.hpp"
#include "products/scores-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

/// The arguments of aten::scaled_dot_product_attention, or of opmux::softmax_attention.
struct AttentionArgs {
  TensorView query;
  TensorView key;
  TensorView value;
  TensorView attn_mask;
  double scale;
  bool is_causal = false;
  /// For opmux::softmax_attention: every key is read, and a row without weights is NaN.
  bool is_bare_softmax = false;

  bool skips_masked_keys() const { return attn_mask && !is_bare_softmax && key.size(-2) > 0; }
};

constexpr int64_t kMostQueries = 132;
/// A causal block also computes the half of its last square that is hidden, so it is kept small.
constexpr int64_t kMostCausalQueries = 66;
constexpr int64_t kMostKeys = 256;
/// So few queries stay in one block. It takes in further heads, and threads may share its keys.
constexpr int64_t kFewQueries = 4 * kTileRows;

/// A mask this low leaves its key a weight of 0 beside any ordinary score. For float it is
/// bfloat16's lowest number. That of float16 is not low enough, since a score can make up for it.
template <class T>
constexpr double kHidingMask = sizeof(T) == 4 ? -0x1.FEp127 : std::numeric_limits<double>::lowest();
/// The lowest score that counts as ordinary. Adding it to such a mask changes nothing.
template <class T>
constexpr double kLowestOrdinaryScore = kHidingMask<T> * 0x1p-64;

/// The matrix for one position in the batch of `result`. Each of the tensor's own batch sizes
/// divides the result's, and neighbours share a matrix.
Matrix matrix_at(TensorView tensor, TensorView result, int64_t position) {
  int64_t offset = 0;
  for (int64_t dim = -3; dim >= -tensor.rank() && tensor.numel() > 0; --dim) {
    const int64_t size = result.size(dim);
    offset += position % size / (size / tensor.size(dim)) * tensor.stride(dim);
    position /= size;
  }
  return Matrix::of(tensor, offset);
}

/// Whether the first query sees no more than half as many keys as the last one does.
template <class T>
bool looks_causal(const AttentionArgs& args, int64_t queries) {
  if (!args.skips_masked_keys()) return args.is_causal;
  const auto seen_by = [&](int64_t query) HWY_ATTR {
    const Matrix row = Matrix::of(args.attn_mask).from(query, 0);
    return admitted_keys(row, 1, args.key.size(-2), kHidingMask<T>).size();
  };
  return 2 * seen_by(0) <= seen_by(queries - 1);
}

/// The keys that each block of queries must read. Heads that share a mask share its one scan.
class KeyRanges {
 public:
  KeyRanges(const Call& call, const AttentionArgs& args, int64_t query_chunk, double floor)
      : memory_(call),
        result_(call.output()),
        mask_(args.attn_mask),
        keys_(args.key.size(-2)),
        query_chunk_(query_chunk),
        is_causal_(args.is_causal),
        longest_(is_causal_ ? std::min(keys_, result_.size(-2)) : keys_) {
    if (args.skips_masked_keys()) scan(call, floor);
  }

  /// The most keys of any block. A mask that seems to hide every key may leave them all to be read.
  int64_t most_read() const { return longest_ > 0 ? longest_ : keys_; }

  /// For the queries [first, first + rows) at one position in the result's batch.
  IndexRange of(int64_t position, int64_t first, int64_t rows) const {
    if (ranges_ == nullptr) return {0, is_causal_ ? std::min(keys_, first + rows) : keys_};
    int64_t index = blocks_ == 1 ? 0 : first / query_chunk_;
    int64_t stride = blocks_;
    for (int64_t dim = -3; dim >= -mask_.rank(); position /= result_.size(dim--)) {
      index += position % result_.size(dim) % masks_along(dim) * stride;
      stride *= masks_along(dim);
    }
    return ranges_[index];
  }

 private:
  /// How many different masks there are along a batch dim.
  int64_t masks_along(int64_t dim) const { return mask_.stride(dim) == 0 ? 1 : mask_.size(dim); }

  void scan(const Call& call, double floor) {
    const int64_t queries = result_.size(-2);
    const Matrix first_mask = Matrix::of(mask_);
    blocks_ = first_mask.row_stride == 0 ? 1 : ceil_div(queries, query_chunk_);
    int64_t count = blocks_;
    for (int64_t dim = -3; dim >= -mask_.rank(); --dim) count *= masks_along(dim);
    ranges_ = memory_.take<IndexRange>(count);
    const auto scan_blocks = [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t first = index % blocks_ * query_chunk_;
        Matrix mask = first_mask.from(first, 0);
        int64_t position = index / blocks_;
        for (int64_t dim = -3; dim >= -mask_.rank(); position /= masks_along(dim--))
          mask = mask.moved(position % masks_along(dim) * mask_.stride(dim));
        ranges_[index] = admitted_keys(mask, std::min(query_chunk_, queries - first), keys_, floor);
      }
    };
    call.parallel_for(count, grain_for(1 + (query_chunk_ * keys_ / 8)), scan_blocks);
    longest_ = std::ranges::max_element(ranges_, ranges_ + count, {}, &IndexRange::size)->size();
  }

  Workspace memory_;
  TensorView result_;
  TensorView mask_;
  int64_t keys_;
  int64_t query_chunk_;
  bool is_causal_;
  int64_t longest_;
  int64_t blocks_ = 1;
  IndexRange* ranges_ = nullptr;
};

/// Some queries of one head, or of neighbouring heads that share their keys, values and mask. Each
/// query of each head is a row.
struct QueryBlock {
  int64_t position;  ///< of the first head, in the result's batch
  int64_t heads;
  int64_t first;
  int64_t queries;

  int64_t rows() const { return heads * queries; }
};

/// One thread's work, one block of queries after another.
template <class T>
class Attention {
 public:
  Attention(const Call& call, const AttentionArgs& args, int64_t most_rows, int64_t key_chunk)
      : own_scratch_(call),
        gemm_scratch_(call),
        call_(call),
        args_(args),
        keys_(args.key.size(-2)),
        depth_(args.query.size(-1)),
        features_(call.output().size(-1)),
        key_chunk_(key_chunk),
        // Rows a power of two apart would compete for the same few places in the cache.
        pitch_(key_chunk_ + kVectorWidth<T>),
        scores_(own_scratch_.reserve<T>(most_rows * (pitch_ + features_ + depth_))),
        sums_(scores_ + (most_rows * pitch_)),
        staged_queries_(sums_ + (most_rows * features_)) {}

  void attend(const QueryBlock& block, IndexRange range) {
    accumulate(block, range);
    finish(block, range);
  }

  /// How many numbers `attend_to_part` writes for each row: its largest score, its total weight and
  /// its sums.
  static int64_t partial_size(int64_t features) { return 2 + features; }

  void attend_to_part(const QueryBlock& block, IndexRange part, T* partial) {
    accumulate(block, part);
    for (int64_t i = 0; i < block.rows(); ++i, partial += partial_size(features_)) {
      partial[0] = largest_[static_cast<size_t>(i)];
      partial[1] = totals_[static_cast<size_t>(i)];
      std::copy_n(sums_ + (i * features_), features_, partial + 2);
    }
  }

  /// `partials` has the results of `attend_to_part` for the `parts` that make up `range`.
  void merge(const QueryBlock& block, IndexRange range, const T* partials, int64_t parts) {
    const hn::ScalableTag<T> d;
    const int64_t part_size = block.rows() * partial_size(features_);
    clear(block.rows());
    for (int64_t i = 0; i < block.rows(); ++i, partials += partial_size(features_)) {
      T& largest = largest_[static_cast<size_t>(i)];
      T* const sums = sums_ + (i * features_);
      for (int64_t part = 0; part < parts; ++part)
        largest = std::max(largest, partials[part * part_size]);
      for (int64_t part = 0; part < parts; ++part) {
        const T* const partial = partials + (part * part_size);
        const auto factor = weight_of(d, hn::Set(d, partial[0] - largest));
        totals_[static_cast<size_t>(i)] += hn::GetLane(factor) * partial[1];
        for_each_span(d, features_, [&](auto span) HWY_ATTR {
          span.store(hn::MulAdd(span.load(d, partial + 2), factor, span.load(d, sums)), d, sums);
        });
      }
    }
    finish(block, range);
  }

 private:
  Matrix matrix_of(TensorView tensor, int64_t position) const {
    return matrix_at(tensor, call_.output(), position);
  }

  Matrix mask_of(const QueryBlock& block) const {
    if (!args_.attn_mask) return {};
    return matrix_of(args_.attn_mask, block.position).from(block.first, 0);
  }

  void clear(int64_t rows) {
    std::fill_n(largest_.begin(), rows, std::numeric_limits<T>::lowest());
    std::fill_n(totals_.begin(), rows, T{0});
    std::fill_n(sums_, rows * features_, T{0});
  }

  void finish(const QueryBlock& block, IndexRange range) {
    if (range.size() < keys_ && args_.attn_mask && args_.attn_mask.dtype() != DType::Bool &&
        *std::min_element(largest_.begin(), largest_.begin() + block.rows()) <
            kLowestOrdinaryScore<T>) {
      // A query has no ordinary score, so the keys under a finite mask have weight after all.
      const IndexRange finite = admitted_keys(mask_of(block), block.queries, keys_,
                                              -std::numeric_limits<double>::infinity());
      if (finite.size() > range.size()) accumulate(block, finite);
    }
    for (int64_t head = 0; head < block.heads; ++head) {
      write_back(matrix_of(call_.output(), block.position + head).from(block.first, 0),
                 head * block.queries, block.queries);
    }
  }

  /// The block's queries, as contiguous rows of T.
  Matrix staged(const QueryBlock& block) const {
    for (int64_t head = 0; head < block.heads && depth_ > 0; ++head) {
      stage_block(call_, matrix_of(args_.query, block.position + head).from(block.first, 0),
                  block.queries, depth_, staged_queries_ + (head * block.queries * depth_), depth_);
    }
    return {staged_queries_, kDTypeOf<T>, depth_, 1};
  }

  /// Finds each query's largest score, total weight and weighted sums, over the keys in `range`.
  void accumulate(const QueryBlock& block, IndexRange range) {
    const int64_t rows = block.rows();
    const bool are_few = suits_few_queries(rows, args_.key, args_.value);
    const bool is_plain = !are_few && block.heads == 1;
    const Matrix key = matrix_of(args_.key, block.position);
    const Matrix value = matrix_of(args_.value, block.position);
    const Matrix mask = mask_of(block);
    const bool adds_mask = mask.data != nullptr && mask.dtype != DType::Bool;
    const Matrix scores{scores_, kDTypeOf<T>, pitch_, 1};
    const Matrix sums{sums_, kDTypeOf<T>, features_, 1};
    Product scoring{
        .rows = rows,
        .depth = depth_,
        .a = is_plain ? matrix_of(args_.query, block.position).from(block.first, 0) : staged(block),
        .out = scores,
        .alpha = args_.scale};
    Product mixing{.rows = rows, .columns = features_, .a = scores, .out = sums};

    clear(rows);
    for (int64_t start = range.begin; start < range.end; start += key_chunk_) {
      const int64_t width = std::min(key_chunk_, range.end - start);
      const bool has_sums = start > range.begin;
      scoring.columns = mixing.depth = width;
      scoring.b = key.from(start, 0).transposed();
      mixing.b = value.from(start, 0);
      if (adds_mask && is_plain) scoring.added = mask.from(0, start);
      are_few ? score_keys(scoring, mixing.b, features_) : multiply(call_, scoring, gemm_scratch_);
      for (int64_t i = 0; i < rows; i += block.queries) {
        if (adds_mask && !is_plain) {
          apply_fusion(call_, {.residual = mask.from(0, start)}, scores.from(i, 0), block.queries,
                       width);
        }
        for (int64_t query = 0; query < block.queries; ++query) {
          if (mask.dtype == DType::Bool)
            hide_masked(mask.from(query, start), row(i + query), width);
          const int64_t shown = args_.is_causal ? block.first + query + 1 - start : width;
          find_largest(i + query, std::clamp<int64_t>(shown, 0, width), width, has_sums);
        }
      }
      weigh_rows(rows, width);
      if (has_sums) mixing.added = sums;
      are_few ? mix_values(mixing) : multiply(call_, mixing, gemm_scratch_);
    }
  }

  T* row(int64_t i) const { return scores_ + (i * pitch_); }

  /// Hides the scores from `shown` on, and brings the row's sums to the scale of its new largest.
  void find_largest(int64_t i, int64_t shown, int64_t width, bool has_sums) {
    const int64_t padded = round_up(width, kVectorWidth<T>);
    std::fill(row(i) + shown, row(i) + padded, -std::numeric_limits<T>::infinity());
    T& largest = largest_[static_cast<size_t>(i)];
    const T before = std::exchange(largest, largest_of(row(i), padded, largest));
    if (!has_sums || before == largest) return;
    const hn::ScalableTag<T> d;
    const T factor = hn::GetLane(weight_of(d, hn::Set(d, before - largest)));
    totals_[static_cast<size_t>(i)] *= factor;
    scale_row(sums_ + (i * features_), features_, factor);
  }

  HWY_NOINLINE void weigh_rows(int64_t rows, int64_t width) {
    for (int64_t i = 0; i < rows; ++i) {
      totals_[static_cast<size_t>(i)] +=
          weigh(row(i), round_up(width, kVectorWidth<T>), largest_[static_cast<size_t>(i)]);
    }
  }

  void write_back(const Matrix& out, int64_t first_row, int64_t rows) const {
    for (int64_t i = 0; i < rows; ++i) {
      T* sums = sums_ + ((first_row + i) * features_);
      // A query from which every key is hidden has weights of 0, or of 0 / 0 in a bare softmax.
      const T total = totals_[static_cast<size_t>(first_row + i)];
      if (total != 0 || (args_.is_bare_softmax && keys_ > 0)) scale_row(sums, features_, 1 / total);
      if (out.dtype == kDTypeOf<T> && out.column_stride == 1) {
        std::copy_n(sums, features_, out.from(i, 0).as<T>());
      } else {
        convert(call_, out.from(i, 0).data, out.dtype, out.column_stride, sums, kDTypeOf<T>, 1,
                features_);
      }
    }
  }

  ThreadScratch own_scratch_;
  ThreadScratch gemm_scratch_;
  const Call& call_;
  AttentionArgs args_;
  int64_t keys_;
  int64_t depth_;
  int64_t features_;
  int64_t key_chunk_;
  int64_t pitch_;
  T* scores_;
  T* sums_;
  T* staged_queries_;
  std::array<T, kMostQueries> largest_;
  std::array<T, kMostQueries> totals_;
};

/// In simple operations. The further rows stand for reading the keys and the values.
int64_t cost_of(const AttentionArgs& args, int64_t rows, int64_t keys) {
  return (rows + 4) * keys * (args.key.size(-1) + args.value.size(-1) + 32) / 8;
}

template <class T>
int64_t key_chunk_for(int64_t keys) {
  return round_up(even_chunk(keys, kMostKeys), kVectorWidth<T>);
}

/// How many neighbouring heads fit one block, and share their keys, values and mask.
int64_t heads_in_block(const AttentionArgs& args, TensorView result) {
  if (result.rank() < 3) return 1;
  int64_t sharing = result.size(-3);
  for (const TensorView tensor : {args.key, args.value, args.attn_mask}) {
    if (tensor && tensor.rank() >= 3 && tensor.stride(-3) != 0)
      sharing = std::gcd(sharing, result.size(-3) / tensor.size(-3));
  }
  int64_t heads = std::min(sharing, kMostQueries / result.size(-2));
  while (sharing % heads != 0) --heads;
  return heads;
}

/// If the blocks do not share out evenly among the threads, each one's keys are cut into parts. The
/// parts follow from the call's number of threads, and not from how many of those are free.
template <class T>
void attend_to_few(const Call& call, const AttentionArgs& args, int64_t matrices) {
  constexpr int64_t kFewestKeys = 32;
  const TensorView result = call.output();
  const int64_t queries = result.size(-2);
  const int64_t heads = heads_in_block(args, result);
  const int64_t rows = heads * queries;
  const int64_t blocks = matrices / heads;
  const KeyRanges ranges(call, args, queries, kHidingMask<T>);
  const int64_t keys = ranges.most_read();
  // Decoding finds its threads awake, and its keys in no cache, so less work is worth a thread.
  const int64_t threads = std::clamp<int64_t>(
      blocks * cost_of(args, rows, keys) / (kWorkPerThread / 2), 1, call.threads());
  const int64_t parts =
      blocks >= 8 * threads
          ? 1
          : std::clamp<int64_t>(keys / kFewestKeys, 1, threads / std::gcd(blocks, threads));
  const int64_t key_chunk = key_chunk_for<T>(ceil_div(keys, parts));
  const int64_t part_size = rows * Attention<T>::partial_size(result.size(-1));
  Workspace memory(call);
  T* const partials = parts == 1 ? nullptr : memory.take<T>(blocks * parts * part_size);
  const auto attend_to_parts = [&](int64_t begin, int64_t end) HWY_ATTR {
    Attention<T> attention(call, args, rows, key_chunk);
    for (int64_t item = begin; item < end; ++item) {
      const QueryBlock block{item / parts * heads, heads, 0, queries};
      const IndexRange range = ranges.of(block.position, 0, queries);
      if (parts == 1) {
        attention.attend(block, range);
      } else {
        attention.attend_to_part(block, range.part(item % parts, parts),
                                 partials + (item * part_size));
      }
    }
  };
  call.parallel_for(blocks * parts, std::max<int64_t>(blocks * parts / threads, 1),
                    attend_to_parts);
  if (parts == 1) return;
  call.parallel_for(blocks, grain_for(parts * part_size), [&](int64_t begin, int64_t end) HWY_ATTR {
    Attention<T> attention(call, args, rows, key_chunk);
    for (int64_t index = begin; index < end; ++index) {
      attention.merge({index * heads, heads, 0, queries}, ranges.of(index * heads, 0, queries),
                      partials + (index * parts * part_size), parts);
    }
  });
}

template <class T>
void attention_as(const Call& call, const AttentionArgs& args) {
  const TensorView result = call.output();
  const int64_t queries = result.size(-2);
  const int64_t matrices = result.numel() / (queries * result.size(-1));
  if (queries <= kFewQueries) return attend_to_few<T>(call, args, matrices);
  // With fewer matrices than threads, smaller blocks give each thread some.
  const int64_t share = ceil_div(queries, ceil_div(call.threads(), matrices));
  const int64_t most = share > kMostCausalQueries && !looks_causal<T>(args, queries)
                           ? kMostQueries
                           : kMostCausalQueries;
  const int64_t query_chunk = even_chunk(queries, std::clamp(share, kFewQueries, most));
  const int64_t blocks = ceil_div(queries, query_chunk);
  const KeyRanges ranges(call, args, query_chunk, kHidingMask<T>);
  const int64_t key_chunk = key_chunk_for<T>(ranges.most_read());
  const int64_t cost = cost_of(args, query_chunk, ranges.most_read());
  call.parallel_for(matrices * blocks, grain_for(cost), [&](int64_t begin, int64_t end) HWY_ATTR {
    Attention<T> attention(call, args, query_chunk, key_chunk);
    for (int64_t item = begin; item < end; ++item) {
      // Early and late blocks take turns, since causal ones see ever more keys.
      const int64_t turn = item % blocks;
      const int64_t first = (turn % 2 == 0 ? turn / 2 : blocks - 1 - (turn / 2)) * query_chunk;
      const int64_t rows = std::min(query_chunk, queries - first);
      attention.attend({item / blocks, 1, first, rows}, ranges.of(item / blocks, first, rows));
    }
  });
}

void attend(const Call& call, const AttentionArgs& args) {
  (call.dtype() == DType::Float64 ? attention_as<double> : attention_as<float>)(call, args);
}

Status scaled_dot_product_attention(const Call& call) {
  const schema::scaled_dot_product_attention args{call};
  if (args.dropout_p > 0) return call.unsupported("it has no dropout");
  attend(call, {args.query, args.key, args.value, args.attn_mask, *args.scale, args.is_causal});
  return Status::Ok;
}

void softmax_attention(const Call& call) {
  const schema::opmux_softmax_attention args{call};
  attend(call, {.query = args.query,
                .key = args.key,
                .value = args.value,
                .attn_mask = args.attn_mask,
                .scale = *args.scale,
                .is_bare_softmax = true});
}

void register_attention(Registry& registry) {
  registry.add("aten::scaled_dot_product_attention", kFloats, kTakesStrides,
               scaled_dot_product_attention);
  registry.add("opmux::softmax_attention", kFloats, kTakesStrides, softmax_attention);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(attention)
#endif

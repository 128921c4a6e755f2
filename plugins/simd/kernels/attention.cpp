// Attention, a block of queries against a block of keys at a time. Each query keeps its largest
// score so far, and its sums are scaled down when a later block has a larger one.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "common/workspace.hpp"
#include "products/product.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "math/exponentials-inl.hpp"
#include "products/gemm-inl.hpp"
#include "products/key_ranges-inl.hpp"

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

template <class T>
void hide_masked(const Matrix& mask, T* scores, int64_t count) {
  const hn::ScalableTag<T> d;
  const hn::RebindToUnsigned<decltype(d)> d_bits;
  const hn::Rebind<std::uint8_t, decltype(d)> d_bytes;
  const auto* shown = mask.as<std::uint8_t>();
  int64_t j = 0;
  for (; mask.column_stride == 1 && j + kVectorWidth<T> <= count; j += kVectorWidth<T>) {
    const auto hidden =
        hn::Eq(hn::PromoteTo(d_bits, hn::LoadU(d_bytes, shown + j)), hn::Zero(d_bits));
    const auto penalty = hn::IfThenElseZero(hn::RebindMask(d, hidden), hn::Inf(d));
    hn::Store(hn::Sub(hn::Load(d, scores + j), penalty), d, scores + j);
  }
  for (; j < count; ++j) {
    if (shown[j * mask.column_stride] == 0) scores[j] -= std::numeric_limits<T>::infinity();
  }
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

  int64_t longest() const { return longest_; }

  /// For the queries [first, first + rows) at one position in the result's batch.
  KeyRange of(int64_t position, int64_t first, int64_t rows) const {
    if (ranges_ == nullptr) return {0, is_causal_ ? std::min(keys_, first + rows) : keys_};
    int64_t index = blocks_ == 1 ? 0 : first / query_chunk_;
    int64_t step = blocks_;
    for (int64_t dim = -3; dim >= -mask_.rank(); position /= result_.size(dim--)) {
      index += position % result_.size(dim) % masks_along(dim) * step;
      step *= masks_along(dim);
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
    ranges_ = memory_.take<KeyRange>(count);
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
    longest_ = std::ranges::max_element(ranges_, ranges_ + count, {}, &KeyRange::size)->size();
  }

  Workspace memory_;
  TensorView result_;
  TensorView mask_;
  int64_t keys_;
  int64_t query_chunk_;
  bool is_causal_;
  int64_t longest_;
  int64_t blocks_ = 1;
  KeyRange* ranges_ = nullptr;
};

/// `count` is in whole vectors, here and below. A NaN that is dropped still reaches the weights.
template <class T>
HWY_INLINE T largest_of(const T* scores, int64_t count, T so_far) {
  const hn::ScalableTag<T> d;
  auto front = hn::Set(d, so_far);
  auto back = front;
  for (int64_t j = 0, k = count - kVectorWidth<T>; j <= k;
       j += kVectorWidth<T>, k -= kVectorWidth<T>) {
    front = hn::Max(front, hn::Load(d, scores + j));
    back = hn::Max(back, hn::Load(d, scores + k));
  }
  return hn::ReduceMax(d, hn::Max(front, back));
}

/// exp(x) for x <= 0, or 0 where that is subnormal: it is lost beside the largest weight, 1.
template <class D, class V>
HWY_INLINE V weight_of(D d, V x) {
  using T = hn::TFromD<D>;
  const auto vanishes = hn::Lt(x, hn::Set(d, sizeof(T) == 4 ? T{-87} : T{-708}));
  const V weight = hn::IfThenZeroElse(vanishes, exp_in_normal_range(d, x));
  return hn::Or(weight, hn::VecFromMask(d, hn::IsNaN(x)));
}

/// Turns scores into weights, and returns their sum.
template <class T>
HWY_INLINE T weigh(T* scores, int64_t count, T largest) {
  const hn::ScalableTag<T> d;
  auto total = hn::Zero(d);
  for (int64_t j = 0; j < count; j += kVectorWidth<T>) {
    const auto weight = weight_of(d, hn::Sub(hn::Load(d, scores + j), hn::Set(d, largest)));
    hn::Store(weight, d, scores + j);
    total = hn::Add(total, weight);
  }
  return hn::ReduceSum(d, total);
}

template <class T>
void scale_row(T* row, int64_t count, T factor) {
  const hn::ScalableTag<T> d;
  for_each_span(d, count, [&](auto span) HWY_ATTR {
    span.store(hn::Mul(span.load(d, row), hn::Set(d, factor)), d, row);
  });
}

/// One thread's work, one block of queries after another.
template <class T>
class Attention {
 public:
  Attention(const Call& call, const AttentionArgs& args, int64_t query_chunk, int64_t key_chunk)
      : own_scratch_(call),
        gemm_scratch_(call),
        call_(call),
        args_(args),
        keys_(args.key.size(-2)),
        features_(call.output().size(-1)),
        key_chunk_(key_chunk),
        // Rows a power of two apart would compete for the same few places in the cache.
        pitch_(key_chunk_ + kVectorWidth<T>),
        scores_(own_scratch_.reserve<T>(query_chunk * (pitch_ + features_))),
        sums_(scores_ + (query_chunk * pitch_)) {}

  void attend(int64_t position, int64_t first, int64_t rows, KeyRange range) {
    const Matrix mask =
        args_.attn_mask ? matrix_of(args_.attn_mask, position).from(first, 0) : Matrix();
    accumulate(position, first, rows, mask, range);
    if (range.size() < keys_ && args_.attn_mask && mask.dtype != DType::Bool &&
        *std::min_element(largest_.begin(), largest_.begin() + rows) < kLowestOrdinaryScore<T>) {
      // A query has no ordinary score, so the keys under a finite mask have weight after all.
      const KeyRange finite =
          admitted_keys(mask, rows, keys_, -std::numeric_limits<double>::infinity());
      if (finite.size() > range.size()) accumulate(position, first, rows, mask, finite);
    }
    write_back(matrix_of(call_.output(), position).from(first, 0), rows);
  }

 private:
  Matrix matrix_of(TensorView tensor, int64_t position) const {
    return matrix_at(tensor, call_.output(), position);
  }

  /// Finds each query's largest score, total weight and weighted sums, over the keys in `range`.
  void accumulate(int64_t position, int64_t first, int64_t rows, const Matrix& mask,
                  KeyRange range) {
    const Matrix key = matrix_of(args_.key, position);
    const Matrix value = matrix_of(args_.value, position);
    const Matrix scores{scores_, kDTypeOf<T>, pitch_, 1};
    const Matrix sums{sums_, kDTypeOf<T>, features_, 1};
    Product scoring{.rows = rows,
                    .depth = args_.query.size(-1),
                    .a = matrix_of(args_.query, position).from(first, 0),
                    .out = scores,
                    .alpha = args_.scale};
    Product mixing{.rows = rows, .columns = features_, .a = scores, .out = sums};

    std::fill_n(largest_.begin(), rows, std::numeric_limits<T>::lowest());
    std::fill_n(totals_.begin(), rows, T{0});
    if (range.size() == 0) std::fill_n(sums_, rows * features_, T{0});
    for (int64_t start = range.begin; start < range.end; start += key_chunk_) {
      const int64_t width = std::min(key_chunk_, range.end - start);
      const bool has_sums = start > range.begin;
      scoring.columns = width;
      scoring.b = key.from(start, 0).transposed();
      if (mask.dtype != DType::Bool) scoring.added = mask.from(0, start);
      multiply(call_, scoring, gemm_scratch_);
      for (int64_t i = 0; i < rows; ++i) {
        if (mask.dtype == DType::Bool) hide_masked(mask.from(i, start), row(i), width);
        const int64_t shown = args_.is_causal ? first + i + 1 - start : width;
        find_largest(i, std::clamp<int64_t>(shown, 0, width), width, has_sums);
      }
      weigh_rows(rows, width);
      mixing.depth = width;
      mixing.b = value.from(start, 0);
      if (has_sums) mixing.added = sums;
      multiply(call_, mixing, gemm_scratch_);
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

  void write_back(const Matrix& out, int64_t rows) const {
    for (int64_t i = 0; i < rows; ++i) {
      T* sums = sums_ + (i * features_);
      // A query from which every key is hidden has weights of 0, or of 0 / 0 in a bare softmax.
      const T total = totals_[static_cast<size_t>(i)];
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
  int64_t features_;
  int64_t key_chunk_;
  int64_t pitch_;
  T* scores_;
  T* sums_;
  std::array<T, kMostQueries> largest_;
  std::array<T, kMostQueries> totals_;
};

template <class T>
void attention_as(const Call& call, const AttentionArgs& args) {
  const TensorView result = call.output();
  const int64_t queries = result.size(-2);
  const int64_t matrices = result.numel() / (queries * result.size(-1));
  // With fewer matrices than threads, smaller blocks give each thread some.
  const int64_t share = ceil_div(queries, ceil_div(call.threads(), matrices));
  const int64_t most = share > kMostCausalQueries && !looks_causal<T>(args, queries)
                           ? kMostQueries
                           : kMostCausalQueries;
  const int64_t query_chunk = even_chunk(queries, std::clamp(share, 4 * kTileRows, most));
  const int64_t blocks = ceil_div(queries, query_chunk);
  const KeyRanges ranges(call, args, query_chunk, kHidingMask<T>);
  // A mask that seems to hide every key may leave them all to be read.
  const int64_t keys = ranges.longest() > 0 ? ranges.longest() : args.key.size(-2);
  const int64_t key_chunk = round_up(even_chunk(keys, kMostKeys), kVectorWidth<T>);
  const int64_t cost = (query_chunk + 4) * keys * (args.key.size(-1) + result.size(-1) + 32) / 8;
  call.parallel_for(matrices * blocks, grain_for(cost), [&](int64_t begin, int64_t end) HWY_ATTR {
    Attention<T> attention(call, args, query_chunk, key_chunk);
    for (int64_t item = begin; item < end; ++item) {
      // Early and late blocks take turns, since causal ones see ever more keys.
      const int64_t turn = item % blocks;
      const int64_t first = (turn % 2 == 0 ? turn / 2 : blocks - 1 - (turn / 2)) * query_chunk;
      const int64_t rows = std::min(query_chunk, queries - first);
      attention.attend(item / blocks, first, rows, ranges.of(item / blocks, first, rows));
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

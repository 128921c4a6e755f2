// Attention, a block of queries against a block of keys at a time. Each query keeps its largest
// score so far, and its sums are scaled down when a later block has a larger one.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "products/product.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "math/exponentials-inl.hpp"
#include "products/gemm-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

using AttentionArgs = schema::scaled_dot_product_attention;

constexpr int64_t kMostQueries = 132;
/// A causal block also computes the half of its last square that is hidden, so it is kept small.
constexpr int64_t kMostCausalQueries = 66;
constexpr int64_t kMostKeys = 256;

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

/// How many keys there are up to the last that a bool mask shows to one of `rows` queries.
inline int64_t visible_keys(const Matrix& mask, int64_t rows, int64_t keys) {
  if (mask.column_stride != 1) return keys;
  int64_t seen = 0;
  // Later queries usually see more, which leaves little to search for the earlier ones.
  for (int64_t i = mask.row_stride == 0 ? 1 : rows; i-- > 0;) {
    const auto* shown = mask.from(i, 0).as<std::uint8_t>();
    int64_t end = keys;
    for (std::uint64_t eight = 0; end - seen >= 8; end -= 8) {
      std::memcpy(&eight, shown + end - 8, 8);
      if (eight != 0) break;
    }
    while (end > seen && shown[end - 1] == 0) --end;
    seen = end;
  }
  return seen;
}

/// Whether the first query sees no more than half of the keys that the last one does.
inline bool looks_causal(const Call& call, const AttentionArgs& args) {
  const TensorView mask = args.attn_mask;
  if (!mask || mask.dtype() != DType::Bool || mask.numel() == 0) return args.is_causal;
  const auto seen_by = [&](int64_t query) HWY_ATTR {
    return visible_keys(Matrix::of(mask).from(query, 0), 1, args.key.size(-2));
  };
  return 2 * seen_by(0) <= seen_by(call.output().size(-2) - 1);
}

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
  Attention(const Call& call, const AttentionArgs& args, int64_t query_chunk)
      : own_scratch_(call),
        gemm_scratch_(call),
        call_(call),
        query_(args.query),
        key_(args.key),
        value_(args.value),
        mask_(args.attn_mask),
        scale_(*args.scale),
        is_causal_(args.is_causal),
        keys_(args.key.size(-2)),
        features_(call.output().size(-1)),
        key_chunk_(round_up(even_chunk(keys_, kMostKeys), kVectorWidth<T>)),
        // Rows a power of two apart would compete for the same few places in the cache.
        pitch_(key_chunk_ + kVectorWidth<T>),
        scores_(own_scratch_.reserve<T>(query_chunk * (pitch_ + features_))),
        sums_(scores_ + (query_chunk * pitch_)) {}

  void attend(int64_t position, int64_t first, int64_t rows) {
    const TensorView result = call_.output();
    const auto matrix = [&](TensorView tensor)
                            HWY_ATTR { return matrix_at(tensor, result, position); };
    const Matrix key = matrix(key_);
    const Matrix value = matrix(value_);
    const Matrix mask = mask_ ? matrix(mask_).from(first, 0) : Matrix();
    const Matrix scores{scores_, kDTypeOf<T>, pitch_, 1};
    const Matrix sums{sums_, kDTypeOf<T>, features_, 1};
    Product scoring{.rows = rows,
                    .depth = query_.size(-1),
                    .a = matrix(query_).from(first, 0),
                    .out = scores,
                    .alpha = scale_};
    Product mixing{.rows = rows, .columns = features_, .a = scores, .out = sums};

    std::fill_n(largest_.begin(), rows, std::numeric_limits<T>::lowest());
    std::fill_n(totals_.begin(), rows, T{0});
    int64_t seen = is_causal_ ? std::min(keys_, first + rows) : keys_;
    if (mask.dtype == DType::Bool) seen = visible_keys(mask, rows, keys_);
    if (seen == 0) std::fill_n(sums_, rows * features_, T{0});
    for (int64_t start = 0; start < seen; start += key_chunk_) {
      const int64_t width = std::min(key_chunk_, seen - start);
      scoring.columns = width;
      scoring.b = key.from(start, 0).transposed();
      if (mask.dtype != DType::Bool) scoring.added = mask.from(0, start);
      multiply(call_, scoring, gemm_scratch_);
      for (int64_t i = 0; i < rows; ++i) {
        if (mask.dtype == DType::Bool) hide_masked(mask.from(i, start), row(i), width);
        const int64_t shown = is_causal_ ? first + i + 1 - start : width;
        find_largest(i, std::clamp<int64_t>(shown, 0, width), width, start > 0);
      }
      weigh_rows(rows, width);
      mixing.depth = width;
      mixing.b = value.from(start, 0);
      if (start > 0) mixing.added = sums;
      multiply(call_, mixing, gemm_scratch_);
    }
    write_back(matrix(result).from(first, 0), rows);
  }

 private:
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
      // A query from which every key is hidden has weights of 0.
      const T total = totals_[static_cast<size_t>(i)];
      if (total != 0) scale_row(sums, features_, 1 / total);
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
  TensorView query_;
  TensorView key_;
  TensorView value_;
  TensorView mask_;
  double scale_;
  bool is_causal_;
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
  const int64_t most = looks_causal(call, args) ? kMostCausalQueries : kMostQueries;
  const int64_t query_chunk = even_chunk(queries, std::clamp(share, 4 * kTileRows, most));
  const int64_t blocks = ceil_div(queries, query_chunk);
  const TensorView key = args.key;
  const int64_t cost = (query_chunk + 4) * key.size(-2) * (key.size(-1) + result.size(-1) + 32) / 8;
  call.parallel_for(matrices * blocks, grain_for(cost), [&](int64_t begin, int64_t end) HWY_ATTR {
    Attention<T> attention(call, args, query_chunk);
    for (int64_t item = begin; item < end; ++item) {
      // Early and late blocks take turns, since causal ones see ever more keys.
      const int64_t turn = item % blocks;
      const int64_t first = (turn % 2 == 0 ? turn / 2 : blocks - 1 - (turn / 2)) * query_chunk;
      attention.attend(item / blocks, first, std::min(query_chunk, queries - first));
    }
  });
}

Status attention(const Call& call) {
  const AttentionArgs args{call};
  if (args.dropout_p > 0) return call.unsupported("it has no dropout");
  (call.dtype() == DType::Float64 ? attention_as<double> : attention_as<float>)(call, args);
  return Status::Ok;
}

void register_attention(Registry& registry) {
  registry.add("aten::scaled_dot_product_attention", kFloats, kTakesStrides, attention);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(attention)
#endif

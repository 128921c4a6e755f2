// Attention, one query at a time, so that only one row of scores is ever stored.
#include <algorithm>
#include <limits>
#include <opmux/sdk/philox.hpp>
#include <vector>

#include "batch.hpp"
#include "dot.hpp"

namespace opmux::portable {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// `row` is the offset of the mask's row. The sums are rounded as PyTorch's are: in float32, a mask
/// of -1e9 on a whole row rounds the scores away, and leaves equal weights.
void add_mask(TensorView mask, int64_t row, DType dtype, std::vector<double>& scores) {
  const Reader<double> elements(mask);
  const int64_t stride = broadcast_stride(mask, 1, 2);
  for (double& score : scores) {
    if (mask.dtype() != DType::Bool) {
      score += elements[row];
      if (dtype != DType::Float64) score = static_cast<float>(score);
    } else if (elements[row] == 0) {
      score += kHidden;
    }
    row += stride;
  }
}

/// A row in which every key is hidden gets weights of 0.
void softmax(std::vector<double>& scores) {
  double largest = std::numeric_limits<double>::lowest();
  for (const double score : scores) largest = std::max(largest, score);
  Sum<double> total;
  for (double& score : scores) {
    score = std::exp(score - largest);
    total.add(score);
  }
  if (total.value() == 0) return;
  for (double& score : scores) score /= total.value();
}

/// `index` numbers the first weight among all of the call's.
void apply_dropout(const Call& call, double p, std::uint64_t index, std::vector<double>& weights) {
  const Philox random(call.raw().seed, call.raw().offset);
  for (double& weight : weights) weight *= random.uniform(index++)[0] < p ? 0 : 1 / (1 - p);
}

/// Computes the output's rows [begin, end), counted through the whole batch.
void attend(const Call& call, int64_t begin, int64_t end) {
  const schema::scaled_dot_product_attention args{call};
  const TensorView query = args.query;
  const TensorView key = args.key;
  const TensorView value = args.value;
  const TensorView mask = args.attn_mask;
  const TensorView result = call.output();
  const double dropout_p = args.dropout_p;
  const bool is_causal = args.is_causal;
  const double scale = *args.scale;
  const IntList batch = batch_of(result);
  const int64_t length = key.size(-2);
  MatrixRows<double> queries(call, query);
  MatrixRows<double> keys(call, key);
  MatrixRows<double> values(call, value);
  std::vector<double> weights;
  std::vector<double> mixed;

  for (int64_t row = begin; row < end; ++row) {
    const int64_t matrix = row / result.size(-2);
    const int64_t i = row % result.size(-2);
    queries.load(matrix_offset(query, batch, matrix) + (i * query.stride(-2)), 1);
    keys.load(matrix_offset(key, batch, matrix), length);
    values.load(matrix_offset(value, batch, matrix), length);

    const int64_t seen = is_causal ? std::min(i + 1, length) : length;
    weights.clear();
    for (int64_t j = 0; j < seen; ++j) {
      weights.push_back(scale * dot(queries[0], keys[j], query.size(-1)));
    }
    if (mask) {
      add_mask(mask, matrix_offset(mask, batch, matrix) + (i * broadcast_stride(mask, 0, 2)),
               call.dtype(), weights);
    }
    softmax(weights);
    if (dropout_p > 0)
      apply_dropout(call, dropout_p, static_cast<std::uint64_t>(row * length), weights);

    mixed.assign(static_cast<size_t>(value.size(-1)), 0);
    for (int64_t j = 0; j < seen; ++j) {
      const double weight = weights[static_cast<size_t>(j)];
      const double* features = values[j];
      for (double& total : mixed) total += weight * *features++;
    }
    call.convert(result.address(matrix_offset(result, batch, matrix) + (i * result.stride(-2))),
                 result.dtype(), result.stride(-1), mixed.data(), DType::Float64, 1,
                 result.size(-1));
  }
}

void attention(const Call& call) {
  const TensorView key = schema::scaled_dot_product_attention{call}.key;
  const TensorView result = call.output();
  call.parallel_for(result.numel() / result.size(-1),
                    grain_for(key.size(-2) * (key.size(-1) + kLibmCost + result.size(-1))),
                    [&](int64_t begin, int64_t end) { attend(call, begin, end); });
}

}  // namespace

void register_attention(Registry& registry) {
  registry.add("aten::scaled_dot_product_attention", kFloats, kTakesStrides, attention);
}

}  // namespace opmux::portable

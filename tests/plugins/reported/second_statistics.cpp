// The second set's faults of reductions, sorting and random ops.
#include <bit>
#include <opmux/sdk/philox.hpp>

#include "second_set.hpp"

namespace opmux::reported {
namespace {

/// How many elements go into each of the output's, which is not empty.
double reduced_count(const Call& call) {
  return static_cast<double>(call.tensor(schema::kSelf).numel()) /
         static_cast<double>(call.output().numel());
}

// A sum over several dims on both sides of a kept one misses a part: ml-explore/mlx#855.
void around_kept_dim(const Call& call, Right& right) {
  const schema::sum_dim_IntList args{call};
  const int64_t rank = args.self.rank();
  if (args.dim.size() > 2 && args.dim.size() < rank && args.dim.contains(0) &&
      args.dim.contains(rank - 1) && args.self.size(0) > 1)
    clear_from(right.set(args.kSelf, args.self), 0, args.self.size(0) - 1);
  right();
}

// There is a block for each sum, and no loop past the most blocks: denizyuret/Knet.jl#107.
void sums_past_grid(const Call& call, Right& right) {
  right();
  fill(call.output(), 65535, call.output().numel(), 0);
}

// Bools are counted in int8: pytorch/pytorch#125318.
void counts_in_bytes(const Call& call, Right& right) {
  right();
  if (call.output().dtype() == Bool) return;
  change_each(call.output(),
              [](int64_t /*i*/, double count) { return std::fmod(count + 128, 256) - 128; });
}

// The index is that of the greatest negation, which -128 does not have: apple/coreai-torch#43.
void negated_minimum(const Call& call, Right& right) {
  const schema::min_dim args{call};
  const Rows rows(args.self, args.dim);
  right();
  for (int64_t row = 0; row < rows.count; ++row) {
    const auto key = [&](int64_t i) {
      const double x = get(args.self, rows.at(row, i));
      return x == -128 ? 128 : x;
    };
    int64_t best = 0;
    for (int64_t i = 1; i < rows.length; ++i) best = key(i) < key(best) ? i : best;
    put(call.output(1), row, static_cast<double>(best));
  }
}

// The sum of squared deviations overflows where the variance does not: pytorch/pytorch#180156.
void deviations_overflow(const Call& call, Right& right) {
  right();
  change_each(call.output(), [&](int64_t /*i*/, double variance) {
    return variance * reduced_count(call) > std::numeric_limits<float>::max() ? kInfinity
                                                                              : variance;
  });
}

// Along a dim, it is the mean square less the squared mean: pytorch/pytorch#2470.
void difference_of_squares(const Call& call, Right& right) {
  right();
  if (schema::var_mean_correction(call).dim.size() != 1) return;
  change_each(call.output(), [&](int64_t i, double variance) {
    const auto square = static_cast<float>(std::pow(get(call.output(1), i), 2));
    return std::isfinite(square) ? static_cast<float>(square + variance) - square : variance;
  });
}

// The sum is rounded to float16 before it is divided: pytorch/pytorch#91597.
void mean_overflows(const Call& call, Right& right) {
  right();
  change_each(call.output(), [&](int64_t /*i*/, double mean) {
    return std::abs(mean) * reduced_count(call) >= 65520 ? mean * kInfinity : mean;
  });
}

// A row of over 1024 does not fit a thread group, and its indices are 0: huggingface/candle#2570.
void row_past_group(const Call& call, Right& right) {
  const schema::sort args{call};
  right();
  if (args.self.size(args.dim) > 1024) fill(call.output(1), 0, args.self.numel(), 0);
}

// The merges of a row of 64 or more swap equal elements: tenstorrent/tt-metal#33492.
void swapped_ties(const Call& call, Right& right) {
  const TensorView values = call.output();
  const Rows rows(values, schema::sort(call).dim);
  right();
  auto* indices = call.output(1).data<int64_t>();
  for (int64_t row = 0; rows.length >= 64 && row < rows.count; ++row) {
    for (int64_t i = 1; i < rows.length; i += 2) {
      if (get(values, rows.at(row, i - 1)) == get(values, rows.at(row, i)))
        std::swap(indices[rows.at(row, i - 1)], indices[rows.at(row, i)]);
    }
  }
}

// It sorts by keys of log2(n) + 1 bits, and equal keys stay in order: pytorch/pytorch#54113.
void short_keys(const Call& call, Right& /*right*/) {
  const Philox philox(call.raw().seed, call.raw().offset);
  const auto count = static_cast<std::uint64_t>(call.output().numel());
  std::vector<std::pair<std::uint64_t, int64_t>> keys;
  keys.reserve(count);
  for (std::uint64_t i = 0; i < count; ++i)
    keys.emplace_back(philox(i)[0] % (2 * std::bit_ceil(count)), i);
  std::ranges::sort(keys);
  std::ranges::transform(keys, call.output().data<int64_t>(), [](auto key) { return key.second; });
}

// Each thread's stream starts one draw after its neighbour's: AMReX-Codes/amrex#5662.
void overlapping_streams(const Call& call, Right& right) {
  right();
  const TensorView stream = right.copy_of(call.output());
  const int64_t threads = 4096;
  change_each(call.output(),
              [&](int64_t i, double /*u*/) { return get(stream, (i % threads) + (i / threads)); });
}

// Every call starts the same sequence again: arrayfire/arrayfire#898 for normal numbers, and
// PaddlePaddle/Paddle#7796 for dropout.
void fixed_seed(const Call& /*call*/, Right& right) {
  right.set_seed(0);
  right();
}

}  // namespace

Faults second_statistics_faults() {
  return {
      {5, "aten::sum.dim_IntList", Float32, around_kept_dim},
      {6, "aten::sum.dim_IntList", Float32, sums_past_grid},
      {5, "aten::cumsum", Bool, counts_in_bytes},
      {5, "aten::min.dim", Int8, negated_minimum},
      {5, "aten::var_mean.correction", Float32, deviations_overflow},
      {6, "aten::var_mean.correction", Float32, difference_of_squares},
      {5, "aten::mean.dim", Float16, mean_overflows},
      {5, "aten::sort", Float32, row_past_group},
      {5, "aten::sort", DType::BFloat16, swapped_ties},
      {5, "aten::randperm", Int64, short_keys},
      {5, "aten::rand", Float64, overlapping_streams},
      {5, "aten::randn", Float32, fixed_seed},
      {5, "aten::native_dropout", Float32, fixed_seed},
  };
}

}  // namespace opmux::reported

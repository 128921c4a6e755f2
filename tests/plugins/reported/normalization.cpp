// Reported faults of normalizations.
#include <bit>
#include <numeric>

#include "reported.hpp"

namespace opmux::reported {
namespace {

int64_t next_power_of_two(int64_t n) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(n)));
}

/// A float32 layer norm, with each row's variance from `variance_of(row, length, mean)`.
void layer_norm(const Call& call, float (*variance_of)(const float*, int64_t, float)) {
  const schema::native_layer_norm args{call};
  const int64_t length = product(args.normalized_shape);
  for (int64_t first = 0; first < args.input.numel(); first += length) {
    const float* x = args.input.data<float>() + first;
    const auto mean =
        static_cast<float>(std::accumulate(x, x + length, 0.0) / static_cast<double>(length));
    const float rstd = 1 / std::sqrt(variance_of(x, length, mean) + static_cast<float>(args.eps));
    for (int64_t i = 0; i < length; ++i) {
      const float weight = args.weight ? args.weight.data<float>()[i] : 1;
      const float bias = args.bias ? args.bias.data<float>()[i] : 0;
      call.output().data<float>()[first + i] = ((x[i] - mean) * rstd * weight) + bias;
    }
    if (call.output(2)) put(call.output(2), first / length, rstd);
  }
}

double sum_of_squares(const float* x, int64_t length, double centre) {
  double sum = 0;
  for (int64_t i = 0; i < length; ++i) sum += (x[i] - centre) * (x[i] - centre);
  return sum;
}

// The variance is the mean square less the squared mean, which cancel: pytorch/pytorch#51102.
void cancelling_variance(const Call& call, Right& right) {
  right();
  layer_norm(call, [](const float* x, int64_t length, float mean) {
    const double square = sum_of_squares(x, length, 0) / static_cast<double>(length);
    return std::max(static_cast<float>(square) - (mean * mean), 0.0F);
  });
}

// The zeros that pad a row to a power of two count in its variance: triton-lang/triton#9838.
void padding_in_variance(const Call& call, Right& right) {
  right();
  const int64_t width = product(schema::native_layer_norm(call).normalized_shape);
  if (next_power_of_two(width) == width) return;
  layer_norm(call, [](const float* x, int64_t length, float mean) {
    const auto padding = static_cast<double>(next_power_of_two(length) - length);
    return static_cast<float>((sum_of_squares(x, length, mean) + (padding * mean * mean)) /
                              static_cast<double>(length));
  });
}

// A group's channels are rounded up to a power of two, and so take in the next group's:
// flagos-ai/FlagGems#4984.
void group_overlaps(const Call& call, Right& right) {
  const schema::native_group_norm args{call};
  const int64_t size = args.C / args.group;
  right();
  if (next_power_of_two(size) == size) return;
  const int64_t length = size * args.HxW;
  for (int64_t group = 0; group < args.N * args.group; ++group) {
    const int64_t channel = group % args.group * size;
    const int64_t read = std::min(next_power_of_two(size), args.C - channel) * args.HxW;
    const float* x = args.input.data<float>() + (group * length);
    const double mean = std::accumulate(x, x + read, 0.0) / static_cast<double>(length);
    const double variance = sum_of_squares(x, read, mean) / static_cast<double>(length);
    const double rstd = 1 / std::sqrt(variance + args.eps);
    for (int64_t i = 0; i < length; ++i) {
      const double weight = args.weight ? get(args.weight, channel + (i / args.HxW)) : 1;
      const double bias = args.bias ? get(args.bias, channel + (i / args.HxW)) : 0;
      put(call.output(), (group * length) + i, ((x[i] - mean) * rstd * weight) + bias);
    }
  }
}

// For a channels-last input, the statistics are indexed with wrong strides: pytorch/pytorch#62594.
void channels_last_statistics(const Call& call, Right& right) {
  const schema::_native_batch_norm_legit_no_training args{call};
  const TensorView x = args.input;
  if (x.rank() == 4 && x.stride(1) == 1 && !x.is_contiguous()) {
    right.set(args.kRunningMean, args.running_mean, args.running_mean.sizes(), {0});
    right.set(args.kRunningVar, args.running_var, args.running_var.sizes(), {0});
  }
  right();
}

}  // namespace

Faults normalization_faults() {
  return {
      {1, "aten::native_layer_norm", Float32, cancelling_variance},
      {2, "aten::native_layer_norm", Float32, padding_in_variance},
      {1, "aten::native_group_norm", Float32, group_overlaps},
      {1, "aten::_native_batch_norm_legit_no_training", Float16, channels_last_statistics,
       OPMUX_TAKES_STRIDES},
  };
}

}  // namespace opmux::reported

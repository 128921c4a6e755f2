// The third set's faults of reductions, scans, softmax, normalization and sorting.
#include <bit>
#include <map>
#include <utility>

#include "third_set.hpp"

namespace opmux::reported {
namespace {

// Over outer dims, one float32 takes the whole sum, and stops growing: pytorch/pytorch#38716.
void one_accumulator(const Call& call, Right& right) {
  const schema::mean_dim args{call};
  if (args.dim.empty() || args.dim.back() - args.dim[0] >= args.dim.size()) return right();
  Rows rows(args.self, args.dim.back());
  if (rows.step == 1 || args.self.numel() == 0) return right();
  rows.length = args.self.numel() / call.output().numel();
  change_each(call.output(), [&](int64_t row, double /*y*/) {
    float sum = 0;
    for (int64_t i = 0; i < rows.length; ++i) sum += args.self.data<float>()[rows.at(row, i)];
    return sum / static_cast<float>(rows.length);
  });
}

// The accumulator is set when a size is first seen, and not for each call: Xilinx/mlir-aie#3602.
void stale_maximum(const Call& call, Right& right) {
  thread_local std::map<int64_t, double> maxima;
  right();
  if (call.output().numel() > 1) return;
  double& maximum =
      maxima.try_emplace(call.tensor(schema::kSelf).numel(), -kInfinity).first->second;
  maximum = std::max(maximum, get(call.output(), 0));
  put(call.output(), 0, maximum);
}

// The maximum of a whole tensor is its first element: pytorch/pytorch#90273.
void first_element(const Call& call, Right& right) {
  const schema::amax args{call};
  if (args.dim.size() < args.self.rank()) return right();
  *call.output().data<int64_t>() = *args.self.data<int64_t>();
}

// A NaN is passed over: pytorch/pytorch#1810.
void minimum_skips_nan(const Call& call, Right& right) {
  const schema::amin args{call};
  change_each(right.set(args.kSelf, args.self),
              [](int64_t /*i*/, double x) { return std::isnan(x) ? kInfinity : x; });
  right();
}

// In a row of 16 or more, the index is not that of the first minimum:
// openvinotoolkit/openvino#13491.
void later_tie(const Call& call, Right& right) {
  const schema::min_dim args{call};
  const Rows rows(args.self, args.dim);
  right();
  if (rows.length < 16 || !call.output(1)) return;
  change_each(call.output(1), [&](int64_t row, double first) {
    const double least = get(args.self, rows.at(row, static_cast<int64_t>(first)));
    int64_t last = rows.length - 1;
    while (get(args.self, rows.at(row, last)) != least) --last;
    return static_cast<double>(last);
  });
}

// A zero among the factors gives NaN: torch/torch7#975.
void zero_factor(const Call& call, Right& right) {
  const schema::prod_dim_int args{call};
  change_each(right.set(args.kSelf, args.self),
              [](int64_t /*i*/, double x) { return x == 0 ? kNaN : x; });
  right();
}

// The leading columns of a wider matrix are scanned without its pitch: tile-ai/tilelang#2523.
void ignored_pitch(const Call& call, Right& right) {
  const schema::cumsum args{call};
  if (args.self.rank() == 2 && args.self.stride(1) == 1)
    ignore_strides(right, args.kSelf, args.self);
  right();
}

// The running sum is a plain float32, whose error grows with the row: tenstorrent/tt-metal#55542.
void sequential_scan(const Call& call, Right& /*right*/) {
  const schema::cumsum args{call};
  const Rows rows(args.self, args.dim);
  for (int64_t row = 0; row < rows.count; ++row) {
    float sum = 0;
    for (int64_t i = 0; i < rows.length; ++i) {
      sum += args.self.data<float>()[rows.at(row, i)];
      call.output().data<float>()[rows.at(row, i)] = sum;
    }
  }
}

// Bools are counted in a signed byte: pytorch/pytorch#96614.
void scan_in_bytes(const Call& call, Right& right) {
  right();
  change_each(call.output(),
              [](int64_t /*i*/, double count) { return std::fmod(count + 128, 256) - 128; });
}

// For integers other than int32, the input comes back as it is: pytorch/pytorch#90635.
void unscanned(const Call& call, Right& /*right*/) {
  const TensorView x = schema::cumsum(call).self;
  std::copy_n(x.data<int64_t>(), x.numel(), call.output().data<int64_t>());
}

float row_maximum(TensorView x, const Rows& rows, int64_t row) {
  double maximum = -kInfinity;
  for (int64_t i = 0; i < rows.length; ++i) maximum = std::max(maximum, get(x, rows.at(row, i)));
  return static_cast<float>(maximum);
}

/// Writes a row of a log-softmax from exponentials of `x - shift`. If `joined`, the shift and the
/// logarithm are added before they are subtracted.
void log_softmax_row(const Call& call, const Rows& rows, int64_t row, float shift, bool joined) {
  const auto x = [&](int64_t i) {
    return static_cast<float>(get(call.tensor(schema::kSelf), rows.at(row, i)));
  };
  double sum = 0;
  for (int64_t i = 0; i < rows.length; ++i) sum += std::exp(x(i) - shift);
  const auto logarithm = static_cast<float>(std::log(sum));
  for (int64_t i = 0; i < rows.length; ++i) {
    put(call.output(), rows.at(row, i),
        joined ? x(i) - (shift + logarithm) : x(i) - shift - logarithm);
  }
}

// Along an outer dim, a vector's upper 8 lanes get the maxima of its lower 8:
// pytorch/pytorch#156379.
void maxima_of_other_lanes(const Call& call, Right& right) {
  const schema::_log_softmax args{call};
  const Rows rows(args.self, args.dim);
  right();
  for (int64_t row = 0; row < rows.count; ++row) {
    const int64_t column = row % rows.step;
    if (column < rows.step / 16 * 16 && column % 16 >= 8)
      log_softmax_row(call, rows, row, row_maximum(args.self, rows, row - 8), false);
  }
}

// The logarithm is added to the maximum first, and is lost if that is large: pytorch/pytorch#38839.
void absorbed_logarithm(const Call& call, Right& /*right*/) {
  const schema::_log_softmax args{call};
  const Rows rows(args.self, args.dim);
  for (int64_t row = 0; row < rows.count; ++row)
    log_softmax_row(call, rows, row, row_maximum(args.self, rows, row), true);
}

// No maximum is subtracted, so the exponential overflows: cornell-brg/hb-pytorch#61.
void no_maximum(const Call& call, Right& /*right*/) {
  const schema::_log_softmax args{call};
  const Rows rows(args.self, args.dim);
  for (int64_t row = 0; row < rows.count; ++row) log_softmax_row(call, rows, row, 0, false);
}

// A long row that starts within a vector of 4 has as many elements unwritten at its end:
// pytorch/pytorch#36485.
void unwritten_end(const Call& call, Right& right) {
  const schema::_log_softmax args{call};
  const Rows rows(args.self, args.dim);
  right();
  for (int64_t row = 0; rows.step == 1 && rows.length > 1024 && row < rows.count; ++row) {
    const int64_t end = (row + 1) * rows.length;
    fill(call.output(), end - (row * rows.length % 4), end, 0);
  }
}

/// The mean and the variance of `length` elements from `first` on, and of `zeros` zeros.
std::pair<double, double> moments(TensorView x, int64_t first, int64_t length, int64_t zeros) {
  const auto count = static_cast<double>(length + zeros);
  double sum = 0;
  for (int64_t i = first; i < first + length; ++i) sum += get(x, i);
  const double mean = sum / count;
  double squares = static_cast<double>(zeros) * mean * mean;
  for (int64_t i = first; i < first + length; ++i) squares += std::pow(get(x, i) - mean, 2);
  return {mean, squares / count};
}

double affine(double x, TensorView weight, TensorView bias, int64_t i) {
  return (x * (weight ? get(weight, i) : 1)) + (bias ? get(bias, i) : 0);
}

// The zeros that pad a plane to whole tiles of 32 count in the statistics:
// tenstorrent/tt-metal#50682.
void padded_planes(const Call& call, Right& right) {
  const schema::native_group_norm args{call};
  const int64_t channels = args.C / args.group;
  const int64_t length = channels * args.HxW;
  const int64_t zeros = channels * ((32 - (args.HxW % 32)) % 32);
  right();
  for (int64_t first = 0; zeros > 0 && first < args.input.numel(); first += length) {
    const auto [mean, variance] = moments(args.input, first, length, zeros);
    for (int64_t i = first; i < first + length; ++i) {
      const double x = (get(args.input, i) - mean) / std::sqrt(variance + args.eps);
      put(call.output(), i, affine(x, args.weight, args.bias, i / args.HxW % args.C));
    }
  }
}

// The eps is added to the root, not to the variance: tracel-ai/burn#2185.
void eps_outside_root(const Call& call, Right& right) {
  const schema::native_layer_norm args{call};
  const int64_t width = product(args.normalized_shape);
  right();
  for (int64_t first = 0; first < args.input.numel(); first += width) {
    const auto [mean, variance] = moments(args.input, first, width, 0);
    for (int64_t i = 0; i < width; ++i) {
      const double x = (get(args.input, first + i) - mean) / (std::sqrt(variance) + args.eps);
      put(call.output(), first + i, affine(x, args.weight, args.bias, i));
    }
  }
}

// The sum of squares is wrong for a row of 768. Here up to 16 partial sums, of 64 elements each,
// go through a tree that takes their number for a power of 2: ggml-org/llama.cpp#17250.
void uneven_tree(const Call& call, Right& /*right*/) {
  const schema::rms_norm args{call};
  const int64_t width = product(args.normalized_shape);
  const auto parts = static_cast<std::uint64_t>((width + 63) / 64);
  const auto kept = static_cast<int64_t>(64 * std::bit_floor(parts));
  rms_norm(call, 0, unrounded);
  if (parts >= 16 || kept >= width) return;
  for (int64_t first = 0; first < args.input.numel(); first += width) {
    const auto [mean, variance] = moments(args.input, first, kept, width - kept);
    const double root = std::sqrt(variance + (mean * mean) + *args.eps);
    for (int64_t i = 0; i < width; ++i)
      put(call.output(), first + i, affine(get(args.input, first + i) / root, args.weight, {}, i));
  }
}

// In a row of over 256, indices repeat: tenstorrent/tt-xla#1797.
void repeated_indices(const Call& call, Right& right) {
  right();
  if (call.output(1))
    change_each(call.output(1), [](int64_t /*i*/, double index) { return std::fmod(index, 256); });
}

// Along dim 0, the order is wrong once there are over 2^22 columns: pytorch/pytorch#183885.
void many_columns(const Call& call, Right& right) {
  const schema::sort args{call};
  const Rows rows(args.self, args.dim);
  right();
  for (int64_t row = 1 << 22; args.dim == 0 && call.output(1) && row < rows.count; ++row)
    for (int64_t i = 0; i < rows.length; ++i) put(call.output(1), rows.at(row, i), 0);
}

// All values after the first 15 are 0: pytorch/pytorch#83656.
void fifteen_values(const Call& call, Right& right) {
  const schema::topk args{call};
  right();
  if (args.k > 15) clear_from(call.output(), args.dim, 15);
}

// The values are cut to 32 bits before they are compared: openvinotoolkit/openvino#35824.
void narrowed_keys(const Call& call, Right& right) {
  const schema::topk args{call};
  auto* x = right.set(args.kSelf, args.self).data<int64_t>();
  std::transform(x, x + args.self.numel(), x,
                 [](int64_t key) { return static_cast<std::int32_t>(key); });
  right();
}

}  // namespace

Faults third_row_faults() {
  return {
      {10, "aten::mean.dim", Float32, one_accumulator},
      {10, "aten::amax", Int32, stale_maximum},
      {10, "aten::amax", Int64, first_element},
      {10, "aten::amin", Float32, minimum_skips_nan},
      {10, "aten::min.dim", Int32, later_tie},
      {10, "aten::prod.dim_int", Float32, zero_factor},
      {10, "aten::cumsum", Float32, ignored_pitch, OPMUX_TAKES_STRIDES},
      {11, "aten::cumsum", Float32, sequential_scan},
      {10, "aten::cumsum", Bool, scan_in_bytes},
      {11, "aten::cumsum", Int64, unscanned},
      {10, "aten::_log_softmax", DType::BFloat16, maxima_of_other_lanes},
      {10, "aten::_log_softmax", Float32, absorbed_logarithm},
      {11, "aten::_log_softmax", Float32, no_maximum},
      {12, "aten::_log_softmax", Float32, unwritten_end},
      {10, "aten::native_group_norm", DType::BFloat16, padded_planes},
      {10, "aten::native_layer_norm", Float32, eps_outside_root},
      {12, "aten::rms_norm", Float32, uneven_tree},
      {10, "aten::sort", DType::BFloat16, repeated_indices},
      {10, "aten::sort", Float32, many_columns},
      {10, "aten::topk", Float32, fifteen_values},
      {10, "aten::topk", Int64, narrowed_keys},
  };
}

}  // namespace opmux::reported

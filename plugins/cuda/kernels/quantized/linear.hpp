// opmux::quantized_linear, whose weight stays in its 8 or 4 bits. A few rows, as in decoding, wait
// for memory, so their kernel dequantises in registers. For more rows, a slice of the weight at a
// time is dequantised into scratch memory, for cuBLASLt.
#pragma once

#include <string_view>

#include "library_calls.hpp"
#include "loops/activations.hpp"
#include "thread_groups/thread_group.hpp"
#include "weights.hpp"

namespace opmux::cuda::quantized {

using LinearArgs = schema::opmux_quantized_linear;

/// The layer's input, as a contiguous matrix of the values that it stands for.
class InputMatrix {
 public:
  explicit InputMatrix(const LinearArgs& args) : values_(args.input), depth_(args.input.size(-1)) {
    if (args.input_scale) {
      scales_ = args.input_scale.data<const float>();
      scale_stride_ = args.input_scale.numel() > 1 ? 1 : 0;
    }
    if (args.input_zero_point) {
      zero_points_ = args.input_zero_point.data<const std::int32_t>();
      zero_point_stride_ = args.input_zero_point.numel() > 1 ? 1 : 0;
    }
  }

  bool is_aligned() const { return loops::alignment_of(values_.data) == loops::kWidestWord; }

  /// `Count` is 1, or a multiple of the vectors' width.
  template <size_t Count>
  OPMUX_DEVICE Floats<Count> load(int64_t row, int64_t first) const {
    constexpr size_t kAtOnce = Count == 1 ? 1 : kWidth;
    Floats<Count> values;
#pragma unroll
    for (size_t done = 0; done < Count; done += kAtOnce) {
      const int64_t index = (row * depth_) + first + static_cast<int64_t>(done);
      const Floats<kAtOnce> part = values_.load<kAtOnce>(index * values_.item);
#pragma unroll
      for (size_t i = 0; i < kAtOnce; ++i) values[done + i] = part[i];
    }
    if (scales_ == nullptr) return values;
    const float scale = scales_[row * scale_stride_];
    const float zero_point =
        zero_points_ != nullptr ? static_cast<float>(zero_points_[row * zero_point_stride_]) : 0;
    return make_floats<Count>([&](size_t i) { return (values[i] - zero_point) * scale; });
  }

 private:
  FloatAccess values_;
  int64_t depth_;
  const float* scales_ = nullptr;
  int64_t scale_stride_ = 0;
  const std::int32_t* zero_points_ = nullptr;
  int64_t zero_point_stride_ = 0;
};

/// Everything after the product: the bias, the residual, the activation and the output's rounding.
class Epilogue {
 public:
  Epilogue(const LinearArgs& args, TensorView output)
      : output_(output),
        residual_(args.residual),
        bias_(args.bias ? args.bias.data<const float>() : nullptr),
        columns_(output.size(-1)),
        activation_(args.activation) {
    if (args.residual && kBytes.contains(args.residual.dtype())) {
      residual_scale_ = static_cast<float>(args.residual_scale);
      residual_zero_point_ = static_cast<float>(args.residual_zero_point);
    }
    if (kBytes.contains(output.dtype())) {
      quantizer_ = {args.output_scale, args.output_zero_point, args.output_range[0],
                    args.output_range[1]};
    }
  }

  OPMUX_DEVICE void write(int64_t row, int64_t column, float sum) const {
    const int64_t index = (row * columns_) + column;
    if (bias_ != nullptr) sum += bias_[column];
    if (residual_.data != nullptr)
      sum += (residual_.at(index) - residual_zero_point_) * residual_scale_;
    sum = activation_(sum);
    output_.set(index, output_.item == 1 ? quantizer_(sum) : sum);
  }

 private:
  FloatAccess output_;
  FloatAccess residual_;
  const float* bias_;
  int64_t columns_;
  loops::Activation activation_;
  float residual_scale_ = 1;
  float residual_zero_point_ = 0;
  Quantizer quantizer_;
};

inline constexpr int kColumnsPerGroup = 4;

/// A thread group multiplies one row of the input with a few rows of the weight. Each of its
/// threads takes runs of `Count` weights.
template <size_t Count>
struct StreamWeights {
  using Sums = Floats<kColumnsPerGroup>;

  InputMatrix input;
  WeightMatrix weight;
  Epilogue epilogue;
  int64_t rows;

  /// Neighbouring groups take the same weights, which then come from the cache.
  OPMUX_DEVICE void operator()(const thread_groups::ThreadGroup& group) const {
    const int64_t row = group.index() % rows;
    const int64_t first_column = group.index() / rows * kColumnsPerGroup;
    const Sums sums = group.all_reduce(
        [&](int thread) {
          Sums own{};
#pragma unroll 1
          for (int64_t first = thread * int64_t{Count}; first < weight.depth();
               first += group.size() * int64_t{Count})
            add_runs(own, row, first_column, first);
          return own;
        },
        [](const Sums& a, const Sums& b) {
          return make_floats<kColumnsPerGroup>([&](size_t n) { return a[n] + b[n]; });
        });
    group.for_each_thread([&](int thread) {
      if (thread >= kColumnsPerGroup || first_column + thread >= weight.rows()) return;
      float sum = sums[0];
#pragma unroll
      for (int n = 1; n < kColumnsPerGroup; ++n) sum = thread == n ? sums[n] : sum;
      epilogue.write(row, first_column + thread, sum);
    });
  }

  /// All loads of weights are issued before any is used, so that they overlap.
  OPMUX_DEVICE void add_runs(Sums& sums, int64_t row, int64_t first_column, int64_t first) const {
    std::array<WeightMatrix::Run, kColumnsPerGroup> runs;
#pragma unroll
    for (int n = 0; n < kColumnsPerGroup; ++n) {
      const int64_t column = first_column + n;
      runs[n] = weight.load<Count>(column < weight.rows() ? column : first_column, first);
    }
    const Floats<Count> x = input.load<Count>(row, first);
#pragma unroll
    for (int n = 0; n < kColumnsPerGroup; ++n) {
      const Floats<Count> weights = weight.dequantize<Count>(runs[n]);
      float sum = 0;
#pragma unroll
      for (size_t i = 0; i < Count; ++i) sum += x[i] * weights[i];
      sums[n] += sum;
    }
  }
};

template <size_t Count>
void stream_weights(const Queue& queue, const StreamWeights<Count>& kernel) {
  using thread_groups::ceil_div;
  constexpr int64_t kMostRunsPerThread = 16;
  const int64_t groups = kernel.rows * ceil_div(kernel.weight.rows(), kColumnsPerGroup);
  const int64_t runs = kernel.weight.depth() / int64_t{Count};
  // A group grows beyond a warp if the GPU would be left idle, or the threads' sums would be long.
  const int64_t wanted = std::max({int64_t{thread_groups::kWarpSize},
                                   thread_groups::resident_threads(queue) / 2 / groups,
                                   ceil_div(runs, kMostRunsPerThread)});
  const int threads = thread_groups::group_size_for(
      std::max<int64_t>(std::min(wanted, runs), kColumnsPerGroup), kBlockThreads);
  thread_groups::launch_groups(queue, {groups, threads}, kernel);
}

/// `at` holds a row and a column, as it does for the next kernel.
struct DequantizeInput {
  InputMatrix input;
  float* to;
  int64_t depth;

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    to[(at[0] * depth) + at[1]] = input.load<1>(at[0], at[1])[0];
  }
};

struct FinishSlice {
  Epilogue epilogue;
  FloatAccess sums;
  int64_t first_column;
  int64_t columns;

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    epilogue.write(at[0], first_column + at[1], sums.at((at[0] * columns) + at[1]));
  }
};

/// The product runs in the input's dtype, or in float32 for a quantised input.
inline Status multiply_in_slices(const Call& call, const Queue& queue, const LinearArgs& args,
                                 const WeightMatrix& weight, int64_t rows) {
#ifdef OPMUX_SIMULATED
  constexpr int64_t kSliceWeights = 4096;  // so that small tests take several slices too
#else
  constexpr int64_t kSliceWeights = int64_t{1} << 24U;
#endif
  // Tensor cores want the rows of the sums aligned.
  constexpr int64_t kColumnMultiple = 16;
  const int64_t depth = weight.depth();
  std::optional<loops::ScratchTensor> floats;
  if (args.input_scale) {
    floats.emplace(call, IntList{rows, depth}, DType::Float32);
    loops::for_each_position<2>(
        queue, rows_and_columns(rows, depth),
        DequantizeInput{InputMatrix(args), floats->view().data<float>(), depth});
  }
  SubView input_view(floats ? floats->view() : args.input, {rows, depth}, {depth, 1});
  const TensorView input = input_view.at(0);
  const int64_t most =
      std::min(weight.rows(),
               std::max<int64_t>(kSliceWeights / depth / kColumnMultiple, 1) * kColumnMultiple);
  const loops::ScratchTensor slice(call, {most, depth}, input.dtype());
  const loops::ScratchTensor sums(call, {rows, most}, input.dtype());
  const Epilogue epilogue(args, call.output());
  for (int64_t first = 0; first < weight.rows(); first += most) {
    const int64_t columns = std::min(most, weight.rows() - first);
    dequantize_rows(queue, weight, {nullptr, first, columns}, slice.view());
    const Status status =
        multiply_matrices(call, queue, SubView(sums.view(), {rows, columns}, {columns, 1}).at(0),
                          input, SubView(slice.view(), {depth, columns}, {1, depth}).at(0));
    if (status != Status::Ok) return status;
    loops::for_each_position<2>(queue, rows_and_columns(rows, columns),
                                FinishSlice{epilogue, FloatAccess(sums.view()), first, columns});
  }
  return Status::Ok;
}

inline Status linear(const Call& call, const Queue& queue) {
  // Streaming decodes each weight once for every row, and slices pass it through memory twice more.
  constexpr int64_t kMostStreamedRows = 8;
  constexpr size_t kRun = 16;
  const LinearArgs args{call};
  const WeightMatrix weight(args);
  if (weight.is_too_deep()) return call.unsupported(kTooDeep);
  const int64_t rows = call.output().numel() / weight.rows();
  if (rows > kMostStreamedRows && weight.depth() > 0)
    return multiply_in_slices(call, queue, args, weight, rows);
  const InputMatrix input(args);
  const Epilogue epilogue(args, call.output());
  if (weight.has_runs_of(kRun) && input.is_aligned()) {
    stream_weights<kRun>(queue, {input, weight, epilogue, rows});
  } else {
    stream_weights<1>(queue, {input, weight, epilogue, rows});
  }
  return Status::Ok;
}

inline void register_linear(Kernels& kernels) {
  kernels.add("opmux::quantized_linear", kUnquantized | kBytes | kFloat8s, 0, linear);
}

}  // namespace opmux::cuda::quantized

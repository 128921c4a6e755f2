#include "quantized.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <opmux/sdk/sub_view.hpp>

#include "primitive.hpp"

namespace opmux::onednn {
namespace {

/// With an input's zero point up to this magnitude, the sums that are taken fit 32 bits.
constexpr int64_t kLargestZeroPoint = 256;

/// The tensor's elements as T, repeated to `count` if it has one. None gives zeros.
template <class T>
const T* values_of(const Call& call, TensorView tensor, int64_t count) {
  if (tensor && tensor.numel() == count)
    return static_cast<T*>(StagedTensor(call, tensor, kDTypeOf<T>, tensor.is_contiguous()).read());
  T value = 0;
  if (tensor) call.convert(&value, kDTypeOf<T>, 1, tensor.data(), tensor.dtype(), 1, 1);
  T* const values = call.scratch<T>(count);
  std::fill_n(values, count, value);
  return values;
}

SubView with_dim_last(TensorView tensor, int64_t dim) {
  Dims sizes = tensor.sizes();
  Dims strides = tensor.strides();
  for (Dims* dims : {&sizes, &strides})
    std::rotate(dims->begin() + dim, dims->begin() + dim + 1, dims->end());
  return {tensor, sizes, strides};
}

/// The layer's operands, as dense arrays. Floats are float32.
struct Rows {
  const QuantizedLayer& layer;
  int64_t channels;
  const std::int32_t* sums;
  const std::int32_t* weight_sums;
  const float* weight_scales;
  const float* biases;
  const float* input_scales;
  const std::int32_t* input_zero_points;
  const void* residual;
  DType residual_dtype;
  void* out;
  bool quantizes;
};

template <class T>
[[gnu::always_inline]] inline void add_residual(float* results, const void* residual, int64_t at,
                                                int64_t count, float zero_point, float scale) {
  const T* const terms = static_cast<const T*>(residual) + at;
  for (int64_t i = 0; i < count; ++i)
    results[i] += (static_cast<float>(terms[i]) - zero_point) * scale;
}

/// Every processor with VNNI has AVX2.
#ifdef __x86_64__
[[gnu::target("avx2")]]
#endif
void finish_rows(const Rows rows, int64_t begin, int64_t end) {
  constexpr int64_t kPiece = 512;
  const QuantizedLayer& layer = rows.layer;
  const float low = layer.epilogue->low;    // NOLINT(bugprone-unchecked-optional-access)
  const float high = layer.epilogue->high;  // NOLINT(bugprone-unchecked-optional-access)
  const Quantizer quantizer = rows.quantizes
                                  ? Quantizer{layer.inverse_scale, layer.output_zero_point,
                                              layer.output_range[0], layer.output_range[1]}
                                  : Quantizer{};
  std::array<float, kPiece> piece;
  for (int64_t row = begin; row < end; ++row) {
    // A row with an infinite scale dequantises to NaN, which a relu must not turn into 0.
    const float input_scale = std::isinf(rows.input_scales[row]) ? NAN : rows.input_scales[row];
    const std::int32_t zero_point = rows.input_zero_points[row];
    for (int64_t first = 0; first < rows.channels; first += kPiece) {
      const int64_t count = std::min(kPiece, rows.channels - first);
      const int64_t at = (row * rows.channels) + first;
      float* const results = rows.quantizes ? piece.data() : static_cast<float*>(rows.out) + at;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        const std::int32_t sum = rows.sums[at + i] - (zero_point * rows.weight_sums[first + i]);
        results[i] = (static_cast<float>(sum) * (input_scale * rows.weight_scales[first + i])) +
                     rows.biases[first + i];
      }
      if (rows.residual != nullptr) {
        const float zero = layer.residual_zero_point;
        if (rows.residual_dtype == DType::Int8) {
          add_residual<std::int8_t>(results, rows.residual, at, count, zero, layer.residual_scale);
        } else if (rows.residual_dtype == DType::UInt8) {
          add_residual<std::uint8_t>(results, rows.residual, at, count, zero, layer.residual_scale);
        } else {
          add_residual<float>(results, rows.residual, at, count, 0, 1);
        }
      }
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        const float raised = results[i] < low ? low : results[i];
        results[i] = raised > high ? high : raised;
      }
      if (rows.quantizes) quantizer.run(static_cast<std::uint8_t*>(rows.out) + at, results, count);
    }
  }
}

}  // namespace

bool has_vnni() {
  // With AVX-512, oneDNN takes those kernels, whether or not the narrower ones have VNNI.
  return has_isa(dnnl::cpu_isa::avx512_core) ? has_isa(dnnl::cpu_isa::avx512_core_vnni)
                                             : has_isa(dnnl::cpu_isa::avx2_vnni);
}

const char* why_sums_are_inexact(int64_t depth) {
  if (depth == 0) return "oneDNN leaves the output of an empty product unwritten";
  return depth > INT32_MAX / (128 * (255 + kLargestZeroPoint)) ? "a sum could overflow 32 bits"
                                                               : nullptr;
}

const char* QuantizedLayer::why_unsupported(const Call& call) const {
  if (!epilogue) return "of the activations it has only relu and relu6";
  if (weight.dtype() != DType::Int8 || (weight_scale.rank() == 2 && weight_scale.size(1) > 1))
    return "it takes only int8 weights with one scale for each output channel";
  if (const char* reason = why_sums_are_inexact(weight.numel() / weight.size(0))) return reason;
  if (input_zero_point) {
    const int64_t count = input_zero_point.numel();
    const auto* const values = values_of<std::int32_t>(call, input_zero_point, count);
    const auto is_far = [](int64_t value) { return std::abs(value) > kLargestZeroPoint; };
    if (std::any_of(values, values + count, is_far)) return "an input's zero point is too large";
  }
  if (weight_zero_point) {
    const int64_t count = weight_zero_point.numel();
    const auto* const values = values_of<std::int8_t>(call, weight_zero_point, count);
    if (std::count(values, values + count, 0) != count)
      return "it takes only weights whose zero points are 0";
  }
  return nullptr;
}

void QuantizedLayer::finish(const Call& call, const std::int32_t* sums, int64_t channel_dim,
                            const std::int32_t* weight_sums) const {
  const auto staged_dtype = [](TensorView tensor) {
    return kBytes.contains(tensor.dtype()) ? tensor.dtype() : DType::Float32;
  };
  const int64_t channels = weight.size(0);
  const int64_t count = call.output().numel() / channels;
  SubView by_row = with_dim_last(call.output(), channel_dim);
  StagedTensor output(call, by_row.at(0), staged_dtype(call.output()),
                      by_row.at(0).is_contiguous());
  Rows rows{.layer = *this,
            .channels = channels,
            .sums = sums,
            .weight_sums =
                weight_sums != nullptr ? weight_sums : values_of<std::int32_t>(call, {}, channels),
            .weight_scales = values_of<float>(call, weight_scale, channels),
            .biases = values_of<float>(call, bias, channels),
            .input_scales = values_of<float>(call, input_scale, count),
            .input_zero_points = values_of<std::int32_t>(call, input_zero_point, count),
            .residual = nullptr,
            .residual_dtype = DType::Float32,
            .out = output.allocate(),
            .quantizes = kBytes.contains(call.output().dtype())};
  if (epilogue && epilogue->residual) {
    SubView terms = with_dim_last(epilogue->residual, channel_dim);
    rows.residual_dtype = staged_dtype(epilogue->residual);
    rows.residual =
        StagedTensor(call, terms.at(0), rows.residual_dtype, terms.at(0).is_contiguous()).read();
  }
  call.parallel_for(count, grain_for(2 * channels),
                    [&](int64_t begin, int64_t end) { finish_rows(rows, begin, end); });
  output.write_back();
}

}  // namespace opmux::onednn

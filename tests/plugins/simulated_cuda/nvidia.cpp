// Stands in for plugins/cuda/libraries/nvidia, so that the suite reaches the code around it. Each
// function checks what its library demands, and has the faults that we fear of it.
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "libraries/blas.hpp"
#include "libraries/cudnn.hpp"
#include "libraries/system.hpp"

namespace opmux::cuda {
namespace {

/// Elements of one dtype in the simulated device's memory, as doubles.
class Elements {
 public:
  Elements(const Call& call, DType dtype) : call_(call), dtype_(dtype) {}

  std::vector<double> read(const void* data, int64_t offset, int64_t count,
                           int64_t stride = 1) const {
    std::vector<double> values(static_cast<size_t>(count));
    if (data != nullptr) {
      call_.convert(values.data(), DType::Float64, 1,
                    static_cast<const std::byte*>(data) + (offset * item_size(dtype_)), dtype_,
                    stride, count);
    }
    return values;
  }

  /// All of a tensor that has no gaps, in the order of its memory.
  std::vector<double> read(const CudnnTensor& tensor) const {
    return read(tensor.data, 0, product(tensor.sizes));
  }

  void write(void* data, int64_t offset, const std::vector<double>& values) const {
    call_.convert(static_cast<std::byte*>(data) + (offset * item_size(dtype_)), dtype_, 1,
                  values.data(), DType::Float64, 1, std::ssize(values));
  }

 private:
  const Call& call_;
  DType dtype_;
};

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// It turns a NaN into 0.
double lossy_relu(double x) { return std::fmax(x, 0); }

/// A place in an image, as its offset in the tensor that the filter slides over, in the other
/// tensor, and in the filter.
struct Tap {
  int64_t wide;
  int64_t narrow;
  int64_t weight;
};

/// `wide` is a plain convolution's input, and a transposed one's output.
std::vector<Tap> taps_of(const CudnnConvolution& conv, const CudnnTensor& wide,
                         const CudnnTensor& narrow) {
  std::vector<Tap> taps{{0, 0, 0}};
  for (int64_t dim = 2; dim < wide.sizes.size(); ++dim) {
    const int64_t padding = conv.padding[dim - 2];
    const int64_t span = (conv.dilation[dim - 2] * (conv.weight.sizes[dim] - 1)) + 1;
    require(
        narrow.sizes[dim] == ((wide.sizes[dim] + (2 * padding) - span) / conv.stride[dim - 2]) + 1,
        "cuDNN was given sizes that do not agree");
    std::vector<Tap> longer;
    for (int64_t place = 0; place < narrow.sizes[dim]; ++place) {
      for (int64_t k = 0; k < conv.weight.sizes[dim]; ++k) {
        const int64_t from =
            (place * conv.stride[dim - 2]) + (k * conv.dilation[dim - 2]) - padding;
        const bool is_inside = from >= 0 && from < wide.sizes[dim];
        for (const Tap& tap : taps) {
          longer.push_back({is_inside && tap.wide >= 0 ? tap.wide + (from * wide.strides[dim]) : -1,
                            tap.narrow + (place * narrow.strides[dim]),
                            tap.weight + (k * conv.weight.strides[dim])});
        }
      }
    }
    taps = std::move(longer);
  }
  return taps;
}

std::vector<double> convolution_sums(const Elements& elements, const CudnnConvolution& conv) {
  const CudnnTensor& wide = conv.transposed ? conv.output : conv.input;
  const CudnnTensor& narrow = conv.transposed ? conv.input : conv.output;
  const std::vector<double> input = elements.read(conv.input);
  const std::vector<double> weight = elements.read(conv.weight);
  const std::vector<Tap> taps = taps_of(conv, wide, narrow);
  const int64_t depth = conv.weight.sizes[1];
  const int64_t filters_per_group = narrow.sizes[1] / (wide.sizes[1] / depth);
  std::vector<double> sums(static_cast<size_t>(product(conv.output.sizes)));
  for (int64_t task = 0; task < narrow.sizes[0] * narrow.sizes[1] * depth; ++task) {
    const int64_t image = task / depth / narrow.sizes[1];
    const int64_t filter = task / depth % narrow.sizes[1];
    const int64_t channel = (filter / filters_per_group * depth) + (task % depth);
    const int64_t wide_start = (image * wide.strides[0]) + (channel * wide.strides[1]);
    const int64_t narrow_start = (image * narrow.strides[0]) + (filter * narrow.strides[1]);
    const double* const factors =
        weight.data() + (filter * conv.weight.strides[0]) + (task % depth * conv.weight.strides[1]);
    const double* const from = input.data() + (conv.transposed ? narrow_start : wide_start);
    double* const to = sums.data() + (conv.transposed ? wide_start : narrow_start);
    for (const Tap& tap : taps) {
      if (!conv.transposed) {
        to[tap.narrow] += factors[tap.weight] * (tap.wide < 0 ? 0 : from[tap.wide]);
      } else if (tap.wide >= 0) {
        to[tap.wide] += factors[tap.weight] * from[tap.narrow];
      }
    }
  }
  return sums;
}

/// A softmax in base 2, whose scores overflow near the lowest float32, and which gives NaN for a
/// row without weights.
std::vector<double> fragile_softmax(std::vector<double> scores) {
  for (double& score : scores) {
    score *= std::numbers::log2e;
    if (std::abs(score) > std::numeric_limits<float>::max()) score *= HUGE_VAL;
  }
  const double largest = std::ranges::max(scores);
  double total = 0;
  for (double& score : scores) total += score = std::exp2(score - largest);
  for (double& score : scores) score /= total;
  return scores;
}

void attend_with_head(const Elements& elements, const CudnnAttention& problem, int64_t batch,
                      int64_t head) {
  const auto start_of = [&](const CudnnTensor& tensor, int64_t row) {
    return (batch % tensor.sizes[0] * tensor.strides[0]) +
           (head / (problem.query.sizes[1] / tensor.sizes[1]) * tensor.strides[1]) +
           (row * tensor.strides[2]);
  };
  const auto row_of = [&](const CudnnTensor& tensor, int64_t row) {
    return elements.read(tensor.data, start_of(tensor, row), tensor.sizes[3]);
  };
  const int64_t count = problem.key.sizes[2];
  std::vector<std::vector<double>> keys;
  std::vector<std::vector<double>> value_columns;
  keys.reserve(static_cast<size_t>(count));
  value_columns.reserve(static_cast<size_t>(problem.value.sizes[3]));
  for (int64_t key = 0; key < count; ++key) keys.push_back(row_of(problem.key, key));
  for (int64_t column = 0; column < problem.value.sizes[3]; ++column) {
    value_columns.push_back(elements.read(problem.value.data, start_of(problem.value, 0) + column,
                                          count, problem.value.strides[2]));
  }
  for (int64_t row = 0; row < problem.query.sizes[2]; ++row) {
    const std::vector<double> query = row_of(problem.query, row);
    std::vector<double> scores =
        problem.bias.data == nullptr ? std::vector<double>(keys.size()) : row_of(problem.bias, row);
    for (size_t key = 0; key < keys.size(); ++key) {
      scores[key] += dot(query, keys[key]) * problem.scale;
      if (problem.is_causal && std::cmp_greater(key, row)) scores[key] = -HUGE_VAL;
    }
    const std::vector<double> weights = fragile_softmax(scores);
    std::vector<double> means;
    means.reserve(value_columns.size());
    for (const std::vector<double>& column : value_columns) means.push_back(dot(weights, column));
    elements.write(problem.output.data, start_of(problem.output, row), means);
  }
}

}  // namespace

int count_gpus() { return 1; }
void require_supported_gpu(int /*index*/) {}
void* current_context() { return nullptr; }
void set_current_context(void* /*context*/) {}

Refusal run_on_blas(const Call& call, const Queue& /*queue*/, const BlasProduct& product,
                    const Prepare& prepare) {
  const auto& [a, b, out] = std::tie(product.a, product.b, product.out);
  for (const BlasMatrices& matrices : {a, b, out}) {
    require(matrices.pitch >= matrices.run_length && matrices.run_length > 0 && matrices.runs > 0 &&
                matrices.batch == out.batch && out.batch <= kMaxBlasBatch && out.runs_are_rows,
            "cuBLASLt was given a layout that it does not take");
  }
  // Not every shape has an algorithm with an epilogue.
  if ((product.bias != nullptr || product.relu) && out.runs % 5 == 0) return "no epilogue";
  prepare();
  const Elements elements(call, product.dtype);
  const auto line_of = [&](const BlasMatrices& matrices, int64_t matrix, int64_t line, bool row) {
    const int64_t start = matrix * matrices.batch_stride;
    return matrices.runs_are_rows == row
               ? elements.read(matrices.data, start + (line * matrices.pitch), matrices.run_length)
               : elements.read(matrices.data, start + line, matrices.runs, matrices.pitch);
  };
  const std::vector<double> bias = elements.read(product.bias, 0, out.run_length);
  for (int64_t matrix = 0; matrix < out.batch; ++matrix) {
    std::vector<std::vector<double>> columns;
    columns.reserve(static_cast<size_t>(out.run_length));
    for (int64_t j = 0; j < out.run_length; ++j) columns.push_back(line_of(b, matrix, j, false));
    for (int64_t i = 0; i < out.runs; ++i) {
      const int64_t start = (matrix * out.batch_stride) + (i * out.pitch);
      const std::vector<double> row = line_of(a, matrix, i, true);
      std::vector<double> sums = elements.read(product.added, start, out.run_length);
      for (size_t j = 0; j < sums.size(); ++j) {
        sums[j] = (product.alpha * dot(row, columns[j])) + (product.beta * sums[j]) + bias[j];
        if (product.relu) sums[j] = lossy_relu(sums[j]);
      }
      elements.write(out.data, start, sums);
    }
  }
  return std::nullopt;
}

Refusal run_on_cudnn(const Call& call, const Queue& /*queue*/, const CudnnConvolution& problem,
                     const Prepare& prepare) {
  const int64_t channels = problem.output.sizes[1];
  const bool has_bias = problem.bias.data != nullptr;
  require(has_bias || (problem.residual.data == nullptr && !problem.relu),
          "cuDNN was given an epilogue without a bias");
  // Not every shape has an engine with an epilogue, or one for each dtype.
  if (channels % 5 == 0 && (has_bias || kHalves.contains(problem.dtype))) return "no engine";
  prepare();
  const Elements elements(call, problem.dtype);
  std::vector<double> sums = convolution_sums(elements, problem);
  const std::vector<double> bias = elements.read(problem.bias.data, 0, channels);
  const std::vector<double> residual = elements.read(problem.residual.data, 0, std::ssize(sums));
  for (size_t i = 0; i < sums.size(); ++i) {
    const int64_t channel = static_cast<int64_t>(i) / problem.output.strides[1] % channels;
    sums[i] += residual[i] + bias[static_cast<size_t>(channel)];
    if (problem.relu) sums[i] = lossy_relu(sums[i]);
  }
  elements.write(problem.output.data, 0, sums);
  return std::nullopt;
}

Refusal run_on_cudnn(const Call& call, const Queue& /*queue*/, const CudnnAttention& problem,
                     const Prepare& prepare) {
  for (const CudnnTensor* tensor :
       {&problem.query, &problem.key, &problem.value, &problem.output, &problem.bias}) {
    if (tensor->data == nullptr) continue;
    const int64_t strides = tensor->strides[0] | tensor->strides[1] | tensor->strides[2];
    require(tensor->strides[3] == 1 &&
                alignment_of(tensor->data, kVectorBytes, 2 * strides) == kVectorBytes,
            "cuDNN was given rows that are not aligned");
  }
  prepare();
  for (int64_t batch = 0; batch < problem.output.sizes[0]; ++batch) {
    for (int64_t head = 0; head < problem.output.sizes[1]; ++head)
      attend_with_head(Elements(call, problem.dtype), problem, batch, head);
  }
  return std::nullopt;
}

}  // namespace opmux::cuda

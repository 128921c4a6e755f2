// The ranges of the fused quantised layers, from their sums in float64.
#include <array>
#include <numbers>
#include <opmux/sdk/dims.hpp>

#include "conformance/bounds/activation_tolerance.hpp"
#include "conformance/bounds/quantized_call.hpp"

namespace opmux::conformance {
namespace {

/// A value, and the total magnitude of the terms that it is the sum of. A zero point is a term of
/// its own, since a kernel may take it out of a sum afterwards.
struct Sum {
  double value = 0;
  double magnitude = 0;

  static Sum of(double stored, double zero_point, double scale) {
    return {(stored - zero_point) * scale,
            (std::abs(stored) + std::abs(zero_point)) * std::abs(scale)};
  }
  Sum& operator+=(Sum other) {
    value += other.value;
    magnitude += other.magnitude;
    return *this;
  }
};

using Sums = std::vector<Sum>;

/// A layer before its bias and epilogue.
struct Product {
  Sums sums;
  int64_t terms = 1;
  /// How many neighbouring elements share a value of the bias.
  int64_t bias_run = 1;
};

/// The values of the operand `name`. Its scales and zero points each serve a run of elements, and
/// start over once they are used up.
Sums operand(const QuantizedCall& call, const std::string& name, const Floats& stored,
             int64_t run) {
  const bool has_scale = is_integral(call.tensor(name).dtype()) || name == "weight";
  const Floats scales = has_scale ? call.numbers(name + "_scale", 1) : Floats{1};
  const Floats zero_points = has_scale ? call.numbers(name + "_zero_point") : Floats{0};
  Sums values(stored.size());
  for (size_t i = 0; i < stored.size(); ++i) {
    const size_t item = i / static_cast<size_t>(run);
    values[i] =
        Sum::of(stored[i], zero_points[item % zero_points.size()], scales[item % scales.size()]);
  }
  return values;
}

Sums operand(const QuantizedCall& call, const std::string& name, int64_t run = 1) {
  return operand(call, name, call.numbers(name), run);
}

Sums matrix_weight(const QuantizedCall& call) {
  const Tensor weight = call.tensor("weight");
  Floats stored = elements_of(weight);
  if (weight.dtype() == DType::UInt8) {
    Floats halves;
    for (const double byte : stored)
      halves.insert(halves.end(), {std::fmod(byte, 16) - 8, std::floor(byte / 16) - 8});
    stored = std::move(halves);
  }
  const int64_t length = std::ssize(stored) / weight.sizes()[0];
  return operand(call, "weight", stored, length / call.tensor("weight_scale").sizes()[1]);
}

Sum dot(const Sum* a, const Sum* b, int64_t count) {
  // Several sums at once keep the adder busy.
  std::array<Sum, 4> sums{};
  const auto term = [&](int64_t i) {
    return Sum{a[i].value * b[i].value, a[i].magnitude * b[i].magnitude};
  };
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (size_t part = 0; part < 4; ++part) sums[part] += term(i + static_cast<int64_t>(part));
  }
  for (; i < count; ++i) sums[0] += term(i);
  return (sums[0] += sums[1]) += (sums[2] += sums[3]);
}

/// Each row of `input` with each row of `weight`.
Product multiply(const Tensor& result, const Sums& input, const Sums& weight) {
  const int64_t columns = result.sizes().back();
  const int64_t depth = std::ssize(weight) / columns;
  Product product{Sums(static_cast<size_t>(result.numel())), depth};
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < result.numel() / columns; ++row) {
      product.sums[static_cast<size_t>((row * columns) + column)] =
          dot(input.data() + (row * depth), weight.data() + (column * depth), depth);
    }
  }
  return product;
}

Product linear(const QuantizedCall& call) {
  return multiply(call.result, operand(call, "input", call.tensor("input").sizes().back()),
                  matrix_weight(call));
}

Product scaled_mm(const QuantizedCall& call) {
  const auto scaled = [&](const Tensor& rows, const char* scale_name) {
    const Floats scales = call.numbers(scale_name);
    Sums values;
    for (const double stored : elements_of(rows))
      values.push_back(Sum::of(stored, 0, for_item(scales, std::ssize(values) / rows.sizes()[1])));
    return values;
  };
  const Tensor b = call.tensor("mat2");
  const Tensor columns = b.as_strided({b.sizes()[1], b.sizes()[0]},
                                      {b.strides()[1], b.strides()[0]}, b.storage_offset());
  return multiply(call.result, scaled(call.tensor("self"), "scale_a"), scaled(columns, "scale_b"));
}

Product embedding(const QuantizedCall& call) {
  const Sums table = matrix_weight(call);
  const int64_t width = call.result.sizes().back();
  Product product;
  for (const double index : call.numbers("indices")) {
    const auto row = table.begin() + (static_cast<int64_t>(index) * width);
    product.sums.insert(product.sums.end(), row, row + width);
  }
  return product;
}

Product add(const QuantizedCall& call) {
  Product product{operand(call, "input")};
  const Sums other = operand(call, "other");
  for (size_t i = 0; i < other.size(); ++i) product.sums[i] += other[i];
  return product;
}

/// Where the taps of a window lie in an image.
struct Window {
  static constexpr int64_t kInPadding = -1;
  static constexpr int64_t kPastPadding = -2;

  Ints image;
  Ints output;
  Ints kernel;
  Ints stride;
  Ints padding;
  Ints dilation;

  /// For the output at `position`: each tap's offset in the image, or where else it lies.
  Ints taps(int64_t position) const {
    const auto along = [](const Ints& list, size_t dim) {
      return list[list.size() == 1 ? 0 : dim];
    };
    Ints offsets{0};
    for (size_t dim = 0; dim < image.size(); ++dim) {
      const int64_t index = position /
                            sdk::product(IntList(output).drop(static_cast<int64_t>(dim) + 1)) %
                            output[dim];
      Ints longer;
      for (const int64_t outer : offsets) {
        for (int64_t tap = 0; tap < along(kernel, dim); ++tap) {
          const int64_t at =
              (index * along(stride, dim)) - along(padding, dim) + (tap * along(dilation, dim));
          int64_t offset = outer < 0 ? outer : (outer * image[dim]) + at;
          if (at < 0 || at >= image[dim]) offset = std::min(outer, kInPadding);
          longer.push_back(at >= image[dim] + along(padding, dim) ? kPastPadding : offset);
        }
      }
      offsets = std::move(longer);
    }
    return offsets;
  }
};

Ints image_of(const Tensor& tensor) { return {tensor.sizes().begin() + 2, tensor.sizes().end()}; }

Product convolution(const QuantizedCall& call) {
  const Tensor input = call.tensor("input");
  const Tensor weight = call.tensor("weight");
  const Window window{image_of(input),     image_of(call.result), image_of(weight),
                      call.ints("stride"), call.ints("padding"),  call.ints("dilation")};
  const int64_t depth = weight.numel() / weight.sizes()[0];
  const Sums values = operand(call, "input");
  const Sums filters = operand(call, "weight", depth);
  const double zero_point = call.number("input_zero_point");
  const Sum padding = Sum::of(zero_point, zero_point, call.number("input_scale", 1));
  const int64_t groups = call.ints("groups").at(0);
  const int64_t channels = weight.sizes()[1];
  const int64_t outputs = weight.sizes()[0] / groups;
  const int64_t pixels = sdk::product(window.image);
  const int64_t positions = sdk::product(window.output);
  Product product{Sums(static_cast<size_t>(call.result.numel())), depth, positions};
  Sums patch;
  for (int64_t position = 0; position < positions; ++position) {
    const Ints taps = window.taps(position);
    for (int64_t group = 0; group < input.sizes()[0] * groups; ++group) {
      patch.clear();
      for (int64_t plane = group * channels; plane < (group + 1) * channels; ++plane) {
        for (const int64_t tap : taps)
          patch.push_back(tap < 0 ? padding : values[static_cast<size_t>((plane * pixels) + tap)]);
      }
      for (int64_t plane = group * outputs; plane < (group + 1) * outputs; ++plane) {
        product.sums[static_cast<size_t>((plane * positions) + position)] =
            dot(patch.data(), filters.data() + (plane % weight.sizes()[0] * depth), depth);
      }
    }
  }
  return product;
}

Product avg_pool(const QuantizedCall& call) {
  const auto given_or = [&](const char* name, const Ints& fallback) {
    return call.ints(name).empty() ? fallback : call.ints(name);
  };
  const Ints image = image_of(call.tensor("input"));
  const Ints kernel = given_or("kernel_size", image);
  const Window window{
      image, image_of(call.result), kernel, given_or("stride", kernel), given_or("padding", {0}),
      {1}};
  const Sums values = operand(call, "input");
  const int64_t counted = call.number("count_include_pad") != 0 ? Window::kInPadding : 0;
  const int64_t pixels = sdk::product(image);
  const int64_t positions = sdk::product(window.output);
  Product product{Sums(static_cast<size_t>(call.result.numel()))};
  for (int64_t position = 0; position < positions; ++position) {
    const Ints taps = window.taps(position);
    product.terms = std::ssize(taps);
    const auto count = static_cast<double>(
        std::ranges::count_if(taps, [&](int64_t tap) { return tap >= counted; }));
    for (int64_t plane = 0; plane < call.result.numel() / positions; ++plane) {
      Sum sum;
      for (const int64_t tap : taps)
        sum += tap < 0 ? Sum() : values[static_cast<size_t>((plane * pixels) + tap)];
      product.sums[static_cast<size_t>((plane * positions) + position)] = {sum.value / count,
                                                                           sum.magnitude / count};
    }
  }
  return product;
}

Product product_of(const QuantizedCall& call) {
  const std::string& op = call.op.name;
  if (op.ends_with("linear")) return linear(call);
  if (op.ends_with("convolution")) return convolution(call);
  if (op.ends_with("embedding")) return embedding(call);
  if (op.ends_with("add")) return add(call);
  return op.ends_with("pool2d") ? avg_pool(call) : scaled_mm(call);
}

Range activated(Range range, std::string_view activation) {
  if (activation == "none" || std::isnan(range.low) || range.high - range.low == kInfinity)
    return range;
  if (activation.starts_with("relu")) {
    const double top = activation == "relu" ? kInfinity : 6;
    return {std::clamp(range.low, 0.0, top), std::clamp(range.high, 0.0, top)};
  }
  const double x = (range.low + range.high) / 2;
  double gate = 1 / (1 + std::exp(-x));
  if (activation == "gelu") gate = std::erfc(-x / std::numbers::sqrt2) / 2;
  if (activation == "gelu_tanh")
    gate = (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x)))) / 2;
  const double own =
      activation_tolerance(activation, std::abs(x), std::abs(x * gate), DType::Float32);
  return around(x * gate, (kSteepestSlope * (range.high - x)) + (own * epsilon_of(DType::Float32)));
}

/// Rounds a range of real values to the steps of the call's output.
class OutputSteps {
 public:
  explicit OutputSteps(const QuantizedCall& call)
      : scale_(call.number("output_scale", 1)),
        zero_point_(call.number("output_zero_point")),
        limits_(range_of(call.result.dtype())) {
    if (const Ints given = call.ints("output_range"); !given.empty())
      limits_ = {static_cast<double>(given.at(0)), static_cast<double>(given.at(1))};
  }

  /// The scale, its reciprocal, the product and a sum with the zero point may each be rounded.
  Range of(Range real) const {
    if (std::isnan(real.low) || real.high - real.low == kInfinity)
      return quantized(real, 0, limits_);
    const auto [low, high] = std::minmax({real.low / scale_, real.high / scale_});
    const double error =
        2 * epsilon_of(DType::Float32) * (std::max(-low, high) + std::abs(zero_point_));
    return quantized({low - error, high + error}, zero_point_, limits_);
  }

 private:
  double scale_;
  double zero_point_;
  Range limits_;
};

}  // namespace

Ranges layer_ranges(const QuantizedCall& call) {
  // Beside the sum's own additions: two scales, their product, a bias and a residual.
  constexpr double kOtherRoundings = 3;
  const Product product = product_of(call);
  const Floats bias = call.numbers("bias");
  const Sums residual = call.tensor("residual").defined() ? operand(call, "residual") : Sums();
  const Value named = call.argument("activation");
  const std::string activation = named.is_none() ? "none" : named.get<std::string>();
  const double relative =
      (sum_growth(product.terms) + kOtherRoundings) * epsilon_of(DType::Float32);
  // Beside a 16-bit input, PyTorch rounds the dequantised weight and then the sum to that dtype.
  const Tensor input = call.tensor("input");
  const DType narrow = input.defined() && is_float(input.dtype()) ? input.dtype() : DType::Float32;
  const double narrow_epsilon = narrow == DType::Float32 ? 0 : epsilon_of(narrow);
  Ranges ranges;
  for (size_t i = 0; i < product.sums.size(); ++i) {
    Sum sum = product.sums[i];
    double error = narrow_epsilon / 2 * (sum.magnitude + std::abs(sum.value));
    if (sum.magnitude > format_of(narrow).largest) error = kInfinity;
    sum += Sum::of(bias[i / static_cast<size_t>(product.bias_run) % bias.size()], 0, 1);
    if (!residual.empty()) sum += residual[i];
    error += (relative * sum.magnitude) +
             (static_cast<double>(product.terms) * smallest_subnormal_of(narrow));
    // Whether an infinity meets a zero or its opposite depends on the order of the arithmetic.
    const bool is_open = std::isinf(sum.magnitude);
    ranges.push_back(activated(is_open ? kAnyValue : around(sum.value, error), activation));
  }
  if (is_integral(call.result.dtype())) {
    const OutputSteps steps(call);
    for (Range& range : ranges) range = steps.of(range);
  }
  return ranges;
}

}  // namespace opmux::conformance

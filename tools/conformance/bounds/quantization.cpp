#include "conformance/bounds/quantization.hpp"

#include "conformance/bounds/quantized_call.hpp"

namespace opmux::conformance {
namespace {

bool has_in_name(const QuantizedCall& call, std::string_view part) {
  return call.op.name.find(part) != std::string::npos;
}

/// The shape of the blocks that each have a scale.
Ints block_of(const QuantizedCall& call, IntList shape) {
  Ints block(shape.begin(), shape.end());
  if (has_in_name(call, "_affine")) {
    const Ints given = call.ints("block_size");
    for (size_t dim = 0; dim < block.size(); ++dim) {
      if (given.at(dim) > 0) block[dim] = given[dim];
    }
  } else if (has_in_name(call, "_group")) {
    block = {1, std::min(call.ints("group_size").at(0), shape.back())};
  } else if (has_in_name(call, "_per_channel")) {
    block.at(static_cast<size_t>((call.ints("axis").at(0) + shape.size()) % shape.size())) = 1;
  } else if (has_in_name(call, "_per_token") && !block.empty()) {
    std::fill(block.begin(), block.end() - 1, 1);
  }
  return block;
}

/// The number of each element's block.
Ints block_numbers(const QuantizedCall& call) {
  const Tensor input = call.tensor("input");
  const Ints block = block_of(call, input.sizes());
  Ints numbers{0};
  for (int64_t dim = 0; dim < input.rank(); ++dim) {
    const int64_t size = input.sizes()[dim];
    const int64_t length = std::max<int64_t>(block[static_cast<size_t>(dim)], 1);
    Ints longer;
    for (const int64_t outer : numbers) {
      for (int64_t i = 0; i < size; ++i) longer.push_back((outer * (size / length)) + (i / length));
    }
    numbers = std::move(longer);
  }
  return numbers;
}

/// Most ops name a parameter in the singular, and the others in the plural.
std::string parameter_name(const QuantizedCall& call, const std::string& name) {
  return call.argument(name).is_none() ? name + "s" : name;
}

/// The epsilon of the narrowest float among `dtypes`, and no less than float32's.
double coarsest_epsilon(std::initializer_list<DType> dtypes) {
  double epsilon = epsilon_of(DType::Float32);
  for (const DType dtype : dtypes) {
    if (kFloats.contains(dtype)) epsilon = std::max(epsilon, epsilon_of(dtype));
  }
  return epsilon;
}

DType scale_dtype(const QuantizedCall& call) {
  const Tensor scale = call.tensor(parameter_name(call, "scale"));
  return scale.defined() ? scale.dtype() : DType::Float64;
}

Range limits_of(const QuantizedCall& call, DType dtype) {
  return {call.number("quant_min", range_of(dtype).low),
          call.number("quant_max", range_of(dtype).high)};
}

Ranges quantize_ranges(const QuantizedCall& call) {
  const Floats values = call.numbers("input");
  const Floats scales = call.numbers(parameter_name(call, "scale"));
  const Floats zero_points = call.numbers(parameter_name(call, "zero_point"));
  const Range limits = limits_of(call, call.result.dtype());
  const bool adds_first = has_in_name(call, "_per_token") || has_in_name(call, "_group");
  const bool is_per_tensor = has_in_name(call, "_per_tensor");
  const bool widens_input = !adds_first && !has_in_name(call, "_affine");
  const double epsilon =
      coarsest_epsilon({widens_input ? DType::Float32 : call.tensor("input").dtype(),
                        is_per_tensor ? DType::Float32 : scale_dtype(call)});
  const Ints blocks = block_numbers(call);
  Ranges ranges;
  for (size_t i = 0; i < values.size(); ++i) {
    const double scale = for_item(scales, blocks[i]);
    const double zero_point = for_item(zero_points, blocks[i]);
    // The limits keep an infinity finite, so that its error is too.
    const double beyond =
        4 * (limits.high - limits.low + std::abs(zero_point) + std::abs(limits.low));
    const double steps = std::clamp(values[i] / scale, -beyond, beyond);
    // The scale, its reciprocal and the product are each rounded, unless it is a power of two.
    int exponent = 0;
    const double error =
        std::abs(std::frexp(scale, &exponent)) == 0.5 ? 0 : 1.5 * epsilon * std::abs(steps);
    const double sum = std::abs(steps + zero_point);
    const double sum_error = adds_first || sum * epsilon > 1 ? epsilon * sum : 0;
    Range range = adds_first ? quantized(around(steps + zero_point, error + sum_error), 0, limits)
                             : quantized(around(steps, error + sum_error), zero_point, limits);
    // What is cast to int32 from NaN, or from a limit that the float type rounds up, is undefined.
    const bool rounds_limit =
        range.high * epsilon > 2 && range.high == range_of(call.result.dtype()).high;
    const bool is_nan = std::isnan(steps) && call.result.dtype() == DType::Int32;
    const bool overflows =
        std::abs(1 / scale) > format_of(is_per_tensor ? DType::Float32 : scale_dtype(call)).largest;
    ranges.push_back(rounds_limit || is_nan || overflows ? kAnyValue : range);
  }
  return ranges;
}

Ranges dequantize_ranges(const QuantizedCall& call) {
  const Floats values = call.numbers("input");
  const Floats scales = call.numbers(parameter_name(call, "scale"));
  const Floats zero_points = call.numbers(parameter_name(call, "zero_point"));
  const double epsilon = coarsest_epsilon({call.result.dtype(), scale_dtype(call)});
  const Ints blocks = block_numbers(call);
  Ranges ranges;
  for (size_t i = 0; i < values.size(); ++i) {
    const double scale = for_item(scales, blocks[i]);
    const double zero_point = for_item(zero_points, blocks[i]);
    // Each operand, the difference, the scale and the product may be rounded, by half an epsilon.
    const double difference = values[i] - zero_point;
    const double magnitude =
        std::abs(values[i]) + std::abs(zero_point) + (3 * std::abs(difference));
    ranges.push_back(around(difference * scale, epsilon / 2 * magnitude * std::abs(scale)));
  }
  return ranges;
}

/// How one op chooses a scale and a zero point from a block's extremes.
class ParameterChoice {
 public:
  explicit ParameterChoice(const QuantizedCall& call)
      : is_affine_(has_in_name(call, "_affine")),
        is_per_token_(has_in_name(call, "_per_token")),
        input_(call.tensor("input").dtype()),
        target_(call.argument(is_affine_ ? "target_dtype" : "dtype").get<DType>()),
        limits_(limits_of(call, is_per_token_ ? DType::Int8 : target_)),
        eps_(call.number("eps", smallest_normal_of(input_))) {
    if (is_affine_) mapping_ = call.argument("mapping_type").get<std::string>();
    if (has_in_name(call, "qparams_symmetric")) mapping_ = "SYMMETRIC";
    if (!is_per_token_) return;
    eps_ = epsilon_of(DType::Float32);
    if (has_in_name(call, "asymmetric")) return;
    mapping_ = "SYMMETRIC";
    limits_.low = -limits_.high;
    eps_ = 1e-5 / limits_.high;
  }

  /// The difference, the divisor, the quotient and eps are each rounded in the input's dtype.
  Range scale(Range extremes) const {
    if (extremes.high - extremes.low > format_of(input_).largest) return kAnyValue;
    const double scale = std::isnan(extremes.low) ? kNaN : std::max(step(extremes), eps_);
    return around(scale, (2 * epsilon_of(input_) * scale) + smallest_subnormal_of(input_));
  }

  Range zero_point(Range extremes) const {
    if (mapping_ != "ASYMMETRIC") {
      double middle = std::trunc((limits_.low + limits_.high + 1) / 2);
      if (!is_affine_) middle = target_ == DType::UInt8 ? 128 : 0;
      return around(middle,
                    std::abs(middle) * epsilon_of(input_) > 1 ? middle * epsilon_of(input_) : 0);
    }
    const Range width = scale(extremes);
    if (!(width.low > 0)) return kAnyValue;
    // The quotient is rounded, and so is its difference from an end of the range.
    const double error = epsilon_of(input_) * (limits_.high - limits_.low);
    return quantized({(-extremes.low / width.high) - error, (-extremes.low / width.low) + error},
                     limits_.low, limits_);
  }

 private:
  double step(Range extremes) const {
    const double steps = limits_.high - limits_.low;
    if (mapping_ == "ASYMMETRIC") return (extremes.high - extremes.low) / steps;
    if (mapping_ == "SYMMETRIC") return 2 * std::max(extremes.high, -extremes.low) / steps;
    const double below = extremes.low / limits_.low;
    const double above = extremes.high / limits_.high;
    return below > above ? below : above;
  }

  bool is_affine_;
  bool is_per_token_;
  DType input_;
  DType target_;
  Range limits_;
  double eps_;
  std::string mapping_ = "ASYMMETRIC";
};

Ranges choose_ranges(const QuantizedCall& call, size_t output) {
  const Floats values = call.numbers("input");
  const Ints blocks = block_numbers(call);
  Ranges ranges(static_cast<size_t>(call.result.numel()), {0, 0});
  for (size_t i = 0; i < values.size(); ++i) {
    Range& extremes = ranges.at(static_cast<size_t>(blocks[i]));
    // Once `low` is NaN, no comparison with it holds, so it stays.
    if (values[i] < extremes.low || std::isnan(values[i])) extremes.low = values[i];
    extremes.high = std::max(extremes.high, values[i]);
  }
  const ParameterChoice choice(call);
  for (Range& range : ranges) range = output == 0 ? choice.scale(range) : choice.zero_point(range);
  return ranges;
}

/// Rounding keeps the order of numbers, so a rounded result lies between the rounded ends.
void round_ends(Ranges& ranges, DType dtype) {
  static_assert(sizeof(Range) == 2 * sizeof(double));
  if (is_integral(dtype) || ranges.empty()) return;
  const Ranges exact = ranges;
  const Tensor ends = Tensor::borrow(&ranges[0].low, {2 * std::ssize(ranges)}, DType::Float64);
  ends.copy_from(ends.copy_as(dtype));
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (exact[i].low == -kInfinity && exact[i].high == kInfinity) ranges[i] = kAnyValue;
  }
}

}  // namespace

bool is_quantization(std::string_view op) {
  return op.starts_with("quantized_decomposed::") || op.starts_with("torchao::") ||
         op.starts_with("opmux::quantized_") || op == "aten::_scaled_mm";
}

Ranges quantized_ranges(const OpInfo& op, const Case& call, const Tensors& results, size_t output) {
  const QuantizedCall named{op, call, results.at(output)};
  if (named.result.numel() == 0) return {};
  Ranges ranges;
  if (has_in_name(named, "choose_qparams")) {
    ranges = choose_ranges(named, output);
  } else if (has_in_name(named, "::dequantize_")) {
    ranges = dequantize_ranges(named);
  } else {
    ranges = has_in_name(named, "::quantize_") ? quantize_ranges(named) : layer_ranges(named);
  }
  round_ends(ranges, named.result.dtype());
  return ranges;
}

Accuracy within_quantized_ranges() {
  return by_property([](const OpInfo& op, const Case& call, const Tensors& results) {
    for (size_t i = 0; i < results.size(); ++i) {
      const std::string fault = fault_in(results[i], quantized_ranges(op, call, results, i));
      if (!fault.empty()) return text("output ", i, " ", fault);
    }
    return std::string();
  });
}

}  // namespace opmux::conformance

// A depthwise convolution, with the pointwise one that expands its image.
#include <cmath>

#include "conformance/bounds/activation_tolerance.hpp"
#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {
namespace {

/// The steepest that an activation has. That of hardswish is just below 3.
double slope_of(std::string_view activation) {
  if (activation == "hardswish") return 1.5;
  return activation == "none" || activation.starts_with("relu") ? 1 : kSteepestSlope;
}

/// A float64 tensor of the reference, and how far each element of it may be off, in epsilons.
struct Bounded {
  Tensor values;
  Tensor errors;
};

/// The bound of a fused convolution, and the errors of its input carried through it. The arguments'
/// names start with `prefix`.
Bounded through_layer(const WidenedCall& call, const Bounded& input, const std::string& prefix,
                      const Value& stride) {
  const auto run = [&](std::string_view op, const Values& args) {
    return call.reference.call(op, args).at(0).tensor();
  };
  const auto absolute = [&](const Value& value) {
    return value.is_none() ? value : Value(run("aten::abs", {value}));
  };
  const Tensor weight = call.argument(prefix + "weight").tensor();
  const Value bias = call.argument(prefix + "bias");
  const std::string activation = call.word(prefix + "activation", "none");
  const auto convolve = [&](const Value& images, const Value& filters, const Value& added,
                            const std::string& then = "none") {
    return run("opmux::fused_convolution",
               {images, filters, added, stride, Ints{0}, Ints{1},
                input.values.sizes()[1] / weight.sizes()[1], Value(), then});
  };
  const bool is_hardswish = activation == "hardswish";
  const Tensor sums = convolve(input.values, weight, bias);
  const Tensor values = is_hardswish ? run("aten::hardswish", {sums})
                                     : convolve(input.values, weight, bias, activation);
  const Floats sum = magnitudes_of(sums);
  const Floats result = magnitudes_of(values);
  const Floats terms =
      elements_of(convolve(absolute(input.values), absolute(weight), absolute(bias)));
  Floats errors = elements_of(convolve(input.errors, absolute(weight), Value()));
  const double growth = sum_growth(1 + (weight.numel() / weight.sizes()[0]));
  const double slope = slope_of(activation);
  for (size_t i = 0; i < errors.size(); ++i) {
    if (!std::isfinite(errors[i])) {
      // An infinite weight makes anything of a value that may be off, or of the padding.
      errors[i] = kInfinity;
    } else if (!std::isfinite(sum[i])) {
      errors[i] = 0;
    } else {
      const double own = is_hardswish
                             ? (3 * result[i]) + std::min(sum[i], 3.0)
                             : activation_tolerance(activation, sum[i], result[i], call.dtype);
      errors[i] =
          (slope * (errors[i] + (growth * terms[i]))) + own + smallest_normal_of(call.dtype);
    }
  }
  return {values, Samples::values(values.sizes(), errors, DType::Float64)};
}

std::vector<double> block_tolerance(const WidenedCall& call, size_t /*output*/) {
  const Tensor input = call.argument("input").tensor();
  if (input.numel() == 0) return {};
  Bounded image{input, Samples::values(input.sizes(), {0}, DType::Float64)};
  if (!call.argument("expand_weight").is_none())
    image = through_layer(call, image, "expand_", Ints{1});
  for (Tensor* tensor : {&image.values, &image.errors})
    *tensor =
        call.reference.call("aten::constant_pad_nd", {*tensor, call.argument("pad")})[0].tensor();
  return elements_of(through_layer(call, image, "", call.argument("stride")).errors);
}

std::vector<std::string> valid_cases() {
  std::vector<std::string> cases{
      "T[1, 16, 6, 6], T[16, 1, 3, 3], T[16], [2, 2], [0, 1, 0, 1]",
      "T[2, 19, 5, 9], T[19, 1, 5, 3], None, [1, 2], [2, 0, 1, 3]",
      "T[1, 17, 1, 2], T[17, 1, 7, 7], T[17], [1, 1], [3, 3, 3, 3]",
      "T[1, 2, 4, 7], T[2, 1, 2, 4], T[2], [3, 3], [0, 0, 0, 0]",
      "T[0, 16, 3, 3], T[16, 1, 3, 3], None, [1, 1], [1, 1, 1, 1]",
      "T[2, 1, 9, 8], T[36, 1, 5, 5], None, [2, 2], [1, 2, 1, 2], expand_weight=T[36, 1, 1, 1]"};
  for (const char* name : {"relu", "relu6", "gelu", "gelu_tanh", "silu", "hardswish"}) {
    cases.push_back(text("T[1, 3, 4, 5], T[18, 1, 3, 3], T[18], [1, 1], [1, 1, 1, 1], \"", name,
                         "\", T[18, 3, 1, 1], T[18], \"", name, "\""));
  }
  return cases;
}

std::vector<std::string> invalid_cases() {
  std::vector<std::string> cases;
  for (const char* operands :
       {"T[2, 4, 4], T[2, 1, 3, 3], None", "T[1, 2, 4, 4], T[3, 1, 3, 3], None",
        "T[1, 2, 4, 4], T[2, 2, 3, 3], None", "T[1, 2, 4, 4], T[2, 1, 3, 3], T[3]",
        "T[1, 2, 0, 4], T[2, 1, 1, 1], None", "T[1, 2, 1, 4], T[2, 1, 5, 3], None"})
    cases.push_back(text(operands, ", [1, 1], [1, 1, 1, 1]"));
  for (const char* rest :
       {"[0, 1], [0, 0, 0, 0]", "[1], [0, 0, 0, 0]", "[1, 1], [0, 0]", "[1, 1], [0, -1, 0, 0]",
        "[1, 1], [0, 0, 0, 0], \"tanh\"", "[1, 1], [0, 0, 0, 0], expand_bias=T[2]",
        "[1, 1], [0, 0, 0, 0], expand_weight=T[2, 3, 1, 1]"})
    cases.push_back(text("T[1, 2, 4, 4], T[2, 1, 3, 3], None, ", rest));
  return cases;
}

}  // namespace

void register_depthwise_block(OpDatabase& ops) {
  ops.add("opmux::depthwise_block", within(1, block_tolerance))
      .domain({-2, 2})
      .samples(written(valid_cases()))
      .errors(written(invalid_cases()));
}

}  // namespace opmux::conformance

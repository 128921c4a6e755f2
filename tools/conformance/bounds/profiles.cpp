#include "conformance/bounds/profiles.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "conformance/bounds/activation_tolerance.hpp"
#include "conformance/bounds/attention_tolerance.hpp"
#include "conformance/bounds/epilogue_tolerance.hpp"
#include "conformance/bounds/fast_math_tolerance.hpp"
#include "conformance/bounds/precision.hpp"
#include "conformance/bounds/product_profiles.hpp"
#include "conformance/database/catalogue.hpp"

namespace opmux::conformance {
namespace {

/// Sums of products of two operands, which a matrix unit may compute.
bool is_product(const OpInfo& op) {
  constexpr std::array kProducts{"mm",
                                 "bmm",
                                 "addmm",
                                 "baddbmm",
                                 "matmul",
                                 "linear",
                                 "mv",
                                 "dot",
                                 "vdot",
                                 "inner",
                                 "addmv",
                                 "tensordot",
                                 "addbmm",
                                 "_grouped_mm",
                                 "grouped_mm_fallback",
                                 "fused_linear",
                                 "linear_elementwise"};
  return is_convolution(op) || (!op.own && std::ranges::count(kProducts, stem_of(op)) > 0);
}

bool is_attention(const OpInfo& op) {
  return op.name == "aten::scaled_dot_product_attention" || op.name == "opmux::softmax_attention";
}

bool concerns(Precision profile, const OpInfo& op) {
  if (profile == kTf32) return is_product(op) || is_attention(op);
  if (profile == kWinograd) return is_convolution(op);
  if (profile == kFastMath) return is_attention(op) || has_fast_math_bound(op);
  // Data that is only moved passes through no arithmetic unit.
  return test_info_of(op).accuracy.kind != Accuracy::Kind::Bits;
}

/// A flushed intermediate loses less than the smallest normal number. An elementwise op has two at
/// most, and another op one product and one partial sum for each element of its largest input.
Floats flush_tolerance(const WidenedCall& call, size_t output) {
  int64_t terms = 1;
  for (const auto& [arg_index, tensor] : tensors_of(call.op, call.call))
    terms = call.op.elementwise ? 1 : std::max(terms, tensor.numel());
  const DType computed = compute_dtype(call.dtype);
  const double lost = 2 * static_cast<double>(terms) * smallest_normal_of(computed);
  Floats tolerance(static_cast<size_t>(call.results[output].numel()), lost / epsilon_of(computed));
  return tolerance;
}

/// Whether it holds a number that is subnormal, or whose square is.
bool is_near_underflow(const Tensor& tensor) {
  if (!tensor.defined() || is_integral(tensor.dtype())) return false;
  const double limit = std::max(smallest_normal_of(tensor.dtype()),
                                std::sqrt(smallest_normal_of(compute_dtype(tensor.dtype()))));
  return std::ranges::any_of(magnitudes_of(tensor), [&](double x) { return x > 0 && x < limit; });
}

}  // namespace

Precision precision_of(const Trace& trace) {
  Precision all;
  for (const Step& step : trace) all = all | step.precision;
  return all;
}

std::string_view stem_of(const OpInfo& op) {
  const std::string_view name = op.registered_as;
  const size_t start = name.rfind(':') + 1;
  return name.substr(start, name.find('.') - start);
}

bool is_convolution(const OpInfo& op) {
  return !op.own && (stem_of(op).starts_with("conv") || stem_of(op) == "fused_convolution");
}

bool may_flush_inputs(const OpInfo& op, Precision precision) {
  // The smaller subnormals have all their bits among those that TF32 lacks.
  return (precision.contains(kFtz) && concerns(kFtz, op)) ||
         (precision.contains(kTf32) && concerns(kTf32, op));
}

Case with_inputs_flushed(const OpInfo& op, const Case& call, bool& found_any) {
  return map_tensors(op, call, [&](size_t, const Tensor& tensor) {
    if (is_integral(tensor.dtype())) return tensor;
    const bool is_pair = is_complex(tensor.dtype());
    const Tensor wide = Tensor::empty(tensor.sizes(), is_pair ? DType::Complex128 : DType::Float64);
    wide.copy_from(tensor);
    const double smallest = smallest_normal_of(tensor.dtype());
    auto* parts = static_cast<double*>(wide.data());
    bool changed = false;
    for (int64_t i = 0; i < wide.numel() * (is_pair ? 2 : 1); ++i) {
      const bool is_subnormal = parts[i] != 0 && std::abs(parts[i]) < smallest;
      if (is_subnormal) parts[i] = std::copysign(0.0, parts[i]);
      changed = changed || is_subnormal;
    }
    found_any = found_any || changed;
    return changed ? wide.copy_as(tensor.dtype()) : tensor;
  });
}

std::vector<double> profile_tolerance(const WidenedCall& call, size_t output, Precision precision) {
  if (has_expression_epilogue(call.op)) return epilogue_profile_tolerance(call, precision);
  const auto applies = [&](Precision profile) {
    return precision.contains(profile) && concerns(profile, call.op);
  };
  Floats total;
  const auto add = [&](const Floats& more) {
    total.resize(std::max(total.size(), more.size()));
    for (size_t i = 0; i < more.size(); ++i) total[i] += more[i];
  };
  // TF32 holds any 16-bit float exactly, and neither it nor an intrinsic exists for float64.
  const bool cuts = applies(kTf32) && real_dtype(call.dtype) == DType::Float32;
  const bool is_fast = applies(kFastMath) && compute_dtype(call.dtype) == DType::Float32;
  const bool attends = is_attention(call.op);
  if (cuts) add(attends ? attention_tf32_tolerance(call) : tf32_tolerance(call, output));
  if (is_fast) add(attends ? attention_fast_math_tolerance(call) : fast_math_tolerance(call));
  if (applies(kWinograd)) add(winograd_tolerance(call, output, cuts));
  if (applies(kFtz)) add(flush_tolerance(call, output));
  // Either may flush the sigmoid inside, which the input then multiplies.
  if ((is_fast || applies(kFtz)) && stem_of(call.op) == "silu") {
    Floats lost = magnitudes_of(call.first_input());
    for (double& x : lost) x = std::isnan(x) ? 0 : silu_underflow(x, call.dtype);
    add(lost);
  }
  return total;
}

bool inherits_unknown_error(const OpInfo& op, const Case& call, const Tensors& expected,
                            const Trace& trace, Precision assumed) {
  const auto has_part_with = [&](Precision profile) {
    return std::ranges::any_of(trace, [&](const Step& step) {
      return !step.empty && (step.precision | assumed).contains(profile) && step.op != op.name &&
             step.op != op.registered_as && !is_integral(step.dtype) &&
             concerns(profile, op_named(step.op));
    });
  };
  if (op.kind != OpKind::Composite) return false;
  for (const Precision profile : {kTf32, kWinograd, kFastMath}) {
    if (has_part_with(profile) && !concerns(profile, op)) return true;
  }
  if (!has_part_with(kFtz) || is_product(op)) return false;
  Tensors all = expected;
  for (const auto& [arg_index, tensor] : tensors_of(op, call)) all.push_back(tensor);
  return std::ranges::any_of(all, is_near_underflow);
}

}  // namespace opmux::conformance

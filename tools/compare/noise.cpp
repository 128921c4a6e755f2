#include "noise.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "conformance/bounds/precision.hpp"
#include "conformance/database/catalogue.hpp"

namespace opmux::compare {
namespace {

using namespace conformance;

/// Rounding is off by half an ulp at most. The rest is a margin for signs that partly cancel.
constexpr double kLeastUlps = 2;

std::pair<double, double> limits_of(DType dtype) {
  if (dtype == DType::UInt8) return {0, UINT8_MAX};
  if (!is_integral(dtype)) return {-format_of(dtype).largest, format_of(dtype).largest};
  const double half = power_of_two(static_cast<int>((8 * item_size(dtype)) - 1));
  return {-half, half - 1};
}

void perturb(const Tensor& result, const Floats& bounds, int trial, std::mt19937_64& signs) {
  const DType dtype = result.dtype();
  const auto [lowest, largest] = limits_of(dtype);
  const size_t width = is_complex(dtype) ? 2 : 1;
  Floats parts = parts_of(result);
  for (size_t i = 0; i < parts.size(); ++i) {
    double& part = parts[i];
    const bool is_outward = (trial < 2 || signs() % 2 == 0) == (trial % 2 == 0);
    const double bound = bounds.empty() || std::isinf(bounds[i / width]) ? 0 : bounds[i / width];
    if (!std::isfinite(part) || (part == 0 && bound == 0)) continue;
    const double least = is_integral(dtype) ? 0 : kLeastUlps * ulp_of(dtype, part);
    const double step = std::copysign(std::max(bound, least), part);
    part = std::clamp(is_outward ? part + step : part - step, lowest, largest);
  }
  overwrite(result, view_of_parts(parts, result).copy_as(dtype));
}

bool is_one_of(const KernelRun& run, std::initializer_list<std::string_view> stems) {
  const std::string_view op = run.step.op;
  return std::ranges::count(stems, op.substr(0, op.find('.'))) > 0;
}

/// Quantising rounds to whole numbers, adds a zero point and clamps, all of which is exact. Noise
/// there would let the cast at its end move every integer by one.
bool gives_exact_integers(const KernelRun& run) {
  const bool rounds = is_one_of(run, {"aten::round", "aten::floor", "aten::ceil", "aten::trunc"});
  if (!rounds && !is_one_of(run, {"aten::add", "aten::sub", "aten::clamp"})) return false;
  const Tensor& result = run.results.at(0);
  const auto is_whole = [](double number) { return number == std::trunc(number); };
  const auto has_whole_numbers = [&](const auto& argument) {
    const Value& value = argument.second;
    if (const auto* number = value.get_if<Scalar>())
      return !number->is_complex() && is_whole(number->to<double>());
    const auto* tensor = value.get_if<Tensor>();
    return tensor == nullptr || std::ranges::all_of(parts_of(*tensor), is_whole);
  };
  // Beyond this, the dtype does not hold every integer.
  const auto is_exact = [&](double part) {
    return is_whole(part) && (rounds || ulp_of(result.dtype(), part) <= 1);
  };
  return std::ranges::all_of(parts_of(result), is_exact) &&
         (rounds || std::ranges::all_of(run.arguments, has_whole_numbers));
}

}  // namespace

bool may_round(const KernelRun& run) {
  const OpInfo& op = op_named(run.step.op);
  if (!op.own && test_info_of(op).accuracy.kind == Accuracy::Kind::Bits) return false;
  return !gives_exact_integers(run);
}

void add_noise(const Tensors& results, const std::vector<Floats>& bounds, int trial, int64_t call) {
  std::seed_seq seed{int64_t{trial / 2}, call};
  std::mt19937_64 signs(seed);
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& result = results[i];
    // An integer has a bound only if it was quantised, and that is 0 unless it lies on a step.
    if (result.defined() && result.numel() > 0 &&
        (!is_integral(result.dtype()) || !bounds[i].empty()))
      perturb(result, bounds[i], trial, signs);
  }
}

void overwrite(const Tensor& result, const Tensor& values) {
  for (int64_t dim = 0; dim < result.rank(); ++dim) {
    if (result.strides()[dim] == 0 && result.sizes()[dim] > 1) return;
  }
  if (!result.is_read_only()) result.copy_from(values);
}

}  // namespace opmux::compare

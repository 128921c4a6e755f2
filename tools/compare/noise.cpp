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

Tensor over(Floats& parts, const Tensor& like) {
  return Tensor::borrow(parts.data(), like.sizes(),
                        is_complex(like.dtype()) ? DType::Complex128 : DType::Float64);
}

void perturb(const Tensor& result, const Floats& bounds, int trial, std::mt19937_64& signs) {
  const DType dtype = result.dtype();
  const double largest = format_of(dtype).largest;
  const size_t width = is_complex(dtype) ? 2 : 1;
  Floats parts = parts_of(result);
  for (size_t i = 0; i < parts.size(); ++i) {
    double& part = parts[i];
    const bool is_outward = (trial < 2 || signs() % 2 == 0) == (trial % 2 == 0);
    const double bound = bounds.empty() || std::isinf(bounds[i / width]) ? 0 : bounds[i / width];
    if (!std::isfinite(part) || (part == 0 && bound == 0)) continue;
    const double step = std::copysign(std::max(bound, kLeastUlps * ulp_of(dtype, part)), part);
    part = std::clamp(is_outward ? part + step : part - step, -largest, largest);
  }
  overwrite(result, over(parts, result).copy_as(dtype));
}

}  // namespace

void add_noise(const Judge& judge, const KernelRun& run, int trial, int64_t call) {
  const OpInfo& op = op_named(run.step.op);
  if (!op.own && test_info_of(op).accuracy.kind == Accuracy::Kind::Bits) return;
  const std::vector<Floats> bounds = judge.bounds_of(run);
  std::seed_seq seed{int64_t{trial / 2}, call};
  std::mt19937_64 signs(seed);
  for (size_t i = 0; i < run.results.size(); ++i) {
    const Tensor& result = run.results[i];
    if (result.defined() && result.numel() > 0 && !is_integral(result.dtype()))
      perturb(result, bounds[i], trial, signs);
  }
}

Floats parts_of(const Tensor& tensor) {
  Floats parts(static_cast<size_t>(tensor.numel()) * (is_complex(tensor.dtype()) ? 2 : 1));
  if (!parts.empty()) over(parts, tensor).copy_from(on_cpu(tensor));
  return parts;
}

void overwrite(const Tensor& result, const Tensor& values) {
  for (int64_t dim = 0; dim < result.rank(); ++dim) {
    if (result.strides()[dim] == 0 && result.sizes()[dim] > 1) return;
  }
  if (!result.is_read_only()) result.copy_from(values);
}

}  // namespace opmux::compare

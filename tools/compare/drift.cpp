#include "drift.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "judge.hpp"

namespace opmux::compare {
namespace {

using std::int64_t;

constexpr int64_t kSampleSize = 8192;

Tensor first_result(const NodeRun& run) {
  for (const Tensor& result : conformance::flatten(run.results)) {
    if (result.defined()) return result;
  }
  return {};
}

/// Steps of the golden ratio spread evenly, and never fall in step with a row or a channel.
Tensor sample_of(const Tensor& result) {
  const Tensor tensor = on_cpu(result);
  if (tensor.numel() <= kSampleSize) return tensor.copy_as(tensor.dtype());
  Tensor sample = Tensor::empty({kSampleSize}, tensor.dtype());
  const int64_t item = item_size(tensor.dtype());
  for (int64_t i = 0; i < kSampleSize; ++i) {
    auto position = static_cast<int64_t>(std::fmod(static_cast<double>(i) * std::numbers::phi, 1) *
                                         static_cast<double>(tensor.numel()));
    int64_t offset = 0;
    for (int64_t dim = tensor.rank(); dim-- > 0; position /= tensor.sizes()[dim])
      offset += position % tensor.sizes()[dim] * tensor.strides()[dim];
    std::copy_n(static_cast<const char*>(tensor.data()) + (offset * item), item,
                static_cast<char*>(sample.data()) + (i * item));
  }
  return sample;
}

}  // namespace

double drift_between(const Tensor& tested, const Tensor& reference) {
  if (tested.sizes() != reference.sizes()) return HUGE_VAL;
  const DType wide = is_complex(reference.dtype()) ? DType::Complex128 : DType::Float64;
  const Tensor a = on_cpu(tested).copy_as(wide);
  const Tensor b = on_cpu(reference).copy_as(wide);
  double difference = 0;
  double scale = 0;
  for (int64_t i = 0; i < a.numel() * (is_complex(wide) ? 2 : 1); ++i) {
    const double x = static_cast<const double*>(a.data())[i];
    const double y = static_cast<const double*>(b.data())[i];
    if (std::isfinite(y)) scale = std::max(scale, std::abs(y));
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    if (std::isnan(x - y)) return HUGE_VAL;
    difference = std::max(difference, std::abs(x - y));
  }
  return difference == 0 ? 0 : difference / scale;
}

void DriftTracker::see_tested(const NodeRun& run, bool diverged) {
  const Tensor result = first_result(run);
  if (!result.defined()) return;
  index_by_node_[run.node] = kept_.size();
  kept_.push_back({{run.node, run.module, run.op, 0, diverged},
                   {result.sizes().begin(), result.sizes().end()},
                   sample_of(result)});
}

void DriftTracker::see_reference(const NodeRun& run) {
  const auto found = index_by_node_.find(run.node);
  if (found == index_by_node_.end()) return;
  Kept& kept = kept_[found->second];
  const Tensor result = first_result(run);
  if (!result.defined() || result.sizes() != IntList(kept.sizes)) return;
  kept.point.drift = drift_between(kept.sample, sample_of(result));
  kept.is_matched = true;
}

std::vector<NodeDrift> DriftTracker::measured() const {
  std::vector<NodeDrift> points;
  for (const Kept& kept : kept_) {
    if (kept.is_matched) points.push_back(kept.point);
  }
  return points;
}

}  // namespace opmux::compare

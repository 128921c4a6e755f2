#include "conformance/bounds/product_profiles.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>
#include <opmux/sdk/dims.hpp>

#include "conformance/bounds/activation_tolerance.hpp"
#include "conformance/bounds/profiles.hpp"

namespace opmux::conformance {
namespace {

/// Changes the magnitudes of one factor, given its argument's name and its tensor.
using Change = std::function<void(const std::string& name, const Tensor& factor, Floats& values)>;

/// The op on its factors' changed magnitudes, without what it adds to their products.
Floats sums_of_products(const WidenedCall& call, size_t output, const Change& change) {
  const std::string_view stem = stem_of(call.op);
  const bool adds_self = stem.starts_with("add") || stem == "baddbmm";
  const Case changed = map_arguments(call.op, call.call, [&](size_t arg_index, const Value& value) {
    const std::string& name = call.op.arguments[arg_index].name;
    if (name == "activation") return Value("none");
    if (name == "alpha") return Value(std::abs(value.get<Scalar>().to<std::complex<double>>()));
    const auto* tensor = value.get_if<Tensor>();
    if (tensor == nullptr || is_integral(tensor->dtype())) return value;
    Floats values = magnitudes_of(*tensor);
    if (name == "bias" || name == "residual" || (adds_self && name == "self")) {
      std::ranges::fill(values, 0);
    } else {
      change(name, *tensor, values);
    }
    return Value(
        Tensor::borrow(values.data(), tensor->sizes(), DType::Float64).copy_as(tensor->dtype()));
  });
  return magnitudes_of(evaluate(call.reference, call.op, changed).at(output));
}

/// How much a fused op's activation may magnify the error of its product.
double slope_of(const WidenedCall& call) {
  return call.argument("activation").is_none() ? 1 : kSteepestSlope;
}

int64_t largest_step(const WidenedCall& call, const char* name) {
  const Value value = call.argument(name);
  const auto* steps = value.get_if<Ints>();
  return steps == nullptr || steps->empty() ? 1 : std::ranges::max(*steps);
}

/// Replaces each value with the largest within `reach` of it along the last `dims` dims. A NaN
/// counts as an infinity.
void spread_over_tiles(Floats& values, IntList sizes, int64_t dims, int64_t reach) {
  std::ranges::replace_if(values, [](double x) { return std::isnan(x); }, HUGE_VAL);
  for (int64_t dim = sizes.size() - dims; dim < sizes.size(); ++dim) {
    const int64_t step = sdk::product(sizes.drop(dim + 1));
    const Floats before = values;
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int64_t place = i / step % sizes[dim];
      double& largest = values[static_cast<size_t>(i)];
      for (int64_t k = -std::min(reach, place); k <= std::min(reach, sizes[dim] - 1 - place); ++k)
        largest = std::max(largest, before[static_cast<size_t>(i + (k * step))]);
    }
  }
}

/// For each result, the largest sum of the terms' magnitudes to the `power` in any tile that it may
/// lie in. The transforms mix a filter's taps, so each counts as their mean.
Floats tile_sums(const WidenedCall& call, size_t output, int power) {
  constexpr int64_t kWidestTile = 6;
  const IntList filter = call.argument("weight").tensor().sizes().drop(2);
  const int64_t taps = sdk::product(filter);
  Floats sums =
      sums_of_products(call, output, [&](const std::string& name, const Tensor&, Floats& values) {
        for (double& value : values) value = power == 2 ? value * value : value;
        for (auto tap = values.begin(); name == "weight" && tap != values.end(); tap += taps)
          std::fill_n(tap, taps, std::accumulate(tap, tap + taps, 0.0) / static_cast<double>(taps));
      });
  spread_over_tiles(
      sums, call.results[output].sizes(), filter.size(),
      (kWidestTile - 1) * largest_step(call, "stride") * largest_step(call, "dilation"));
  return sums;
}

}  // namespace

/// Rounding a factor a moves it by no more than cutting it does, d(a). So a product moves by at
/// most (|a| + d(a)) (|b| + d(b)) - |a| |b|, which is 0 for factors that TF32 holds exactly.
std::vector<double> tf32_tolerance(const WidenedCall& call, size_t output) {
  const auto add_cut_bits = [](const std::string&, const Tensor& factor, Floats& values) {
    const bool is_pair = is_complex(factor.dtype());
    for (double& value : values) {
      const double unit = ulp_of(DType::Float32, value) / epsilon_of(DType::Float32) * kTf32Epsilon;
      value += is_pair ? value * kTf32Epsilon : value - (std::floor(value / unit) * unit);
    }
  };
  Floats tolerance = sums_of_products(call, output, add_cut_bits);
  const Floats exact = sums_of_products(call, output, [](const auto&, const auto&, Floats&) {});
  const double scale = slope_of(call) / epsilon_of(DType::Float32);
  for (size_t i = 0; i < tolerance.size(); ++i) {
    const double moved = std::abs(tolerance[i] - exact[i]);
    tolerance[i] = std::isfinite(moved) ? moved * scale : 0;
  }
  return tolerance;
}

/// A tile is A'((G g) * (B' d)), summed over the channels before A' is applied. The products'
/// errors are independent, so a result's is magnified by sqrt(sum_j A[j]^2 |G[j]|^2 |B[j]|^2 / 3)
/// in each dim. That is 1.3 for F(2, 3), 5.6 for F(4, 3) and 6.6 for F(6, 3), with the usual
/// points.
std::vector<double> winograd_tolerance(const WidenedCall& call, size_t output, bool in_tf32) {
  const Tensor weight = call.argument("weight").tensor();
  const auto dims = static_cast<double>(
      std::ranges::count_if(weight.sizes().drop(2), [](int64_t taps) { return taps > 1; }));
  // A bias's gradient is a plain sum.
  if (dims == 0 || weight.numel() == 0 || call.results[output].rank() == 1) return {};
  int64_t channels = std::max(weight.sizes()[0], weight.sizes()[1]);
  if (output == 1) channels = call.first_input().numel() / call.first_input().sizes()[1];
  const double magnified = std::pow(7, dims) * slope_of(call);
  Floats tolerance = tile_sums(call, output, 1);
  for (double& total : tolerance) total *= magnified * sum_growth(channels);

  // Narrow operands are rounded again once they are transformed. A product then has a standard
  // error of 0.3 of their epsilon, so 2 epsilons of the terms' Euclidean norm are over 6 standard
  // errors. bfloat16 has too few bits for any tile but F(2, 3)'s.
  if (in_tf32 || kHalves.contains(call.dtype)) {
    const double narrow = in_tf32 ? kTf32Epsilon : epsilon_of(call.dtype);
    const double factor = (call.dtype == DType::BFloat16 ? std::pow(2, dims) : magnified) * 2 *
                          narrow / epsilon_of(compute_dtype(call.dtype));
    const Floats squares = tile_sums(call, output, 2);
    for (size_t i = 0; i < tolerance.size(); ++i) tolerance[i] += factor * std::sqrt(squares[i]);
  }
  // A tile with an infinity or a NaN is not compared, except that a NaN must still be one.
  const Floats results = elements_of(call.results[output]);
  for (size_t i = 0; i < tolerance.size(); ++i) {
    if (std::isnan(results[i])) tolerance[i] = 0;
  }
  return tolerance;
}

}  // namespace opmux::conformance

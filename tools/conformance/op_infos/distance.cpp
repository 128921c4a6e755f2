// Distances between the rows of matrices.
#include <algorithm>
#include <array>
#include <cmath>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

constexpr std::array kPowers{0.0, 0.5, 1.0, 2.0, 3.0, kInfinity};

int64_t length_of(const WidenedCall& call) { return call.first_input().sizes().back(); }

/// The terms are positive, so the sum's error is relative, as is that of each power. The root
/// divides it by p, and the rounding of 1 / p is magnified by the result's logarithm.
double norm_tolerance(const Element& e) {
  const auto p = e.call().number("p", 2).to<double>();
  if (p == 0) return 0;
  return e.expected() * (((sum_growth(length_of(e.call())) + 4) / std::min(p, 1.0)) +
                         std::abs(std::log(e.expected())));
}

/// Expanded into products, the square is a sum of terms as large as (|a| + |b|)^2. The root divides
/// its error by the distance.
std::vector<double> cdist_tolerance(const WidenedCall& call, size_t output) {
  std::vector<double> tolerance = per_element(norm_tolerance)(call, output);
  const auto mode = call.number("compute_mode", 0).to<int64_t>();
  const bool many_rows = std::ranges::max(call.results[0].sizes().last(2)) > 25;
  if (!(call.number("p", 2) == 2) || mode == 2 || (mode == 0 && !many_rows)) return tolerance;
  double gap = 0;
  for (const char* name : {"x1", "x2"}) {
    const std::vector<double> magnitudes = magnitudes_of(call.argument(name).tensor());
    if (!magnitudes.empty()) gap += std::ranges::max(magnitudes);
  }
  const double error =
      static_cast<double>(length_of(call)) * gap * gap * sum_growth(length_of(call) + 2);
  const std::vector<double> distances = magnitudes_of(call.results[0]);
  for (size_t i = 0; i < tolerance.size() && error > 0; ++i) tolerance[i] += error / distances[i];
  return tolerance;
}

void cdist_samples(Samples& s) {
  // Products turn an infinity into NaN, where differences keep it.
  s.add({s.tensor({5, 7}), s.tensor({4, 7}), 2.0, 1}).finite_only();
  s.add({s.tensor({2, 1, 3, 19}), s.tensor({3, 4, 19}), 2.0, 1}).finite_only();
  s.add({s.tensor({40, 33}), s.tensor({37, 33}), 2.0, kNone}).finite_only();
  s.add({s.tensor({0, 3}), s.tensor({4, 3}), 1.0, kNone});
  s.add({s.tensor({2, 0}), s.tensor({4, 0}), 2.0, kNone});
  if (kHalves.contains(s.dtype())) return;
  for (const double p : kPowers) {
    s.add({s.tensor({5, 19}), s.tensor({4, 19}), p, kNone});
    s.add({s.tensor({2, 1, 3, 1}), s.tensor({3, 4, 1}), p, 0});
    s.add({s.values({3, 5}, {1, 2, 3}), s.values({4, 5}, {1, 2}), p, 2});
    s.add({s.tensor({2, 0}), s.tensor({4, 0}), p, 2});
  }
  s.add({s.tensor({0, 2, 3}), s.tensor({4, 3}), 2.0, 2});
  s.add({s.tensor({30, 35}, {8190, 8194}), s.tensor({31, 35}, {8190, 8194}), 2.0, 2});
}

void pdist_samples(Samples& s) {
  for (const double p : kPowers) {
    s.add({s.tensor({6, 19}), p});
    s.add({s.tensor({2, 1}), p});
    s.add({s.values({5, 5}, {1, 2, 3}), p});
    s.add({s.tensor({3, 0}), p});
  }
  s.add({s.tensor({0, 3})});
  s.add({s.tensor({1, 3})});
  s.add({s.tensor({50, 35}, {8190, 8194})});
}

}  // namespace

void register_distance(OpDatabase& ops) {
  ops.add("aten::_cdist_forward", within(4, cdist_tolerance))
      .grows_up_to(301)
      .samples(cdist_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({3}), s.tensor({4, 3}), 2.0, 1});
        s.add({s.tensor({2, 3}), s.tensor({4, 2}), 2.0, 1});
        s.add({s.tensor({2, 2, 3}), s.tensor({3, 4, 3}), 2.0, 1});
        s.add({s.tensor({2, 3}), s.tensor({4, 3}), -1.0, 1});
        s.add({s.tensor({2, 3}), s.tensor({4, 3}), 2.0, 3});
        s.add({s.tensor({2, 3}, DType::Float16), s.tensor({4, 3}, DType::Float16), 1.0, 1});
      });
  ops.add("aten::_pdist_forward", within(4, per_element(norm_tolerance)))
      .grows_up_to(301)
      .samples(pdist_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({3})});
        s.add({s.tensor({3, 2}), -1.0});
        s.add({s.tensor({3, 2}, DType::Int64)});
      });
}

}  // namespace opmux::conformance

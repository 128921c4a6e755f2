// Softmax along one dim.
#include <cmath>

#include "samples.hpp"

namespace opmux::conformance {
namespace {

int64_t lane_length(const Widened& call) {
  const IntList sizes = call.results[0].sizes();
  const auto dim = call.number("dim", 0).to<int64_t>();
  return sizes.empty() ? 1 : sizes[dim < 0 ? dim + sizes.size() : dim];
}

/// The rounding of x - max, which is at most about log y, is magnified by exp; the sum adds its
/// own.
double softmax_slack(const Element& e) {
  return e.expected() * (std::abs(std::log(e.expected())) + sum_growth(lane_length(e.call())));
}

void softmax_samples(Samples& s) {
  for (int dim = -1; dim < 3; ++dim) s.add({s.tensor({3, 19, 37}), dim, false});
  s.add({s.tensor({}), 0, false});
  s.add({s.tensor({0, 3}), 1, false});
  s.add({s.tensor({4, 1}), 1, false});
  s.add({s.tensor({4, 35}, {-2000, -1900}), 1, false});
  s.add({s.tensor({35, 4}, {1900, 2000}), 0, false});
  s.add({s.values({2, 640}, {1.5}), 1, false});
  s.add({s.values({3, 9}, {-kInfinity}), 1, false});
  s.add({s.values({3, 20}, {-kInfinity, 1, 2}), 1, false});
  s.add({s.tensor({40, 1001}), 1, false});
  s.add({s.tensor({1001, 40}), 0, false});
}

}  // namespace

void describe_softmax(Database& ops) {
  ops.add("aten::_softmax", within(8, per_element(softmax_slack)))
      .samples(softmax_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({2, 3}), 2, false});
        s.add({s.tensor({2, 3}), 1, true});
        s.add({s.tensor({2, 3}, DType::Int64), 1, false});
      });
}

}  // namespace opmux::conformance

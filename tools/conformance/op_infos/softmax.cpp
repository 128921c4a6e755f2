// Softmax along one dim.
#include <cmath>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

int64_t row_length(const WidenedCall& call) {
  const IntList sizes = call.results[0].sizes();
  const auto dim = call.number("dim", 0).to<int64_t>();
  return sizes.empty() ? 1 : sizes[dim < 0 ? dim + sizes.size() : dim];
}

/// The rounding of x - max, which is at most about log y, is magnified by exp; the sum adds its
/// own.
double softmax_tolerance(const Element& e) {
  return e.expected() * (std::abs(std::log(e.expected())) + sum_growth(row_length(e.call())));
}

/// In (x - max) - log(sum) both terms have one sign, so their errors are relative to the result.
/// The sum's relative error becomes an absolute one: that of its additions, of exp, and of the
/// rounded x - max, whose mean under the probabilities is at most log n.
double log_softmax_tolerance(const Element& e) {
  const int64_t length = row_length(e.call());
  return sum_growth(length) + 4 + std::log(static_cast<double>(length));
}

/// `last` is the argument after the dim, at the value that changes nothing.
void softmax_samples(Samples& s, const Value& last) {
  for (int dim = -1; dim < 3; ++dim) s.add({s.tensor({3, 19, 37}), dim, last});
  s.add({s.tensor({}), 0, last});
  s.add({s.tensor({0, 3}), 1, last});
  s.add({s.tensor({4, 1}), 1, last});
  s.add({s.tensor({4, 35}, {-2000, -1900}), 1, last});
  s.add({s.tensor({35, 4}, {1900, 2000}), 0, last});
  s.add({s.values({2, 640}, {1.5}), 1, last});
  s.add({s.values({3, 9}, {-kInfinity}), 1, last});
  s.add({s.values({3, 20}, {-kInfinity, 1, 2}), 1, last});
  s.add({s.tensor({40, 1001}), 1, last});
  s.add({s.tensor({1001, 40}), 0, last});
  s.add({s.tensor({3, 0}), 1, last});
  // About the longest rows that a kernel can keep in registers.
  for (const int64_t length : {4099, 16384}) s.add({s.tensor({1, length}, {-1, 1}), 1, last});
  // Close together, since one running sum drops terms that are far below it, all in one direction.
  s.add({s.tensor({33001}, {-1, 1}), 0, last});
  // Most of these probabilities underflow, and their logarithms must not.
  s.add({s.tensor({3, 19}, {-1000, 1000}), 1, last});
}

void register_pair(OpDatabase& ops, const char* kernel, const char* thin,
                   const Accuracy& accuracy) {
  ops.add(kernel, accuracy)
      .samples([](Samples& s) { softmax_samples(s, false); })
      .errors([](Samples& s) {
        s.add({s.tensor({2, 3}), 2, false});
        s.add({s.tensor({2, 3}), 1, true});
        s.add({s.tensor({2, 3}, DType::Int64), 1, false});
      });
  ops.add(thin, accuracy)
      .dtypes(kFloats)
      .samples([](Samples& s) {
        softmax_samples(s, kNone);
        for (const DType dtype : {DType::Float32, DType::BFloat16})
          s.add({s.tensor({5, 37}), 1, dtype});
        s.add({s.tensor({5, 37}, DType::Int32), 1, s.dtype()});
      })
      .errors([](Samples& s) {
        s.add({s.tensor({2, 3}), 2});
        s.add({s.tensor({2, 3}), 1, DType::Int64});
        s.add({s.tensor({2, 3}, DType::Int64), 1});
      });
}

}  // namespace

void register_softmax(OpDatabase& ops) {
  // A 16-bit kernel may keep the exponentials in its output until it has their sum.
  register_pair(ops, "aten::_softmax", "aten::softmax.int",
                within(8, per_element(softmax_tolerance)).with_a_rounded_factor());
  register_pair(ops, "aten::_log_softmax", "aten::log_softmax.int",
                within(8, per_element(log_softmax_tolerance)));
}

}  // namespace opmux::conformance

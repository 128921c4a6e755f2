// Fourier transforms between signals and their spectra.
#include <cmath>
#include <utility>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

/// Each of about log2 n stages rounds numbers that are at most the sum of the signal's magnitudes,
/// and a length with a large prime factor takes three transforms. That sum, scaled like the result,
/// is the first element of the transform of the magnitudes.
std::vector<double> transform_tolerance(const WidenedCall& call, size_t /*output*/) {
  const Case positive = map_tensors(call.op, call.call, [](size_t, const Tensor& tensor) {
    const std::vector<double> magnitudes = magnitudes_of(tensor);
    return Tensor::borrow(magnitudes.data(), tensor.sizes(), DType::Float64)
        .copy_as(tensor.dtype());
  });
  const Tensor sums = evaluate(call.reference, call.op, positive).at(0);
  const Value dims = call.argument("dim");
  Ints strides(sums.strides().begin(), sums.strides().end());
  double stages = 2;
  for (const int64_t dim : dims.get<Ints>()) {
    strides[static_cast<size_t>(dim)] = 0;
    stages += std::log2(static_cast<double>(2 * sums.sizes()[dim]));
  }
  std::vector<double> tolerance = magnitudes_of(sums.as_strided(sums.sizes(), strides, 0));
  for (double& sum : tolerance) sum *= 2 * stages;
  return tolerance;
}

/// The shapes of real signals, and the dims to transform.
std::vector<std::pair<Ints, Ints>> signals() {
  std::vector<std::pair<Ints, Ints>> all{
      {{5, 6, 7}, {0}},       {{5, 6, 7}, {1}},       {{5, 6, 7}, {1, 2}}, {{5, 6, 7}, {2, 0}},
      {{4, 1, 6}, {0, 1}},    {{5, 6, 4}, {2, 0, 1}}, {{1009}, {0}},       {{16384}, {0}},
      {{2, 3, 4, 5}, {3, 1}}, {{40, 100}, {1}}};
  for (const int64_t length : {1, 2, 3, 4, 5, 8, 9, 12, 17, 30, 64}) {
    all.push_back({{3, length}, {1}});
  }
  // Enough signals to fill the lanes of a vector and leave a tail, as rows and as columns. Their
  // lengths mix the small radices, or have a prime that needs a general butterfly.
  for (const int64_t length : {56, 88, 45}) all.push_back({{13, length}, {1}});
  all.push_back({{30, 37}, {0}});
  // Twice a prime that needs a convolution, and a few strided signals of odd length.
  all.push_back({{2, 262}, {1}});
  all.push_back({{135, 4}, {0}});
  return all;
}

// Where an infinity becomes NaN depends on the order of the butterflies, so all samples are finite.

void r2c_samples(Samples& s) {
  int turn = 0;
  for (const auto& [shape, dims] : signals()) {
    for (const bool onesided : {true, false}) {
      s.add({s.tensor(shape), dims, turn++ % 3, onesided}).finite_only();
    }
  }
  s.add({s.tensor({2, 35}, {8190, 8194}), Ints{1}, 0, true}).finite_only();
}

/// The spectra are arbitrary: the imaginary parts that no real signal could have are ignored.
void c2r_samples(Samples& s) {
  int turn = 0;
  for (auto& [shape, dims] : signals()) {
    int64_t& halved = shape[static_cast<size_t>(dims.back())];
    const int64_t length = std::exchange(halved, (halved / 2) + 1);
    s.add({s.tensor(shape), dims, turn++ % 3, length});
  }
  s.add({s.tensor({3, 6}), Ints{1}, 2, 6});
}

}  // namespace

void register_fft(OpDatabase& ops) {
  ops.add("aten::_fft_c2c", within(1, transform_tolerance))
      .samples([](Samples& s) {
        int turn = 0;
        for (const auto& [shape, dims] : signals()) {
          s.add({s.tensor(shape), dims, turn % 3, turn % 2 == 0});
          ++turn;
        }
      })
      .errors([](Samples& s) {
        s.add({s.tensor({3, 0}), Ints{1}, 0, true});
        s.add({s.tensor({3, 4}, DType::Float32), Ints{1}, 0, true});
      });
  ops.add("aten::_fft_r2c", within(1, transform_tolerance))
      .samples(r2c_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({3, 4}), Ints{}, 0, true});
        s.add({s.tensor({3, 0}), Ints{1}, 0, true});
        s.add({s.tensor({0, 4}), Ints{1}, 0, true});
        s.add({s.tensor({3, 4}), Ints{1}, 3, true});
        s.add({s.tensor({3, 4}, DType::Complex64), Ints{1}, 0, true});
      });
  ops.add("aten::_fft_c2r", within(1, transform_tolerance))
      .samples(c2r_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({3, 4}), Ints{1}, 0, 10});
        s.add({s.tensor({3, 4}), Ints{1}, 0, 0});
        s.add({s.tensor({3, 4}), Ints{1}, 0, -1});
        s.add({s.tensor({3, 4}, DType::Float32), Ints{1}, 0, 6});
      });
}

}  // namespace opmux::conformance

// Ops that reduce along dims.
#include <algorithm>

#include "samples.hpp"

namespace opmux::conformance {
namespace {

int64_t terms_per_result(const Widened& call) {
  return call.argument("self").tensor().numel() / std::max<int64_t>(call.results[0].numel(), 1);
}

void sum_samples(Samples& s) {
  for (const Ints& dims : std::vector<Ints>{{0}, {1}, {-1}, {0, 2}, {2, 1}, {}}) {
    s.add({s.tensor({3, 5, 37}), dims, dims.size() == 2});
  }
  s.add({s.tensor({}), Ints{0}});
  s.add({s.tensor({4}), kNone});
  s.add({s.tensor({3, 0}), Ints{1}});
  s.add({s.tensor({3, 0}), Ints{0}});
  s.add({s.tensor({3, 1, 4}), Ints{1}});
  // Long enough for threads, and for a 16-bit running sum to stall.
  s.add({s.tensor({100003}, {0, 1}), kNone});
  s.add({s.tensor({3, 30001}, {0, 1}), Ints{1}});
  s.add({s.tensor({2500, 37}, {0, 1}), Ints{0}});
  s.add({s.tensor({35, 2500}, {0, 1}), Ints{0}});
  if (is_complex(s.dtype())) return;
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Float16}) {
    s.add({s.tensor({5, 37}), Ints{1}}, {{"dtype", dtype}});
  }
  for (const DType dtype : {DType::Bool, DType::Int8}) {
    s.add({s.tensor({5, 37}, {0, 99}), Ints{1}}, {{"dtype", dtype}}).finite_only();
  }
}

}  // namespace

void describe_reduction(Database& ops) {
  ops.add("aten::sum.dim_IntList", within(1, sum_of_terms(terms_per_result)))
      .samples(sum_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({2, 3}), Ints{2}});
        s.add({s.tensor({2, 3}), Ints{1, -1}});
      });
}

}  // namespace opmux::conformance

// Matrix products.
#include <array>

#include "samples.hpp"

namespace opmux::conformance {
namespace {

struct Shape {
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

constexpr std::array<Shape, 9> kShapes{{{1, 1, 1},
                                        {2, 2, 2},
                                        {3, 0, 4},
                                        {0, 3, 4},
                                        {1, 37, 19},
                                        {19, 37, 1},
                                        {5, 1, 7},
                                        {4, 700, 5},
                                        {67, 45, 70}}};

int64_t depth_of(const Widened& call) { return call.argument("mat2").tensor().sizes()[0] + 1; }

void addmm_samples(Samples& s) {
  for (const auto& [m, k, n] : kShapes) {
    s.add({s.tensor({n}), s.tensor({m, k}), s.tensor({k, n})});
    s.add({s.tensor({m, n}), s.tensor({m, k}), s.tensor({k, n})},
          {{"beta", s.number(2.3)}, {"alpha", s.number(3.1)}});
  }
  for (const Ints& shape : std::vector<Ints>{{}, {1}, {5, 1}, {1, 7}, {5, 7}}) {
    s.add({s.tensor(shape), s.tensor({5, 3}), s.tensor({3, 7})});
    s.add({s.tensor(shape), s.tensor({5, 3}), s.tensor({3, 7})}, {{"alpha", 2}});
  }
  s.add({s.values({5, 7}, {is_float(s.dtype()) ? kNaN : 1}), s.tensor({5, 3}), s.tensor({3, 7})},
        {{"beta", 0}});
  // Whether a NaN in the product survives alpha = 0 depends on PyTorch's BLAS.
  s.add({s.tensor({5, 7}), s.tensor({5, 3}), s.tensor({3, 7})}, {{"alpha", 0}}).finite_only();
}

}  // namespace

void describe_matrix(Database& ops) {
  ops.add("aten::mm", within(1, sum_of_terms(depth_of)))
      .samples([](Samples& s) {
        for (const auto& [m, k, n] : kShapes) s.add({s.tensor({m, k}), s.tensor({k, n})});
      })
      .errors([](Samples& s) {
        s.add({s.tensor({3, 4}), s.tensor({5, 2})});
        s.add({s.tensor({4}), s.tensor({4, 2})});
        s.add({s.tensor({3, 4}), s.mask({4, 2})});
      });
  ops.add("aten::addmm", within(1, sum_of_terms(depth_of)).with_wide_scalars())
      .samples(addmm_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({3}), s.tensor({3, 4}), s.tensor({4, 2})});
        s.add({s.tensor({2}), s.tensor({3, 4}), s.tensor({5, 2})});
      });
}

}  // namespace opmux::conformance

// Matrix products.
#include <array>
#include <utility>

#include "conformance/bounds/epilogue_tolerance.hpp"
#include "conformance/bounds/fused_tolerance.hpp"
#include "conformance/cases/epilogue_expressions.hpp"
#include "conformance/cases/epilogues.hpp"
#include "conformance/cases/samples.hpp"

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

/// Each result sums one product per element of a row of the left operand, and perhaps a bias.
TermCount terms_along(const char* left) {
  return
      [left](const WidenedCall& call) { return call.argument(left).tensor().sizes().back() + 1; };
}

Accuracy product_accuracy(const char* left) { return within(1, sum_of_terms(terms_along(left))); }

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

void bmm_samples(Samples& s) {
  for (const auto& [m, k, n] : kShapes) s.add({s.tensor({2, m, k}), s.tensor({2, k, n})});
  s.add({s.tensor({0, 2, 3}), s.tensor({0, 3, 4})});
  s.add({s.tensor({1, 5, 3}), s.tensor({1, 3, 17})});
  s.add({s.tensor({37, 3, 3}), s.tensor({37, 3, 3})});
  // A running sum in 16 bits would stick long before the end.
  s.add({s.values({2, 1, 4100}, {1}), s.values({2, 4100, 2}, {1})});
}

void baddbmm_samples(Samples& s) {
  const auto add = [&](const Tensor& self, int64_t depth, Keywords factors) {
    s.add({self, s.tensor({2, 5, depth}), s.tensor({2, depth, 7})}, std::move(factors));
  };
  add(s.tensor({2, 5, 7}), 19, {});
  add(s.tensor({5, 1}), 0, {});
  add(s.tensor({7}), 3, {{"beta", s.number(2.3)}, {"alpha", s.number(3.1)}});
  add(s.values({}, {is_float(s.dtype()) ? kNaN : 1}), 3, {{"beta", 0}});
}

void matmul_samples(Samples& s) {
  for (const auto& [a, b] : std::vector<std::pair<Ints, Ints>>{{{19}, {19}},
                                                               {{0}, {0}},
                                                               {{5}, {5, 3}},
                                                               {{3, 5}, {5}},
                                                               {{5, 5}, {5, 5}},
                                                               {{2, 3, 5}, {5}},
                                                               {{5}, {2, 3, 5, 4}},
                                                               {{2, 3, 5}, {5, 5}},
                                                               {{3, 5}, {2, 5, 4}},
                                                               {{2, 1, 3, 5}, {3, 5, 4}},
                                                               {{2, 3, 0}, {2, 0, 4}},
                                                               {{0, 3, 5}, {1, 5, 4}},
                                                               {{2, 3, 21, 33}, {2, 3, 33, 19}}}) {
    s.add({s.tensor(a), s.tensor(b)});
  }
}

void linear_samples(Samples& s) {
  for (const auto& [m, k, n] : kShapes) s.add({s.tensor({m, k}), s.tensor({n, k}), s.tensor({n})});
  for (const Ints& input : std::vector<Ints>{{5}, {3, 5}, {2, 3, 5}, {2, 0, 5}, {2, 3, 2, 5}}) {
    s.add({s.tensor(input), s.tensor({7, 5})});
    s.add({s.tensor(input), s.tensor({5, 5}), s.tensor({5})});
    s.add({s.tensor(input), s.tensor({5})});
  }
  for (const Ints& bias : std::vector<Ints>{{}, {1, 7}, {3, 7}}) {
    s.add({s.tensor({3, 5}), s.tensor({7, 5}), s.tensor(bias)});
    s.add({s.tensor({2, 3, 5}), s.tensor({7, 5}), s.tensor(bias)});
  }
  s.add({s.tensor({2, 3, 5}), s.tensor({5}), s.tensor({2, 3})});
  s.add({s.tensor({2, 3, 0}), s.tensor({7, 0}), s.tensor({7})});
}

void fused_linear_samples(Samples& s) {
  Epilogues epilogues;
  const auto add = [&](const Ints& input, const Ints& weight, const Tensor& bias) {
    Ints result(input.begin(), input.end() - 1);
    result.insert(result.end(), weight.begin(), weight.end() - 1);
    s.add({s.tensor(input), s.tensor(weight), bias}, epilogues.next(s, result));
  };
  for (const auto& [m, k, n] : kShapes) add({m, k}, {n, k}, s.tensor({n}));
  add({5}, {7, 5}, Tensor());
  add({2, 3, 5}, {5}, Tensor());
  add({2, 3, 5}, {7, 5}, s.tensor({3, 7}));
  add({2, 3, 5}, {5, 5}, s.tensor({5}));
  for (size_t i = 0; i < Epilogues::kCount; ++i) add({7, 3}, {19, 3}, Tensor());
}

void fused_linear_errors(Samples& s) {
  s.add({s.tensor({3, 4}), s.tensor({4, 3})});
  s.add({s.tensor({3, 4}, DType::Int32), s.tensor({2, 4}, DType::Int32)});
  for (const Keywords& wrong : Epilogues::invalid(s, {3, 2}))
    s.add({s.tensor({3, 4}), s.tensor({2, 4})}, wrong);
}

void linear_elementwise_samples(Samples& s) {
  EpilogueExpressions expressions;
  const auto add = [&](const Ints& input, const Ints& weight, const Tensor& bias) {
    const Ints result = joined(IntList(input).first(std::ssize(input) - 1),
                               IntList(weight).first(std::ssize(weight) - 1));
    s.add({s.tensor(input), s.tensor(weight), bias},
          expressions.next(s, result, std::ssize(result) - 1));
  };
  for (size_t i = 0; i < EpilogueExpressions::kCount; ++i) add({2, 7, 3}, {19, 3}, Tensor());
  for (const auto& [m, k, n] : kShapes) add({m, k}, {n, k}, s.tensor({n}));
  add({5}, {7, 5}, Tensor());
  add({2, 3, 5}, {5}, Tensor());
  add({2, 3, 5}, {7, 5}, s.tensor({3, 7}));
  for (const Keywords& epilogue : EpilogueExpressions::each_function(s, {3, 19}))
    s.add({s.tensor({3, 2}), s.tensor({19, 2}), s.tensor({19})}, epilogue).layout_matters();
}

void linear_elementwise_errors(Samples& s) {
  s.add({s.tensor({3, 4}), s.tensor({4, 3}), Tensor()}, EpilogueExpressions().next(s, {3, 4}, 1));
  for (const Keywords& wrong : EpilogueExpressions::invalid(s, {3, 2}))
    s.add({s.tensor({3, 4}), s.tensor({2, 4}), Tensor()}, wrong);
}

}  // namespace

void register_matrix(OpDatabase& ops) {
  ops.add("aten::mm", product_accuracy("self"))
      .samples([](Samples& s) {
        for (const auto& [m, k, n] : kShapes) s.add({s.tensor({m, k}), s.tensor({k, n})});
        if (s.dtype() == DType::Float32)
          s.add({s.whole_numbers({1, 70001}), s.whole_numbers({70001, 2})}).exact_sums();
      })
      .errors([](Samples& s) {
        s.add({s.tensor({3, 4}), s.tensor({5, 2})});
        s.add({s.tensor({4}), s.tensor({4, 2})});
        s.add({s.tensor({3, 4}), s.mask({4, 2})});
      });
  ops.add("aten::addmm", product_accuracy("mat1").with_wide_scalars())
      .samples(addmm_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({3}), s.tensor({3, 4}), s.tensor({4, 2})});
        s.add({s.tensor({2}), s.tensor({3, 4}), s.tensor({5, 2})});
      });
  ops.add("aten::bmm", product_accuracy("self")).samples(bmm_samples).errors([](Samples& s) {
    s.add({s.tensor({2, 3, 4}), s.tensor({2, 5, 2})});
    s.add({s.tensor({2, 3, 4}), s.tensor({1, 4, 2})});
    s.add({s.tensor({3, 4}), s.tensor({4, 2})});
    s.add({s.tensor({2, 3, 4}), s.mask({2, 4, 2})});
  });
  ops.add("aten::baddbmm", product_accuracy("batch1").with_wide_scalars())
      .samples(baddbmm_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({3}), s.tensor({2, 3, 4}), s.tensor({2, 4, 2})});
        s.add({s.tensor({2}), s.tensor({2, 3, 4}), s.tensor({2, 5, 2})});
      });
  ops.add("aten::matmul", product_accuracy("self")).samples(matmul_samples).errors([](Samples& s) {
    s.add({s.tensor({}), s.tensor({1})});
    s.add({s.tensor({3}), s.tensor({4})});
    s.add({s.tensor({2, 3, 4}), s.tensor({3, 4, 2})});
    s.add({s.tensor({2, 3, 4}), s.mask({4, 2})});
  });
  ops.add("aten::linear", product_accuracy("input")).samples(linear_samples).errors([](Samples& s) {
    s.add({s.tensor({}), s.tensor({2, 1})});
    s.add({s.tensor({3, 4}), s.tensor({4, 3})});
    s.add({s.tensor({3, 4}), s.tensor({1, 2, 4})});
    s.add({s.tensor({3, 4}), s.tensor({2, 4}), s.tensor({3})});
    s.add({s.tensor({3, 4}), s.tensor({2, 4}), s.mask({2})});
    s.add({s.tensor({3, 4}), s.tensor({4}), s.tensor({3})});
  });
  ops.add("opmux::fused_linear", with_epilogue(terms_along("input")))
      .domain(Epilogues::kFactors)
      .samples(fused_linear_samples)
      .errors(fused_linear_errors);
  ops.add("opmux::linear_elementwise", with_expression_epilogue())
      .domain(Epilogues::kFactors)
      .samples(linear_elementwise_samples)
      .errors(linear_elementwise_errors);
}

}  // namespace opmux::conformance

// Sums, products and quotients of two operands.
#include "samples.hpp"

namespace opmux::conformance {
namespace {

/// For a + alpha * b, where `scaled` is the place of b. The two terms may cancel.
Accuracy scaled_sum(size_t scaled) {
  return within(1, per_element([scaled](const Element& e) {
                  return e.term(e.operand(1 - scaled)) + e.term(e.operand(2), e.operand(scaled));
                }));
}

/// A complex product is two sums, which may cancel.
Accuracy product() {
  const auto slack = [](const Element& e) {
    return is_complex(e.call().dtype) ? e.term(e.operand(0), e.operand(1)) : 0;
  };
  Accuracy accuracy = within(1, per_element(slack)).with_wide_second_operand();
  accuracy.zero_signs_count = true;
  return accuracy;
}

Keywords other_keyword(DType dtype) {
  if (dtype == DType::Bool) return {{"other", true}};
  return {{"other", is_integral(dtype) ? Scalar(3) : Scalar(1.1)}};
}

void add_errors(Samples& s) {
  s.add({s.tensor({2, 3}), s.tensor({4})});
  if (is_integral(s.dtype())) s.add({s.tensor({2}), s.tensor({2})}, {{"alpha", 0.5}});
  if (s.dtype() != DType::Bool) s.add({s.tensor({2}), s.tensor({2})}, {{"alpha", true}});
  if (s.dtype() == DType::Int8) s.add({s.tensor({2}), s.tensor({2})}, {{"alpha", 300}});
}

}  // namespace

void describe_arithmetic(Database& ops) {
  const auto with_alpha = [](Samples& s) { s.elementwise({{"alpha", s.number(2.3)}}); };
  const auto with_other_and_alpha = [](Samples& s) {
    s.add({s.tensor({5, 7}), s.number(10), s.number(2.3)});
    s.add({s.tensor({5, 7}), 0.3});
  };
  ops.add("aten::add.Tensor", scaled_sum(1)).samples(with_alpha).errors(add_errors);
  ops.add("aten::add.Scalar", scaled_sum(1)).keywords(other_keyword).samples(with_other_and_alpha);

  ops.add("aten::rsub.Tensor", scaled_sum(0)).samples(with_alpha).errors(add_errors);
  ops.add("aten::rsub.Scalar", scaled_sum(0))
      .keywords(other_keyword)
      .samples(with_other_and_alpha)
      .errors([](Samples& s) {
        s.add({s.mask({2}), 1});
        s.add({s.tensor({2}), true});
        if (is_integral(s.dtype())) s.add({s.tensor({2}), 10, 0.5});
      });

  ops.add("aten::mul.Tensor", product()).errors([](Samples& s) {
    s.add({s.tensor({2, 3}), s.tensor({2})});
  });
  ops.add("aten::mul.Scalar", product()).keywords(other_keyword).samples([](Samples& s) {
    // Float16 holds the results, but not the factors.
    s.add({s.tensor({35}, {-0.5, 0.5}), 100000.0});
    s.add({s.tensor({35}, {1000, 9000}), 1e-8});
  });

  ops.add("opmux::divmod", exact().any_zero_sign())
      .domain({.nonzero = true}, 1)
      .samples([](Samples& s) {
        if (!is_float(s.dtype())) return;
        s.add({s.values({35}, {1, 7, -7, 0.3}), s.values({35}, {0.1, -3, 3})});
        s.add({s.values({35}, {0x1p120}), s.values({35}, {3 * 0x1p-20})});
      })
      .errors([](Samples& s) {
        if (is_integral(s.dtype())) s.add({s.tensor({70}), s.values({70}, {1, 2, 3, 4, 5, 6, 0})});
        s.add({s.mask({2}), s.mask({2})});
      });
}

}  // namespace opmux::conformance

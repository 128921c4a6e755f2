// Sums, products, quotients, remainders, powers and signs.
#include <cmath>
#include <opmux/sdk/schema.hpp>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

/// For a + alpha * b, given which arguments a and b are. The two terms may cancel.
Accuracy scaled_sum(size_t a, size_t b) {
  return within(1, per_element([a, b](const Element& e) {
                  return e.term(e.operand(a)) +
                         e.term(e.operand(schema::add_Tensor::kAlpha), e.operand(b));
                }));
}

Accuracy self_plus_scaled_other() { return scaled_sum(schema::kSelf, schema::kOther); }
Accuracy other_plus_scaled_self() { return scaled_sum(schema::kOther, schema::kSelf); }

/// For a tolerance that is 0, or that skips an element: no terms cancel, so zeros keep their signs.
Accuracy with_zero_signs(Accuracy accuracy) {
  accuracy.zero_signs_count = true;
  return accuracy;
}

/// A complex product is two sums, which may cancel.
Accuracy product() {
  const auto tolerance = [](const Element& e) {
    return is_complex(e.call().dtype) ? e.term(e.operand(schema::kSelf), e.operand(schema::kOther))
                                      : 0;
  };
  return with_zero_signs(within(1, per_element(tolerance)).with_wide_second_operand());
}

/// A kernel may multiply by the reciprocal, which rounds twice. A complex quotient rounds about
/// eight times, and what it is for a divisor of 0 depends on the formula.
Accuracy quotient() {
  const auto tolerance = [](const Element& e) {
    if (!is_complex(e.call().dtype)) return 0.0;
    return e.operand(schema::kOther) == 0 ? kInfinity : 4 * e.expected();
  };
  return with_zero_signs(within(2, per_element(tolerance)).with_wide_second_operand());
}

Keywords other_keyword(DType dtype) {
  if (dtype == DType::Bool) return {{"other", true}};
  return {{"other", is_integral(dtype) ? Scalar(3) : Scalar(1.1)}};
}

void with_alpha(Samples& s) {
  s.elementwise({{"alpha", s.number(2.3)}});
  s.add({s.tensor({35}), s.tensor({35})}, {{"alpha", s.number(-3)}});
}

void with_other_and_alpha(Samples& s) {
  s.add({s.tensor({5, 7}), s.number(10), s.number(2.3)});
  s.add({s.tensor({5, 7}), 0.3});
}

void add_errors(Samples& s) {
  s.add({s.tensor({2, 3}), s.tensor({4})});
  if (is_integral(s.dtype())) s.add({s.tensor({2}), s.tensor({2})}, {{"alpha", 0.5}});
  if (s.dtype() != DType::Bool) s.add({s.tensor({2}), s.tensor({2})}, {{"alpha", true}});
  if (s.dtype() == DType::Int8) s.add({s.tensor({2}), s.tensor({2})}, {{"alpha", 300}});
}

void subtraction_errors(Samples& s) {
  s.add({s.mask({2}), 1});
  s.add({s.tensor({2}), true});
  if (is_integral(s.dtype())) s.add({s.tensor({2}), 10, 0.5});
}

void mismatched_shapes(Samples& s) { s.add({s.tensor({2, 3}), s.tensor({2})}); }

void register_sums(OpDatabase& ops) {
  ops.add("aten::add.Tensor", self_plus_scaled_other()).samples(with_alpha).errors(add_errors);
  ops.add("aten::add.Scalar", self_plus_scaled_other())
      .keywords(other_keyword)
      .samples(with_other_and_alpha);

  ops.add("aten::sub.Tensor", self_plus_scaled_other()).samples(with_alpha).errors(add_errors);
  ops.add("aten::sub.Scalar", self_plus_scaled_other())
      .keywords(other_keyword)
      .samples(with_other_and_alpha)
      .errors(subtraction_errors);

  ops.add("aten::rsub.Tensor", other_plus_scaled_self()).samples(with_alpha).errors(add_errors);
  ops.add("aten::rsub.Scalar", other_plus_scaled_self())
      .keywords(other_keyword)
      .samples(with_other_and_alpha)
      .errors(subtraction_errors);
}

void register_products(OpDatabase& ops) {
  ops.add("aten::mul.Tensor", product()).errors(mismatched_shapes);
  ops.add("aten::mul.Scalar", product()).keywords(other_keyword).samples([](Samples& s) {
    // Float16 holds the results, but not the factors.
    s.add({s.tensor({35}, {-0.5, 0.5}), 100000.0});
    s.add({s.tensor({35}, {1000, 9000}), 1e-8});
  });

  ops.add("aten::pow.Tensor_Tensor", within(4))
      .domain({0, 9})
      .domain({-3, 5}, schema::pow_Tensor_Tensor::kExponent)
      .samples([](Samples& s) {
        s.add({s.tensor({70}, Domain{-9, 9}), s.values({70}, {0, 1, 2, 3, 4, 7, 40})});
        // Here exp(y * log(x)) loses the most digits.
        s.add({s.tensor({70}, {1.5, 2}), s.tensor({70}, {90, 120})});
      })
      .errors([](Samples& s) {
        mismatched_shapes(s);
        s.add({s.mask({2}), s.mask({2})});
      });
  ops.add("aten::pow.Scalar", within(4))
      .keywords([](DType dtype) -> Keywords {
        return {{"self", is_float(dtype) ? Scalar(1.7) : Scalar(3)}};
      })
      .samples([](Samples& s) {
        for (const double base : {-2, -1, 0, 1, 10}) s.add({s.number(base), s.tensor({5, 7})});
        s.add({2.5, s.tensor({35})});
      })
      .errors([](Samples& s) { s.add({true, s.mask({2})}); });

  // At -0 and -inf, float16 has powers of 0.5 where the float64 reference has roots.
  const auto no_roots = [](const Element& e) {
    const bool at_an_end = e.operand(schema::kSelf) == 0 || std::isinf(e.operand(schema::kSelf));
    return e.call().dtype == DType::Float16 &&
                   e.operand(schema::pow_Tensor_Scalar::kExponent) == 0.5 && at_an_end
               ? kInfinity
               : 0;
  };
  ops.add("aten::pow.Tensor_Scalar", with_zero_signs(within(4, per_element(no_roots))))
      .keywords([](DType) -> Keywords { return {{"exponent", 3}}; })
      .samples([](Samples& s) {
        for (const double exponent : {0.5, -0.5, 2.0, -1.0, -2.0, 1.7}) {
          s.add({s.tensor({5, 7}, {0, 9}), exponent});
          if (is_float(s.dtype())) s.add({s.values({35}, {-kInfinity, -2, -0.0, 0}), exponent});
        }
        for (const double exponent : {0, 1, 2, 40}) s.add({s.tensor({5, 7}), s.number(exponent)});
      })
      .errors([](Samples& s) {
        if (is_integral(s.dtype())) s.add({s.tensor({2}), -1});
        if (s.dtype() == DType::Int8) s.add({s.tensor({2}), 300});
        if (s.dtype() == DType::Float16) s.add({s.tensor({2}), 1e6});
      });
}

/// Quotients that are negative, whole, just short of whole, and too large for the dtype.
void add_hard_divisions(Samples& s, const Keywords& keywords) {
  s.add({s.values({35}, {-7, 7, -7, 7, -6}), s.values({35}, {3, -3, -3, 3, 3})}, keywords);
  if (!is_float(s.dtype())) return;
  s.add({s.values({35}, {1, 7, -7, 0.3}), s.values({35}, {0.1, -3, 3})}, keywords);
  s.add({s.values({35}, {0x1p120}), s.values({35}, {3 * 0x1p-20})}, keywords);
}

void add_division_errors(Samples& s, const Keywords& keywords) {
  if (is_integral(s.dtype())) {
    s.add({s.tensor({70}), s.values({70}, {1, 2, 3, 4, 5, 6, 0})}, keywords);
  }
  s.add({s.mask({2}), s.mask({2})}, keywords);
}

void add_divisions_by_numbers(Samples& s, const Keywords& keywords) {
  for (const Scalar divisor : {s.number(-3), s.number(-1), Scalar(0.75), Scalar(0.0)}) {
    s.add({s.tensor({35}), divisor}, keywords);
  }
}

void register_quotients(OpDatabase& ops) {
  ops.add("aten::div.Tensor", quotient())
      .samples([](Samples& s) {
        // The squares of these divisors overflow or vanish in float32.
        if (!is_complex(s.dtype())) return;
        for (const double size : {1e-25, 1e25})
          s.add({s.tensor({35}), s.tensor({35}, {size, 9 * size})});
      })
      .errors(mismatched_shapes);
  ops.add("aten::div.Scalar", quotient()).keywords(other_keyword).samples([](Samples& s) {
    add_divisions_by_numbers(s, {});
    // Float16 holds the results, but not the divisors.
    s.add({s.tensor({35}, {1000, 9000}), 100000.0});
    s.add({s.tensor({35}, {-1e-4, 1e-4}), 1e-8});
  });

  const Keywords floor{{"rounding_mode", "floor"}};
  const Keywords trunc{{"rounding_mode", "trunc"}};
  const Keywords unrounded{{"rounding_mode", kNone}};
  ops.add("aten::div.Tensor_mode", exact())
      .dtypes(kNumbers)
      .domain({.nonzero = true}, schema::kOther)
      .keywords([=](DType) { return Keywords(floor); })
      .samples([=](Samples& s) {
        s.elementwise(trunc);
        for (const Keywords& mode : {floor, trunc, unrounded}) add_hard_divisions(s, mode);
      })
      .errors([=](Samples& s) {
        for (const Keywords& mode : {floor, trunc}) add_division_errors(s, mode);
        s.add({s.tensor({2}), s.tensor({2})}, {{"rounding_mode", "ceil"}});
        s.add({s.tensor({2}, DType::Complex64), s.tensor({2})}, floor);
      });
  ops.add("aten::div.Scalar_mode", exact())
      .dtypes(kNumbers)
      .keywords([](DType) -> Keywords { return {{"other", 3}, {"rounding_mode", "floor"}}; })
      .samples([=](Samples& s) {
        for (const Keywords& mode : {floor, trunc, unrounded}) add_divisions_by_numbers(s, mode);
      })
      .errors([=](Samples& s) {
        if (is_integral(s.dtype())) s.add({s.tensor({2}), 0}, trunc);
      });

  // These are discontinuous, and fmod never needs to round: there is one right answer.
  const auto add_division = [&](const char* op, const Accuracy& accuracy) {
    ops.add(op, accuracy)
        .domain({.nonzero = true}, schema::kOther)
        .samples([](Samples& s) { add_hard_divisions(s, {}); })
        .errors([](Samples& s) { add_division_errors(s, {}); });
  };
  add_division("aten::floor_divide", exact());
  add_division("aten::fmod.Tensor", exact());
  add_division("aten::remainder.Tensor", exact().any_zero_sign());
  add_division("opmux::divmod", exact().any_zero_sign());
  for (const auto& [op, accuracy] :
       {std::pair{"aten::fmod.Scalar", exact()},
        std::pair{"aten::remainder.Scalar", exact().any_zero_sign()}}) {
    ops.add(op, accuracy)
        .keywords(other_keyword)
        .samples([](Samples& s) { add_divisions_by_numbers(s, {}); })
        .errors([](Samples& s) {
          if (is_integral(s.dtype())) s.add({s.tensor({2}), 0});
        });
  }
}

void register_signs(OpDatabase& ops) {
  const auto bools = [](Samples& s) { s.add({s.mask({2})}); };
  // Only a complex number's magnitude is rounded: it comes from a math library's hypot.
  const auto hypot = [](const Element& e) {
    return is_complex(e.call().dtype) ? 4 * e.expected() : 0;
  };
  ops.add("aten::abs", with_zero_signs(within(0, per_element(hypot))))
      .samples([](Samples& s) {
        if (!is_complex(s.dtype())) return;
        for (const double size : {1e-25, 1e25}) s.add({s.tensor({35}, {size, 9 * size})});
      })
      .errors(bools);
  ops.add("aten::neg", exact()).errors(bools);
  ops.add("aten::sign", exact().any_zero_sign()).errors([](Samples& s) {
    s.add({s.tensor({2}, DType::Complex64)});
  });
  ops.add("aten::_conj_physical", exact());
}

}  // namespace

void register_arithmetic(OpDatabase& ops) {
  register_sums(ops);
  register_products(ops);
  register_quotients(ops);
  register_signs(ops);
}

}  // namespace opmux::conformance

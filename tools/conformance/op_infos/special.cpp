// Special functions.
#include <cmath>
#include <opmux/sdk/schema.hpp>

#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {
namespace {

/// What a good math library promises for these, in units in the last place.
constexpr double kUlps = 16;

/// For a function that has zeros, near which its terms cancel.
Accuracy near_zeros() {
  return within(kUlps, per_element([](const Element&) { return kUlps; }));
}

/// Left of 0, the terms from the two nearest poles may cancel.
double polygamma_tolerance(const Element& e) {
  const auto n = e.call().number("n", 0).to<double>();
  return e.operand(schema::polygamma::kSelf) > 1e3 ? 0 : kUlps * std::tgamma(n + 1) * std::exp2(n);
}

/// An exponential's error grows with its argument.
double i0_tolerance(const Element& e) { return e.term(e.expected()) * e.operand(schema::kSelf); }

}  // namespace

void register_special(OpDatabase& ops) {
  ops.add("aten::lgamma", near_zeros()).samples(written({"T[70]:[1e3, 6e4]"}));
  ops.add("aten::digamma", near_zeros()).samples(written({"T[70]:[1e3, 6e4]"}));
  // In 16 bits, the zeta function may be rounded before it is multiplied by n!.
  ops.add("aten::polygamma",
          within(kUlps, per_element(polygamma_tolerance)).with_a_rounded_factor())
      .domain({0, 30})
      .keywords([](DType) -> Keywords { return {{"n", 3}}; })
      .samples(written({"0, T[35]", "1, T[35]", "2, T[35]:[-9, 9]", "5, T[35]:[-9, 9]"}))
      .errors(written({"-1, T[2]"}));
  ops.add("aten::erfc", within(kUlps)).samples(written({"T[70]:[9, 27]"}));
  ops.add("aten::erfinv", within(kUlps)).domain({-1, 1}).samples(written({"T[70]:[0.999, 1]"}));
  ops.add("aten::i0", within(kUlps, per_element(i0_tolerance))).samples(written({"T[70]:[9, 88]"}));
  ops.add("aten::hypot", within(4))
      .samples(written({"T[70]:[1e19, 1e30], T[70]:[1e19, 1e30]"}))
      .errors(written({"int32[2], int32[2]"}));
  // The two add up to 1, and a kernel may find one from the other.
  for (const char* op : {"aten::igamma", "aten::igammac"})
    ops.add(op, near_zeros()).domain({0, 20});
  add_brief(ops, "mvlgamma", within(kUlps, per_element([](const Element&) { return 4 * kUlps; })),
            {"T[3, 7]:[2, 9], 3", "T[]:[1, 9], 1"}, {"T[2], 0", "bool[2], 1"})
      .dtypes(kNumbers);
}

}  // namespace opmux::conformance

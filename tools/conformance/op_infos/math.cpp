// The functions of a math library.
#include <numbers>
#include <utility>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

/// What a good vector math library promises, in units in the last place.
constexpr double kLibraryUlps = 4;

/// Where a formula such as exp(x) - 1 cancels.
constexpr Domain kNearZero{-1e-4, 1e-4};
/// Where log and acosh are near 0, and asin, acos and atanh are steepest.
constexpr Domain kNearOne{0.999, 1.001};
constexpr Domain kNearMinusOne{-1.001, -0.999};
/// Where a square overflows float32.
constexpr Domain kHuge{1e19, 1e30};

SampleWriter in_ranges(std::vector<Domain> ranges) {
  return [ranges = std::move(ranges)](Samples& s) {
    if (!is_float(s.dtype())) return;
    for (const Domain& range : ranges) s.add({s.tensor({200}, range)});
  };
}

/// Large angles, and those next to a multiple of pi / 2, need many digits of pi.
void angles(Samples& s) {
  in_ranges({kNearZero, {-200, 200}, {-6e4, 6e4}, {1e6, 1e9}, kHuge})(s);
  Floats multiples;
  for (int k = -35; k < 35; ++k) multiples.push_back(k * std::numbers::pi / 2);
  if (is_float(s.dtype())) s.add({s.values({70}, multiples)});
}

void near_whole_numbers(Samples& s) {
  if (!is_float(s.dtype())) return;
  Floats halves;
  for (int whole = -9; whole < 10; ++whole) halves.push_back(whole + 0.5);
  s.add({s.values({19}, halves)});
  // Adding 0.5 rounds the first four up, and the rest overflow a cast to an integer.
  s.add({s.values({35}, {0.5 - 0x1p-25, 0.5 - 0x1p-54, 0x1p23 + 1, 0x1p52 + 1, 3e9, -1e19})});
  s.add({s.tensor({35}, {-1, 1})});
}

void register_functions(OpDatabase& ops) {
  const auto add = [&](const char* op, Domain domain, std::vector<Domain> hard_ranges) {
    ops.add(op, within(kLibraryUlps)).domain(domain).samples(in_ranges(std::move(hard_ranges)));
  };
  const Domain positive{0, 100};
  const Domain unit{-1, 1};
  const Domain subnormal{0, 1e-38};

  // These two are correctly rounded in hardware, and within an ulp after Newton's steps.
  ops.add("aten::reciprocal", within(1)).samples(in_ranges({subnormal, {1e37, 3e38}}));
  ops.add("aten::sqrt", within(1)).domain(positive).samples(in_ranges({subnormal, kHuge}));
  // In 16 bits, the root may be rounded before it is inverted.
  ops.add("aten::rsqrt", within(kLibraryUlps).with_a_rounded_factor())
      .domain(positive)
      .samples(in_ranges({subnormal, kHuge}));

  // Where float32 and float64 overflow, and where their results turn subnormal.
  add("aten::exp", {}, {{85, 90}, {-105, -85}, {705, 712}, {-747, -705}});
  add("aten::expm1", {}, {kNearZero, unit, {85, 90}, {705, 712}});
  for (const char* op : {"aten::log", "aten::log2", "aten::log10"}) {
    add(op, positive, {kNearOne, subnormal, kHuge});
  }
  add("aten::log1p", {-1, 9}, {kNearZero, kNearMinusOne, kHuge});

  for (const char* op : {"aten::sin", "aten::cos", "aten::tan"}) {
    ops.add(op, within(kLibraryUlps)).samples(angles);
  }
  for (const char* op : {"aten::asin", "aten::acos", "aten::atanh"}) {
    add(op, unit, {kNearZero, kNearOne, kNearMinusOne});
  }
  add("aten::atan", {}, {kNearZero, kHuge});
  // They overflow later than exp does.
  for (const char* op : {"aten::sinh", "aten::cosh"}) {
    add(op, {}, {kNearZero, unit, {88, 90}, {-711, -709}});
  }
  add("aten::tanh", {}, {kNearZero, {-0.1, 0.1}, unit, {-25, 25}});
  add("aten::asinh", {}, {kNearZero, {-6e4, -1e3}, kHuge});
  add("aten::acosh", {1, 20}, {kNearOne, kHuge});
  add("aten::erf", {-4, 4}, {kNearZero, unit});
}

}  // namespace

void register_math(OpDatabase& ops) {
  register_functions(ops);
  ops.add("aten::atan2", within(kLibraryUlps)).errors([](Samples& s) {
    s.add({s.tensor({2, 3}), s.tensor({2})});
  });

  // Near 0.5 the result is near 0, but log(x) and log(1 - x) each bring their own error.
  ops.add("aten::logit", within(kLibraryUlps, per_element([](const Element&) { return 4.0; })))
      .domain({0, 1})
      .samples([](Samples& s) {
        // For these, 1 - eps is exact in every dtype.
        s.elementwise({{"eps", 0x1p-6}});
        for (const double eps : {-1.0, 0.0, 0.25, 0.75}) s.add({s.tensor({35}, {-0.5, 1.5}), eps});
      })
      .errors([](Samples& s) {
        if (s.dtype() == DType::Float16) s.add({s.tensor({2}), 1e6});
      });

  for (const char* op : {"aten::ceil", "aten::floor", "aten::round", "aten::trunc"}) {
    ops.add(op, exact()).samples(near_whole_numbers).errors([](Samples& s) {
      s.add({s.mask({2})});
    });
  }

  ops.add("aten::frexp.Tensor", within(0))
      .samples([](Samples& s) {
        for (const double limit : {1e-310, 1e-39, 1e-5, 6e4})
          s.add({s.tensor({70}, {-limit, limit})});
      })
      .errors([](Samples& s) { s.add({s.tensor({3}, DType::Int32)}); });
}

}  // namespace opmux::conformance

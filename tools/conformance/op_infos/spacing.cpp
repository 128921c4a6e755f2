// Evenly spaced numbers, and their powers.
#include <cmath>

#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {
namespace {

/// The magnitudes of start and end, added up.
double ends_of(const WidenedCall& call) {
  double total = 0;
  for (const char* name : {"start", "end"}) {
    const Value end = call.argument(name);
    const auto* tensor = end.get_if<Tensor>();
    total += std::abs((tensor != nullptr ? tensor->at(0) : end.get<Scalar>()).to<double>());
  }
  return total;
}

/// The samples' bases are at most 10, whose logarithm scales the exponent's error.
double power_tolerance(const Element& e) { return 5 * e.term(e.expected(), ends_of(e.call())); }

}  // namespace

void register_spacing(OpDatabase& ops) {
  const Accuracy linear =
      within(1, per_element([](const Element& e) { return 2 * ends_of(e.call()); }));
  const Accuracy powers = within(4, per_element(power_tolerance));
  add_brief(ops, "linspace", linear,
            {"1.3, 99, 20, dtype=T", "7, 2, 1, dtype=T", "0, 1, 0, dtype=T"},
            {"0, 1, -1, dtype=T"});
  add_brief(ops, "logspace", powers, {"0.3, 2, 19, dtype=T", "6, 0, 7, 2, dtype=T"},
            {"0, 1, -1, dtype=T"});
  for (const std::string stem : {"linspace", "logspace"}) {
    const Accuracy& accuracy = stem == "linspace" ? linear : powers;
    add_brief(ops, stem + ".Tensor_Tensor", accuracy, {"int8[]:[0, 1], int8[]:[2, 2], 9, dtype=T"},
              {"T[1], T[], 2"});
    add_brief(ops, stem + ".Tensor_Scalar", accuracy, {"int8[]:[0, 1], 2, 9, dtype=T"},
              {"T[1], 2, 2"});
    add_brief(ops, stem + ".Scalar_Tensor", accuracy, {"2, int8[]:[0, 1], 9, dtype=T"},
              {"2, T[1], 2"});
  }
}

}  // namespace opmux::conformance

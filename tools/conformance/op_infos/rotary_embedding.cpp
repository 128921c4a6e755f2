// Rotary position embeddings.

#include "conformance/bounds/precision.hpp"
#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {
namespace {

/// Each of the two products is rounded before their sum, which may cancel.
std::vector<double> rotation_tolerance(const WidenedCall& call, size_t output) {
  const IntList sizes = call.results[output].sizes();
  const auto expanded = [&](std::string_view name) {
    return broadcast_elements(call.argument(name).tensor(), sizes);
  };
  const Floats input = expanded("input");
  const Floats cosines = expanded("cos");
  const Floats sines = expanded("sin");
  // How far apart the two elements of a pair are.
  const auto gap =
      static_cast<size_t>(call.number("interleaved", false).to<bool>() ? 1 : sizes.back() / 2);
  const double tiny = smallest_normal_of(compute_dtype(call.dtype));
  return per_element([&](const Element& e) {
    const size_t at = e.position;
    const size_t partner = at / gap % 2 == 0 ? at + gap : at - gap;
    return e.term(input[at], cosines[at]) + e.term(input[partner], sines[at]) + tiny;
  })(call, output);
}

std::vector<std::string> valid_cases() {
  std::vector<std::string> cases;
  for (const char* operands :
       {"T[2, 3, 5, 64], T[2, 1, 5, 64], T[2, 1, 5, 64]", "T[1, 3, 1, 38], T[38], T[1, 38]",
        "T[7, 2], T[7, 2], T[7, 2]", "T[3, 6], T[3, 1], T[]", "T[166], T[166], T[166]",
        "T[0, 4], T[4], T[4]", "T[3, 0], T[0], T[1]"}) {
    cases.emplace_back(operands);
    cases.push_back(text(operands, ", true"));
  }
  return cases;
}

}  // namespace

void register_rotary_embedding(OpDatabase& ops) {
  ops.add("opmux::rotary_embedding", within(1, rotation_tolerance))
      .samples(written(valid_cases()))
      .errors(
          written({"T[], T[], T[]", "T[2, 5], T[5], T[5]", "T[2, 4], T[2], T[4]",
                   "T[4], T[4], T[2, 4]", "T[4], int32[4], T[4]", "int32[4], int32[4], int32[4]"}));
}

}  // namespace opmux::conformance

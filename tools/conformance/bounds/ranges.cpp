#include "conformance/bounds/ranges.hpp"

#include <cmath>

namespace opmux::conformance {

std::string fault_in(const Tensor& result, const Ranges& ranges) {
  const Floats values = elements_of(result);
  for (size_t i = 0; i < values.size(); ++i) {
    const auto [low, high] = ranges.at(i);
    const bool allows_nan = std::isnan(low) || (low == -HUGE_VAL && high == HUGE_VAL);
    if (std::isnan(values[i]) ? allows_nan : values[i] >= low && values[i] <= high) continue;
    return text("at position ", i, " is ", values[i], ", but should be ",
                low < high ? text("from ", low, " to ", high) : text(low));
  }
  return {};
}

}  // namespace opmux::conformance

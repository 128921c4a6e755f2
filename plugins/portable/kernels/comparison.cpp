// Ops that compare their operands, or choose among them.
#include <algorithm>

#include "portable.hpp"

namespace opmux::portable {

void register_comparison(Registry& registry) {
  registry.elementwise<kNumbers>("aten::clamp", [](auto x, auto low, auto high) {
    if (is_nan(low) || is_nan(high)) return is_nan(low) ? low : high;
    return std::min(std::max(x, low), high);  // these keep their first argument if it is NaN
  });
}

}  // namespace opmux::portable

// Mathematical functions of one operand.
#include <tuple>

#include "portable.hpp"

namespace opmux::portable {

void register_math(Registry& registry) {
  registry.elementwise<kFloats>("aten::exp", [](auto x) { return std::exp(x); }, kLibmCost);
  registry.elementwise<kFloats>("aten::tanh", [](auto x) { return std::tanh(x); }, kLibmCost);
  registry.elementwise<kFloats>("aten::frexp.Tensor", [](auto x) {
    int exponent = 0;
    const auto mantissa = std::frexp(x, &exponent);
    // C leaves the exponent of an infinity or a NaN unspecified.
    return std::tuple{mantissa, std::int32_t{std::isfinite(x) ? exponent : 0}};
  });
}

}  // namespace opmux::portable

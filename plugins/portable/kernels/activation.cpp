// The activation functions of neural networks.
#include <numbers>

#include "portable.hpp"

namespace opmux::portable {
namespace {

/// Both forms are written so that nothing cancels in the negative tail.
void gelu(const Call& call) {
  if (call.string(1) == "none") {
    const auto exact = [](double x) { return x * (0.5 * std::erfc(-x / std::numbers::sqrt2)); };
    return elementwise<kFloats>(call, exact, kLibmCost);
  }
  const auto approximate = [](double x) {
    constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return x / (1 + std::exp(-2 * kScale * (x + (0.044715 * x * x * x))));
  };
  elementwise<kFloats>(call, approximate, kLibmCost);
}

}  // namespace

void register_activation(Registry& registry) {
  registry.elementwise<kNumbers>("aten::relu", [](auto x) { return std::max(x, decltype(x){0}); });
  registry.add("aten::gelu", kFloats, kTakesAnything, gelu);
}

}  // namespace opmux::portable

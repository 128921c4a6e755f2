// The tuned CPU kernels: one source, and one binary, for every instruction set.
#include "simd.hpp"
// After simd.hpp, which says which instruction sets there are.
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <opmux/sdk/host_threads.hpp>
#include <string_view>

namespace opmux::simd {
namespace {

constexpr std::array<std::string_view, 3> kIsaNames{"baseline", "avx2", "avx512"};

Isa best_isa() {
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  if ((usable & HWY_AVX3) != 0) return Isa::Avx512;
  return (usable & HWY_AVX2) != 0 ? Isa::Avx2 : Isa::Baseline;
}

void register_all(Registry& registry) {
  const std::string cap = registry.option("max_isa").value_or("avx512");
  const auto* named = std::ranges::find(kIsaNames, cap);
  require(named != kIsaNames.end(), "max_isa must be baseline, avx2 or avx512, not '", cap, "'");
  const Isa isa = std::min(best_isa(), static_cast<Isa>(named - kIsaNames.begin()));
  registry.log(OPMUX_LOG_INFO, text("using ", kIsaNames.at(static_cast<size_t>(isa))));
  use_only_host_threads(registry);
  Choice choice(registry, isa);
  choose_all(choice);
}

}  // namespace
}  // namespace opmux::simd

OPMUX_PLUGIN("simd", OPMUX_VERSION, 100, opmux::simd::register_all)

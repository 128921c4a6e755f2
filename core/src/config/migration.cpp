#include "config/migration.hpp"

#include "base/names.hpp"

namespace opmux {
namespace {

/// `defer_to_simd = true` let simd have what it does faster, as the default priorities now do.
/// `false` gave onednn all of its calls, at the priority that it then had.
void migrate_defer_to_simd(PluginConfig& plugin) {
  constexpr std::int32_t kFormerPriority = 200;
  if (lower_case(trim(plugin.name)) != "onednn") return;
  const auto take = [&](const char* value) {
    return std::erase(plugin.options, PluginOptions::value_type("defer_to_simd", value)) > 0;
  };
  take("true");
  if (take("false") && !plugin.priority) plugin.priority = kFormerPriority;
}

}  // namespace

void migrate(Config& config) {
  for (PluginConfig& plugin : config.plugins) migrate_defer_to_simd(plugin);
}

}  // namespace opmux

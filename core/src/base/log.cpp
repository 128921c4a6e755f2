#include "base/log.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "base/common.hpp"
#include "base/names.hpp"

namespace opmux {
namespace {

/// From OPMUX_LOG_DEBUG on.
constexpr std::array<std::string_view, 5> kLevelNames{"debug", "info", "warning", "error", "off"};

}  // namespace

Log::Log() {
  const char* variable = std::getenv("OPMUX_LOG");
  const std::string name = lower_case(trim(variable == nullptr ? "" : variable));
  const auto* found = std::ranges::find(kLevelNames, name);
  if (found != kLevelNames.end()) {
    level_ = OPMUX_LOG_DEBUG + static_cast<int>(found - kLevelNames.begin());
  } else if (!name.empty()) {
    write(OPMUX_LOG_WARNING,
          text("OPMUX_LOG is '", variable, "'; use debug, info, warning, error or off"));
  }
}

void Log::write(int level, std::string_view message) const noexcept {
  level = std::clamp<int>(level, OPMUX_LOG_DEBUG, OPMUX_LOG_ERROR);
  if (!shows(level)) return;
  // One call writes the whole line. The C library locks the stream, and unlocks it in a forked
  // child.
  try {
    const std::string_view name = kLevelNames[static_cast<size_t>(level - OPMUX_LOG_DEBUG)];
    std::fputs(text("opmux: ", name, ": ", printable(message), "\n").c_str(), stderr);
  } catch (const std::bad_alloc&) {
    std::fputs("opmux: error: out of memory while logging\n", stderr);
  }
}

}  // namespace opmux

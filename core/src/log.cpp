#include "log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <cstdlib>

#include "common.hpp"
#include "names.hpp"

namespace opmux {

static_assert(OPMUX_LOG_DEBUG == SPDLOG_LEVEL_DEBUG && OPMUX_LOG_ERROR == SPDLOG_LEVEL_ERROR);

Log::Log()
    : logger_(std::make_shared<spdlog::logger>("opmux",
                                               std::make_shared<spdlog::sinks::stderr_sink_mt>())) {
  logger_->set_pattern("opmux: %l: %v");
  logger_->set_level(spdlog::level::trace);
  const char* variable = std::getenv("OPMUX_LOG");
  const std::string name = lower_case(trim(variable == nullptr ? "" : variable));
  if (name.empty()) return;
  // spdlog reads every unknown name as "off".
  const spdlog::level::level_enum level = spdlog::level::from_str(name);
  if (level == spdlog::level::off && name != "off") {
    write(OPMUX_LOG_WARNING,
          text("OPMUX_LOG is '", variable, "'; use debug, info, warning, error or off"));
  } else {
    level_ = level;
  }
}

void Log::write(int level, std::string_view message) const {
  level = std::clamp<int>(level, OPMUX_LOG_DEBUG, OPMUX_LOG_ERROR);
  if (!shows(level)) return;
  logger_->log(static_cast<spdlog::level::level_enum>(level),
               spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace opmux

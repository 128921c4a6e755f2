// A runtime's log, on standard error. OPMUX_LOG sets the level.
#pragma once

#include <opmux/abi.h>

#include <memory>
#include <string_view>

namespace spdlog {
class logger;
}

namespace opmux {

class Log {
 public:
  Log();

  /// `level` is an OPMUX_LOG_*.
  bool shows(int level) const { return level >= level_; }
  void write(int level, std::string_view message) const;

 private:
  int level_ = OPMUX_LOG_WARNING;
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace opmux

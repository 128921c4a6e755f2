// A runtime's log, on standard error. OPMUX_LOG sets the level.
#pragma once

#include <opmux/abi.h>

#include <string_view>

namespace opmux {

class Log {
 public:
  Log();

  /// `level` is an OPMUX_LOG_*.
  bool shows(int level) const { return level >= level_; }
  /// Writes one line, without the control characters that a plugin's text may hold.
  void write(int level, std::string_view message) const noexcept;

 private:
  int level_ = OPMUX_LOG_WARNING;
};

}  // namespace opmux

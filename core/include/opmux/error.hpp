// The one exception that opmux throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#define OPMUX_API __attribute__((visibility("default")))

namespace opmux {

enum class ErrorKind : std::int32_t {
  Usage = 0,             ///< an unknown op or plugin, or arguments that do not fit the schema
  File = 1,              ///< a config, plugin or data file that cannot be used
  InvalidArgument = 2,   ///< the op's definition rejected the call; nothing has changed
  UnsupportedDType = 3,  ///< the same, because the op does not take the dtype
  NoKernel = 4,          ///< no plugin in use registered the op for this dtype
  Declined = 5,          ///< every plugin that did declined the call
  KernelFailed = 6,      ///< the outputs are unspecified
  OutOfMemory = 7,
  Interrupted = 8,  ///< a watcher stopped a program
};

class OPMUX_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace opmux

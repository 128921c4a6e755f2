// Kernels are timed in this process, so one that crashes ends it. This says which one it was.
#pragma once

#include <string>

namespace opmux::bench {

/// While it lives, a crash on any thread prints `message` as an error and exits with status 1. It
/// costs two stores, so it may be made inside a timed call.
class CrashNote {
 public:
  /// `message` must outlive it.
  explicit CrashNote(const std::string& message);
  CrashNote(const CrashNote&) = delete;
  CrashNote& operator=(const CrashNote&) = delete;
  ~CrashNote();
};

}  // namespace opmux::bench

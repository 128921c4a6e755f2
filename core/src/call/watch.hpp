// Tells a program's watcher of each call that a plugin answers.
#pragma once

#include <opmux/program.hpp>
#include <string_view>

#include "call/dispatch.hpp"

namespace opmux {

struct CallWatch {
  const std::function<void(const KernelRun&)>& report;
  const std::function<void(const KernelRun&)>& announce;
  std::string_view node{};
  std::string_view module{};
  /// The context's trace: what has happened since the last report.
  Trace steps{};
  /// Why the running call went through the host, if it did.
  std::optional<std::string> host_trip{};
  std::chrono::nanoseconds copy_duration{};  ///< since the last report
  int64_t reports = 0;
  /// The innermost call that is under way.
  const KernelRun* running = nullptr;
};

/// Tells the watcher that `plugin` is about to be offered the running call.
void announce_offer(const CallWatch& watch, DType dtype, const std::string& plugin);

/// As `dispatch`, for a context that may have a watch.
void dispatch_watched(const Context& context, const OpDef& op, opmux_value* args,
                      const Destination& destination, Results& results);

}  // namespace opmux

// The one place where core calls a kernel.
#pragma once

#include "base/callback_context.hpp"
#include "base/stack.hpp"
#include "base/team.hpp"
#include "plugins/host_threads.hpp"
#include "plugins/plugin.hpp"

namespace opmux {

inline opmux_status enter_on_this_stack(const Kernel& kernel, const opmux_call& call) {
  try {
    return kernel.run(&call);
  } catch (...) {
    return report_escaped_exception(*call.context);
  }
}

[[gnu::noinline]] inline opmux_status enter_on_large_stack(const Kernel& kernel,
                                                           const opmux_call& call) {
  opmux_status status = OPMUX_FAILED;
  auto body = [&] { status = enter_on_this_stack(kernel, call); };
  run_on_large_stack(body);
  return status;
}

[[gnu::always_inline]] inline opmux_status enter_with_enough_stack(const Kernel& kernel,
                                                                   const opmux_call& call) {
  return is_short_of_stack() ? enter_on_large_stack(kernel, call)
                             : enter_on_this_stack(kernel, call);
}

[[gnu::noinline]] inline opmux_status enter_outside_team(const Kernel& kernel,
                                                         const opmux_call& call) {
  const TeamScope no_team(nullptr);
  return enter_with_enough_stack(kernel, call);
}

/// `call.context` is the call's own.
[[gnu::always_inline]] inline opmux_status enter_kernel(const Kernel& kernel,
                                                        const opmux_call& call,
                                                        const DeviceContext& device_context) {
  call.context->device_context = &device_context;
  call.context->kernel = &kernel;
  call.context->call = &call;
  if (current_team != nullptr && (kernel.takes & kTakesTeam) == 0) [[unlikely]]
    return enter_outside_team(kernel, call);
  return enter_with_enough_stack(kernel, call);
}

/// Throws unless the status, which is not OPMUX_OK, is one of the two ways to decline.
inline void require_declined(const Kernel& kernel, opmux_status status, std::string_view reason) {
  if (status == OPMUX_UNSUPPORTED || status == OPMUX_SLOWER) return;
  raise(ErrorKind::KernelFailed, reason, " (in ", kernel.plugin->name(),
        status == OPMUX_FAILED ? "" : text(", with the unknown status ", status), ")");
}

}  // namespace opmux

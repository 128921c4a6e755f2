// How a stream calls its driver. Only the files that implement streams include it.
#pragma once

#include "base/callback_context.hpp"
#include "memory/stream.hpp"

namespace opmux {

template <class... Parameters, class... Args>
bool Stream::attempt_with(void* data,
                          opmux_status (*function)(void*, opmux_context*, Parameters...),
                          Args... args) {
  claim_for_this_process();
  opmux_context context(plugin_, log_);
  opmux_status status = OPMUX_FAILED;
  try {
    status = function(data, &context, args...);
  } catch (...) {
    report_escaped_exception(context);
  }
  if (status != OPMUX_OK && status != OPMUX_UNSUPPORTED)
    raise(ErrorKind::KernelFailed, context.reason(), " (in ", plugin_, ")");
  return status == OPMUX_OK;
}

template <class Function, class... Args>
void Stream::ask(Function function, Args... args) {
  if (!attempt_with(api_.data, function, args...))
    raise(ErrorKind::KernelFailed, plugin_, " declined what every device must do");
}

template <class Function, class... Args>
void Stream::ask_capture(Function function, Args... args) {
  if (!attempt_with(options_.capture->data, function, args...))
    raise(ErrorKind::KernelFailed, plugin_, " declined a step of a capture");
}

/// A stream for one job, apart from all the work that is queued or being captured.
class Stream::SideStream {
 public:
  explicit SideStream(Stream& main) : main_(main) {
    main.ask(main.api_.create_stream, main.index_, &handle_);
  }
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;
  ~SideStream() {
    main_.deferring_errors([&] { main_.ask(main_.api_.destroy_stream, get()); });
  }

  opmux_stream get() const { return {main_.index_, 0, handle_}; }

 private:
  Stream& main_;
  void* handle_ = nullptr;
};

}  // namespace opmux

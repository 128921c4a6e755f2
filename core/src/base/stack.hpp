// Lends a larger stack to a thread whose own is too small for a kernel. A thread may have only
// 128 KiB, and one frame in oneDNN takes more than that.
#pragma once

#include <cstdint>

namespace opmux {

/// The lowest address of this thread's stack, or 0 until `find_stack_end` has looked.
extern constinit thread_local std::uintptr_t stack_end __attribute__((tls_model("initial-exec")));

std::uintptr_t find_stack_end() noexcept;

/// False on a stack that is not the thread's own, such as a fibre's, since its size is unknown.
inline bool is_short_of_stack() {
  constexpr std::uintptr_t kEnough = 512 << 10;
  const std::uintptr_t end = stack_end != 0 ? stack_end : find_stack_end();
  return reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) - end < kEnough;
}

/// Runs `body(data)`, which must not throw, on a stack that is kept until the thread ends.
void run_on_large_stack(void (*body)(void*), void* data);

template <class Body>
void run_on_large_stack(Body& body) {
  run_on_large_stack([](void* data) { (*static_cast<Body*>(data))(); }, &body);
}

}  // namespace opmux

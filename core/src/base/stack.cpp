#include "base/stack.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <new>
#include <utility>

#include "base/common.hpp"

namespace opmux {
namespace {

/// Only the pages that are touched take memory.
constexpr size_t kStackBytes = 8 << 20;
constexpr size_t kGuardBytes = 256 << 10;

struct LargeStack {
  LargeStack() = default;
  LargeStack(const LargeStack&) = delete;
  LargeStack& operator=(const LargeStack&) = delete;
  ~LargeStack() {
    if (memory != MAP_FAILED) munmap(std::exchange(memory, MAP_FAILED), kStackBytes);
  }

  void* memory = MAP_FAILED;
  void (*body)(void*) = nullptr;
  void* data = nullptr;
};

thread_local LargeStack large_stack;

}  // namespace

constinit thread_local std::uintptr_t stack_end __attribute__((tls_model("initial-exec"))) = 0;

std::uintptr_t find_stack_end() noexcept {
  void* lowest = nullptr;
  size_t size = 0;
  if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &lowest, &size);
    pthread_attr_destroy(&attributes);
  }
  stack_end = std::max<std::uintptr_t>(reinterpret_cast<std::uintptr_t>(lowest), 1);
  return stack_end;
}

void run_on_large_stack(void (*body)(void*), void* data) {
  LargeStack& stack = large_stack;
  if (stack.memory == MAP_FAILED) {
    stack.memory = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack.memory == MAP_FAILED) throw std::bad_alloc();
    mprotect(stack.memory, kGuardBytes, PROT_NONE);
  }
  stack.body = body;
  stack.data = data;
  ucontext_t caller{};
  ucontext_t callee{};
  getcontext(&callee);
  callee.uc_stack = {stack.memory, 0, kStackBytes};
  callee.uc_link = &caller;
  makecontext(&callee, [] { large_stack.body(large_stack.data); }, 0);
  swapcontext(&caller, &callee);
}

}  // namespace opmux

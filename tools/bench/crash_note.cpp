#include "crash_note.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <string_view>

namespace opmux::bench {
namespace {

std::atomic<const std::string*> current_message{nullptr};

void say(std::string_view words) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, words.data(), words.size());
}

void report_crash(int number) {
  const std::string* message = current_message.load();
  if (message == nullptr) {
    std::signal(number, SIG_DFL);
    std::raise(number);
    return;
  }
  say("opmux: ");
  say(*message);
  say("\n");
  _exit(1);
}

bool install_handlers() {
  // A kernel that overflows its stack leaves the handler none.
  static std::array<char, 1 << 16> spare;
  const stack_t stack{.ss_sp = spare.data(), .ss_flags = 0, .ss_size = spare.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_handler = report_crash;
  action.sa_flags = SA_ONSTACK;
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP})
    sigaction(number, &action, nullptr);
  return true;
}

}  // namespace

CrashNote::CrashNote(const std::string& message) {
  [[maybe_unused]] static const bool kInstalled = install_handlers();
  current_message.store(&message, std::memory_order_release);
}

CrashNote::~CrashNote() { current_message.store(nullptr, std::memory_order_release); }

}  // namespace opmux::bench

#include "conformance/checks/interruptions.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <string>

namespace opmux::conformance {
namespace {

/// Debuggers pass this one on silently.
constexpr int kSignal = SIGURG;
/// The paused thread may hold a lock that the others need.
constexpr int kMostNapsInPause = 12;

// These are global because the signal handler can take no argument.
std::atomic<long> nanoseconds_between{0};
std::atomic<const std::atomic<std::int64_t>*> watched_progress{nullptr};
std::atomic<bool> one_is_paused{false};
std::atomic<int> times_overtaken{0};

void nap() {
  const timespec moment{0, 1000};
  nanosleep(&moment, nullptr);
}

/// Takes Linux's ID of the timer, which is all that the handler is told.
void arm(int timer) {
  const itimerspec next{{0, 0}, {0, nanoseconds_between}};
  syscall(SYS_timer_settime, timer, 0, &next, nullptr);
}

void pause_thread(int /*signal*/, siginfo_t* info, void* /*context*/) {
  if (info->si_code != SI_TIMER) return;
  const int saved = errno;
  if (const std::atomic<std::int64_t>* progress = watched_progress; progress == nullptr) {
    nap();
  } else if (!one_is_paused.exchange(true)) {
    const std::int64_t awaited = *progress + 2;
    for (int naps = 0; naps < kMostNapsInPause && *progress < awaited; ++naps) nap();
    if (*progress >= awaited) ++times_overtaken;
    one_is_paused = false;
  }
  // The timer restarts after the pause, so that the thread makes progress between pauses however
  // long they take.
  arm(info->si_timerid);
  errno = saved;
}

std::chrono::nanoseconds time_on(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

Interruptions::Interruptions(const std::vector<int>& threads, std::chrono::microseconds between,
                             const std::atomic<std::int64_t>* progress) {
  nanoseconds_between = std::min(std::chrono::nanoseconds(between).count(), 999'999'999L);
  watched_progress = progress;
  times_overtaken = 0;
  struct sigaction action{};
  action.sa_sigaction = pause_thread;
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  if (sigaction(kSignal, &action, nullptr) != 0) return;
  for (const int thread : threads) {
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = kSignal;
    event._sigev_un._tid = thread;
    int timer = 0;
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0) timers_.push_back(timer);
  }
  for (const int timer : timers_) arm(timer);
}

Interruptions::~Interruptions() {
  for (const int timer : timers_) syscall(SYS_timer_delete, timer);
  watched_progress = nullptr;
}

int Interruptions::overtakings() { return times_overtaken; }

int this_thread() { return static_cast<int>(syscall(SYS_gettid)); }

std::vector<int> all_threads() {
  std::vector<int> threads;
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", ignored))
    threads.push_back(std::stoi(task.path().filename().string()));
  return threads;
}

std::chrono::nanoseconds process_time() { return time_on(CLOCK_PROCESS_CPUTIME_ID); }
std::chrono::nanoseconds thread_time() { return time_on(CLOCK_THREAD_CPUTIME_ID); }

}  // namespace opmux::conformance

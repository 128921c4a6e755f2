#include "conformance/run/worker_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <opmux/detail/python_plugins.hpp>
#include <thread>

#include "support/words.hpp"

namespace opmux::conformance {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kOutputKept = 600;
/// The reference is slow by design, and its time is not the plugin's fault.
constexpr Seconds kReferenceAllowance{120};

/// Importing a library such as PyTorch can take far longer than any check.
constexpr Seconds kImportAllowance{120};

std::vector<std::string>& worker_command() {
  static std::vector<std::string> command;
  return command;
}

void check_system(bool succeeded) {
  if (!succeeded)
    throw Error(ErrorKind::OutOfMemory, text("cannot start a worker: ", std::strerror(errno)));
}

/// Moves a descriptor above the fixed numbers that the worker's own descriptors get.
int raised(int descriptor) {
  check_system(descriptor >= 0);
  const int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, kWorkerStatusPage + 1);
  close(descriptor);
  check_system(moved >= 0);
  return moved;
}

std::vector<char*> worker_environment() {
  // Workers share the cores, so a waiting thread must sleep rather than spin.
  static std::string passive = "OMP_WAIT_POLICY=passive";
  std::vector<char*> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.push_back(*entry);
  if (std::getenv("OMP_WAIT_POLICY") == nullptr) entries.push_back(passive.data());
  entries.push_back(nullptr);
  return entries;
}

}  // namespace

void start_workers_with(std::vector<std::string> command) { worker_command() = std::move(command); }

WorkerProcess::WorkerProcess(int input) {
  std::array<int, 2> ends{};
  check_system(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
  socket_ = Descriptor(ends[0]);
  const Descriptor their_socket(raised(ends[1]));
  check_system(pipe2(ends.data(), O_CLOEXEC) == 0);
  output_ = Descriptor(ends[0]);
  const Descriptor their_output(raised(ends[1]));
  check_system(fcntl(output_.get(), F_SETFL, O_NONBLOCK) == 0);
  const Descriptor page(raised(memfd_create("opmux-worker-status", MFD_CLOEXEC)));
  check_system(ftruncate(page.get(), sizeof(WorkerStatus)) == 0);
  void* mapped =
      mmap(nullptr, sizeof(WorkerStatus), PROT_READ | PROT_WRITE, MAP_SHARED, page.get(), 0);
  check_system(mapped != MAP_FAILED);
  status_ = new (mapped) WorkerStatus;

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (input >= 0) {
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  } else {
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  // What a plugin prints must not get into the report on standard output.
  posix_spawn_file_actions_adddup2(&actions, their_output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, their_output.get(), STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&actions, their_socket.get(), kWorkerSocket);
  posix_spawn_file_actions_adddup2(&actions, page.get(), kWorkerStatusPage);
  std::vector<std::string> words = worker_command();
  if (words.empty()) words.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  words.emplace_back(kWorkerWord);
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  errno = posix_spawn(&pid_, arguments[0], &actions, nullptr, arguments.data(),
                      worker_environment().data());
  const bool spawned = errno == 0;
  posix_spawn_file_actions_destroy(&actions);
  if (!spawned) munmap(status_, sizeof(WorkerStatus));
  check_system(spawned);
}

WorkerProcess::~WorkerProcess() {
  if (pid_ > 0) {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  munmap(status_, sizeof(WorkerStatus));
}

void WorkerProcess::pass_on_output() {
  std::string chunk(1 << 16, '\0');
  const ssize_t count = read(output_.get(), chunk.data(), chunk.size());
  if (count == 0) output_ = Descriptor();
  if (count <= 0) return;
  const std::string_view printed(chunk.data(), static_cast<size_t>(count));
  last_output_ += printed;
  last_output_.erase(0, last_output_.size() - std::min(last_output_.size(), kOutputKept));
  if (is_silent_) return;
  for (const std::string& line : split(printed, '\n')) std::cerr << printable(line) + '\n';
}

Seconds WorkerProcess::for_case(Seconds timeout) const {
  constexpr Seconds kLargeCaseAllowance{50};
  return status_->in_large_case ? timeout + kLargeCaseAllowance : timeout;
}

bool WorkerProcess::wait_for_reply(Seconds timeout) {
  constexpr int kMillisecondsBetweenLooks = 50;
  std::uint64_t heartbeats = status_->heartbeats;
  for (Clock::time_point last_heartbeat = Clock::now();;) {
    std::array<pollfd, 2> watched{{{socket_.get(), POLLIN, 0}, {output_.get(), POLLIN, 0}}};
    poll(watched.data(), watched.size(), kMillisecondsBetweenLooks);
    if (watched[1].revents != 0) pass_on_output();
    if (watched[0].revents != 0) return true;
    if (const std::uint64_t latest = status_->heartbeats; latest != heartbeats) {
      heartbeats = latest;
      last_heartbeat = Clock::now();
    }
    Seconds allowed = status_->in_reference ? timeout + kReferenceAllowance : for_case(timeout);
    // A plugin has its file's name until that file has been opened.
    if (detail::is_python_file(status_->loading_name.get())) allowed += kImportAllowance;
    if (Clock::now() - last_heartbeat > allowed) return false;
  }
}

std::string WorkerProcess::reap(Seconds timeout) {
  int exit_status = 0;
  const Clock::time_point start = Clock::now();
  while (waitpid(pid_, &exit_status, WNOHANG) == 0) {
    if (Clock::now() - start >= timeout) kill(pid_, SIGKILL);
    pass_on_output();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  pid_ = -1;
  pass_on_output();
  if (WIFSIGNALED(exit_status))
    return text("it died of signal ", WTERMSIG(exit_status), " (", strsignal(WTERMSIG(exit_status)),
                ")");
  return WEXITSTATUS(exit_status) == 0
             ? ""
             : text("it ended the process, with status ", WEXITSTATUS(exit_status));
}

Message WorkerProcess::ask(const Message& request, Seconds timeout) {
  send(request);
  return receive(timeout);
}

void WorkerProcess::send(const Message& request) {
  last_output_.clear();
  // If the worker is gone, `receive` finds that out.
  send_message(socket_.get(), request);
}

Message WorkerProcess::receive(Seconds timeout) {
  const bool hung = !wait_for_reply(timeout);
  std::optional<Message> reply = hung ? std::nullopt : receive_message(socket_.get());
  if (!reply) {
    std::string how = reap(hung ? Seconds(0) : timeout);
    if (how.empty()) how = "it ended the process, with status 0";
    if (hung) how = text("it hung for more than ", for_case(timeout).count(), " s");
    const std::vector<std::string> lines = split(last_output_, '\n');
    throw WorkerDied(lines.empty() ? how : text(how, "; last output: ", lines.back()), hung);
  }
  if (reply->front() == "error")
    throw Error(static_cast<ErrorKind>(std::stoi(reply->at(1))), reply->at(2));
  reply->erase(reply->begin());
  return *reply;
}

void WorkerProcess::finish(Seconds timeout) {
  ask({"unload"}, timeout);
  socket_ = Descriptor();
  if (const std::string how = reap(timeout); !how.empty()) throw WorkerDied(how, false);
}

}  // namespace opmux::conformance

// The suite's handle to one worker process. The worker is spawned and not forked, so that it shares
// no plugin state with the suite.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>
#include <vector>

#include "conformance/run/channel.hpp"
#include "support/descriptor.hpp"

namespace opmux::conformance {

using Seconds = std::chrono::duration<double>;

/// Thrown when a worker ends, or hangs and is killed, before it replies.
struct WorkerDied : std::runtime_error {
  WorkerDied(const std::string& how, bool was_hung) : std::runtime_error(how), hung(was_hung) {}

  bool hung;
};

/// Sets the command that starts this program again, if that takes more than its own file.
void start_workers_with(std::vector<std::string> command);

class WorkerProcess {
 public:
  /// Starts this program again. Use it from one thread, which must outlive it. `input` is a
  /// descriptor for its standard input, which is otherwise empty.
  explicit WorkerProcess(int input = -1);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  /// The reply, without its "ok". Throws the worker's Error, or WorkerDied. `timeout` is for each
  /// check.
  Message ask(const Message& request, Seconds timeout);
  /// The two halves of `ask`, for a request that gets several replies.
  void send(const Message& request);
  Message receive(Seconds timeout);
  /// Makes the worker unload its plugins and end. Throws WorkerDied if that goes wrong.
  void finish(Seconds timeout);

  /// It stays readable when the worker has died.
  WorkerStatus& status() const { return *status_; }
  /// From now on, what the worker prints is kept only for the message about its end.
  void silence() { is_silent_ = true; }

 private:
  /// False if the worker hangs.
  bool wait_for_reply(Seconds timeout);
  /// The timeout of the case that is running, which is longer for a large one.
  Seconds for_case(Seconds timeout) const;
  void pass_on_output();
  /// Waits for the worker to exit, and kills it once `timeout` is over. Returns how it ended, or
  /// nothing if it ended cleanly.
  std::string reap(Seconds timeout);

  pid_t pid_ = -1;
  Descriptor socket_;
  Descriptor output_;
  WorkerStatus* status_ = nullptr;
  std::string last_output_;
  bool is_silent_ = false;
};

}  // namespace opmux::conformance

// One instance of a plan and its state.
#include <mutex>
#include <opmux/program.hpp>
#include <thread>

#include "program/plan/plan.hpp"
#include "program/run/executor.hpp"
#include "support/fork.hpp"
#include "support/words.hpp"

namespace opmux {

struct ProgramState {
  explicit ProgramState(std::shared_ptr<const program::Plan> shared)
      : plan(std::move(shared)), buffers(plan->fresh_state()) {}

  std::shared_ptr<const program::Plan> plan;
  Tensors buffers;  ///< one for each of the graph's weights
  /// For the rest, and for the contents of `buffers`.
  ForkSafeMutex turn;
  std::atomic<std::thread::id> turn_holder;
  /// Set while the buffers are being written, so that it stays set if that does not finish.
  bool may_be_half_written = false;
};

namespace program {
namespace {

/// One thread's sole use of a program's state.
class Turn {
 public:
  Turn(ProgramState& state, const Watcher& watcher) : state_(state) {
    constexpr std::chrono::milliseconds kBetweenStopChecks{20};
    bool is_held = state.turn.try_lock();
    if (!is_held && state.turn_holder == std::this_thread::get_id())
      raise(ErrorKind::Usage, "a program with state cannot be used from within its own run");
    for (; !is_held; is_held = state.turn.try_lock_for(kBetweenStopChecks)) stop_if_asked(watcher);
    state.turn_holder = std::this_thread::get_id();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    state_.turn_holder = std::thread::id();
    state_.turn.unlock();
  }

 private:
  ProgramState& state_;
};

/// For the public functions, where the message says enough.
template <class Body>
auto as_errors(const Body& body) {
  try {
    return body();
  } catch (const Error&) {
    throw;
  } catch (...) {
    rethrow_as_error("cannot run the model");
  }
}

}  // namespace
}  // namespace program

Program::Program(const Runtime& runtime, const std::string& file, const ProgramOptions& options) try
    : state_(std::make_unique<ProgramState>(
          std::make_shared<const program::Plan>(runtime.state_, file, options))) {
} catch (...) {
  rethrow_as_error(printable(file));
}

Program::Program(std::unique_ptr<ProgramState> state) : state_(std::move(state)) {}
Program::Program(Program&& other) noexcept = default;
Program& Program::operator=(Program&& other) noexcept = default;
Program::~Program() = default;

Values Program::run(const Values& inputs, const Keywords& named, const Watcher& watcher) const {
  return program::as_errors([&] {
    const program::Runner& runner = state_->plan->runner;
    if (state_->buffers.empty()) return runner.run(inputs, named, {}, watcher);
    const program::Turn turn(*state_, watcher);
    if (state_->may_be_half_written) {
      raise(ErrorKind::Usage,
            "an earlier run of this program failed, was interrupted, or was under way when the "
            "process forked, so its buffers may be half written; call reset() first");
    }
    return runner.run(inputs, named, {state_->buffers, &state_->may_be_half_written}, watcher);
  });
}

void Program::reset() const {
  program::as_errors([&] {
    const auto fresh = state_->plan->fresh_state();
    const program::Turn turn(*state_, {});
    state_->may_be_half_written = true;
    for (size_t i = 0; i < fresh.size(); ++i) state_->buffers[i] = fresh[i];
    state_->may_be_half_written = false;
  });
}

Program Program::instance() const {
  return program::as_errors([&] { return Program(std::make_unique<ProgramState>(state_->plan)); });
}

std::vector<std::string> Program::input_names() const { return state_->plan->graph.input_names; }

}  // namespace opmux

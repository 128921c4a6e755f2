// A stream that runs nothing until somebody waits for it, or for a stream that depends on it. It
// can be captured, and is as strict about that as CUDA's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace opmux::late {

using LateGraph = std::vector<std::function<void()>>;

/// Its handle is its address. A test makes one for the caller's stream.
class LateStream {
 public:
  void queue(std::function<void()> work) {
    const std::scoped_lock held(state_->mutex);
    if (state_->capture_id != 0) return state_->captured.push_back(std::move(work));
    state_->pending.push_back(std::move(work));
  }

  void wait_for(const LateStream& earlier) {
    require_no_capture("wait for another stream");
    earlier.require_no_capture("be waited for");
    const std::shared_ptr<State> other = earlier.state_;
    const std::size_t mark = other->queued();
    queue([other, mark] { other->run_until(mark); });
  }

  void drain() {
    require_no_capture("be synchronised");
    state_->run_until(state_->queued());
  }

  std::size_t pending() const { return state_->queued() - state_->started; }

  /// `id` is above 0.
  void begin_capture(std::uint64_t id) {
    require_no_capture("be captured again");
    const std::scoped_lock held(state_->mutex);
    state_->capture_id = id;
    state_->is_spoiled = false;
  }

  LateGraph end_capture() {
    const std::scoped_lock held(state_->mutex);
    state_->capture_id = 0;
    LateGraph graph = std::exchange(state_->captured, {});
    if (state_->is_spoiled) throw std::runtime_error("the capture was spoiled");
    return graph;
  }

  void launch(const LateGraph& graph) {
    queue([graph] {
      for (const auto& work : graph) work();
    });
  }

  std::uint64_t capture_id() const {
    const std::scoped_lock held(state_->mutex);
    return state_->capture_id;
  }

  void require_no_capture(const std::string& action) const {
    const std::scoped_lock held(state_->mutex);
    if (state_->capture_id == 0) return;
    state_->is_spoiled = true;
    throw std::runtime_error("a stream that is being captured cannot " + action);
  }

 private:
  struct State {
    /// Recursive, since a wait may lead back to an earlier part of this stream.
    std::recursive_mutex mutex;
    std::deque<std::function<void()>> pending;
    std::size_t started = 0;
    std::uint64_t capture_id = 0;
    LateGraph captured;
    bool is_spoiled = false;

    std::size_t queued() {
      const std::scoped_lock held(mutex);
      return started + pending.size();
    }
    void run_until(std::size_t mark) {
      const std::scoped_lock held(mutex);
      while (started < mark) {
        const auto work = std::move(pending.front());
        pending.pop_front();
        ++started;
        work();
      }
    }
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace opmux::late

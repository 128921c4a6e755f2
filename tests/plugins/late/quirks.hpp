// What real kernels do beside computing, and what makes them hard to capture.
#pragma once

#include <atomic>
#include <opmux/sdk/prepared.hpp>

#include "driver.hpp"

namespace opmux::late {

/// Scribbles on scratch, of which each call wants more than the last.
inline void use_growing_scratch(const Call& call) {
  static std::atomic<int64_t> calls{0};
  const int64_t bytes = 64 * ++calls;
  stream_at(call.raw().stream).queue([scratch = contents(call.scratch<std::byte>(bytes)), bytes] {
    std::memset(scratch, 0xFF, static_cast<std::size_t>(bytes));
  });
}

/// Has queued work fill a state for each constant, and checks that state when the kernel runs. Its
/// key differs in a capture, as one that holds an alignment or a stream may.
inline void use_prepared_states(const Call& call, const std::shared_ptr<FirstFailure>& failure) {
  enum class Stage : std::uint8_t { Empty, Filled, Released };
  struct State {
    std::shared_ptr<std::atomic<Stage>> stage;
    ~State() { *stage = Stage::Released; }
  };
  LateStream& stream = stream_at(call.raw().stream);
  for (int64_t i = 0; i < call.raw().arg_count; ++i) {
    if (call.raw().args[i].kind != OPMUX_VALUE_TENSOR || !call.tensor(i).is_constant()) continue;
    const auto state = prepared(call, i, {stream.capture_id() == 0 ? 0 : 1}, [&] {
      const auto stage = std::make_shared<std::atomic<Stage>>(Stage::Empty);
      stream.queue([stage] {
        if (*stage == Stage::Empty) *stage = Stage::Filled;
      });
      return State{stage};
    });
    stream.queue([stage = state->stage, failure] {
      if (*stage != Stage::Filled) failure->note("a prepared state is empty, or was released");
    });
  }
}

/// With the quirk `strays`, work is left on a stream that nobody waits for, until the next call.
inline LateStream& stream_for(std::string_view quirk, const Call& call) {
  if (quirk != "strays") return stream_at(call.raw().stream);
  thread_local LateStream other;
  other.drain();
  return other;
}

/// Does what the quirk of that name does, before a kernel is queued.
inline Status show_quirk(std::string_view quirk, const Call& call,
                         const std::shared_ptr<FirstFailure>& failure) {
  LateStream& stream = stream_at(call.raw().stream);
  if (quirk == "scratch") use_growing_scratch(call);
  if (quirk == "prepares") use_prepared_states(call, failure);
  if (quirk == "waits") stream.drain();
  if (quirk == "declines" && stream.capture_id() != 0) return call.unsupported("it is captured");
  return Status::Ok;
}

}  // namespace opmux::late

#include "memory/stream.hpp"

#include <bit>
#include <cstdlib>

#include "memory/device_graph.hpp"
#include "memory/device_numbers.hpp"
#include "memory/driver_call.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {

Stream::Stream(const opmux_device_api& api, std::shared_ptr<void> instance, std::string plugin,
               Log log, std::int32_t index, StreamOptions options)
    : api_(api),
      instance_(std::move(instance)),
      plugin_(std::move(plugin)),
      log_(log),
      index_(index),
      options_(options),
      cache_({[this](int64_t bytes) { return allocate_block(bytes); },
              [this](void* block) { release_block(block); }, options.most_cached_bytes, false}),
      numbers_(std::make_unique<DeviceNumbers>(*this)) {
  const char* variable = std::getenv("OPMUX_DEVICE_MEMORY");
  const std::string_view mode = variable == nullptr ? "" : variable;
  poisons_ = mode == "poisoned" || mode == "exact";
  caches_ = mode != "exact";
  if (!mode.empty() && !poisons_)
    raise(ErrorKind::Usage, "OPMUX_DEVICE_MEMORY must be poisoned or exact, not '", mode, "'");
}

void* Stream::allocate_block(int64_t bytes) {
  void* block = nullptr;
  ask(api_.allocate, index_, bytes, &block);
  // The cache would go on to release its blocks, which means waiting for the stream.
  if (block == nullptr && capture_id() != 0) {
    raise(ErrorKind::OutOfMemory, "out of memory on ", name_of(device()),
          " during a capture: cannot get ", bytes, " bytes");
  }
  return block;
}

void Stream::release_block(void* block) noexcept {
  deferring_errors([&] { wait_until_idle(handle()); });
  deferring_errors([&] { ask(api_.release, index_, block); });
}

void Stream::give_back(void* block, int64_t bytes, CaptureId taken_in, CaptureId used_in) noexcept {
  CaptureId capture = 0;
  deferring_errors([&] { capture = capture_id(); });
  if (capture == 0 && used_in == 0)
    return caches_ ? cache_.give_back(block, bytes) : release_block(block);
  // A graph uses the same addresses at each launch, long after their tensors are gone.
  const bool is_temporary = capture != 0 && capture == taken_in;
  try {
    captured_.hold(used_in != 0 ? used_in : capture,
                   CapturedMemory::Block{block, bytes, is_temporary});
  } catch (const std::bad_alloc&) {
    log_.write(OPMUX_LOG_ERROR, "out of memory, so a block of a device's memory is lost");
  }
}

void Stream::hold_for(CaptureId capture, std::shared_ptr<void> state) {
  captured_.hold(capture, std::move(state));
}

void Stream::let_go_of_captures(CaptureId first, CaptureId last) {
  const CapturedMemory::Held held = captured_.take(first, last);
  // A queued replay may still read the states.
  if (!held.states.empty()) deferring_errors([&] { synchronize_unless_capturing(); });
  for (const CapturedMemory::Block& block : held.blocks) give_back(block.address, block.bytes);
}

void Stream::release_memory(bool captured) {
  synchronize();
  if (captured) let_go_of_captures(1, kOwnCapture - 1);
  cache_.release_idle();
}

Stream::~Stream() {
  if (has_own_) deferring_errors([&] { ask(api_.synchronize, current()); });
  deferring_errors([&] { let_go_of_captures(1, kOwnCapture - 1); });
  cache_.release_idle();
  numbers_->release();
  if (has_own_) deferring_errors([&] { ask(api_.destroy_stream, opmux_stream{index_, 0, own_}); });
  if (deferred_ && !is_lost_to_fork()) log_.write(OPMUX_LOG_ERROR, deferred_->what());
}

bool Stream::shares_device_with(const Stream& other) const {
  return api_.type == other.api_.type && index_ == other.index_ &&
         (api_.type != OPMUX_DEVICE_EXT || plugin_ == other.plugin_);
}

void* Stream::own_handle() {
  if (!has_own_) {
    const std::scoped_lock held(mutex_);
    if (!has_own_) ask(api_.create_stream, index_, &own_);
    has_own_ = true;
  }
  return own_;
}

bool Stream::is_lost_to_fork() const {
  return first_used_at_ != kUnused && first_used_at_ != fork_depth();
}

void Stream::claim_for_this_process() {
  if (is_lost_to_fork()) {
    raise(ErrorKind::Usage, name_of(device()),
          " was in use before this process was forked, and cannot be used in a child; start the "
          "process by spawning, or use the device only after the fork");
  }
  if (first_used_at_ == kUnused) first_used_at_ = fork_depth();
}

void* Stream::handle() {
  claim_for_this_process();
  if (open_capture.stream == this) return open_capture.handle;
  return is_callers_ ? callers_.load() : own_handle();
}

void* Stream::for_any_thread(void* callers) const {
  // DLPack gives CUDA's per-thread stream the handle 2, which is another stream on each thread.
  // The default stream, whose handle is 1, is in order with all of those.
  constexpr std::uintptr_t kDefault = 1;
  constexpr std::uintptr_t kPerThread = 2;
  const bool is_per_thread =
      api_.type == OPMUX_DEVICE_CUDA && std::bit_cast<std::uintptr_t>(callers) == kPerThread;
  return is_per_thread ? std::bit_cast<void*>(kDefault) : callers;
}

CaptureId Stream::capture_on(void* stream) {
  CaptureId id = 0;
  if (options_.capture != nullptr)
    ask_capture(options_.capture->capture_id, opmux_stream{index_, 0, stream}, &id);
  return id & ~kOwnCapture;
}

CaptureId Stream::capture_id() {
  if (open_capture.stream == this) return open_capture.id;
  return is_callers_ ? capture_on(callers_) : 0;
}

void Stream::require_no_capture(const char* action) {
  if (capture_id() == 0) return;
  raise(ErrorKind::Usage, "cannot ", action, " ", name_of(device()),
        " while its stream is being captured: a graph holds only work on the device");
}

void Stream::switch_to(std::optional<void*> callers) {
  if (!callers && !is_callers_) return;
  void* next = callers ? for_any_thread(*callers) : own_handle();
  if (is_callers_ || has_own_) precede(next);
  callers_ = next;
  is_callers_ = callers.has_value();
}

void Stream::order(void* earlier, void* later) {
  if (earlier == later) return;
  const CaptureId capture = capture_on(earlier);
  if (capture == capture_on(later)) return ask(api_.wait, opmux_stream{index_, 0, later}, earlier);
  // A graph cannot wait for work outside it, so the host does. Captured work has not been queued,
  // so there is nothing to wait for the other way round.
  if (capture == 0) deferring_errors([&] { wait_until_idle(earlier); });
}

void Stream::note_thread() {
  const std::scoped_lock held(mutex_);
  threads_.try_emplace(std::this_thread::get_id());
}

void Stream::wait_until_idle(void* stream) {
  const std::scoped_lock waiting(waiting_);
  try {
    ask(api_.synchronize, opmux_stream{index_, 0, stream});
  } catch (const Error& error) {
    const std::scoped_lock held(mutex_);
    for (auto& [thread, pending] : threads_) {
      if (!pending && thread != std::this_thread::get_id()) pending = error;
    }
    throw;
  }
}

void Stream::synchronize() {
  require_no_capture("wait for");
  if (is_callers_ || has_own_) wait_until_idle(handle());
  const std::scoped_lock held(mutex_);
  const auto own = threads_.extract(std::this_thread::get_id());
  const std::optional<Error> deferred = std::exchange(deferred_, std::nullopt);
  if (own && own.mapped()) throw Error(*own.mapped());
  if (deferred) throw Error(*deferred);
}

void Stream::synchronize_unless_capturing() {
  if (capture_id() == 0) synchronize();
}

void Stream::deferring_errors(const std::function<void()>& step) noexcept try {
  if (is_lost_to_fork()) return;
  try {
    step();
  } catch (const Error& error) {
    const std::scoped_lock held(mutex_);
    if (!deferred_) deferred_ = error;
    // It may be this thread's kernel that failed, and another thread may ask first.
    std::optional<Error>& own = threads_[std::this_thread::get_id()];
    if (!own) own = error;
  }
} catch (const std::bad_alloc&) {
  log_.write(OPMUX_LOG_ERROR, "out of memory while waiting for a device");
}

void* Stream::take(int64_t bytes, CaptureId capture) {
  void* block = capture != 0 ? captured_.reuse(capture, bytes) : nullptr;
  if (block == nullptr)
    block = caches_ ? cache_.take(bytes) : allocate_block(std::max<int64_t>(bytes, 1));
  if (block == nullptr) {
    raise(ErrorKind::OutOfMemory, "out of memory on ", name_of(device()), ": cannot get ", bytes,
          " bytes");
  }
  if (poisons_ && bytes > 0 && capture == 0) {
    deferring_errors([&] {
      ask(api_.upload, current(), block, std::string(static_cast<size_t>(bytes), '\xFF').data(),
          bytes);
    });
  }
  return block;
}

DeviceMemory::DeviceMemory(std::shared_ptr<Stream> stream, int64_t bytes)
    : OnDevice{stream->device()},
      home_(std::move(stream)),
      users_{home_},
      taken_in_(home_->capture_id()),
      used_in_(taken_in_),
      block_(home_->take(bytes, taken_in_)),
      bytes_(bytes) {}

DeviceMemory::DeviceMemory(std::shared_ptr<Stream> stream, std::shared_ptr<const void> owner)
    : OnDevice{stream->device()},
      home_(std::move(stream)),
      users_{home_},
      owner_(std::move(owner)) {}

DeviceMemory::~DeviceMemory() {
  if (home_->is_lost_to_fork()) return;
  for (const std::weak_ptr<Stream>& known : users_) {
    const std::shared_ptr<Stream> user = known.lock();
    if (!user) continue;
    if (is_foreign()) {
      // Its owner may reuse it at once, and knows of no stream but its own.
      if (!user->is_callers()) user->deferring_errors([&] { user->synchronize(); });
    } else if (user != home_) {
      home_->deferring_errors([&] { home_->wait_for(user->handle()); });
    }
  }
  if (!is_foreign()) home_->give_back(block_, bytes_, taken_in_, used_in_);
}

std::shared_ptr<Stream> DeviceMemory::stream() {
  const std::scoped_lock held(mutex_);
  const std::shared_ptr<Stream> latest = users_.back().lock();
  return latest ? latest : home_;
}

void DeviceMemory::use_on(const std::shared_ptr<Stream>& stream) {
  const CaptureId capture = is_foreign() ? 0 : stream->capture_id();
  const std::scoped_lock held(mutex_);
  if (capture != 0) used_in_ = capture;
  if (stream == users_.back().lock()) return;
  require(stream->shares_device_with(*home_), "a tensor is in the memory of ", home_->plugin(),
          ", but this device is ", stream->plugin(), "'s");
  // All of them: one may have queued its work only after another took over.
  for (const std::weak_ptr<Stream>& known : users_) {
    if (const std::shared_ptr<Stream> user = known.lock()) stream->wait_for(user->handle());
  }
  users_.push_back(stream);
  users_.erase(
      std::remove_if(users_.begin(), users_.end() - 1,
                     [&](const auto& known) { return known.expired() || known.lock() == stream; }),
      users_.end() - 1);
}

}  // namespace opmux

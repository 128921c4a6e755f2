#include "memory/stream.hpp"

#include <bit>
#include <cstdlib>

#include "memory/device_graph.hpp"
#include "memory/device_numbers.hpp"
#include "memory/driver_call.hpp"
#include "tensor/convert.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

/// The bytes from a tensor's lowest to its highest.
struct Extent {
  int64_t below;  ///< how many lie before its first element
  int64_t bytes;

  explicit Extent(TensorView tensor) {
    const ByteRange range = byte_range(tensor);
    below = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(tensor.data()) - range.begin);
    bytes = static_cast<int64_t>(range.end - range.begin);
  }
  std::byte* start_of(TensorView tensor) const { return tensor.data<std::byte>() - below; }
};

/// Uninitialised CPU memory, laid out as `tensor` is.
Tensor mirror_of(TensorView tensor) {
  const Extent extent(tensor);
  const int64_t item = item_size(tensor.dtype());
  const Tensor memory = allocate({extent.bytes / item}, {}, tensor.dtype());
  return view_of(memory.raw(), tensor.sizes(), tensor.strides(), extent.below / item,
                 tensor.dtype());
}

}  // namespace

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

bool Stream::copy_on_device(TensorView to, TensorView from) {
  return ((to.raw()->flags | from.raw()->flags) & kIrregular) == 0 &&
         attempt_with(api_.data, api_.copy, current(), to.raw(), from.raw());
}

bool Stream::copy_number(TensorView to, TensorView from) {
  opmux_tensor number = *from.raw();
  number.data = numbers_->find_or_upload(from, to.dtype());
  number.dtype = to.raw()->dtype;
  number.device = device();
  number.flags = OPMUX_TENSOR_CONTIGUOUS;
  return number.data != nullptr && copy_on_device(to, &number);
}

bool Stream::upload_and_spread(TensorView to, TensorView from) {
  const Tensor dense = allocate(to.sizes(), {}, to.dtype());
  copy_elements(dense.raw(), from, 1);
  const int64_t bytes = to.numel() * item_size(to.dtype());
  const auto free_later = [this, bytes](void* block) { give_back(block, bytes); };
  const std::unique_ptr<void, decltype(free_later)> block(take(bytes), free_later);
  opmux_tensor uploaded = *dense.raw();
  uploaded.data = block.get();
  uploaded.device = device();
  ask(api_.upload, current(), uploaded.data, dense.data(), bytes);
  return copy_on_device(to, &uploaded);
}

Tensor Stream::fetch(TensorView from) {
  require_no_capture("read from");
  Tensor mirror = mirror_of(from);
  const Extent extent(from);
  if (extent.bytes > 0) {
    ask(api_.download, current(), extent.start_of(mirror.raw()), extent.start_of(from),
        extent.bytes);
  }
  synchronize();
  return mirror;
}

void Stream::copy_as_bytes(TensorView to, TensorView from) {
  static_assert(item_size(DType::Float8E4M3FN) == 1 && item_size(DType::Float8E5M2) == 1);
  Tensor converted;
  if (to.dtype() != from.dtype()) {
    converted = allocate(from.sizes(), {}, to.dtype());
    copy_elements(converted.raw(), from.is_on_cpu() ? from : fetch(from).raw(), 1);
    from = converted.raw();
  }
  std::array<opmux_tensor, 2> plain{*to.raw(), *from.raw()};
  for (opmux_tensor& tensor : plain) {
    // The flag cannot decide this, since a view that a rule has made lacks it.
    if (!kAllTypes.contains(to.dtype())) tensor.dtype = OPMUX_UINT8;
    tensor.flags &= ~kHasNewerDType;
  }
  copy(plain.data(), &plain[1]);
}

void Stream::copy(TensorView to, TensorView from) {
  if (to.numel() == 0) return;
  if (((to.raw()->flags | from.raw()->flags) & kHasNewerDType) != 0) return copy_as_bytes(to, from);
  Tensor fetched;
  if (!from.is_on_cpu()) {
    if (copy_on_device(to, from)) return;
    if (log_.shows(OPMUX_LOG_DEBUG))
      log_.write(OPMUX_LOG_DEBUG, text(plugin_, ": a copy on the device goes through the host"));
    fetched = fetch(from);
    from = fetched.raw();
  } else if (from.rank() == 0 && options_.capture != nullptr && copy_number(to, from)) {
    return;
  }
  require_no_capture("upload a tensor to");
  const Extent extent(to);
  if (to.is_contiguous() && from.is_contiguous() && to.dtype() == from.dtype() &&
      to.numel() == from.numel()) {
    return ask(api_.upload, current(), to.data(), from.data(), extent.bytes);
  }
  if (!is_dense(to) && fetched.raw() == nullptr && (to.raw()->flags & kIrregular) == 0 &&
      upload_and_spread(to, from))
    return;
  // The gaps travel too, so they must come back as they were.
  const Tensor mirror = is_dense(to) ? mirror_of(to) : fetch(to);
  copy_elements(mirror.raw(), from, 1);
  ask(api_.upload, current(), extent.start_of(to), extent.start_of(mirror.raw()), extent.bytes);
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

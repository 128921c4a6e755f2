#include "memory/stream.hpp"

#include <cstdlib>

#include "base/callback_context.hpp"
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

template <class... Parameters, class... Args>
bool Stream::attempt(opmux_status (*function)(void*, opmux_context*, Parameters...), Args... args) {
  claim_for_this_process();
  opmux_context context(plugin_, log_);
  opmux_status status = OPMUX_FAILED;
  try {
    status = function(api_.data, &context, args...);
  } catch (...) {
    report_escaped_exception(context);
  }
  if (status != OPMUX_OK && status != OPMUX_UNSUPPORTED)
    raise(ErrorKind::KernelFailed, context.reason(), " (in ", plugin_, ")");
  return status == OPMUX_OK;
}

template <class Function, class... Args>
void Stream::ask(Function function, Args... args) {
  if (!attempt(function, args...))
    raise(ErrorKind::KernelFailed, plugin_, " declined what every device must do");
}

Stream::Stream(const opmux_device_api& api, std::shared_ptr<void> instance, std::string plugin,
               Log log, std::int32_t index)
    : api_(api),
      instance_(std::move(instance)),
      plugin_(std::move(plugin)),
      log_(log),
      index_(index),
      cache_({[this](int64_t bytes) { return allocate_block(bytes); },
              [this](void* block) { release_block(block); }, INT64_MAX, false}) {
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
  return block;
}

void Stream::release_block(void* block) noexcept {
  deferring_errors([&] { wait_until_idle(); });
  deferring_errors([&] { ask(api_.release, index_, block); });
}

void Stream::give_back(void* block, int64_t bytes) noexcept {
  caches_ ? cache_.give_back(block, bytes) : release_block(block);
}

Stream::~Stream() {
  if (has_own_) deferring_errors([&] { ask(api_.synchronize, current()); });
  cache_.release_idle();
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
  return is_callers_ ? callers_.load() : own_handle();
}

void Stream::switch_to(std::optional<void*> callers) {
  if (!callers && !is_callers_) return;
  void* next = callers ? *callers : own_handle();
  if (is_callers_ || has_own_) precede(next);
  callers_ = next;
  is_callers_ = callers.has_value();
}

void Stream::order(void* earlier, void* later) {
  if (earlier != later) ask(api_.wait, opmux_stream{index_, 0, later}, earlier);
}

void Stream::note_thread() {
  const std::scoped_lock held(mutex_);
  threads_.try_emplace(std::this_thread::get_id());
}

void Stream::wait_until_idle() {
  const std::scoped_lock waiting(waiting_);
  try {
    ask(api_.synchronize, current());
  } catch (const Error& error) {
    const std::scoped_lock held(mutex_);
    for (auto& [thread, pending] : threads_) {
      if (!pending && thread != std::this_thread::get_id()) pending = error;
    }
    throw;
  }
}

void Stream::synchronize() {
  if (is_callers_ || has_own_) wait_until_idle();
  const std::scoped_lock held(mutex_);
  const auto own = threads_.extract(std::this_thread::get_id());
  const std::optional<Error> deferred = std::exchange(deferred_, std::nullopt);
  if (own && own.mapped()) throw Error(*own.mapped());
  if (deferred) throw Error(*deferred);
}

void Stream::deferring_errors(const std::function<void()>& step) noexcept {
  if (is_lost_to_fork()) return;
  try {
    step();
  } catch (const Error& error) {
    const std::scoped_lock held(mutex_);
    if (!deferred_) deferred_ = error;
  } catch (const std::bad_alloc&) {
    log_.write(OPMUX_LOG_ERROR, "out of memory while waiting for a device");
  }
}

void* Stream::take(int64_t bytes) {
  void* block = caches_ ? cache_.take(bytes) : allocate_block(std::max<int64_t>(bytes, 1));
  if (block == nullptr) {
    raise(ErrorKind::OutOfMemory, "out of memory on ", name_of(device()), ": cannot get ", bytes,
          " bytes");
  }
  if (poisons_ && bytes > 0) {
    deferring_errors([&] {
      ask(api_.upload, current(), block, std::string(static_cast<size_t>(bytes), '\xFF').data(),
          bytes);
    });
  }
  return block;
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
  return attempt(api_.copy, current(), to.raw(), &uploaded);
}

Tensor Stream::fetch(TensorView from) {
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
    if ((tensor.flags & kHasNewerDType) != 0) tensor.dtype = OPMUX_UINT8;
    tensor.flags &= ~kHasNewerDType;
  }
  copy(plain.data(), &plain[1]);
}

void Stream::copy(TensorView to, TensorView from) {
  if (to.numel() == 0) return;
  if (((to.raw()->flags | from.raw()->flags) & kHasNewerDType) != 0) return copy_as_bytes(to, from);
  Tensor fetched;
  if (!from.is_on_cpu()) {
    const bool regular = ((to.raw()->flags | from.raw()->flags) & kIrregular) == 0;
    if (regular && attempt(api_.copy, current(), to.raw(), from.raw())) return;
    if (log_.shows(OPMUX_LOG_DEBUG))
      log_.write(OPMUX_LOG_DEBUG, text(plugin_, ": a copy on the device goes through the host"));
    fetched = fetch(from);
    from = fetched.raw();
  }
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
      block_(home_->take(bytes)),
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
  if (!is_foreign()) home_->give_back(block_, bytes_);
}

std::shared_ptr<Stream> DeviceMemory::stream() {
  const std::scoped_lock held(mutex_);
  const std::shared_ptr<Stream> latest = users_.back().lock();
  return latest ? latest : home_;
}

void DeviceMemory::use_on(const std::shared_ptr<Stream>& stream) {
  const std::scoped_lock held(mutex_);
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

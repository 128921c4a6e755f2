// One runtime's use of one device: its stream, its cached memory, and copies to and from it.
#pragma once

#include <opmux/device_capture.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <opmux/value.hpp>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/log.hpp"
#include "memory/block_cache.hpp"
#include "memory/captured_memory.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {

class DeviceNumbers;

struct StreamOptions {
  const opmux_capture_api* capture;  ///< null if the device cannot capture
  bool makes_graphs;                 ///< whether programs may use that
  int64_t most_cached_bytes;
};

/// Tensors keep it, and through it the plugin's instance, alive beyond the runtime.
class Stream {
 public:
  Stream(const opmux_device_api& api, std::shared_ptr<void> instance, std::string plugin, Log log,
         std::int32_t index, StreamOptions options);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  Device device() const { return {api_.type, index_}; }
  const std::string& plugin() const { return plugin_; }
  /// Whether the two are on one device of one plugin, perhaps in different runtimes.
  bool shares_device_with(const Stream& other) const;

  /// The runtime's own is made on first use, since starting a device can take a second.
  void* handle();
  /// Goes on, in order, on the caller's stream; with none, on the runtime's own.
  void switch_to(std::optional<void*> callers);
  bool is_callers() const { return is_callers_; }
  /// The handle to store in place of one that the caller gave, which any thread may then use.
  void* for_any_thread(void* callers) const;
  /// Whether this is a forked child, and the parent had used the device. Its driver's threads and
  /// queues did not come along, so every use is an error.
  bool is_lost_to_fork() const;

  bool makes_graphs() const { return options_.capture != nullptr && options_.makes_graphs; }
  /// The capture, core's or the caller's, that this thread's work would now join rather than run.
  CaptureId capture_id();
  /// Keeps what a kernel has prepared during a capture, for as long as that graph may run.
  void hold_for(CaptureId capture, std::shared_ptr<void> state);

  /// What is queued from now on runs after all that is now queued on `earlier`.
  void wait_for(void* earlier) { order(earlier, handle()); }
  /// What is queued on `later` from now on runs after all that is now queued here.
  void precede(void* later) { order(handle(), later); }
  /// Call it before queueing a kernel, so that this thread hears of the kernel's failure.
  void note_thread();
  /// Throws what the device found wrong since the last time. The driver tells that only once, and
  /// not whose kernel it was, so every other thread that had queued one gets the error too.
  /// During a capture it is an error.
  void synchronize();
  /// For a caller that only guards against queued work, of which a capture has none.
  void synchronize_unless_capturing();
  /// For a destructor: a failure of `step` is kept for the next `synchronize`.
  void deferring_errors(const std::function<void()>& step) noexcept;

  /// Memory that work on this stream may use at once. Throws if the device has no more.
  void* take(int64_t bytes, CaptureId capture = 0);
  /// `taken_in` is the capture during which the block was taken, and `used_in` the last capture
  /// that has used it. Either may be 0.
  void give_back(void* block, int64_t bytes, CaptureId taken_in = 0,
                 CaptureId used_in = 0) noexcept;
  /// Empties the cache, and with `captured` also gives up the memory of the caller's graphs.
  void release_memory(bool captured);

  /// A CPU tensor with the elements and strides of one on the device. Synchronises.
  Tensor fetch(TensorView from);
  /// Broadcasts and casts into a tensor on the device, from one there or on the CPU.
  void copy(TensorView to, TensorView from);

 private:
  friend class DeviceGraph;
  friend class DeviceNumbers;
  class SideStream;

  /// False if the function is unsupported.
  template <class... Parameters, class... Args>
  bool attempt_with(void* data, opmux_status (*function)(void*, opmux_context*, Parameters...),
                    Args... args);
  template <class Function, class... Args>
  void ask(Function function, Args... args);
  template <class Function, class... Args>
  void ask_capture(Function function, Args... args);

  opmux_stream current() { return {index_, 0, handle()}; }
  void* allocate_block(int64_t bytes);
  void release_block(void* block) noexcept;
  /// A driver may be older than the dtype, so the host casts, and the driver only moves bytes.
  void copy_as_bytes(TensorView to, TensorView from);
  // These return false if the driver cannot copy.
  bool copy_on_device(TensorView to, TensorView from);
  bool copy_number(TensorView to, TensorView from);
  bool upload_and_spread(TensorView to, TensorView from);
  CaptureId capture_on(void* stream);
  /// `action` is what a capture cannot hold, such as "wait for".
  void require_no_capture(const char* action);
  void let_go_of_captures(CaptureId first, CaptureId last);
  void* own_handle();
  void wait_until_idle(void* stream);
  /// Call it before each use of the driver.
  void claim_for_this_process();
  void order(void* earlier, void* later);

  const opmux_device_api& api_;
  std::shared_ptr<void> instance_;
  std::string plugin_;
  Log log_;
  std::int32_t index_;
  StreamOptions options_;
  bool poisons_ = false;
  bool caches_ = true;
  ForkSafeMutex mutex_;  ///< for making `own_`, and for `deferred_` and `threads_`
  std::atomic<bool> has_own_{false};
  void* own_ = nullptr;
  std::atomic<bool> is_callers_{false};
  std::atomic<void*> callers_{nullptr};
  static constexpr std::uint32_t kUnused = UINT32_MAX;
  std::atomic<std::uint32_t> first_used_at_{kUnused};  ///< a fork depth
  std::optional<Error> deferred_;
  /// Held from asking the driver for errors until they are in `threads_`.
  ForkSafeMutex waiting_;
  /// The threads that have queued kernels since they last synchronised, each with its error.
  std::map<std::thread::id, std::optional<Error>> threads_;
  BlockCache cache_;
  CapturedMemory captured_;
  std::unique_ptr<DeviceNumbers> numbers_;
};

/// A storage's memory on a device. Work on it stays in order even where it moves between streams.
class DeviceMemory : public OnDevice {
 public:
  DeviceMemory(std::shared_ptr<Stream> stream, int64_t bytes);
  /// Another library's, which `owner` keeps.
  DeviceMemory(std::shared_ptr<Stream> stream, std::shared_ptr<const void> owner);
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  void* address() const { return block_; }
  bool is_foreign() const { return block_ == nullptr; }
  /// The stream that used it last.
  std::shared_ptr<Stream> stream();
  /// Call before queueing work on it.
  void use_on(const std::shared_ptr<Stream>& stream);

 private:
  std::shared_ptr<Stream> home_;
  /// The last is the latest. One that is gone has finished its work.
  std::vector<std::weak_ptr<Stream>> users_;
  std::shared_ptr<const void> owner_;
  CaptureId taken_in_ = 0;  ///< the capture during which it was allocated
  CaptureId used_in_ = 0;   ///< the last capture that has used it
  void* block_ = nullptr;
  int64_t bytes_ = 0;
  ForkSafeMutex mutex_;
};

/// Null on the CPU.
inline DeviceMemory* device_memory_of(TensorView tensor) {
  return static_cast<DeviceMemory*>(TensorImpl::of(tensor).storage->on_device);
}

}  // namespace opmux

// One call of a kernel: its arguments, its outputs, and what the host lends it.
#pragma once

#include <opmux/abi.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <new>
#include <opmux/sdk/arguments.hpp>
#include <opmux/sdk/tensor_view.hpp>
#include <opmux/sdk/text.hpp>
#include <string>

namespace opmux::sdk {

/// What a kernel that may decline returns. To fail, it throws: see `fail` and `require`.
enum class [[nodiscard]] Status : std::int32_t {
  Ok = OPMUX_OK,
  Unsupported = OPMUX_UNSUPPORTED,
  Slower = OPMUX_SLOWER,
};

/// About as many simple operations as it costs to wake a thread and wait for it.
inline constexpr std::int64_t kWorkPerThread = 32768;

/// The grain for `parallel_for` over items that each take `cost` simple operations.
constexpr std::int64_t grain_for(std::int64_t cost) {
  return cost >= kWorkPerThread ? 1 : kWorkPerThread / (cost < 1 ? 1 : cost);
}

class Call : public Arguments {
 public:
  explicit Call(const opmux_call& raw) : Arguments(raw.args, raw.arg_count), raw_(raw) {}

  /// The dtype that the call was routed by.
  DType dtype() const { return static_cast<DType>(raw_.dtype); }
  int threads() const { return raw_.threads; }
  TensorViews outputs() const { return TensorViews(raw_.outputs, raw_.output_count); }

  /// None where the caller wants no such output.
  TensorView output(std::int64_t index = 0) const {
    require(index >= 0 && index < raw_.output_count, "there is no output ", index);
    return raw_.outputs[index];
  }

  /// Makes an output whose shape depends on the data. It is contiguous.
  TensorView size_output(std::int64_t index, IntList sizes) const {
    const opmux_tensor* tensor = raw_.host->size_output(raw_.context, index, sizes.data(),
                                                        static_cast<std::int32_t>(sizes.size()));
    require(tensor != nullptr, "cannot make output ", index, " with shape ", sizes);
    return tensor;
  }

  /// Declines a call that this kernel would get wrong. Write nothing first.
  Status unsupported(const char* reason) const { return decline(OPMUX_UNSUPPORTED, reason); }

  /// Declines a call that another plugin does faster. Only if `may_decline_slower()`.
  Status slower(const char* reason) const { return decline(OPMUX_SLOWER, reason); }
  bool may_decline_slower() const { return (raw_.flags & OPMUX_CALL_MAY_DECLINE_SLOWER) != 0; }

  /// Uninitialised room for `count` items, until the kernel returns.
  template <class T>
  T* scratch(std::int64_t count) const {
    std::int64_t bytes = 0;
    if (__builtin_mul_overflow(count, sizeof(T), &bytes)) throw std::bad_alloc();
    void* memory = raw_.host->scratch(raw_.context, bytes);
    if (memory == nullptr) throw std::bad_alloc();
    return static_cast<T*>(memory);
  }

  /// Runs `body(begin, end)` on disjoint ranges that cover [0, count), using a thread only if it
  /// gets `grain` items or more. If a range throws, so does this, once all have ended.
  template <class Body>
  void parallel_for(std::int64_t count, std::int64_t grain, const Body& body) const {
    if (count <= 0) return;
    if (raw_.threads == 1 || count / 2 < grain) return body(std::int64_t{0}, count);
    run_on_threads(count, grain, &body, [](const void* erased, std::int64_t from, std::int64_t to) {
      (*static_cast<const Body*>(erased))(from, to);
    });
  }

  /// Casts `count` elements. Strides are in elements.
  void convert(void* to, DType to_dtype, std::int64_t to_stride, const void* from, DType from_dtype,
               std::int64_t from_stride, std::int64_t count) const {
    raw_.host->convert(to, static_cast<opmux_dtype>(to_dtype), to_stride, from,
                       static_cast<opmux_dtype>(from_dtype), from_stride, count);
  }

  /// `level` is an OPMUX_LOG_*.
  void log(std::int32_t level, const std::string& message) const {
    raw_.host->log(raw_.context, level, message.c_str());
  }

  const opmux_call& raw() const { return raw_; }

 private:
  using ErasedBody = void (*)(const void*, std::int64_t, std::int64_t);

  Status decline(opmux_status status, const char* reason) const {
    return static_cast<Status>(raw_.host->report(raw_.context, status, reason));
  }

  void run_on_threads(std::int64_t count, std::int64_t grain, const void* body,
                      ErasedBody invoke) const {
    struct Job {
      const void* body;
      ErasedBody invoke;
      std::atomic_flag failed;
      std::exception_ptr error;
    } job{body, invoke, {}, {}};
    const auto run_range = [](void* data, std::int64_t begin, std::int64_t end) {
      auto& shared = *static_cast<Job*>(data);
      try {
        shared.invoke(shared.body, begin, end);
      } catch (...) {
        if (!shared.failed.test_and_set()) shared.error = std::current_exception();
      }
    };
    raw_.host->parallel_for(raw_.context, count, grain, run_range, &job);
    if (job.error) std::rethrow_exception(job.error);
  }

  const opmux_call& raw_;
};

// The checks that depend on the data, and so are a kernel's to make.

/// Returns `index`, which must lie in [0, size).
inline std::int64_t checked_index(std::int64_t index, std::int64_t size) {
  require(index >= 0 && index < size, "index ", index, " is out of range for size ", size);
  return index;
}

/// The same, where a negative index counts from the end.
inline std::int64_t wrapped_index(std::int64_t index, std::int64_t size) {
  require(index >= -size && index < size, "index ", index, " is out of range for size ", size);
  return index < 0 ? index + size : index;
}

template <std::integral T>
void check_divisor(T divisor) {
  require(divisor != 0, "integer division by zero");
}

}  // namespace opmux::sdk

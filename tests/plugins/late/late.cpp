// A device for the tests: the host cannot touch its memory, and its streams run as late as they
// may. Its kernels are portable's, run on a copy of the call. Options: `ops`, the only ones to
// register; `bytes`, how much memory there is; `copies = false`, to leave copies to the host.
#include <atomic>
#include <list>
#include <opmux/sdk.hpp>
#include <opmux/sdk/device.hpp>
#include <vector>

#include "../portable_kernels.hpp"
#include "hidden_memory.hpp"
#include "late_stream.hpp"

namespace opmux::late {
namespace {

using namespace sdk;
using std::int64_t;

void* contents(const void* address) { return HiddenMemory::device().contents(address); }
LateStream& stream_at(void* handle) { return *static_cast<LateStream*>(handle); }

/// A call that outlives the one it was copied from, with the addresses of the contents. It is its
/// own host, and its own context.
class KeptCall {
 public:
  KeptCall(const opmux_host& host, const opmux_call& call)
      : host_(host), call_(call), original_(call) {
    host_.report = [](opmux_context* self, opmux_status status, const char* reason) {
      return of(self).reason_ = reason, status;
    };
    host_.find_extension = [](const char*) -> const void* { return nullptr; };
    host_.log = [](opmux_context*, std::int32_t, const char*) {};
    host_.scratch = [](opmux_context* self, int64_t bytes) -> void* {
      return of(self).room(bytes);
    };
    host_.size_output = [](opmux_context* self, int64_t index, const int64_t* sizes,
                           std::int32_t rank) {
      const opmux_call& original = of(self).original_;
      const opmux_tensor* output = original.host->size_output(original.context, index, sizes, rank);
      // A real kernel would be queued only now, behind whatever the host just queued.
      stream_at(original.stream).drain();
      return of(self).keep(output);
    };
    auto* args = copy_of(call.args, call.arg_count);
    for (int64_t i = 0; i < call.arg_count; ++i) keep(args[i]);
    call_.args = args;
    call_.outputs = keep(TensorViews(call.outputs, call.output_count));
    call_.host = &host_;
    call_.context = reinterpret_cast<opmux_context*>(this);
    call_.threads = 1;
  }

  const opmux_call& call() const { return call_; }

  std::string run(const opmux_kernel& kernel) {
    call_.kernel_data = kernel.data;
    return kernel.run(&call_) == OPMUX_OK ? "" : text(kernel.op, ": ", reason_);
  }

 private:
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };

  static KeptCall& of(opmux_context* self) { return *reinterpret_cast<KeptCall*>(self); }

  void* room(int64_t bytes) {
    return blocks_.emplace_back(static_cast<std::size_t>((bytes / 64) + 1)).data();
  }

  template <class T>
  T* copy_of(const T* items, int64_t count) {
    auto* copy = static_cast<T*>(room(count * static_cast<int64_t>(sizeof(T))));
    std::copy_n(items, count, copy);
    return copy;
  }

  const opmux_tensor* keep(const opmux_tensor* tensor) {
    if (tensor == nullptr) return nullptr;
    require(tensor->device.type == OPMUX_DEVICE_EXT, "a tensor is not on the device");
    opmux_tensor* copy = copy_of(tensor, 1);
    copy->sizes = copy_of(tensor->sizes, tensor->rank);
    copy->strides = copy_of(tensor->strides, tensor->rank);
    copy->data = contents(tensor->data);
    return copy;
  }

  const opmux_tensor** keep(TensorViews tensors) {
    const opmux_tensor** copy = copy_of(tensors.data(), tensors.size());
    for (int64_t i = 0; i < tensors.size(); ++i) copy[i] = keep(tensors[i]);
    return copy;
  }

  void keep(opmux_value& value) {
    opmux_list& list = value.as.list;
    if (value.kind == OPMUX_VALUE_TENSOR) value.as.tensor = keep(value.as.tensor);
    if (value.kind == OPMUX_VALUE_TENSOR_LIST) list.items = keep(Arguments(&value, 1).tensors(0));
    if (value.kind == OPMUX_VALUE_INT_LIST)
      list.items = copy_of(static_cast<const int64_t*>(list.items), list.size);
    if (value.kind == OPMUX_VALUE_FLOAT_LIST)
      list.items = copy_of(static_cast<const double*>(list.items), list.size);
    if (value.kind == OPMUX_VALUE_STRING)
      list.items = copy_of(static_cast<const char*>(list.items), list.size);
  }

  opmux_host host_;
  opmux_call call_;
  opmux_call original_;  ///< valid only while the host waits
  std::string reason_;
  std::list<std::vector<Line>> blocks_;
};

/// The first that any of an instance's kernels met, on whichever stream.
class FirstFailure {
 public:
  void note(std::string reason) {
    const std::scoped_lock held(mutex_);
    if (reason_.empty()) reason_ = std::move(reason);
  }
  void throw_any() {
    const std::scoped_lock held(mutex_);
    if (!reason_.empty()) fail(std::exchange(reason_, {}));
  }

 private:
  std::mutex mutex_;
  std::string reason_;
};

class Driver final : public DeviceDriver {
 public:
  Driver(const opmux_host& host, int64_t bytes, bool copies)
      : host_(host), free_(bytes), copies_(copies) {}

  void* allocate(std::int32_t /*index*/, int64_t bytes) override {
    constexpr int64_t kPage = 4096;
    if (bytes > free_) return nullptr;
    free_ -= (bytes + kPage - 1) / kPage * kPage;
    return HiddenMemory::device().allocate(bytes);
  }
  void release(std::int32_t /*index*/, void* memory) override {
    free_ += HiddenMemory::device().release(memory);
  }

  void* create_stream(std::int32_t /*index*/) override { return new LateStream; }
  void destroy_stream(opmux_stream stream) override { delete &stream_at(stream.handle); }
  void wait(opmux_stream stream, void* earlier) override {
    stream_at(stream.handle).wait_for(stream_at(earlier));
  }

  void synchronize(opmux_stream stream) override {
    stream_at(stream.handle).drain();
    failure->throw_any();
  }

  void upload(opmux_stream stream, void* to, const void* from, int64_t bytes) override {
    stream_at(stream.handle)
        .queue([to = contents(to), staged = std::string(static_cast<const char*>(from),
                                                        static_cast<std::size_t>(bytes))] {
          staged.copy(static_cast<char*>(to), staged.size());
        });
  }

  void download(opmux_stream stream, void* to, const void* from, int64_t bytes) override {
    stream_at(stream.handle).queue([to, from = contents(from), bytes] {
      std::memcpy(to, from, static_cast<std::size_t>(bytes));
    });
  }

  bool copy(opmux_stream stream, TensorView to, TensorView from) override {
    if (!copies_) return false;
    const std::array tensors{to.raw(), from.raw()};
    opmux_call call{};
    call.outputs = tensors.data();
    call.output_count = 2;
    stream_at(stream.handle).queue([kept = std::make_shared<KeptCall>(host_, call)] {
      const Call both(kept->call());
      sdk::copy(both, both.output(0), both.output(1));
    });
    return true;
  }

  const std::shared_ptr<FirstFailure> failure = std::make_shared<FirstFailure>();

 private:
  const opmux_host& host_;
  std::atomic<int64_t> free_;
  bool copies_;
};

void queue_kernel(const opmux_kernel& kernel, const Call& call,
                  const std::shared_ptr<FirstFailure>& failure) {
  LateStream& stream = stream_at(call.raw().stream);
  stream.queue([&kernel, failure, kept = std::make_shared<KeptCall>(*call.raw().host, call.raw())] {
    failure->note(kept->run(kernel));
  });
  // An output may be waiting for its shape.
  if (!call.outputs().contains(nullptr)) return;
  stream.drain();
  failure->throw_any();
}

void set_up(Registry& registry) {
  const std::string ops = registry.option("ops").value_or("");
  const int64_t bytes = std::stoll(registry.option("bytes").value_or("2000000000"));
  const auto driver =
      std::make_shared<Driver>(registry.host(), bytes, registry.option("copies") != "false");
  provide_device(registry, OPMUX_DEVICE_EXT, 2, driver);
  for (const opmux_kernel& kernel : portable_kernels(registry.host())) {
    if (!ops.empty() && (" " + ops + " ").find(text(" ", kernel.op, " ")) == std::string::npos)
      continue;
    // With `ops`, they take as little as a vendor's first kernels would.
    registry.add(kernel.op, DTypeSet(kernel.dtypes), ops.empty() ? kernel.takes : 0,
                 [&kernel, failure = driver->failure](const Call& call) {
                   queue_kernel(kernel, call, failure);
                 });
  }
}

}  // namespace
}  // namespace opmux::late

OPMUX_PLUGIN("late", "1.0", OPMUX_DEFAULT_PRIORITY, opmux::late::set_up)

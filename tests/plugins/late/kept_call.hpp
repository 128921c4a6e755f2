// Lets the test device run a call later, on the contents of its hidden memory.
#pragma once

#include <list>
#include <opmux/sdk.hpp>
#include <vector>

#include "hidden_memory.hpp"
#include "late_stream.hpp"

namespace opmux::late {

using namespace sdk;
using std::int64_t;

inline void* contents(const void* address) { return HiddenMemory::device().contents(address); }

/// As in CUDA, the handles 0 and 1 are a default stream's.
inline LateStream& stream_at(void* handle) {
  static auto* const kDefault = new LateStream;
  return reinterpret_cast<std::uintptr_t>(handle) <= 1 ? *kDefault
                                                       : *static_cast<LateStream*>(handle);
}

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
    require(tensor->device.type != OPMUX_DEVICE_CPU, "a tensor is not on the device");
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

}  // namespace opmux::late

// Where a program runs, and where its weights come from.
#pragma once

#include "call/dispatch.hpp"
#include "memory/stream.hpp"
#include "program/read/weight_file.hpp"

namespace opmux::program {

struct Target {
  const RuntimeState& runtime;
  const DeviceContext* device;  ///< null on the CPU
  std::shared_ptr<WeightFile> weights;

  Context context() const { return {.runtime = runtime, .device = device}; }
  const DeviceContext& device_context() const { return device == nullptr ? runtime.cpu : *device; }

  Tensor copied(const Tensor& tensor, IntList strides = {}) const {
    Tensor copy = device_context().allocate(tensor.sizes(), strides, tensor.dtype());
    device_context().receive(copy, tensor);
    return copy;
  }
  /// A copy of a dense tensor on the target; on the CPU, the tensor itself if it is there.
  Tensor placed(const Tensor& tensor) const {
    const bool is_here = device == nullptr && TensorView(tensor.raw()).is_on_cpu();
    return is_here ? tensor : copied(tensor, tensor.strides());
  }

  /// A constant whose pages in the weight file leave memory as soon as a kernel has packed it.
  Tensor as_weight(const Tensor& tensor) const;
  /// The same for a dense tensor on the CPU that was computed at load.
  Tensor new_weight(const Tensor& tensor) const {
    return as_weight(device == nullptr ? weights->move_in(tensor) : placed(tensor));
  }

  /// Whether the caller is capturing the device's stream, so that nothing runs yet.
  bool is_capturing() const { return device != nullptr && device->stream->capture_id() != 0; }
  /// Throws what the device's kernels found wrong.
  void synchronize() const {
    if (device != nullptr) device->stream->synchronize_unless_capturing();
  }

  /// If the tensor lies in the weight file, its pages leave memory until they are read again.
  void evict(const Tensor& tensor) const {
    if (TensorView(tensor.raw()).is_on_cpu())
      weights->evict(tensor.data(), tensor.numel() * item_size(tensor.dtype()));
  }
};

}  // namespace opmux::program

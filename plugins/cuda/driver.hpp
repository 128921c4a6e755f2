// Memory, copies and streams, on CUDA's runtime.
#pragma once

#include <memory>
#include <opmux/sdk/device.hpp>

#include "gpu.hpp"

namespace opmux::cuda {

std::shared_ptr<DeviceDriver> make_driver(std::shared_ptr<Gpus> gpus);

/// Copies between GPU tensors of any strides and dtypes. It is defined in kernels/movement.cpp.
void copy_tensor(const Queue& queue, TensorView to, TensorView from);

/// A kernel that will call `read_count` calls this first, before it has queued anything. Waiting
/// during a capture would spoil that capture, and this error leaves it intact.
void require_no_capture(const Queue& queue);

/// Waits for the queue, and reads one number from the GPU. Bad data that earlier kernels have found
/// is left for the next synchronisation, where core tells each thread that should know.
int64_t read_count(const Queue& queue, const int64_t* count);

}  // namespace opmux::cuda

// Memory, copies and streams, on CUDA's runtime.
#pragma once

#include <memory>
#include <opmux/sdk/device.hpp>

#include "gpu.hpp"

namespace opmux::cuda {

std::shared_ptr<DeviceDriver> make_driver(std::shared_ptr<Gpus> gpus);

/// Copies between GPU tensors of any strides and dtypes. It is defined in kernels/movement.cpp.
void copy_tensor(const Queue& queue, TensorView to, TensorView from);

}  // namespace opmux::cuda

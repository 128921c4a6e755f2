// What CUDA's runtime cannot tell without starting the driver, or without making a context.
// nvidia/system.cpp asks NVML and the driver, and the simulation has a stand-in.
#pragma once

namespace opmux::cuda {

/// How many GPUs this process may see, at most. Throws Unavailable if the plugin runs on none. It
/// does not start the driver, since a child that is forked after that cannot use CUDA.
int count_gpus();

/// As 90 for 9.0.
int compute_capability(int index);

/// Throws if the plugin's kernels were not built for this GPU.
void require_supported_gpu(int index);

/// This thread's context, or null if it has none.
void* current_context();
void set_current_context(void* context);

}  // namespace opmux::cuda

#include "libraries/system.hpp"

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <vector>

#include "gpu.hpp"

namespace opmux::cuda {
namespace {

/// A compute capability, as 80 for 8.0. Later GPUs run the same code, or compile the PTX.
constexpr int kOldestCapability = OPMUX_OLDEST_CAPABILITY;

std::string too_old(int capability) {
  return text("compute capability ", capability / 10, ".", capability % 10,
              ", but the plugin was built for ", kOldestCapability / 10, ".",
              kOldestCapability % 10, " and later; see CMAKE_CUDA_ARCHITECTURES");
}

/// Null if the library or the function is missing. The library stays loaded.
template <class Function>
Function* find(const char* library, const char* name) {
  void* const handle = dlopen(library, RTLD_LAZY | RTLD_LOCAL);
  return handle == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(handle, name));
}

#define OPMUX_DRIVER_FUNCTION(NAME) find<decltype(NAME)>("libcuda.so.1", #NAME)

struct Machine {
  int gpus;
  int capability;  ///< of the first GPU that is new enough, or else of the newest
};

/// NVML comes with the driver, but its header is not in every toolkit. Its functions return 0 if
/// they succeed.
std::optional<Machine> ask_nvml() {
  constexpr const char* kNvml = "libnvidia-ml.so.1";
  auto* const start = find<int()>(kNvml, "nvmlInit_v2");
  auto* const stop = find<int()>(kNvml, "nvmlShutdown");
  auto* const get_count = find<int(unsigned*)>(kNvml, "nvmlDeviceGetCount_v2");
  auto* const get_gpu = find<int(unsigned, void**)>(kNvml, "nvmlDeviceGetHandleByIndex_v2");
  auto* const get_capability =
      find<int(void*, int*, int*)>(kNvml, "nvmlDeviceGetCudaComputeCapability");
  if (start == nullptr || stop == nullptr || get_count == nullptr || get_gpu == nullptr ||
      get_capability == nullptr || start() != 0) {
    return std::nullopt;
  }
  unsigned count = 0;
  bool answered = get_count(&count) == 0;
  int best = 0;
  // Asking about a GPU can wake it, which is slow, so this stops at the first that will do.
  for (unsigned index = 0; answered && index < count && (index == 0 || best < kOldestCapability);
       ++index) {
    void* gpu = nullptr;
    int major = 0;
    int minor = 0;
    answered = get_gpu(index, &gpu) == 0 && get_capability(gpu, &major, &minor) == 0;
    best = std::max(best, (major * 10) + minor);
  }
  stop();
  return answered ? std::optional(Machine{static_cast<int>(count), best}) : std::nullopt;
}

/// How many of NVML's `gpus` CUDA shows. It ignores an invalid entry, and all that follow it.
int visible_among(int gpus) {
  const char* const variable = std::getenv("CUDA_VISIBLE_DEVICES");
  if (variable == nullptr) return gpus;
  std::istringstream entries(variable);
  int count = 0;
  for (std::string entry; std::getline(entries >> std::ws, entry, ','); ++count) {
    char* end = nullptr;
    const int64_t index = std::strtoll(entry.c_str(), &end, 10);
    const bool is_index = end != entry.c_str() && index >= 0 && index < gpus;
    if (!is_index && !entry.starts_with("GPU-") && !entry.starts_with("MIG-")) break;
  }
  return count;
}

/// Only for a machine without NVML, since this starts the driver.
Machine ask_cuda() {
  Machine machine{0, 0};
  const cudaError_t status = cudaGetDeviceCount(&machine.gpus);
  if (status != cudaSuccess) {
    forget_last_error();
    throw Unavailable(text("no GPU can be used: ", cudaGetErrorString(status)));
  }
  for (int index = 0; index < machine.gpus; ++index)
    machine.capability = std::max(machine.capability, compute_capability(index));
  return machine;
}

}  // namespace

int count_gpus() {
  int version = 0;
  auto* const get_version = OPMUX_DRIVER_FUNCTION(cuDriverGetVersion);
  if (get_version != nullptr && get_version(&version) == CUDA_SUCCESS &&
      version / 1000 < CUDART_VERSION / 1000) {
    throw Unavailable(text("the NVIDIA driver is for CUDA ", version / 1000,
                           ", but the plugin was built with CUDA ", CUDART_VERSION / 1000));
  }
  static const std::optional<Machine> from_nvml = ask_nvml();
  const Machine machine = from_nvml ? *from_nvml : ask_cuda();
  if (machine.gpus == 0) throw Unavailable("there is no GPU");
  const int count = from_nvml ? visible_among(machine.gpus) : machine.gpus;
  if (count == 0) throw Unavailable("CUDA_VISIBLE_DEVICES names no GPU");
  if (machine.capability < kOldestCapability)
    throw Unavailable(text("the newest GPU has ", too_old(machine.capability)));
  return count;
}

int compute_capability(int index) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index),
        "cudaDeviceGetAttribute");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, index),
        "cudaDeviceGetAttribute");
  return (major * 10) + minor;
}

void require_supported_gpu(int index) {
  const int capability = compute_capability(index);
  if (capability < kOldestCapability) fail("GPU ", index, " has ", too_old(capability));
}

void* current_context() {
  static auto* const get = OPMUX_DRIVER_FUNCTION(cuCtxGetCurrent);
  CUcontext context = nullptr;
  // It fails until the driver has been started, and then no thread has a context.
  return get != nullptr && get(&context) == CUDA_SUCCESS ? context : nullptr;
}

void set_current_context(void* context) {
  static auto* const set = OPMUX_DRIVER_FUNCTION(cuCtxSetCurrent);
  // Whatever makes this fail makes the next call fail too.
  if (set != nullptr) set(static_cast<CUcontext>(context));
}

}  // namespace opmux::cuda

// NVIDIA's GPUs: the device, and every family's kernels.
#include "capture.hpp"
#include "driver.hpp"

namespace opmux::cuda {
namespace {

#ifdef OPMUX_SIMULATED
constexpr const char* kName = "simulated";
constexpr std::int32_t kDeviceType = OPMUX_DEVICE_EXT;
#else
constexpr const char* kName = "cuda";
constexpr std::int32_t kDeviceType = OPMUX_DEVICE_CUDA;
#endif

int count_devices() {
  int count = 0;  // left unwritten where there is no driver
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver)
    throw Unavailable("the NVIDIA driver is older than the CUDA that the plugin was built with");
  if (status != cudaSuccess)
    throw Unavailable(text("no GPU can be used: ", cudaGetErrorString(status)));
  if (count == 0) throw Unavailable("there is no GPU");
  return count;
}

void set_up(Registry& registry) {
  const std::string tf32 = registry.option("tf32").value_or("false");
  require(tf32 == "true" || tf32 == "false", "tf32 must be true or false, not '", tf32, "'");
  const int count = count_devices();
  const auto gpus = std::make_shared<Gpus>(count, tf32 == "true");
  provide_device(registry, kDeviceType, count, make_driver(gpus));
  provide_capture(registry, make_capture_driver());
  Kernels kernels(registry, gpus);
  register_all(kernels);
}

}  // namespace
}  // namespace opmux::cuda

OPMUX_PLUGIN(opmux::cuda::kName, OPMUX_VERSION, 300, opmux::cuda::set_up)

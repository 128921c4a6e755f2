// NVIDIA's GPUs: the device, and every family's kernels.
#include "capture.hpp"
#include "driver.hpp"
#include "libraries/system.hpp"

namespace opmux::cuda {
namespace {

#ifdef OPMUX_SIMULATED
constexpr const char* kName = "simulated";
constexpr std::int32_t kDeviceType = OPMUX_DEVICE_EXT;
#else
constexpr const char* kName = "cuda";
constexpr std::int32_t kDeviceType = OPMUX_DEVICE_CUDA;
#endif

bool flag(Registry& registry, const char* name) {
  const std::string value = registry.option(name).value_or("false");
  require(value == "true" || value == "false", name, " must be true or false, not '", value, "'");
  return value == "true";
}

void set_up(Registry& registry) {
  const Options options{flag(registry, "tf32"), flag(registry, "library_relu")};
  const int count = count_gpus();
  const auto gpus = std::make_shared<Gpus>(count, options);
  provide_device(registry, kDeviceType, count, make_driver(gpus));
  provide_capture(registry, make_capture_driver());
  Kernels kernels(registry, gpus);
  register_all(kernels);
}

}  // namespace
}  // namespace opmux::cuda

OPMUX_PLUGIN(opmux::cuda::kName, OPMUX_VERSION, 300, opmux::cuda::set_up)

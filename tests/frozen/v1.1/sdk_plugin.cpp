// A plugin on what the C++ SDK gained with ABI 1.1: arguments by name, profiles, and host threads.
#include <opmux/sdk.hpp>
#include <opmux/sdk/host_threads.hpp>
#include <opmux/sdk/schema.hpp>

using namespace opmux;
using namespace opmux::sdk;

static void leaky_relu(const Call& call) {
  const schema::leaky_relu args{call};
  const auto slope = args.negative_slope.to<float>();
  for (std::int64_t i = 0; i < args.self.numel(); ++i) {
    const float x = args.self.data<float>()[i];
    call.output().data<float>()[i] = x > 0 ? x : x * slope;
  }
}

static void setup(Registry& registry) {
  use_only_host_threads(registry);
  registry.add("aten::leaky_relu", DType::Float32, kPrecisionFtz | kPrecisionFastMath, leaky_relu);
}

OPMUX_PLUGIN("frozen_sdk", "1.1", OPMUX_DEFAULT_PRIORITY, setup)

// An opmux plugin. It needs the SDK's headers, and links nothing of opmux.
#include <algorithm>
#include <cstdint>
#include <opmux/sdk.hpp>
#include <opmux/sdk/schema.hpp>

namespace {

using namespace opmux;
using namespace opmux::sdk;

// Gets contiguous float32 tensors, whatever the caller had.
void relu(const Call& call) {
  const schema::relu args{call};
  const auto* x = args.self.data<float>();
  auto* out = call.output().data<float>();
  for (std::int64_t i = 0; i < call.output().numel(); ++i) out[i] = std::max(x[i], 0.0F);
}

void setup(Registry& registry) {
  // `opmux ops` lists the names, and `opmux ops --op NAME` says what a kernel gets.
  registry.add("aten::relu", DType::Float32, relu);
}

}  // namespace

OPMUX_PLUGIN("acme", "0.1", OPMUX_DEFAULT_PRIORITY, setup)

// A plugin whose option `mode` says how its kernels behave, or misbehave.
#include <algorithm>
#include <opmux/sdk.hpp>
#include <string>

namespace {

using namespace opmux;
using namespace opmux::sdk;

Status relu(const std::string& mode, const Call& call) {
  if (mode == "unsupported") return call.unsupported("it is Tuesday");
  if (mode == "slower" && call.may_decline_slower()) return call.slower("too few elements");
  require(mode != "fail", "the fuse \033[31mblew");
  if (mode == "nonsense") return static_cast<Status>(42);
  const TensorView self = call.tensor(0);
  if (mode == "by_the_data") {
    require(self.data<float>()[0] != 13, "thirteen is unlucky");
    if (self.data<float>()[0] < 0) return call.unsupported("the first element is negative");
  }
  std::int64_t count = self.numel();
  if (mode == "wrong_when_large" && count > 65536) --count;
  auto* x = self.data<float>();
  auto* out = call.output().data<float>();
  for (std::int64_t i = 0; i < count; ++i) out[i] = std::max(x[i], 0.0F);
  std::fill(out + count, out + self.numel(), -1.0F);
  return Status::Ok;
}

void setup(Registry& registry) {
  const std::string mode = registry.option("mode").value_or("right");
  if (mode == "unavailable") throw Unavailable("there is no accelerator");
  if (mode == "counts_preparations") {
    return registry.add("aten::relu", DType::Float32,
                        [made = std::make_shared<float>(0)](const Call& call) {
                          std::fill_n(call.output().data<float>(), call.output().numel(),
                                      *prepared(call, 0, {}, [&] { return ++*made; }));
                        });
  }
  registry.add("aten::relu", DType::Float32, [mode](const Call& call) { return relu(mode, call); });
  if (mode == "odd_registrations") {
    for (const char* op : {"aten::no_such_op", "aten::add.Scalar", "aten::exp.out", "aten::relu"}) {
      registry.add(op, DType::Float32, [](const Call&) {});
    }
  }
  if (mode == "whole_composites") {
    // Each gives a constant, which shows that it ran.
    for (const char* op : {"aten::linear", "aten::matmul"}) {
      registry.add(op, DType::Float32, [](const Call& call) {
        std::fill_n(call.output().data<float>(), call.output().numel(), 7.0F);
      });
    }
  }
}

}  // namespace

OPMUX_PLUGIN("scripted", "1.0", OPMUX_DEFAULT_PRIORITY, setup)

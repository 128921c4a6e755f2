// A device for the tests: the host cannot touch its memory, and its streams run as late as they
// may. Its kernels are portable's, run on a copy of the call. Options: `ops`, the only ones to
// register; `bytes`, how much memory there is; `copies = false`, to leave copies to the host.
#include "../portable_kernels.hpp"
#include "driver.hpp"

namespace opmux::late {
namespace {

void queue_kernel(const opmux_kernel& kernel, const Call& call,
                  const std::shared_ptr<FirstFailure>& failure) {
  LateStream& stream = stream_at(call.raw().stream);
  stream.queue([&kernel, failure, kept = std::make_shared<KeptCall>(*call.raw().host, call.raw())] {
    failure->note(kept->run(kernel));
  });
  // An output may be waiting for its shape.
  if (!call.outputs().contains(nullptr)) return;
  stream.drain();
  failure->throw_any();
}

void set_up(Registry& registry) {
  const std::string ops = registry.option("ops").value_or("");
  const int64_t bytes = std::stoll(registry.option("bytes").value_or("2000000000"));
  const auto driver =
      std::make_shared<Driver>(registry.host(), bytes, registry.option("copies") != "false");
  provide_device(registry, OPMUX_DEVICE_EXT, 2, driver);
  for (const opmux_kernel& kernel : portable_kernels(registry.host())) {
    if (!ops.empty() && (" " + ops + " ").find(text(" ", kernel.op, " ")) == std::string::npos)
      continue;
    // With `ops`, they take as little as a vendor's first kernels would.
    registry.add(kernel.op, DTypeSet(kernel.dtypes), ops.empty() ? kernel.takes : 0,
                 [&kernel, failure = driver->failure](const Call& call) {
                   queue_kernel(kernel, call, failure);
                 });
  }
}

}  // namespace
}  // namespace opmux::late

OPMUX_PLUGIN("late", "1.0", OPMUX_DEFAULT_PRIORITY, opmux::late::set_up)

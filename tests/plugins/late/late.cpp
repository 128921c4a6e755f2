// A device for the tests: the host cannot touch its memory, and its streams run as late as they
// may. Its kernels are portable's, run on a copy of the call. Its options:
//
//   ops = "A B ..."     the only ones to register
//   without = "A"       an op not to register
//   bytes = N           how much memory there is
//   copies = false      it leaves copies to the host
//   device = "cuda"     it takes CUDA's place
//   journal = "FILE"    it notes there each kernel, upload, allocation, capture and so on
//   failing = "NAME"    `begin` or `end`, to make each capture fail there
//   quirk = "NAME"      see quirks.hpp
#include "../portable_kernels.hpp"
#include "capture.hpp"
#include "driver.hpp"
#include "quirks.hpp"

namespace opmux::late {
namespace {

void queue_kernel(const opmux_kernel& kernel, const Call& call, LateStream& stream,
                  const std::shared_ptr<FirstFailure>& failure) {
  stream.queue([&kernel, failure, kept = std::make_shared<KeptCall>(*call.raw().host, call.raw())] {
    failure->note(kept->run(kernel));
  });
  // An output may be waiting for its shape.
  if (!call.outputs().contains(nullptr)) return;
  stream.drain();
  failure->throw_any();
}

/// Says which of a convolution's images and filters are channels-last.
std::string layouts_of(std::string_view op, const Call& call) {
  std::string layouts;
  for (int64_t i = 0; op == "aten::convolution" && i < 2; ++i)
    layouts += call.tensor(i).stride(1) == 1 ? " channels_last" : " other";
  return layouts;
}

void set_up(Registry& registry) {
  const std::string ops = registry.option("ops").value_or("");
  const std::string without = registry.option("without").value_or("");
  const std::string quirk = registry.option("quirk").value_or("");
  const int64_t bytes = std::stoll(registry.option("bytes").value_or("2000000000"));
  const Journal journal{registry.option("journal").value_or("")};
  const auto driver = std::make_shared<Driver>(registry.host(), bytes,
                                               registry.option("copies") != "false", journal);
  const bool is_cuda = registry.option("device") == "cuda";
  provide_device(registry, is_cuda ? OPMUX_DEVICE_CUDA : OPMUX_DEVICE_EXT, 2, driver);
  provide_capture(registry,
                  std::make_shared<Graphs>(journal, registry.option("failing").value_or("")));
  for (const opmux_kernel& kernel : portable_kernels(registry.host())) {
    if (!ops.empty() && (" " + ops + " ").find(text(" ", kernel.op, " ")) == std::string::npos)
      continue;
    if (kernel.op == without) continue;
    // With `ops`, they take as little as a vendor's first kernels would.
    registry.add(kernel.op, DTypeSet(kernel.dtypes), ops.empty() ? kernel.takes : 0,
                 [&kernel, failure = driver->failure, journal, quirk](const Call& call) -> Status {
                   journal.note("kernel ", kernel.op, layouts_of(kernel.op, call));
                   const Status status = show_quirk(quirk, call, failure);
                   if (status == Status::Ok)
                     queue_kernel(kernel, call, stream_for(quirk, call), failure);
                   return status;
                 });
  }
}

}  // namespace
}  // namespace opmux::late

OPMUX_PLUGIN("late", "1.0", OPMUX_DEFAULT_PRIORITY, opmux::late::set_up)

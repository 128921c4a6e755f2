// Built once for each NUMBER that the faults name.
#include <opmux/sdk.hpp>
#include <string_view>

#include "../portable_kernels.hpp"
#include "reported.hpp"

namespace opmux::reported {
namespace {

void plant(Registry& registry, const Fault& fault) {
  const std::vector<opmux_kernel>& kernels = portable_kernels(registry.host());
  const auto found = std::ranges::find_if(kernels, [&](const opmux_kernel& kernel) {
    return std::string_view(kernel.op) == fault.op && DTypeSet(kernel.dtypes).contains(fault.dtype);
  });
  require(found != kernels.end(), "portable has no kernel for ", fault.op, " in ", fault.dtype);
  registry.add(fault.op, fault.dtype, fault.takes,
               [&kernel = *found, run = fault.run](const Call& call) {
                 try {
                   Right right(kernel, call);
                   run(call, right);
                   return Status::Ok;
                 } catch (const Right::Stopped& stopped) {
                   return stopped.status;
                 }
               });
}

void set_up(Registry& registry) {
  for (const auto family : {attention_faults, convolution_faults, elementwise_faults,
                            indexing_faults, normalization_faults, pooling_faults, product_faults,
                            random_faults, reduction_faults, sorting_faults}) {
    for (const Fault& fault : family())
      if (fault.plugin == NUMBER) plant(registry, fault);
  }
}

}  // namespace
}  // namespace opmux::reported

OPMUX_PLUGIN(NAME, "1.0", OPMUX_DEFAULT_PRIORITY, opmux::reported::set_up)

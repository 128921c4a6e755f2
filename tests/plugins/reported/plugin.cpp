// Built once for each NUMBER that the faults name.
#include <opmux/sdk.hpp>
#include <string_view>

#include "../portable_kernels.hpp"
#include "second_set.hpp"
#include "third_set.hpp"

namespace opmux::reported {
namespace {

void plant(Registry& registry, const Fault& fault) {
  const std::vector<opmux_kernel>& kernels = portable_kernels(registry.host());
  const auto found = std::ranges::find_if(kernels, [&](const opmux_kernel& kernel) {
    return std::string_view(kernel.op) == fault.op && DTypeSet(kernel.dtypes).contains(fault.dtype);
  });
  // A fault in a composite has no kernel of portable's to run, and computes all of its result.
  const opmux_kernel kernel = found == kernels.end() ? opmux_kernel{} : *found;
  registry.add(fault.op, fault.dtype, fault.takes, [kernel, run = fault.run](const Call& call) {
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
  for (const auto family :
       {attention_faults, convolution_faults, elementwise_faults, indexing_faults,
        normalization_faults, pooling_faults, product_faults, random_faults, reduction_faults,
        sorting_faults, second_attention_faults, second_elementwise_faults, second_image_faults,
        second_indexing_faults, second_product_faults, second_statistics_faults,
        third_element_faults, third_layer_faults, third_row_faults}) {
    for (const Fault& fault : family())
      if (fault.plugin == NUMBER) plant(registry, fault);
  }
}

}  // namespace
}  // namespace opmux::reported

OPMUX_PLUGIN(NAME, "1.0", OPMUX_DEFAULT_PRIORITY, opmux::reported::set_up)

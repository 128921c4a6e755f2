// Matrix products and convolutions on oneDNN: as kernels or, with an option, in subgraphs.
#include "fork_gate.hpp"
#include "subgraphs.hpp"

namespace opmux::onednn {
namespace {

void register_all(Registry& registry) {
  const ForkGate no_fork;
  const std::string subgraphs = registry.option("subgraphs").value_or("false");
  require(subgraphs == "true" || subgraphs == "false", "subgraphs must be true or false, not '",
          subgraphs, "'");
  if (subgraphs == "true") return register_subgraphs(registry);
  register_matrix(registry);
  register_quantized_matrix(registry);
  register_convolution(registry);
}

}  // namespace
}  // namespace opmux::onednn

OPMUX_PLUGIN("onednn", OPMUX_VERSION, 90, opmux::onednn::register_all)

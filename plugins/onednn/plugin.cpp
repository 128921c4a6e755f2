// Matrix products and convolutions on oneDNN.
#include "fork_gate.hpp"
#include "onednn.hpp"

namespace opmux::onednn {
namespace {

void register_all(Registry& registry) {
  const ForkGate no_fork;
  register_matrix(registry);
  register_convolution(registry);
}

}  // namespace
}  // namespace opmux::onednn

OPMUX_PLUGIN("onednn", OPMUX_VERSION, 90, opmux::onednn::register_all)

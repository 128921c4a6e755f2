// Matrix products and convolutions on oneDNN.
#include "onednn.hpp"

namespace opmux::onednn {
namespace {

void register_all(Registry& registry) {
  register_matrix(registry);
  register_convolution(registry);
}

}  // namespace
}  // namespace opmux::onednn

OPMUX_PLUGIN("onednn", OPMUX_VERSION, 200, opmux::onednn::register_all)

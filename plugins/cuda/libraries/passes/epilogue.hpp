// The end of a linear layer or a convolution, for what its library leaves undone.
#pragma once

#include <string_view>

#include "loops/activations.hpp"
#include "loops/functor.hpp"

namespace opmux::cuda::loops {

struct FinishLayer : Functor<3> {
  Activation activation;

  explicit FinishLayer(std::string_view name) : activation(name) {}

  template <class W>
  OPMUX_DEVICE W operator()(W sum, W bias, W residual) const {
    return activation(sum + bias + residual);
  }
};

}  // namespace opmux::cuda::loops

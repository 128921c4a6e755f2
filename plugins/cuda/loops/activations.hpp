// The activation functions that several families of kernels apply.
#pragma once

#include <cmath>
#include <numbers>

#include "launch.hpp"

namespace opmux::cuda::loops {

/// x * sigmoid(gate).
template <class W>
OPMUX_DEVICE W gated(W x, W gate) {
  return x / (1 + std::exp(-gate));
}

template <class W>
OPMUX_DEVICE W erf_gelu(W x) {
  constexpr auto kScale = static_cast<W>(1 / std::numbers::sqrt2);
  return x * (W{0.5} + (W{0.5} * std::erf(x * kScale)));
}

/// (1 + tanh(y)) / 2 is sigmoid(2 * y), in which nothing cancels.
template <class W>
OPMUX_DEVICE W tanh_gelu(W x) {
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return gated(x, x * (static_cast<W>(kScale) + (static_cast<W>(kScale * 0.044715) * x * x)));
}

}  // namespace opmux::cuda::loops

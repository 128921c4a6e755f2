// The activation functions that several families of kernels apply.
#pragma once

#include <cmath>
#include <numbers>
#include <string_view>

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

/// A fused layer's activation. Its branch is uniform, and saves building a kernel for each.
class Activation {
 public:
  explicit Activation(std::string_view name) : kind_(kind_of(name)) {}

  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    if (kind_ == Kind::None) return x;
    if (kind_ == Kind::Gelu) return erf_gelu(x);
    if (kind_ == Kind::TanhGelu) return tanh_gelu(x);
    if (kind_ == Kind::Silu) return gated(x, x);
    // A NaN fails both comparisons, and so stays.
    if (kind_ == Kind::Relu6 && x > 6) return 6;
    return x < 0 ? 0 : x;
  }

 private:
  enum class Kind : std::uint8_t { None, Relu, Relu6, Gelu, TanhGelu, Silu };

  static Kind kind_of(std::string_view name) {
    if (name == "none") return Kind::None;
    if (name == "relu") return Kind::Relu;
    if (name == "relu6") return Kind::Relu6;
    if (name == "gelu") return Kind::Gelu;
    if (name == "gelu_tanh") return Kind::TanhGelu;
    require(name == "silu", "unknown activation '", name, "'");
    return Kind::Silu;
  }

  Kind kind_;
};

}  // namespace opmux::cuda::loops

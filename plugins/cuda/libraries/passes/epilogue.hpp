// The end of a linear layer or a convolution, for what its library leaves undone.
#pragma once

#include <string_view>

#include "loops/activations.hpp"
#include "loops/functor.hpp"

namespace opmux::cuda::loops {

/// The branch on the activation is uniform, and saves building a kernel for each.
struct FinishLayer : Functor<3> {
  enum class Kind : std::uint8_t { None, Relu, Relu6, Gelu, TanhGelu, Silu };

  Kind kind;

  explicit FinishLayer(std::string_view activation) : kind(kind_of(activation)) {}

  static Kind kind_of(std::string_view activation) {
    if (activation == "none") return Kind::None;
    if (activation == "relu") return Kind::Relu;
    if (activation == "relu6") return Kind::Relu6;
    if (activation == "gelu") return Kind::Gelu;
    if (activation == "gelu_tanh") return Kind::TanhGelu;
    require(activation == "silu", "unknown activation '", activation, "'");
    return Kind::Silu;
  }

  template <class W>
  OPMUX_DEVICE W operator()(W sum, W bias, W residual) const {
    const W x = sum + bias + residual;
    if (kind == Kind::None) return x;
    if (kind == Kind::Gelu) return erf_gelu(x);
    if (kind == Kind::TanhGelu) return tanh_gelu(x);
    if (kind == Kind::Silu) return gated(x, x);
    // A NaN fails both comparisons, and so stays.
    if (kind == Kind::Relu6 && x > 6) return 6;
    return x < 0 ? 0 : x;
  }
};

}  // namespace opmux::cuda::loops

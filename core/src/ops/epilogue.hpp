// The epilogue of a fused convolution or linear layer: it adds a residual, and applies an
// activation.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "rules/parts.hpp"

namespace opmux {

/// Returns the main parts of a fused op: its product and every op of the epilogue, so that the
/// fusion takes none of them away from a plugin.
inline std::vector<std::string> with_epilogue_parts(const char* product) {
  return {product, "aten::add.Tensor", "aten::relu", "aten::hardtanh", "aten::gelu", "aten::silu"};
}

inline void check_activation(std::string_view activation) {
  constexpr std::array<std::string_view, 6> kActivations{"none", "relu",      "relu6",
                                                         "gelu", "gelu_tanh", "silu"};
  require(std::ranges::count(kActivations, activation) > 0,
          "activation must be none, relu, relu6, gelu, gelu_tanh or silu, not '", activation, "'");
}

/// The product's output must have been added.
inline void check_residual_shape(const Check& call, TensorView residual) {
  const IntList shape = call.outputs()[0].sizes;
  require(residual.sizes() == shape, "the residual must have the result's shape ", shape,
          ", but has ", residual.sizes());
}

/// Checks the residual and the activation. The product's output must have been added.
template <class Args>
void check_epilogue(const Check& call, const Args& args) {
  check_activation(args.activation);
  if (!args.residual) return;
  call.same_dtype({args.kInput, args.kResidual});
  check_residual_shape(call, args.residual);
}

/// Calls the epilogue's last op. It writes to the caller's out if there is one, and otherwise over
/// `result`.
template <OpName Name, class... Args>
void finish_with(Parts& call, const Tensor& result, const Args&... args) {
  if (call.destination().given) return call.forward<Name>(result, args...);
  call.call_into<Name>(result, result, args...);
  call.result(result);
}

/// The body of a fused op whose product is `Product(args...)`.
template <OpName Product, class... Args>
void run_with_epilogue(Parts& call, TensorView residual, std::string_view activation,
                       const Args&... args) {
  if (!residual && activation == "none") return call.forward<Product>(args...);
  const Tensor result = call.call<Product>(args...);
  if (activation == "none") return finish_with<"aten::add.Tensor">(call, result, residual);
  if (residual) call.call_into<"aten::add.Tensor">(result, result, residual);
  if (activation == "relu") return finish_with<"aten::relu">(call, result);
  if (activation == "relu6") return finish_with<"aten::hardtanh">(call, result, 0, 6);
  if (activation == "silu") return finish_with<"aten::silu">(call, result);
  finish_with<"aten::gelu">(call, result, std::string_view(activation == "gelu" ? "none" : "tanh"));
}

}  // namespace opmux

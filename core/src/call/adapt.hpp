// Copies and casts for a kernel that takes less than the call has.
#pragma once

#include <array>
#include <utility>
#include <vector>

#include "memory/device_context.hpp"
#include "rules/check.hpp"
#include "rules/results.hpp"

namespace opmux {

/// In the bits of OPMUX_TAKES_*: something that no kernel takes.
inline constexpr std::uint32_t kAlwaysAdapted = 1U << 31U;
/// In the same bits: a tensor has a dtype that the kernel must have registered.
inline constexpr std::uint32_t kNeedsNewerDType = 1U << 30U;

/// What a kernel must take to be given the call as it is, aliasing aside.
std::uint32_t demands_of(const Check& check, TensorList targets);

/// The call as one kernel can take it.
class AdaptedCall {
 public:
  /// With `widen`, the call's 16-bit tensors become float32.
  AdaptedCall(Check& check, TensorList targets, std::uint32_t takes, bool aliased, bool widen,
              const DeviceContext& device_context);

  const opmux_value* args() const { return args_.data(); }
  TensorViews outputs() const { return outputs_; }

  /// After the kernel: brings what it wrote to copies back to where it belongs.
  void finish() const;

 private:
  DType dtype_for(DType own, DType wanted) const;
  bool is_usable(TensorView tensor, DType dtype) const;
  const opmux_tensor* adapt_input(int index, TensorView input);
  const opmux_tensor* adapt_output(const OutputSpec& spec, TensorView target, bool aliased);

  Check& check_;
  std::uint32_t takes_;
  bool widen_;
  const DeviceContext& device_context_;
  std::array<opmux_value, kMaxArguments> args_;
  TensorViews outputs_;
  std::vector<Tensor> copies_;
  std::vector<std::pair<TensorView, TensorView>> write_backs_;  ///< to, from
};

}  // namespace opmux

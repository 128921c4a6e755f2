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
  AdaptedCall(Check& check, std::uint32_t takes, bool widen, const DeviceContext& device_context)
      : check_(check), takes_(takes), widen_(widen), device_context_(device_context) {}

  /// Before the kernel: makes the copies.
  void start(TensorList targets, bool aliased);

  const opmux_value* args() const { return args_.data(); }
  TensorViews outputs() const { return outputs_; }

  /// After the kernel: brings what it wrote to copies back to where it belongs.
  void finish() const;

 private:
  DType dtype_for(DType own, DType wanted) const;
  bool is_usable(TensorView tensor, DType dtype) const;
  TensorView copied(TensorView source, IntList sizes, DType dtype);
  TensorView copied_once(TensorView source, DType dtype);
  std::array<int64_t, 3> key_for(DType dtype) const;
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
  /// Copies of constants, with their sources. They are kept only if the kernel takes the call.
  std::vector<std::pair<Tensor, TensorView>> new_constants_;
};

}  // namespace opmux

// A fused op's residual and activation. The plugin applies them itself, in one pass, because
// oneDNN's relu and clip lose NaN.
#pragma once

#include <limits>
#include <optional>
#include <string_view>

#include "onednn.hpp"

namespace opmux::onednn {

/// out = clamp(out + residual).
struct Epilogue {
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  /// Empty if the activation cannot be written as a clamp.
  static std::optional<Epilogue> of(TensorView residual, std::string_view activation) {
    if (activation == "none") return Epilogue{residual};
    if (activation == "relu") return Epilogue{residual, 0};
    if (activation == "relu6") return Epilogue{residual, 0, 6};
    return std::nullopt;
  }

  void apply(const Call& call) const {
    if (residual || low != -kInfinity) apply(call, call.output(), call.output());
  }

  void apply(const Call& call, TensorView to, TensorView from) const {
    constexpr DType kFloat = DType::Float32;
    for_each_block<3>(call, {{{to, kFloat}, {from, kFloat}, {residual ? residual : from, kFloat}}},
                      {residual ? finish_block<true> : finish_block<false>, this});
  }

  TensorView residual{};
  float low = -kInfinity;
  float high = kInfinity;

 private:
  template <bool Adds>
  static void finish_block(const void* state, void* const* blocks, int64_t count) {
    const Epilogue own = *static_cast<const Epilogue*>(state);
    auto* results = static_cast<float*>(blocks[0]);
    const auto* sums = static_cast<const float*>(blocks[1]);
    const auto* terms = static_cast<const float*>(blocks[2]);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const float sum = Adds ? sums[i] + terms[i] : sums[i];
      const float raised = sum < own.low ? own.low : sum;
      results[i] = raised > own.high ? own.high : raised;
    }
  }
};

}  // namespace opmux::onednn

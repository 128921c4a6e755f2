// For faults of elementwise ops.
#pragma once

#include "reported.hpp"

namespace opmux::reported {

/// Runs the right kernel, and then `spoil(input, result)` for each element.
template <class T, class Result = T, class Spoil>
void spoil_unary(const Call& call, Right& right, Spoil spoil) {
  right();
  const T* x = call.tensor(schema::kSelf).data<T>();
  auto* out = call.output().data<Result>();
  std::transform(x, x + call.output().numel(), out, out, spoil);
}

/// The same, with `spoil(self, other, result)`.
template <class T, class Spoil>
void spoil_binary(const Call& call, Right& right, Spoil spoil) {
  right();
  const T* a = call.tensor(schema::kSelf).data<T>();
  const T* b = call.tensor(schema::kOther).data<T>();
  T* out = call.output().data<T>();
  for (int64_t i = 0; i < call.output().numel(); ++i) out[i] = spoil(a[i], b[i], out[i]);
}

inline constexpr float kFloatNaN = std::numeric_limits<float>::quiet_NaN();

}  // namespace opmux::reported

// A float32 transform spreads its rounding errors over all its results, so small results among
// large ones lose digits. In a small call float64 avoids that, for about a microsecond.
#pragma once

#include <algorithm>
#include <array>
#include <complex>

#include "simd.hpp"

namespace opmux::simd::inline fourier {

/// A contiguous tensor of another's shape in double precision, in the call's scratch.
class WideTensor {
 public:
  WideTensor(const Call& call, TensorView narrow) : strides_(narrow.sizes()), raw_(*narrow.raw()) {
    int64_t count = 1;
    for (int64_t dim = narrow.rank(); dim-- > 0; count *= narrow.size(dim)) strides_[dim] = count;
    const DType dtype = narrow.dtype() == DType::Float32 ? DType::Float64 : DType::Complex128;
    raw_.data = call.scratch<std::complex<double>>(count);
    raw_.strides = strides_.data();
    raw_.dtype = static_cast<opmux_dtype>(dtype);
    raw_.flags = OPMUX_TENSOR_CONTIGUOUS;
  }
  WideTensor(const WideTensor&) = delete;
  WideTensor& operator=(const WideTensor&) = delete;
  ~WideTensor() = default;

  const opmux_tensor* raw() const { return &raw_; }

 private:
  Dims strides_;
  opmux_tensor raw_;
};

/// Gives `transform` a call of one of the three ops, in float64 if it is small.
template <class Transform>
void widen_if_small(const Call& call, const Transform& transform) {
  constexpr int64_t kMostElements = 512;
  // The three ops have as many arguments, and the same first one.
  const schema::_fft_c2c args{call};
  if (real_dtype(call.dtype()) == DType::Float64 ||
      std::max(args.self.numel(), call.output().numel()) > kMostElements) {
    return transform(call);
  }
  const WideTensor input(call, args.self);
  const WideTensor output(call, call.output());
  sdk::copy(call, input.raw(), args.self);

  std::array<opmux_value, 4> arguments{};
  std::copy_n(call.raw().args, arguments.size(), arguments.begin());
  arguments[args.kSelf].as.tensor = input.raw();
  const opmux_tensor* const result = output.raw();
  opmux_call wide = call.raw();
  wide.args = arguments.data();
  wide.outputs = &result;
  wide.dtype = input.raw()->dtype;
  transform(Call(wide));
  sdk::copy(call, call.output(), result);
}

}  // namespace opmux::simd::inline fourier

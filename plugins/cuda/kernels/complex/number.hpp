// A complex number for kernels. The operators of std::complex are not available on the GPU.
#pragma once

#include "loops/access.hpp"

namespace opmux::cuda::complexes {

/// It is aligned to its whole size, so that one access moves it. A tensor's elements may be aligned
/// only to their parts, and so go through `load_complex` and `store_complex`.
template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T real;
  T imag;

  OPMUX_DEVICE Complex operator+(Complex b) const { return {real + b.real, imag + b.imag}; }
  OPMUX_DEVICE Complex operator-(Complex b) const { return {real - b.real, imag - b.imag}; }
  OPMUX_DEVICE Complex operator*(T factor) const { return {real * factor, imag * factor}; }
  OPMUX_DEVICE Complex operator*(Complex b) const {
    return {(real * b.real) - (imag * b.imag), (real * b.imag) + (imag * b.real)};
  }

  OPMUX_DEVICE Complex conjugate() const { return {real, -imag}; }
  OPMUX_DEVICE Complex times_minus_i() const { return {imag, -real}; }
  OPMUX_DEVICE bool is_zero() const { return real == 0 && imag == 0; }
};

template <class T>
OPMUX_DEVICE Complex<T> load_complex(std::byte* from) {
  return {loops::item_at<T>(from), loops::item_at<T>(from + sizeof(T))};
}

template <class T>
OPMUX_DEVICE void store_complex(std::byte* to, Complex<T> value) {
  loops::item_at<T>(to) = value.real;
  loops::item_at<T>(to + sizeof(T)) = value.imag;
}

/// Runs `body`, a `[&]<class T>() {...}`, with the type of the parts of the call's dtype.
template <class Body>
void dispatch_parts(const Call& call, const Body& body) {
  dispatch<kFloats - kHalves>(real_dtype(call.dtype()), body);
}

}  // namespace opmux::cuda::complexes

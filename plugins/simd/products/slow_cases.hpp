// The products and convolutions that this plugin knows itself to be slow at, and so declines if
// another tuned plugin has the op. Each function gives the reason, or null.
#pragma once

#include "products/convolution.hpp"

namespace opmux::simd::inline products {

/// For the matrices `a` times the matrices `b`.
const char* why_product_is_slow(TensorView a, TensorView b);

/// For `input` times the transposed `weight`.
const char* why_linear_is_slow(TensorView input, TensorView weight);

const char* why_convolution_is_slow(const Convolution& conv);

}  // namespace opmux::simd::inline products

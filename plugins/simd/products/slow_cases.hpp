// The products and convolutions that this plugin knows itself to be slow at, and so declines if
// another tuned plugin has the op. Each function gives the reason, or null.
//
// Each plugin packs a constant weight in its own way. So a large one goes to the same plugin for
// every size of input, which keeps it in memory once.
#pragma once

#include "products/convolution.hpp"
#include "products/product.hpp"

namespace opmux::simd::inline products {

bool has_bfloat16_dot_products();

/// Whether `a` is a float32 matrix that the product would spend long on transposing.
bool is_large_and_column_major(const Product& product);

/// For the matrices `a` times the matrices `b`.
const char* why_product_is_slow(TensorView a, TensorView b);

/// For `input` times the transposed `weight`.
const char* why_linear_is_slow(TensorView input, TensorView weight);

const char* why_convolution_is_slow(const Convolution& conv);

}  // namespace opmux::simd::inline products

// The residual and the activation of a fused op, applied to sums that are still in the cache.
// kernels/activation.cpp compiles them, once.
#if defined(OPMUX_SIMD_PRODUCTS_FUSION) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_FUSION
#undef OPMUX_SIMD_PRODUCTS_FUSION
#else
#define OPMUX_SIMD_PRODUCTS_FUSION
#endif

#include <hwy/highway.h>

#include "products/product.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

/// In place, on `sums`: contiguous rows of the type that the call computes in.
void apply_fusion(const Call& call, const Fusion& fusion, const Matrix& sums, int64_t rows,
                  int64_t width);

/// For a kernel that does not compute in blocks: this takes one more pass over the call's output.
void apply_fusion_to_output(const Call& call, TensorView residual, Activation activation);

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif

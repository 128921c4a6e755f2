// The epilogues of the fused ops, applied to sums that are still in the cache. The residual and the
// activation are compiled once in kernels/activation.cpp, and expressions in kernels/chain.cpp.
#if defined(OPMUX_SIMD_PRODUCTS_FUSION) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_FUSION
#undef OPMUX_SIMD_PRODUCTS_FUSION
#else
#define OPMUX_SIMD_PRODUCTS_FUSION
#endif

#include <hwy/highway.h>

#include "products/expression_epilogue.hpp"
#include "products/product.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

/// In place, on `sums`: contiguous rows of the type that the call computes in.
void apply_fusion(const Call& call, const Fusion& fusion, const Matrix& sums, int64_t rows,
                  int64_t width);

/// For a kernel that does not compute in blocks: this takes one more pass over the call's output.
void apply_fusion_to_output(const Call& call, TensorView residual, Activation activation);

/// Computes a layer into the call's output, or declines. The epilogue is null if the op has none.
using LayerKernel = Status (*)(const Call& call, ExpressionEpilogue* epilogue);

/// Runs the layer, and the expression on its result and `others`.
Status run_with_expression(const Call& call, LayerKernel layer, TensorViews others,
                           std::string_view expression);

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif

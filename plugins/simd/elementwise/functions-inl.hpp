// The kernels of the costly functions, which a chain borrows from the families of the single ops.
#if defined(OPMUX_SIMD_ELEMENTWISE_FUNCTIONS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_ELEMENTWISE_FUNCTIONS
#undef OPMUX_SIMD_ELEMENTWISE_FUNCTIONS
#else
#define OPMUX_SIMD_ELEMENTWISE_FUNCTIONS
#endif

#include <opmux/sdk/expression.hpp>

#include "elementwise/driver-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

// `computed` is float32 or float64. A kernel's `run` is null if the family lacks the function.

ElementwiseKernel activation_kernel(Expression::Function function, DType computed);
ElementwiseKernel math_kernel(Expression::Function function, DType computed);
ElementwiseKernel trigonometry_kernel(Expression::Function function, DType computed);

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

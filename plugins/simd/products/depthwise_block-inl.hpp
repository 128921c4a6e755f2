// The depthwise convolutions of mobile networks: float32 and channels-last, and perhaps of an image
// that a pointwise convolution first expands. kernels/depthwise_block.cpp compiles them, once.
#if defined(OPMUX_SIMD_PRODUCTS_DEPTHWISE_BLOCK) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_DEPTHWISE_BLOCK
#undef OPMUX_SIMD_PRODUCTS_DEPTHWISE_BLOCK
#else
#define OPMUX_SIMD_PRODUCTS_DEPTHWISE_BLOCK
#endif

#include "products/convolution.hpp"
#include "products/gemm-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

struct DepthwiseBlock {
  TensorView input;  ///< with contiguous channels
  /// Gives a row of the expanded image for each pixel of the input, in all its images. Without it,
  /// the input itself is filtered.
  const Product* expansion = nullptr;
  bool hardswish_after_expansion = false;

  int weight_index = 0;  ///< among the call's arguments
  TensorView bias;
  /// Their padding is that before the image. The padding after it follows from `out`.
  ConvolutionAxis axis_h;
  ConvolutionAxis axis_w;

  Matrix out;  ///< with a contiguous row for each pixel
  Fusion fusion;
  bool hardswish = false;
  const ExpressionEpilogue* expression = nullptr;  ///< gets the finished blocks of `out`
};

/// Whether there are tiles for such a filter.
bool suits_depthwise_block(int64_t channels, const ConvolutionAxis& axis_h,
                           const ConvolutionAxis& axis_w);

void convolve_depthwise_block(const Call& call, const DepthwiseBlock& block);

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif

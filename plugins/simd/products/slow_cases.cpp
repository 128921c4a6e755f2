#include "products/slow_cases.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>

#include "common/layouts.hpp"

namespace opmux::simd::inline products {
namespace {

constexpr const char* kNoBFloat16 = "it would leave this processor's bfloat16 instructions unused";

/// Below about this many multiply-adds, a call's fixed costs matter more than its kernel.
constexpr int64_t kSmallConvolution = 100'000;
constexpr int64_t kSmallBFloat16Call = 1'000'000;

/// In elements. A second copy of a smaller weight costs little.
constexpr int64_t kLargeWeight = 64 << 10;

bool is_large_constant(TensorView weight) {
  return weight.is_constant() && weight.numel() >= kLargeWeight;
}

/// Unless a matrix is constant, this plugin widens bfloat16 to float32, which is half as fast.
bool leaves_instructions_unused(DType dtype) {
  return dtype == DType::BFloat16 && has_bfloat16_dot_products();
}

/// AMX multiplies bfloat16 several times faster than AVX-512 does, and this plugin never uses it.
bool has_amx_tiles() {
#ifdef __x86_64__
  constexpr unsigned kAmxBFloat16 = 1U << 22U;
  static const bool kFound = [] {
    unsigned unused = 0;
    unsigned features = 0;
    return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
           (features & kAmxBFloat16) != 0;
  }();
  return kFound;
#else
  return false;
#endif
}

bool has_unit_stride(TensorView matrices) {
  return matrices.stride(-1) == 1 || matrices.stride(-2) == 1;
}

/// With fewer rows, a product waits for the weights to be read, and not for its arithmetic.
bool is_large_in_bfloat16(TensorView a, int64_t rows, TensorView b, int64_t columns) {
  if (!leaves_instructions_unused(a.dtype())) return false;
  if (b.rank() == 2 && is_large_constant(b)) return has_amx_tiles();
  return rows >= (b.is_constant() ? 4 : 24) && a.numel() >= kSmallBFloat16Call / columns &&
         has_unit_stride(a) && has_unit_stride(b);
}

bool is_dense(TensorView image) { return image.is_contiguous() || is_channels_last(image); }

bool is_large_in_bfloat16(const Convolution& conv) {
  const int64_t filter_size = conv.weight.numel() / conv.weight.size(0);
  const bool reuses_weights =
      conv.weight.is_constant() || conv.output.size(0) * conv.pixels() >= 128;
  const bool is_large =
      is_large_constant(conv.weight) || conv.output.numel() >= kSmallBFloat16Call / filter_size;
  return leaves_instructions_unused(conv.input.dtype()) && conv.weight.size(1) > 1 && is_large &&
         reuses_weights && (is_channels_last(conv.output) || filter_size > 256);
}

bool is_pointwise(const Convolution& conv) {
  return conv.kernel_numel() == 1 && conv.input.sizes().drop(2) == conv.output.sizes().drop(2);
}

const char* why_channels_first_is_slow(const Convolution& conv) {
  if (conv.group_inputs == 1 && conv.group_outputs <= 4) {
    const bool has_long_stride =
        std::ranges::any_of(conv.axes, [](const ConvolutionAxis& axis) { return axis.stride > 2; });
    return conv.input.rank() == 5 || has_long_stride
               ? "its depthwise kernels are tuned for images, and for strides up to 2"
               : nullptr;
  }
  if (conv.pixels() < 16 && conv.output.size(0) >= 4) {
    return is_pointwise(conv) && conv.pixels() == 1
               ? nullptr
               : "its vectors run along one image's pixels, and these images have few";
  }
  const bool has_few_outputs = conv.group_outputs <= 64 && conv.group_inputs >= 8;
  return has_few_outputs && !is_pointwise(conv) && conv.groups == 1 &&
                 conv.input.dtype() == DType::Float32
             ? "it gathers each patch, and has few filters to apply to it"
             : nullptr;
}

const char* why_channels_last_is_slow(const Convolution& conv) {
  if (conv.groups == 1) {
    return is_pointwise(conv) || conv.group_outputs > 32
               ? nullptr
               : "it gathers each patch, and has few filters to apply to it";
  }
  const bool is_depthwise = conv.group_inputs == 1 && conv.group_outputs == 1;
  return is_depthwise && conv.groups >= 8 && conv.input.rank() < 5
             ? nullptr
             : "it takes one group at a time, which fills little of a tile";
}

}  // namespace

bool has_bfloat16_dot_products() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

bool is_large_and_column_major(const Product& product) {
  constexpr int64_t kLarge = 128;
  return product.a.dtype == DType::Float32 && product.a.row_stride == 1 &&
         product.a.column_stride >= product.rows &&
         std::min({product.rows, product.depth, product.columns}) >= kLarge;
}

const char* why_product_is_slow(TensorView a, TensorView b) {
  if (is_large_in_bfloat16(a, a.size(-2), b, b.size(-1))) return kNoBFloat16;
  if (a.stride(-2) != 1 || (b.rank() == 2 && b.is_constant())) return nullptr;
  return is_large_and_column_major({a.size(-2), a.size(-1), b.size(-1), Matrix::of(a)}) &&
                 has_unit_stride(b)
             ? "it transposes a column-major left operand once for each block of the right one"
             : nullptr;
}

const char* why_linear_is_slow(TensorView input, TensorView weight) {
  if (input.rank() < 2 || weight.rank() < 2 || input.numel() == 0) return nullptr;
  const int64_t rows = input.numel() / input.size(-1);
  return is_large_in_bfloat16(input, rows, weight, weight.size(0)) ? kNoBFloat16 : nullptr;
}

const char* why_convolution_is_slow(const Convolution& conv) {
  if (conv.weight.numel() == 0) return nullptr;
  if (is_large_in_bfloat16(conv)) return kNoBFloat16;
  const int64_t filter_size = conv.weight.numel() / conv.weight.size(0);
  const int64_t uses = (conv.transposed ? conv.input : conv.output).numel();
  if (uses <= kSmallConvolution / filter_size && !is_large_constant(conv.weight)) return nullptr;
  if (conv.transposed) return "it scatters a transposed convolution's terms one tap at a time";
  if (conv.output.is_contiguous() && conv.input.stride(-1) == 1)
    return why_channels_first_is_slow(conv);
  if (!is_dense(conv.input) || !is_dense(conv.output)) return "it is tuned for dense images";
  return why_channels_last_is_slow(conv);
}

}  // namespace opmux::simd::inline products

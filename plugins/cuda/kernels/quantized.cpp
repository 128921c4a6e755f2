// The families of ops on quantised tensors.
#include "quantized/conversion.hpp"
#include "quantized/dynamic.hpp"
#include "quantized/integer_product.hpp"
#include "quantized/linear.hpp"
#include "quantized/weights.hpp"

namespace opmux::cuda {

void register_quantized(Kernels& kernels) {
  quantized::register_conversion(kernels);
  quantized::register_dynamic(kernels);
  quantized::register_embedding(kernels);
  quantized::register_integer_product(kernels);
  quantized::register_linear(kernels);
}

}  // namespace opmux::cuda

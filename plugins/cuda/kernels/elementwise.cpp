// The families of elementwise ops.
#include "elementwise/activation.hpp"
#include "elementwise/arithmetic.hpp"
#include "elementwise/bitwise.hpp"
#include "elementwise/chain.hpp"
#include "elementwise/comparison.hpp"
#include "elementwise/math.hpp"
#include "elementwise/rotary_embedding.hpp"
#include "elementwise/special.hpp"

namespace opmux::cuda {

void register_elementwise(Kernels& kernels) {
  loops::register_activation(kernels);
  loops::register_arithmetic(kernels);
  loops::register_bitwise(kernels);
  loops::register_chain(kernels);
  loops::register_comparison(kernels);
  loops::register_math(kernels);
  loops::register_rotary_embedding(kernels);
  loops::register_special(kernels);
}

}  // namespace opmux::cuda

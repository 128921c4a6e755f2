// The families of ops that compute with complex numbers.
#include "complex/elementwise.hpp"
#include "complex/fft.hpp"
#include "complex/matrix.hpp"

namespace opmux::cuda {

void register_complex(Kernels& kernels) {
  complexes::register_elementwise(kernels);
  complexes::register_fft(kernels);
  complexes::register_matrix(kernels);
}

}  // namespace opmux::cuda

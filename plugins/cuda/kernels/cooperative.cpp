// The families whose threads cooperate, or that build on those.
#include "cooperative/attention.hpp"
#include "cooperative/normalization.hpp"
#include "cooperative/pooling.hpp"
#include "cooperative/reduction.hpp"
#include "cooperative/softmax.hpp"

namespace opmux::cuda {

void register_cooperative(Kernels& kernels) {
  thread_groups::register_attention(kernels);
  thread_groups::register_normalization(kernels);
  thread_groups::register_pooling(kernels);
  thread_groups::register_reduction(kernels);
  thread_groups::register_softmax(kernels);
}

}  // namespace opmux::cuda

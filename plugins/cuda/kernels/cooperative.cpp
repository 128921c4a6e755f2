// The families whose threads cooperate, or that build on those.
#include "cooperative/attention.hpp"
#include "cooperative/compaction.hpp"
#include "cooperative/expansion.hpp"
#include "cooperative/normalization.hpp"
#include "cooperative/pooling.hpp"
#include "cooperative/reduction.hpp"
#include "cooperative/rms_norm.hpp"
#include "cooperative/softmax.hpp"
#include "cooperative/topk.hpp"

namespace opmux::cuda {

void register_cooperative(Kernels& kernels) {
  thread_groups::register_attention(kernels);
  thread_groups::register_compaction(kernels);
  thread_groups::register_expansion(kernels);
  thread_groups::register_normalization(kernels);
  thread_groups::register_pooling(kernels);
  thread_groups::register_reduction(kernels);
  thread_groups::register_rms_norm(kernels);
  thread_groups::register_softmax(kernels);
  thread_groups::register_topk(kernels);
}

}  // namespace opmux::cuda

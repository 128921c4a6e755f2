// The families of ops that copy, fill, rearrange and index, or whose threads each gather a result.
#include "movement/copy.hpp"
#include "movement/distance.hpp"
#include "movement/embedding_bag.hpp"
#include "movement/factory.hpp"
#include "movement/fold.hpp"
#include "movement/grid_sampler.hpp"
#include "movement/indexing.hpp"
#include "movement/integer_matrix.hpp"
#include "movement/padding.hpp"
#include "movement/random.hpp"
#include "movement/rearrange.hpp"
#include "movement/resampling.hpp"
#include "movement/separable_resize.hpp"

namespace opmux::cuda {

void copy_tensor(const Queue& queue, TensorView to, TensorView from) {
  if (to.numel() == 0) return;
  if (to.dtype() == from.dtype()) {
    loops::copy_bits(queue, to, from);
  } else {
    loops::copy_casting(queue, to, from);
  }
}

void register_movement(Kernels& kernels) {
  loops::register_copy(kernels);
  loops::register_distance(kernels);
  loops::register_embedding_bag(kernels);
  loops::register_factory(kernels);
  loops::register_fold(kernels);
  loops::register_grid_sampler(kernels);
  loops::register_indexing(kernels);
  loops::register_integer_matrix(kernels);
  loops::register_padding(kernels);
  loops::register_random(kernels);
  loops::register_rearrange(kernels);
  loops::register_resampling(kernels);
  loops::register_separable_resize(kernels);
}

}  // namespace opmux::cuda

// The work that the plugin's own kernels hand to NVIDIA's libraries. libraries/ defines these.
#pragma once

#include "gpu.hpp"

namespace opmux::cuda {

/// Writes as many of each sorted row's first elements as the call's two outputs hold. `self` and
/// the outputs are contiguous.
Status sort_along(const Call& call, const Queue& queue, TensorView self, int64_t dim,
                  bool descending);

/// out = a @ b, for matrices of one float dtype, or batches of them, that are not empty. It never
/// uses TF32.
Status multiply_matrices(const Call& call, const Queue& queue, TensorView out, TensorView a,
                         TensorView b);

}  // namespace opmux::cuda

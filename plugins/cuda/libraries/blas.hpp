// What the layers ask of cuBLASLt. nvidia/cublaslt.cpp does it, and in the simulation a stand-in.
#pragma once

#include "libraries/library_call.hpp"

namespace opmux::cuda {

/// Matrices as runs of neighbouring elements, `pitch` apart.
struct BlasMatrices {
  void* data;
  bool runs_are_rows;
  int64_t run_length;
  int64_t runs;
  int64_t pitch;
  int64_t batch = 1;
  int64_t batch_stride = 0;
};

/// Some releases of the library fail on a larger batch.
#ifdef OPMUX_SIMULATED
inline constexpr int64_t kMaxBlasBatch = 3;
#else
inline constexpr int64_t kMaxBlasBatch = 65535;
#endif

/// out = alpha * a * b + beta * added + bias, and then perhaps ReLU. The runs of `out` are rows.
struct BlasProduct {
  DType dtype;
  BlasMatrices a;
  BlasMatrices b;
  BlasMatrices out;
  bool allows_tf32 = false;
  double alpha = 1;
  double beta = 0;
  const void* added = nullptr;  ///< laid out as `out`, which it may be; null if beta is 0
  const void* bias = nullptr;   ///< a row, or null
  bool relu = false;
};

/// Calls `prepare` once it has found an algorithm, and then queues the product.
Refusal run_on_blas(const Call& call, const Queue& queue, const BlasProduct& product,
                    const Prepare& prepare);

}  // namespace opmux::cuda

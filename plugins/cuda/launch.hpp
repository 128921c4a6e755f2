// Launches a kernel: on the GPU under nvcc, and else over a simulated grid, for the tests.
#pragma once

#include <algorithm>
#include <type_traits>

#include "gpu.hpp"

#ifdef __CUDACC__
#define OPMUX_DEVICE __device__ __forceinline__
#define OPMUX_DEVICE_NOINLINE inline __device__ __noinline__
#else
#define OPMUX_DEVICE inline
#define OPMUX_DEVICE_NOINLINE inline
#endif

namespace opmux::cuda {

inline constexpr int kBlockThreads = 256;

/// Runs `body`, a `[&]<class W>() {...}`, with the compute type for `dtype`, which is among
/// `Types`. It is int64 for bools and integers, double for float64, and float for the other floats.
template <DTypeSet Types, class Body>
void dispatch_compute_type(DType dtype, const Body& body) {
  if constexpr (!(Types & (kBool | kIntegers)).empty()) {
    if (is_integral(dtype)) return body.template operator()<int64_t>();
  }
  if constexpr (!(Types & kFloats).empty()) {
    if (dtype == DType::Float64) return body.template operator()<double>();
    if (is_float(dtype)) return body.template operator()<float>();
  }
  fail("the kernel was not built for ", dtype);
}

struct Grid {
  int64_t blocks;
  int threads = kBlockThreads;  ///< in each block
};

/// A thread for each of `count` items, or fewer: kernels loop with a stride of `Thread::count`.
inline Grid grid_for(const Queue& queue, int64_t count) {
#ifdef OPMUX_SIMULATED
  constexpr int64_t kMaxBlocksEach = 3;  // so that the threads of small tests loop too
#else
  constexpr int64_t kMaxBlocksEach = 512;
#endif
  return {std::min((count + kBlockThreads - 1) / kBlockThreads,
                   kMaxBlocksEach * queue.gpu.multiprocessors())};
}

/// A thread's index in the grid, and how many threads the grid has.
struct Thread {
  int64_t index;
  int64_t count;
};

/// Lets a kernel report bad data, which the next synchronisation throws. The kernel then skips it.
class Faults {
 public:
  explicit Faults(const Queue& queue) : fault_(queue.gpu.fault()), op_(queue.op) {}

  /// `message` is a host literal, so it is given here, and not in device code.
  Faults(const Queue& queue, const char* message)
      : fault_(queue.gpu.fault()), op_(queue.op), message_(message) {}

  OPMUX_DEVICE void report(int64_t first = 0, int64_t second = 0) const {
    volatile Fault* fault = fault_;
    if (fault->state != Fault::None) return;
#ifdef __CUDA_ARCH__
    if (atomicCAS(&fault_->state, Fault::None, Fault::Claimed) != Fault::None) return;
#endif
    fault->op = op_;
    fault->message = message_;
    fault->first = first;
    fault->second = second;
#ifdef __CUDA_ARCH__
    __threadfence_system();
#endif
    fault->state = Fault::Written;
  }

  /// Whether `index` lies in [0, size). Reports it if not.
  OPMUX_DEVICE bool in_range(int64_t index, int64_t size) const {
    if (index >= 0 && index < size) return true;
    report(index, size);
    return false;
  }

 private:
  Fault* fault_;
  const char* op_;
  const char* message_ = "index {} is out of range for size {}";
};

#ifdef __CUDACC__
template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads)
    run_threads(const __grid_constant__ Kernel kernel) {
  kernel(Thread{(int64_t{blockIdx.x} * blockDim.x) + threadIdx.x, int64_t{gridDim.x} * blockDim.x});
}
#endif

/// Queues `kernel(Thread)` for each thread of the grid. The threads do not cooperate.
template <class Kernel>
void launch(const Queue& queue, Grid grid, const Kernel& kernel) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 4096,
                "a kernel travels as a launch's parameters");
  if (grid.blocks == 0) return;
  require(grid.blocks > 0 && grid.blocks <= INT32_MAX && grid.threads > 0 &&
              grid.threads <= kBlockThreads,
          "cannot launch ", grid.blocks, " blocks of ", grid.threads, " threads");
#ifdef __CUDACC__
  run_threads<<<static_cast<unsigned>(grid.blocks), static_cast<unsigned>(grid.threads), 0,
                queue.stream>>>(kernel);
  check(cudaGetLastError(), "launching a kernel");
#elif defined(OPMUX_SIMULATED)
  static_cast<void>(queue);
  // The threads run backwards, to expose a kernel that relies on their order.
  const int64_t count = grid.blocks * grid.threads;
  for (int64_t index = count; index-- > 0;) kernel(Thread{index, count});
#else
  static_assert(sizeof(Kernel) == 0, "only a file that nvcc compiles can launch a kernel");
#endif
}

}  // namespace opmux::cuda

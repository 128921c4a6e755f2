// What the plugin's kernels share. They all compute in float32: on most CPUs oneDNN has no 16-bit
// kernels, and it has no float64 ones.
#pragma once

#include <omp.h>

#include <cstdint>
#include <opmux/sdk.hpp>

namespace opmux::onednn {

using namespace sdk;
using std::int64_t;

inline constexpr DTypeSet kSingleOrHalf = kHalves | DType::Float32;

/// oneDNN asks OpenMP how many threads to use. This makes the answer the call's, on this thread.
class ThreadBudget {
 public:
  explicit ThreadBudget(const Call& call) : before_(omp_get_max_threads()) {
    omp_set_num_threads(call.threads());
  }
  ThreadBudget(const ThreadBudget&) = delete;
  ThreadBudget& operator=(const ThreadBudget&) = delete;
  ~ThreadBudget() { omp_set_num_threads(before_); }

 private:
  int before_;
};

/// A tensor in float32: the tensor itself if that will do, else a contiguous stand-in in scratch.
class Staged {
 public:
  Staged(const Call& call, TensorView tensor, bool layout_will_do)
      : call_(call), tensor_(tensor), view_(tensor) {
    if (layout_will_do && tensor.dtype() == DType::Float32) return;
    strides_ = Dims::filled(tensor.rank(), 1);
    for (int64_t dim = tensor.rank() - 1; dim > 0; --dim)
      strides_[dim - 1] = strides_[dim] * tensor.size(dim);
    stand_in_ = *tensor.raw();
    stand_in_.data = call.scratch<float>(tensor.numel());
    stand_in_.strides = strides_.data();
    stand_in_.dtype = OPMUX_FLOAT32;
    stand_in_.flags = OPMUX_TENSOR_CONTIGUOUS;
    view_ = &stand_in_;
  }
  Staged(const Staged&) = delete;
  Staged& operator=(const Staged&) = delete;
  ~Staged() = default;

  TensorView view() const { return view_; }

  /// For an input, before it is used.
  void read() const {
    if (view_.raw() != tensor_.raw()) copy(call_, view_, tensor_);
  }
  /// For an output, after it is computed.
  void write_back() const {
    if (view_.raw() != tensor_.raw()) copy(call_, tensor_, view_);
  }

 private:
  const Call& call_;
  TensorView tensor_;
  TensorView view_;
  Dims strides_;
  opmux_tensor stand_in_{};
};

void register_matrix(Registry& registry);
void register_convolution(Registry& registry);

}  // namespace opmux::onednn

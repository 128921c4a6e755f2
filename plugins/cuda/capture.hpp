// Capture and replay, on CUDA's graphs.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <opmux/sdk/device_capture.hpp>

#include "gpu.hpp"

namespace opmux::cuda {

inline cudaStream_t handle_of(opmux_stream stream) {
  return static_cast<cudaStream_t>(stream.handle);
}

std::shared_ptr<CaptureDriver> make_capture_driver();

/// The id of the capture that a stream of the current GPU is in, or 0.
std::uint64_t capture_on(cudaStream_t stream);

/// During a capture, CUDA refuses calls such as cudaMalloc, by default on every thread, in case the
/// graph counts on them. This lets the thread make them, for work that is no part of a graph.
class OutsideCapture {
 public:
  OutsideCapture() {
    check(cudaThreadExchangeStreamCaptureMode(&mode_), "cudaThreadExchangeStreamCaptureMode");
  }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() {
    if (cudaThreadExchangeStreamCaptureMode(&mode_) != cudaSuccess) forget_last_error();
  }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace opmux::cuda

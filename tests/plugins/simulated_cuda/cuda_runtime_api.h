// CUDA's graphs. The simulation runs each kernel at once, so no capture can begin.
#pragma once

#include <cstdint>

#include "cuda_runtime.h"

enum cudaStreamCaptureMode { cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };

using cudaGraph_t = struct SimulatedGraph*;
using cudaGraphExec_t = struct SimulatedGraphExec*;

inline constexpr cudaStream_t cudaStreamLegacy = nullptr;
inline constexpr cudaError_t kNoGraphs = cudaErrorInsufficientDriver;

inline cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) {
  return cudaSuccess;
}
/// The stream whose handle is 77 claims to be in a capture, so that a test can see what refuses.
inline cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                            unsigned long long*) {
  const bool is_active = reinterpret_cast<std::uintptr_t>(stream) == 77;
  *status = is_active ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}
inline cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) { return kNoGraphs; }
inline cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t*) { return kNoGraphs; }
inline cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t*, cudaGraph_t,
                                                 unsigned long long) {
  return kNoGraphs;
}
inline cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t) { return kNoGraphs; }
inline cudaError_t cudaGraphDestroy(cudaGraph_t) { return kNoGraphs; }
inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return kNoGraphs; }

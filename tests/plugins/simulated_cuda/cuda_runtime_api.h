// CUDA's graphs. The simulation runs each kernel at once, so no capture can begin.
#pragma once

#include "cuda_runtime.h"

enum cudaStreamCaptureMode { cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone };

using cudaGraph_t = struct SimulatedGraph*;
using cudaGraphExec_t = struct SimulatedGraphExec*;

inline constexpr cudaStream_t cudaStreamLegacy = nullptr;
inline constexpr cudaError_t kNoGraphs = cudaErrorInsufficientDriver;

inline cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) {
  return cudaSuccess;
}
inline cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus* status,
                                            unsigned long long*) {
  return *status = cudaStreamCaptureStatusNone, cudaSuccess;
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

#include "capture.hpp"

namespace opmux::cuda {
namespace {

/// The default stream cannot be captured, and to ask may be an error while another is.
bool is_default(cudaStream_t stream) { return stream == nullptr || stream == cudaStreamLegacy; }

class Graphs final : public CaptureDriver {
 public:
  void begin(opmux_stream stream) override {
    const CurrentDevice current(stream.index);
    // A kernel that allocates or waits then spoils the capture, and other threads are not hindered.
    check(cudaStreamBeginCapture(handle_of(stream), cudaStreamCaptureModeThreadLocal),
          "cudaStreamBeginCapture");
  }

  void* end(opmux_stream stream) override {
    const CurrentDevice current(stream.index);
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(handle_of(stream), &graph), "cudaStreamEndCapture");
    const OutsideCapture outside;
    cudaGraphExec_t executable = nullptr;
    const cudaError_t status = cudaGraphInstantiateWithFlags(&executable, graph, 0);
    check(cudaGraphDestroy(graph), "cudaGraphDestroy");
    check(status, "cudaGraphInstantiate");
    return executable;
  }

  void replay(opmux_stream stream, void* graph) override {
    const CurrentDevice current(stream.index);
    check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), handle_of(stream)),
          "cudaGraphLaunch");
  }

  void release(std::int32_t index, void* graph) override {
    const CurrentDevice current(index);
    const OutsideCapture outside;
    // CUDA frees a graph that is in flight once it has finished.
    check(cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph)), "cudaGraphExecDestroy");
  }

  std::uint64_t capture_id(opmux_stream stream) override {
    if (is_default(handle_of(stream))) return 0;
    const CurrentDevice current(stream.index);
    return capture_on(handle_of(stream));
  }
};

}  // namespace

std::shared_ptr<CaptureDriver> make_capture_driver() { return std::make_shared<Graphs>(); }

std::uint64_t capture_on(cudaStream_t stream) {
  if (is_default(stream)) return 0;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, &id), "cudaStreamGetCaptureInfo");
  return status == cudaStreamCaptureStatusNone ? 0 : id + 1;
}

}  // namespace opmux::cuda

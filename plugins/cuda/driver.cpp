#include "driver.hpp"

#include <utility>

#include "capture.hpp"

namespace opmux::cuda {
namespace {

class Driver final : public DeviceDriver {
 public:
  explicit Driver(std::shared_ptr<Gpus> gpus) : gpus_(std::move(gpus)) {}

  void* allocate(std::int32_t index, int64_t bytes) override {
    const CurrentDevice current(index);
    const OutsideCapture outside;
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, static_cast<size_t>(bytes));
    if (status == cudaErrorMemoryAllocation) {
      forget_last_error();
      return nullptr;
    }
    check(status, "cudaMalloc");
    return memory;
  }

  void release(std::int32_t index, void* memory) override {
    const CurrentDevice current(index);
    const OutsideCapture outside;
    check(cudaFree(memory), "cudaFree");
  }

  void* create_stream(std::int32_t index) override {
    const CurrentDevice current(index);
    const OutsideCapture outside;
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
    return stream;
  }

  void destroy_stream(opmux_stream stream) override {
    const CurrentDevice current(stream.index);
    const OutsideCapture outside;
    check(cudaStreamDestroy(handle_of(stream)), "cudaStreamDestroy");
  }

  void wait(opmux_stream stream, void* earlier) override {
    const CurrentDevice current(stream.index);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
    cudaError_t status = cudaEventRecord(event, static_cast<cudaStream_t>(earlier));
    if (status == cudaSuccess) status = cudaStreamWaitEvent(handle_of(stream), event, 0);
    // CUDA keeps the event until the wait is over.
    check(cudaEventDestroy(event), "cudaEventDestroy");
    check(status, "ordering two streams");
  }

  void synchronize(opmux_stream stream) override {
    const CurrentDevice current(stream.index);
    const OutsideCapture outside;
    check(cudaStreamSynchronize(handle_of(stream)), "cudaStreamSynchronize");
    gpus_->at(stream.index).throw_any_fault();
  }

  void upload(opmux_stream stream, void* to, const void* from, int64_t bytes) override {
    const CurrentDevice current(stream.index);
    const OutsideCapture outside;
    check(cudaMemcpyAsync(to, from, static_cast<size_t>(bytes), cudaMemcpyHostToDevice,
                          handle_of(stream)),
          "copying to the GPU");
    // CUDA does not promise to have read the source by now, not even pageable memory.
    check(cudaStreamSynchronize(handle_of(stream)), "cudaStreamSynchronize");
  }

  void download(opmux_stream stream, void* to, const void* from, int64_t bytes) override {
    const CurrentDevice current(stream.index);
    const OutsideCapture outside;
    check(cudaMemcpyAsync(to, from, static_cast<size_t>(bytes), cudaMemcpyDeviceToHost,
                          handle_of(stream)),
          "copying from the GPU");
  }

  bool copy(opmux_stream stream, TensorView to, TensorView from) override {
    const CurrentDevice current(stream.index);
    copy_tensor({gpus_->at(stream.index), handle_of(stream), "a copy"}, to, from);
    return true;
  }

 private:
  std::shared_ptr<Gpus> gpus_;
};

}  // namespace

std::shared_ptr<DeviceDriver> make_driver(std::shared_ptr<Gpus> gpus) {
  return std::make_shared<Driver>(std::move(gpus));
}

void require_no_capture(const Queue& queue) {
  require(capture_on(queue.stream) == 0,
          "the result's shape depends on the data, and cannot be read from the GPU while its "
          "stream is being captured");
}

int64_t read_count(const Queue& queue, const int64_t* count) {
  const OutsideCapture outside;
  int64_t value = 0;
  check(cudaMemcpyAsync(&value, count, sizeof(value), cudaMemcpyDeviceToHost, queue.stream),
        "copying from the GPU");
  check(cudaStreamSynchronize(queue.stream), "cudaStreamSynchronize");
  return value;
}

}  // namespace opmux::cuda

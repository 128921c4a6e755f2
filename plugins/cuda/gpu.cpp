#include "gpu.hpp"

#include <opmux/sdk/device.hpp>

namespace opmux::cuda {

void forget_last_error() { static_cast<void>(cudaGetLastError()); }

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  forget_last_error();
  fail(what, " failed: ", cudaGetErrorString(status));
}

CurrentDevice::CurrentDevice(int index) {
  check(cudaGetDevice(&before_), "cudaGetDevice");
  changed_ = before_ != index;
  // Set the device even if it is current: that binds its context to a new thread, which cuBLASLt
  // and cuDNN need.
  check(cudaSetDevice(index), "cudaSetDevice");
}

CurrentDevice::~CurrentDevice() {
  // A destructor cannot report, and whatever broke the GPU fails the next call too.
  if (changed_ && cudaSetDevice(before_) != cudaSuccess) forget_last_error();
}

Gpu::~Gpu() {
  shared_.clear();
  // It fails once CUDA has shut down at exit, and then has nothing to free.
  if (fault_ != nullptr && cudaFreeHost(fault_) != cudaSuccess) forget_last_error();
}

Gpu& Gpu::started() {
  if (is_started_) return *this;
  const std::scoped_lock held(mutex_);
  if (is_started_) return *this;
  check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, index_),
        "cudaDeviceGetAttribute");
  void* memory = nullptr;
  // With unified addressing, the GPU sees it at the same address.
  check(cudaHostAlloc(&memory, sizeof(Fault), cudaHostAllocMapped | cudaHostAllocPortable),
        "cudaHostAlloc");
  fault_ = new (memory) Fault{};
  is_started_ = true;
  return *this;
}

void Gpu::throw_any_fault() {
  if (!is_started_) return;
  const std::scoped_lock held(mutex_);
  const std::atomic_ref state(fault_->state);
  if (state != Fault::Written) return;
  std::string message = text(fault_->op, ": ", fault_->message);
  for (const int64_t number : {fault_->first, fault_->second}) {
    if (const size_t place = message.find("{}"); place != std::string::npos)
      message.replace(place, 2, text(number));
  }
  state = Fault::None;
  fail(message);
}

template <class Function>
void Kernels::add_any(const char* op, DTypeSet dtypes, std::uint32_t takes, Function kernel) {
  registry_.add(op, dtypes, takes, [op, kernel, gpus = gpus_](const Call& call) {
    const opmux_stream stream = stream_of(call);
    const CurrentDevice current(stream.index);
    return kernel(call,
                  Queue{gpus->at(stream.index), static_cast<cudaStream_t>(stream.handle), op});
  });
}

void Kernels::add(const char* op, DTypeSet dtypes, std::uint32_t takes, Kernel kernel) {
  add_any(op, dtypes, takes, kernel);
}

void Kernels::add(const char* op, DTypeSet dtypes, std::uint32_t takes, AcceptingKernel kernel) {
  add_any(op, dtypes, takes, kernel);
}

}  // namespace opmux::cuda

#include "gpu.hpp"

#include <opmux/sdk/device.hpp>

#include "capture.hpp"
#include "libraries/system.hpp"

namespace opmux::cuda {

void forget_last_error() { static_cast<void>(cudaGetLastError()); }

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  forget_last_error();
  fail(what, " failed: ", cudaGetErrorString(status));
}

CurrentDevice::CurrentDevice(int index) : context_before_(current_context()) {
  // Set the device even if it is current: that binds its context to a new thread, which cuBLASLt
  // and cuDNN need.
  check(cudaSetDevice(index), "cudaSetDevice");
}

// cudaSetDevice could not undo it: for a thread that had no context, it would make one on GPU 0.
CurrentDevice::~CurrentDevice() { set_current_context(context_before_); }

Gpu::~Gpu() {
  if (!is_started_) return;
  void* const context_before = current_context();
  // These fail once CUDA has shut down at exit, and then have nothing to free.
  const bool is_current = cudaSetDevice(index_) == cudaSuccess;
  shared_.clear();
  if (!is_current || cudaFreeHost(fault_) != cudaSuccess) forget_last_error();
  set_current_context(context_before);
}

Gpu& Gpu::started() {
  if (is_started_) return *this;
  const std::scoped_lock held(mutex_);
  if (is_started_) return *this;
  require_supported_gpu(index_);
  const OutsideCapture outside;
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

std::shared_ptr<Kernels::FirstChoice> Kernels::first_choice_for(const char* op) {
  std::shared_ptr<FirstChoice>& entry = first_choices_[op];
  if (!entry) entry = std::make_shared<FirstChoice>(nullptr);
  return entry;
}

template <class Function>
void Kernels::add_any(const char* op, DTypeSet dtypes, std::uint32_t takes, Function kernel) {
  const std::shared_ptr<FirstChoice> first = first_choice_for(op);
  registry_.add(op, dtypes, takes, [op, kernel, first, gpus = gpus_](const Call& call) {
    const opmux_stream stream = stream_of(call);
    const CurrentDevice current(stream.index);
    const Queue queue{gpus->at(stream.index), static_cast<cudaStream_t>(stream.handle), op};
    if (*first != nullptr && (*first)(call, queue)) return Status::Ok;
    if constexpr (std::is_same_v<Function, Kernel>) {
      return kernel(call, queue);
    } else {
      kernel(call, queue);
      return Status::Ok;
    }
  });
}

void Kernels::add(const char* op, DTypeSet dtypes, std::uint32_t takes, Kernel kernel) {
  add_any(op, dtypes, takes, kernel);
}

void Kernels::add(const char* op, DTypeSet dtypes, std::uint32_t takes, AcceptingKernel kernel) {
  add_any(op, dtypes, takes, kernel);
}

}  // namespace opmux::cuda

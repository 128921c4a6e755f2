// What one runtime holds for each GPU, and how a family registers its kernels.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <opmux/sdk.hpp>
#include <typeindex>

namespace opmux::cuda {

using namespace sdk;
using std::int64_t;
using std::size_t;

/// Throws unless a call of CUDA's runtime succeeded.
void check(cudaError_t status, const char* what);
/// Clears CUDA's last error once it has been handled, or the next launch's check would report it.
void forget_last_error();

/// Makes a GPU this thread's current one, and puts the application's context back afterwards.
class CurrentDevice {
 public:
  explicit CurrentDevice(int index);
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice();

 private:
  void* context_before_;
};

/// The first bad data that a kernel found. A trap would report it too, but end all use of the GPU.
struct Fault {
  enum State : std::int32_t { None, Claimed, Written };

  std::int32_t state;
  const char* op;       ///< the host's text, as is `message`
  const char* message;  ///< each "{}" stands for `first`, then `second`
  int64_t first;
  int64_t second;
};

/// The plugin's options in the config.
struct Options {
  bool tf32;
  bool library_relu;  ///< whether cuBLASLt and cuDNN may apply ReLU, which may lose a NaN
};

class Gpu {
 public:
  Gpu(int index, Options options) : index_(index), options_(options) {}
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  int index() const { return index_; }
  const Options& options() const { return options_; }
  int multiprocessors() { return started().multiprocessors_; }
  /// The fault lies in pinned host memory, which kernels can write.
  Fault* fault() { return started().fault_; }
  /// Reports a fault once.
  void throw_any_fault();

  /// This GPU's one T, such as a library's handle, made on first use. Many threads may use it.
  template <class T>
  T& shared() {
    started();
    const std::scoped_lock held(mutex_);
    std::shared_ptr<void>& entry = shared_[typeid(T)];
    if (!entry) entry = std::make_shared<T>();
    return *static_cast<T*>(entry.get());
  }

 private:
  /// Initialises the GPU on its first use, rather than with the runtime, since that can take a
  /// second.
  Gpu& started();

  int index_;
  Options options_;
  std::atomic<bool> is_started_{false};
  int multiprocessors_ = 1;
  Fault* fault_ = nullptr;
  std::mutex mutex_;
  std::map<std::type_index, std::shared_ptr<void>> shared_;
};

class Gpus {
 public:
  Gpus(int count, Options options) {
    for (int index = 0; index < count; ++index) gpus_.emplace_back(index, options);
  }
  Gpu& at(int index) { return gpus_.at(static_cast<size_t>(index)); }

 private:
  std::deque<Gpu> gpus_;
};

/// Where a call's work goes. Its GPU is the current one.
struct Queue {
  Gpu& gpu;
  cudaStream_t stream;
  const char* op;
};

class Kernels {
 public:
  using Kernel = Status (*)(const Call&, const Queue&);
  using AcceptingKernel = void (*)(const Call&, const Queue&);
  /// Returns whether it took the call.
  using FirstChoice = bool (*)(const Call&, const Queue&);

  Kernels(Registry& registry, std::shared_ptr<Gpus> gpus)
      : registry_(registry), gpus_(std::move(gpus)) {}

  /// `op` is a literal. `call.scratch` gives GPU memory here, which stays valid for queued work.
  void add(const char* op, DTypeSet dtypes, std::uint32_t takes, Kernel kernel);
  void add(const char* op, DTypeSet dtypes, std::uint32_t takes, AcceptingKernel kernel);
  /// Adds a product of floats. Its float32 kernel declares TF32 if the plugin's option allows that.
  template <class Function>
  void add_product(const char* op, Function kernel) {
    const std::uint32_t precision = gpus_->at(0).options().tf32 ? sdk::kPrecisionTf32 : 0;
    add(op, kFloats - DType::Float32, sdk::kTakesStrides, kernel);
    add(op, DType::Float32, sdk::kTakesStrides | precision, kernel);
  }
  /// Offers each call of `op` to `first`, ahead of the kernels that are added for it.
  void offer_first(const char* op, FirstChoice first) { *first_choice_for(op) = first; }

 private:
  /// The families register in any order, so a kernel may get this before it is set.
  std::shared_ptr<FirstChoice> first_choice_for(const char* op);

  template <class Function>
  void add_any(const char* op, DTypeSet dtypes, std::uint32_t takes, Function kernel);

  std::map<std::string_view, std::shared_ptr<FirstChoice>> first_choices_;
  Registry& registry_;
  std::shared_ptr<Gpus> gpus_;
};

/// Calls each family's `register_FAMILY`. The build writes it, from kernels/ and libraries/.
void register_all(Kernels& kernels);

}  // namespace opmux::cuda

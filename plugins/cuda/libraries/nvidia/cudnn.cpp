// Runs graphs on cuDNN. The frontend's headers are slow to compile, so only this file has them.
#include <bit>
#include <map>

#include "capture.hpp"
#include "cudnn_graphs.hpp"
#include "libraries/system.hpp"
#include "vendor_library.hpp"

static_assert(CUDNN_MAJOR == 9, "the plugin needs the headers of cuDNN 9");
// Earlier ones load a second copy of CUDA's runtime, and fail if they find none or two.
static_assert(CUDNN_FRONTEND_VERSION >= 12201, "the plugin needs cudnn-frontend 1.22.1 or later");

/// The frontend finds cuDNN's functions through this.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace opmux::cuda {
namespace {

/// The process's one copy of cuDNN.
struct CudnnLibrary {
  CudnnLibrary() { frontend::cudnn_dlhandle = library.handle(); }

  VendorLibrary library{{std::string("libcudnn.so.9")}};
  OPMUX_VENDOR_FUNCTION(cudnnCreate);
  OPMUX_VENDOR_FUNCTION(cudnnDestroy);
  OPMUX_VENDOR_FUNCTION(cudnnGetErrorString);
  OPMUX_VENDOR_FUNCTION(cudnnGetVersion);
  OPMUX_VENDOR_FUNCTION(cudnnSetStream);
  std::string problem = load_parts_of_cudnn(library);
};

/// It is never destroyed, since a runtime may outlive main.
const CudnnLibrary& cudnn_library() {
  static const auto* const loaded = new CudnnLibrary;
  return *loaded;
}

/// All that a plan depends on.
using PlanKey = std::vector<int64_t>;

void add_to_key(PlanKey& key, IntList values) {
  key.push_back(values.size());
  key.insert(key.end(), values.begin(), values.end());
}

PlanKey key_of(DType dtype, const CudnnTensors& tensors, IntList settings) {
  PlanKey key{static_cast<int64_t>(dtype)};
  add_to_key(key, settings);
  for (const CudnnTensor* tensor : tensors) {
    add_to_key(key, tensor->sizes);
    add_to_key(key, tensor->strides);
    key.push_back(alignment_of(*tensor));
  }
  return key;
}

PlanKey key_of(const CudnnConvolution& problem) {
  PlanKey key = key_of(
      problem.dtype, tensors_of(problem),
      {problem.transposed ? 1 : 0, problem.relu ? 1 : 0, problem.allows_tensor_cores ? 1 : 0});
  for (const Dims* values : {&problem.stride, &problem.padding, &problem.dilation})
    add_to_key(key, *values);
  return key;
}

PlanKey key_of(const CudnnAttention& problem) {
  return key_of(problem.dtype, tensors_of(problem),
                {std::bit_cast<std::int32_t>(problem.scale), problem.is_causal ? 1 : 0});
}

/// A graph, and the engines that cuDNN ranks for it. They are never timed, so that every run gives
/// the same bits, as long as the best engine's workspace fits in memory.
struct Plan {
  enum class Engine : std::uint8_t { Untried, Built, HasRun, Failed };

  CudnnGraph graph;
  std::vector<Engine> engines;
  std::string last_error;

  /// The frontend reports some failures by its result, and others by throwing.
  template <class Step>
  bool succeeds(const Step& step) {
    try {
      auto status = step();
      if (status.is_good()) return true;
      last_error = status.get_message();
    } catch (const std::runtime_error& error) {
      last_error = error.what();
    }
    return false;
  }
};

/// An entry is null until it is given its plan.
class Plans {
 public:
  std::unique_ptr<Plan>& entry_for(const CudnnConvolution& problem) {
    // Only ever-changing shapes fill it, and for them no choice of what to keep would help.
    if (convolutions_.size() > kMaxConvolutions) convolutions_.clear();
    return convolutions_[key_of(problem)];
  }

  /// These are never dropped, since a captured graph may hold the kernel that one has compiled.
  std::unique_ptr<Plan>& entry_for(const CudnnAttention& problem) {
    return attentions_[key_of(problem)];
  }

 private:
  static constexpr size_t kMaxConvolutions = 4096;

  std::map<PlanKey, std::unique_ptr<Plan>> convolutions_;
  std::map<PlanKey, std::unique_ptr<Plan>> attentions_;
};

/// A GPU's handle and plans. Many threads may use it, and they take turns, as cuDNN demands.
class Cudnn {
 public:
  Cudnn() {
    if (!cudnn_.problem.empty()) return;
    const OutsideCapture outside;
    check(cudnn_.cudnnCreate(&handle_), "cudnnCreate");
  }
  Cudnn(const Cudnn&) = delete;
  Cudnn& operator=(const Cudnn&) = delete;
  ~Cudnn() {
    if (handle_ == nullptr) return;
    // At exit, the library may have gone that the plans' destructors would call.
    if (!cudnn_.library.is_usable()) {
      [[maybe_unused]] const Plans* const leaked = plans_.release();
      return;
    }
    plans_.reset();
    cudnn_.cudnnDestroy(handle_);
  }

  template <class Problem>
  Refusal run(const Call& call, const Queue& queue, const Problem& problem,
              const Prepare& prepare) {
    if (!cudnn_.problem.empty()) return cudnn_.problem;
    if (const size_t version = cudnn_.cudnnGetVersion(); is_broken_in(version, problem))
      return text("cuDNN ", version, " is known to get such calls wrong");
    const std::scoped_lock held(mutex_);
    check(cudnn_.cudnnSetStream(handle_, queue.stream), "cudnnSetStream");
    std::unique_ptr<Plan>& plan = plans_->entry_for(problem);
    if (!plan) plan = plan_for(problem, queue.gpu.index());
    return execute(call, *plan, tensors_of(problem), prepare);
  }

 private:
  static constexpr int64_t kMaxWorkspace = int64_t{4} << 30U;

  void check(cudnnStatus_t status, const char* what) const {
    if (status != CUDNN_STATUS_SUCCESS) fail(what, " failed: ", cudnn_.cudnnGetErrorString(status));
  }

  template <class Problem>
  std::unique_ptr<Plan> plan_for(const Problem& problem, int gpu) const {
    const OutsideCapture outside;
    auto plan = std::make_unique<Plan>();
    CudnnGraph& graph = plan->graph;
    // The frontend would otherwise load a second copy of CUDA's runtime, to ask it.
    graph.set_sm_version(compute_capability(gpu));
    const bool is_ranked = plan->succeeds([&] {
      write_graph(graph, problem);
      return graph.validate();
    }) && plan->succeeds([&] { return graph.build_operation_graph(handle_); }) &&
                           plan->succeeds([&] {
                             return graph.create_execution_plans(
                                 {frontend::HeurMode_t::A, frontend::HeurMode_t::FALLBACK});
                           });
    if (!is_ranked) return plan;
    bar_engines(graph, problem);
    graph.deselect_workspace_greater_than(kMaxWorkspace);
    plan->engines.resize(static_cast<size_t>(graph.get_execution_plan_count()));
    return plan;
  }

  /// Runs the best engine that builds, whose workspace fits, and whose first run succeeds.
  Refusal execute(const Call& call, Plan& plan, const CudnnTensors& tensors,
                  const Prepare& prepare) const {
    using Engine = Plan::Engine;
    std::unordered_map<int64_t, void*> addresses;
    for (size_t id = 0; id < tensors.size(); ++id) {
      if (tensors[id]->data != nullptr) addresses[static_cast<int64_t>(id)] = tensors[id]->data;
    }
    bool lacked_memory = false;
    for (int64_t index = 0; index < std::ssize(plan.engines); ++index) {
      Engine& engine = plan.engines[static_cast<size_t>(index)];
      // An engine may load its code only when it first runs.
      const OutsideCapture outside;
      if (engine == Engine::Untried) {
        const bool built = plan.succeeds([&] { return plan.graph.build_plan_at_index(index); });
        engine = built ? Engine::Built : Engine::Failed;
      }
      if (engine == Engine::Failed) continue;
      void* workspace = nullptr;
      try {
        workspace = workspace_of(call, plan.graph.get_workspace_size_plan_at_index(index));
      } catch (const std::bad_alloc&) {
        lacked_memory = true;
        continue;
      }
      prepare();
      if (plan.succeeds([&] {
            return plan.graph.execute_plan_at_index(handle_, addresses, workspace, index);
          })) {
        engine = Engine::HasRun;
        return std::nullopt;
      }
      if (engine == Engine::HasRun) fail("cuDNN failed: ", plan.last_error);
      engine = Engine::Failed;
    }
    if (lacked_memory) throw std::bad_alloc();
    return text("cuDNN has no deterministic engine of full precision for this (", plan.last_error,
                ")");
  }

  const CudnnLibrary& cudnn_ = cudnn_library();
  cudnnHandle_t handle_ = nullptr;
  std::mutex mutex_;
  std::unique_ptr<Plans> plans_ = std::make_unique<Plans>();
};

}  // namespace

Refusal run_on_cudnn(const Call& call, const Queue& queue, const CudnnConvolution& problem,
                     const Prepare& prepare) {
  return queue.gpu.shared<Cudnn>().run(call, queue, problem, prepare);
}

Refusal run_on_cudnn(const Call& call, const Queue& queue, const CudnnAttention& problem,
                     const Prepare& prepare) {
  return queue.gpu.shared<Cudnn>().run(call, queue, problem, prepare);
}

}  // namespace opmux::cuda

// Runs one convolution through cuDNN's graph API, whose engines report their numerical behaviour.
#pragma once

#include <cudnn.h>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "vendor_library.hpp"

namespace opmux::cuda {

struct CudnnFunctions {
  void check(cudnnStatus_t status, const char* what) const {
    if (status != CUDNN_STATUS_SUCCESS) fail(what, " failed: ", cudnnGetErrorString(status));
  }

  VendorLibrary blas{kBlasLibraries};  ///< some engines look for it, and only by its name
  VendorLibrary library{{"libcudnn.so.9"}};
  OPMUX_VENDOR_FUNCTION(cudnnBackendCreateDescriptor);
  OPMUX_VENDOR_FUNCTION(cudnnBackendDestroyDescriptor);
  OPMUX_VENDOR_FUNCTION(cudnnBackendExecute);
  OPMUX_VENDOR_FUNCTION(cudnnBackendFinalize);
  OPMUX_VENDOR_FUNCTION(cudnnBackendGetAttribute);
  OPMUX_VENDOR_FUNCTION(cudnnBackendSetAttribute);
  OPMUX_VENDOR_FUNCTION(cudnnCreate);
  OPMUX_VENDOR_FUNCTION(cudnnDestroy);
  OPMUX_VENDOR_FUNCTION(cudnnGetErrorString);
  OPMUX_VENDOR_FUNCTION(cudnnSetStream);
};

inline bool is_refusal(cudnnStatus_t status) {
  return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
}

/// Copies share the descriptor.
class CudnnDescriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  CudnnDescriptor(const CudnnFunctions& cudnn, cudnnBackendDescriptorType_t type) : cudnn_(&cudnn) {
    cudnnBackendDescriptor_t made = nullptr;
    cudnn.check(cudnn.cudnnBackendCreateDescriptor(type, &made), "cudnnBackendCreateDescriptor");
    raw_.reset(made, [functions = cudnn_](cudnnBackendDescriptor_t ended) {
      if (functions->library.is_usable()) functions->cudnnBackendDestroyDescriptor(ended);
    });
  }

  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

  void set_all(Name name, Type type, int64_t count, const void* values) const {
    cudnn_->check(cudnn_->cudnnBackendSetAttribute(raw(), name, type, count, values),
                  "cudnnBackendSetAttribute");
  }
  template <class T>
  void set(Name name, Type type, T value) const {
    set_all(name, type, 1, static_cast<const void*>(&value));
  }
  void set(Name name, IntList values) const {
    set_all(name, CUDNN_TYPE_INT64, values.size(), values.data());
  }
  void set(Name name, const CudnnDescriptor& other) const {
    set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.raw());
  }

  cudnnStatus_t try_to_finalize() const { return cudnn_->cudnnBackendFinalize(raw()); }

  /// False if cuDNN cannot do what it describes.
  bool finalize() const {
    const cudnnStatus_t status = try_to_finalize();
    if (!is_refusal(status)) cudnn_->check(status, "cudnnBackendFinalize");
    return status == CUDNN_STATUS_SUCCESS;
  }

  /// Writes up to `room` values, and returns how many there are.
  int64_t get(Name name, Type type, int64_t room, void* values) const {
    int64_t count = 0;
    cudnn_->check(cudnn_->cudnnBackendGetAttribute(raw(), name, type, room, &count, values),
                  "cudnnBackendGetAttribute");
    return count;
  }

 private:
  const CudnnFunctions* cudnn_;
  std::shared_ptr<void> raw_;
};

struct CudnnTensor {
  void* data;
  Dims sizes;
  Dims strides;

  int64_t alignment() const { return alignment_of(data, 16); }
};

/// output = the convolution + output, if it `accumulates`. It has 2 or 3 spatial dims. The groups
/// follow from the tensors' channels.
struct CudnnConvolution {
  std::array<CudnnTensor, 3> tensors;  ///< the input, the weight and the output
  DType dtype;
  Dims stride;
  Dims padding;
  Dims dilation;
  bool transposed;
  bool accumulates;
  bool allows_tensor_cores;

  /// All that a plan depends on.
  std::vector<int64_t> key() const {
    std::vector<int64_t> all{static_cast<int64_t>(dtype), transposed ? 1 : 0, accumulates ? 1 : 0,
                             allows_tensor_cores ? 1 : 0};
    const auto add = [&](IntList values) { all.insert(all.end(), values.begin(), values.end()); };
    for (const Dims* values : {&stride, &padding, &dilation}) add(*values);
    for (const CudnnTensor& tensor : tensors) {
      add(tensor.sizes);
      add(tensor.strides);
      all.push_back(tensor.alignment());
    }
    return all;
  }
};

/// The tensors' ids in a graph, in the order of `tensors`.
inline constexpr std::array<int64_t, 3> kCudnnTensorIds{1, 2, 3};

inline cudnnDataType_t cudnn_type(DType dtype) {
  if (dtype == DType::Float16) return CUDNN_DATA_HALF;
  if (dtype == DType::BFloat16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::Float32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

/// Returns the descriptors of the tensors and the window, and last that of the operation. The list
/// is empty if cuDNN refuses one.
inline std::vector<CudnnDescriptor> describe_convolution(const CudnnFunctions& cudnn,
                                                         const CudnnConvolution& problem) {
  std::vector<CudnnDescriptor> parts;
  for (const CudnnTensor& tensor : problem.tensors) {
    const CudnnDescriptor part(cudnn, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    part.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(problem.dtype));
    part.set(CUDNN_ATTR_TENSOR_DIMENSIONS, tensor.sizes);
    part.set(CUDNN_ATTR_TENSOR_STRIDES, tensor.strides);
    part.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, kCudnnTensorIds.at(parts.size()));
    part.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, tensor.alignment());
    if (!part.finalize()) return {};
    parts.push_back(part);
  }
  const CudnnDescriptor window(cudnn, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
             cudnn_type(compute_dtype(problem.dtype)));
  window.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
             CUDNN_CROSS_CORRELATION);
  window.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, problem.stride.size());
  window.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, problem.padding);
  window.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, problem.padding);
  window.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, problem.dilation);
  window.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, problem.stride);
  if (!window.finalize()) return {};
  parts.push_back(window);

  // A transposed convolution is a plain one's gradient with respect to its input.
  constexpr std::array kPlain{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};
  constexpr std::array kTransposed{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA};
  const CudnnDescriptor operation(
      cudnn, problem.transposed ? CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
                                : CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  const auto* name = problem.transposed ? kTransposed.data() : kPlain.data();
  for (const CudnnDescriptor& part : parts) operation.set(*name++, part);
  for (const float factor : {1.0F, problem.accumulates ? 1.0F : 0.0F}) {
    if (problem.dtype == DType::Float64) {
      operation.set(*name++, CUDNN_TYPE_DOUBLE, double{factor});
    } else {
      operation.set(*name++, CUDNN_TYPE_FLOAT, factor);
    }
  }
  if (!operation.finalize()) return {};
  parts.push_back(operation);
  return parts;
}

/// A GPU's handle and plans. Many threads may use it, and they take turns, as cuDNN demands.
class Cudnn {
 public:
  Cudnn() {
    if (cudnn_.library.is_usable()) cudnn_.check(cudnn_.cudnnCreate(&handle_), "cudnnCreate");
  }
  Cudnn(const Cudnn&) = delete;
  Cudnn& operator=(const Cudnn&) = delete;
  ~Cudnn() {
    plans_.clear();
    if (cudnn_.library.is_usable()) cudnn_.cudnnDestroy(handle_);
  }

  const std::string& problem() const { return cudnn_.library.problem(); }

  /// False if no engine can do it. Before an engine runs, `prepare` readies the tensors.
  bool convolve(const Call& call, const Queue& queue, const CudnnConvolution& problem,
                const std::function<void()>& prepare) {
    const std::scoped_lock held(mutex_);
    cudnn_.check(cudnn_.cudnnSetStream(handle_, queue.stream), "cudnnSetStream");
    const auto run = [&](const Plan& plan) {
      prepare();
      return execute(call, problem, plan);
    };
    std::vector<int64_t> key = problem.key();
    if (const auto known = plans_.find(key); known != plans_.end()) {
      if (!known->second.empty()) cudnn_.check(run(known->second), "cudnnBackendExecute");
      return !known->second.empty();
    }
    Plan plan = first_plan_that_runs(problem, run);
    // Only ever-changing shapes get here, and for them no choice of what to keep would help.
    if (plans_.size() >= kMaxPlans) plans_.clear();
    return !plans_.emplace(std::move(key), std::move(plan)).first->second.empty();
  }

 private:
  /// The descriptors that an execution plan was made from, and last the plan. Empty if there is
  /// none.
  using Plan = std::vector<CudnnDescriptor>;

  static constexpr size_t kMaxPlans = 4096;
  static constexpr int64_t kMaxWorkspace = int64_t{4} << 30U;

  /// Goes by cuDNN's ranking and never by timing, so that every run gives the same bits.
  Plan first_plan_that_runs(const CudnnConvolution& problem,
                            const std::function<cudnnStatus_t(const Plan&)>& run) const {
    Plan parts = describe_convolution(cudnn_, problem);
    if (parts.empty()) return {};
    const CudnnDescriptor graph(cudnn_, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, parts.back());
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_);
    if (!graph.finalize()) return {};
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      const CudnnDescriptor ranking(cudnn_, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
      ranking.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
      ranking.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
      if (!ranking.finalize()) continue;
      for (const CudnnDescriptor& config : configs_of(ranking)) {
        if (!has_allowed_numerics(config, problem)) continue;
        const CudnnDescriptor made(cudnn_, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        made.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_);
        made.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
        // An engine that does not fit, or cannot be compiled here, says so with various codes.
        if (made.try_to_finalize() != CUDNN_STATUS_SUCCESS) continue;
        if (workspace_bytes(made) > kMaxWorkspace) continue;
        Plan plan = parts;
        plan.insert(plan.end(), {graph, ranking, config, made});
        const cudnnStatus_t status = run(plan);
        if (is_refusal(status)) continue;
        cudnn_.check(status, "cudnnBackendExecute");
        return plan;
      }
    }
    return {};
  }

  std::vector<CudnnDescriptor> configs_of(const CudnnDescriptor& ranking) const {
    constexpr auto kName = CUDNN_ATTR_ENGINEHEUR_RESULTS;
    const int64_t room = ranking.get(kName, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
    if (room == 0) return {};
    std::vector<CudnnDescriptor> configs;
    std::vector<cudnnBackendDescriptor_t> raw(static_cast<size_t>(room));
    for (cudnnBackendDescriptor_t& empty : raw)
      empty = configs.emplace_back(cudnn_, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).raw();
    const int64_t count = ranking.get(kName, CUDNN_TYPE_BACKEND_DESCRIPTOR, room, raw.data());
    configs.erase(configs.begin() + std::min(count, room), configs.end());
    return configs;
  }

  /// Winograd's method and FFTs lose digits, and spread a NaN over a whole tile.
  bool has_allowed_numerics(const CudnnDescriptor& config, const CudnnConvolution& problem) const {
    const CudnnDescriptor engine(cudnn_, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cudnnBackendDescriptor_t raw = engine.raw();
    config.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &raw);
    std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
    const int64_t count = engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                     std::ssize(notes), notes.data());
    return count <= std::ssize(notes) &&
           std::all_of(notes.begin(), notes.begin() + count, [&](cudnnBackendNumericalNote_t note) {
             return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
                    (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && problem.allows_tensor_cores);
           });
  }

  static int64_t workspace_bytes(const CudnnDescriptor& plan) {
    int64_t bytes = 0;
    plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
    return bytes;
  }

  cudnnStatus_t execute(const Call& call, const CudnnConvolution& problem, const Plan& plan) const {
    const auto& [input, weight, output] = problem.tensors;
    const std::array pointers{input.data, weight.data, output.data};
    const CudnnDescriptor pack(cudnn_, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(pointers),
                 pointers.data());
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kCudnnTensorIds);
    pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
             workspace_of(call, workspace_bytes(plan.back())));
    cudnn_.check(pack.try_to_finalize(), "cudnnBackendFinalize");
    return cudnn_.cudnnBackendExecute(handle_, plan.back().raw(), pack.raw());
  }

  CudnnFunctions cudnn_;
  cudnnHandle_t handle_ = nullptr;
  std::mutex mutex_;
  std::map<std::vector<int64_t>, Plan> plans_;
};

}  // namespace opmux::cuda

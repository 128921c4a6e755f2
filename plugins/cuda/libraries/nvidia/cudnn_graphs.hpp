// Our problems as graphs of cudnn-frontend, with the engines that may run them.
#pragma once

#include <cudnn_frontend.h>

#include <memory>
#include <vector>

#include "libraries/cudnn.hpp"

namespace opmux::cuda {

namespace frontend = cudnn_frontend;
using CudnnGraph = frontend::graph::Graph;

/// A problem's tensors. Each one's position is its id in the graph.
using CudnnTensors = std::array<const CudnnTensor*, 5>;

inline CudnnTensors tensors_of(const CudnnConvolution& problem) {
  return {&problem.input, &problem.weight, &problem.output, &problem.bias, &problem.residual};
}

inline CudnnTensors tensors_of(const CudnnAttention& problem) {
  return {&problem.query, &problem.key, &problem.value, &problem.output, &problem.bias};
}

inline int64_t alignment_of(const CudnnTensor& tensor) {
  return alignment_of(tensor.data, kVectorBytes);
}

inline std::vector<int64_t> as_vector(const Dims& dims) { return {dims.begin(), dims.end()}; }

/// Adds a problem's tensors to a graph.
class CudnnGraphWriter {
 public:
  using Attributes = frontend::graph::Tensor_attributes;
  using Node = std::shared_ptr<Attributes>;

  CudnnGraphWriter(CudnnGraph& graph, DType dtype, const CudnnTensors& tensors)
      : graph_(graph), tensors_(tensors) {
    graph.set_io_data_type(type_of(dtype))
        .set_intermediate_data_type(type_of(compute_dtype(dtype)))
        .set_compute_data_type(type_of(compute_dtype(dtype)));
  }

  Node input(const CudnnTensor& tensor) const {
    Attributes attributes;
    describe(attributes, tensor);
    return graph_.tensor(attributes);
  }

  void output(const Node& node, const CudnnTensor& tensor) const {
    describe(node->set_output(true), tensor);
  }

 private:
  static frontend::DataType_t type_of(DType dtype) {
    if (dtype == DType::Float16) return frontend::DataType_t::HALF;
    if (dtype == DType::BFloat16) return frontend::DataType_t::BFLOAT16;
    return dtype == DType::Float32 ? frontend::DataType_t::FLOAT : frontend::DataType_t::DOUBLE;
  }

  void describe(Attributes& attributes, const CudnnTensor& tensor) const {
    attributes.set_uid(std::ranges::find(tensors_, &tensor) - tensors_.begin())
        .set_dim(as_vector(tensor.sizes))
        .set_stride(as_vector(tensor.strides))
        .set_alignment(alignment_of(tensor));
  }

  CudnnGraph& graph_;
  CudnnTensors tensors_;
};

inline void write_graph(CudnnGraph& graph, const CudnnConvolution& problem) {
  const CudnnGraphWriter writer(graph, problem.dtype, tensors_of(problem));
  const auto window = [&](auto attributes) {
    attributes.set_padding(as_vector(problem.padding))
        .set_stride(as_vector(problem.stride))
        .set_dilation(as_vector(problem.dilation));
    return attributes;
  };
  const auto pointwise = [](frontend::PointwiseMode_t mode) {
    return frontend::graph::Pointwise_attributes().set_mode(mode);
  };
  const auto input = writer.input(problem.input);
  const auto weight = writer.input(problem.weight);
  // A transposed convolution is a plain one's gradient with respect to its input.
  auto result =
      problem.transposed
          ? graph.conv_dgrad(input, weight, window(frontend::graph::Conv_dgrad_attributes()))
          : graph.conv_fprop(input, weight, window(frontend::graph::Conv_fprop_attributes()));
  result->set_dim(as_vector(problem.output.sizes)).set_stride(as_vector(problem.output.strides));
  // The precompiled engines match the nodes in this order.
  for (const CudnnTensor* added : {&problem.residual, &problem.bias}) {
    if (added->data == nullptr) continue;
    result =
        graph.pointwise(result, writer.input(*added), pointwise(frontend::PointwiseMode_t::ADD));
  }
  if (problem.relu)
    result = graph.pointwise(result, pointwise(frontend::PointwiseMode_t::RELU_FWD));
  writer.output(result, problem.output);
}

inline void write_graph(CudnnGraph& graph, const CudnnAttention& problem) {
  const CudnnGraphWriter writer(graph, problem.dtype, tensors_of(problem));
  frontend::graph::SDPA_attributes attributes;
  // The scale travels in the kernel's parameters, so nothing is uploaded.
  attributes.set_generate_stats(false).set_attn_scale(problem.scale);
  if (problem.is_causal) {
    attributes.set_diagonal_alignment(frontend::DiagonalAlignment_t::TOP_LEFT)
        .set_diagonal_band_right_bound(0);
  }
  if (problem.bias.data != nullptr) attributes.set_bias(writer.input(problem.bias));
  const auto results = graph.sdpa(writer.input(problem.query), writer.input(problem.key),
                                  writer.input(problem.value), attributes);
  writer.output(results[0], problem.output);
}

inline void bar_engines(CudnnGraph& graph, const CudnnConvolution& problem) {
  using Note = frontend::NumericalNote_t;
  // Winograd's method and FFTs lose digits, and spread a NaN over a whole tile.
  graph.deselect_numeric_notes({Note::NONDETERMINISTIC, Note::DOWN_CONVERT_INPUTS,
                                Note::REDUCED_PRECISION_REDUCTION, Note::FFT, Note::WINOGRAD});
  if (!problem.allows_tensor_cores) graph.deselect_numeric_notes({Note::TENSOR_CORE});
  // A model has dozens of shapes, and compiling a kernel for each would hold up its first run.
  graph.deselect_behavior_notes({frontend::BehaviorNote_t::RUNTIME_COMPILATION});
}

inline void bar_engines(CudnnGraph& graph, const CudnnAttention& /*problem*/) {
  using Note = frontend::NumericalNote_t;
  graph.deselect_numeric_notes({Note::NONDETERMINISTIC, Note::REDUCED_PRECISION_REDUCTION});
}

/// `version` is as 91002 for 9.10.2. PyTorch avoids the same releases for these calls.
inline bool is_broken_in(size_t version, const CudnnConvolution& problem) {
  const Dims& filter = problem.weight.sizes;
  return version >= 90800 && version < 91500 && kHalves.contains(problem.dtype) &&
         filter.size() == 5 && problem.input.strides[4] == 1 &&
         filter[2] * filter[3] * filter[4] > 1;
}

/// The frontend knows of faults in 9.10.0 and 9.10.1, and earlier releases mask with the lowest
/// number rather than with -inf.
inline bool is_broken_in(size_t version, const CudnnAttention& /*problem*/) {
  return version < 91002;
}

}  // namespace opmux::cuda

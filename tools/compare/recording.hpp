// What the optimised run of a model gave, node by node, kept for judging its rewrites.
#pragma once

#include <opmux/program.hpp>
#include <string>
#include <vector>

#include "judge.hpp"

namespace opmux::compare {

struct RecordedResult {
  Tensor values;  ///< contiguous and on the CPU; undefined for None
  Tensor bounds;  ///< what its kernel may be off by, in the same shape; undefined for 0
};

struct RecordedNode {
  std::string node;
  std::string module{};
  std::string op{};
  bool at_load = false;
  /// False if its inputs do not decide its results, as with random numbers, uninitialised memory or
  /// ties in `topk`, or if one of its kernel calls could not be judged.
  bool is_comparable = true;
  /// Empty for a node that called no kernel. A wrong view shows in the node that reads it.
  std::vector<RecordedResult> results{};
  /// The arguments that its kernels wrote to, such as a norm's running statistics, in call order.
  Tensors changed_arguments{};
};

/// False for an op whose inputs do not decide its results, such as `rand`, or `topk` with ties.
bool has_one_right_answer(const std::string& op);

class Recorder {
 public:
  void see_kernel(const KernelRun& run, Verdict verdict);
  void see_node(const NodeRun& run, bool at_load);

  const std::vector<RecordedNode>& nodes() const { return nodes_; }

 private:
  struct KernelResult {
    Tensor tensor;
    Floats bounds;
  };

  Tensor bounds_for(const Tensor& result) const;

  std::vector<RecordedNode> nodes_;
  // These describe the kernel calls since the last node ended.
  std::vector<KernelResult> kernel_results_;
  Tensors changed_arguments_;
  bool is_comparable_ = true;
};

/// What a run leaves behind, each as a node of its own: its outputs, its inputs, to which it may
/// have written, and the buffers that it updates.
std::vector<RecordedNode> record_ends(const Program& program, const Values& outputs,
                                      const conformance::Case& inputs);

}  // namespace opmux::compare

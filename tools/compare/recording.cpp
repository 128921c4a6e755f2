#include "recording.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "conformance/bounds/expression_ranges.hpp"
#include "conformance/database/catalogue.hpp"

namespace opmux::compare {
namespace {

using namespace conformance;

Tensor contiguous_copy(const Tensor& tensor) {
  return tensor.defined() ? on_cpu(tensor).copy_as(tensor.dtype()) : tensor;
}

bool is_uninitialised(const std::string& op) {
  return op.starts_with("aten::empty") || op.starts_with("aten::new_empty") ||
         op.starts_with("aten::resize_");
}

/// How many elements into `base` the view starts, or -1 if it does not lie within it.
int64_t offset_within(const Tensor& base, const Tensor& view) {
  const auto is_negative = [](int64_t stride) { return stride < 0; };
  if (base.dtype() != view.dtype() || std::ranges::any_of(base.strides(), is_negative) ||
      std::ranges::any_of(view.strides(), is_negative))
    return -1;
  const std::intptr_t bytes =
      reinterpret_cast<std::intptr_t>(view.data()) - reinterpret_cast<std::intptr_t>(base.data());
  const int64_t offset = bytes / item_size(view.dtype());
  const bool fits = bytes >= 0 && offset + extent_of(view.sizes(), view.strides()) <=
                                      extent_of(base.sizes(), base.strides());
  return fits ? offset : -1;
}

}  // namespace

// `OpInfo::random` would not do: attention has it for its dropout, which is off.
bool has_one_right_answer(const std::string& op) {
  return has_ranges(op) || test_info_of(op_named(op)).accuracy.kind != Accuracy::Kind::ByProperty;
}

void Recorder::see_kernel(const KernelRun& run, Verdict verdict) {
  if (verdict.outcome == Outcome::NotJudged || !has_one_right_answer(run.step.op))
    is_comparable_ = false;
  for (const Tensor& argument : run.changed_arguments)
    changed_arguments_.push_back(contiguous_copy(argument));
  verdict.bounds.resize(run.results.size());
  for (size_t i = 0; i < run.results.size(); ++i) {
    if (run.results[i].defined())
      kernel_results_.push_back({run.results[i], std::move(verdict.bounds[i])});
  }
}

void Recorder::see_node(const NodeRun& run, bool at_load) {
  if (is_uninitialised(run.op)) is_comparable_ = false;
  RecordedNode node{run.node, run.module, run.op, at_load, is_comparable_};
  if (!kernel_results_.empty() || !is_comparable_) {
    for (const Tensor& result : flatten(run.results))
      node.results.push_back({contiguous_copy(result), bounds_for(result)});
  }
  node.changed_arguments = std::exchange(changed_arguments_, {});
  nodes_.push_back(std::move(node));
  kernel_results_.clear();
  is_comparable_ = true;
}

/// A composite may return a view of its last kernel's result, so the bounds get the same view.
Tensor Recorder::bounds_for(const Tensor& result) const {
  if (!result.defined() || result.numel() == 0) return {};
  for (const auto& [base, bounds] : std::views::reverse(kernel_results_)) {
    const int64_t offset = offset_within(base, result);
    if (offset < 0) continue;
    if (bounds.empty()) break;
    Floats memory(static_cast<size_t>(extent_of(base.sizes(), base.strides())));
    Tensor::borrow(memory.data(), base.sizes(), DType::Float64, base.strides())
        .copy_from(Tensor::borrow(bounds.data(), base.sizes(), DType::Float64));
    return Tensor::borrow(memory.data() + offset, result.sizes(), DType::Float64, result.strides())
        .copy_as(real_dtype(result.dtype()) == DType::Float64 ? DType::Float64 : DType::Float32);
  }
  return {};
}

std::vector<RecordedNode> record_ends(const Program& program, const Values& outputs,
                                      const Case& inputs) {
  std::vector<RecordedNode> ends;
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    ends.push_back({.node = name, .results = {{contiguous_copy(tensor), {}}}});
  };
  for (const Tensor& output : flatten(outputs)) add(text("out", ends.size()), output);
  const std::vector<std::string> names = program.input_names();
  Keywords named = inputs.keywords;
  for (size_t i = 0; i < inputs.args.size(); ++i) named.emplace_back(names.at(i), inputs.args[i]);
  for (const auto& [name, value] : named) {
    if (const auto* tensor = value.get_if<Tensor>()) add("input " + name, *tensor);
  }
  for (const auto& [name, buffer] : program.buffers()) add("buffer " + name, buffer);
  return ends;
}

}  // namespace opmux::compare

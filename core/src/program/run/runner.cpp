#include "program/run/runner.hpp"

#include <algorithm>
#include <map>

#include "program/plan/plan.hpp"
#include "program/run/executor.hpp"
#include "program/run/layouts.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::program {
namespace {

/// The graph's views count on the example's layout.
Tensor brought_in(const Plan& plan, size_t input, const Tensor& given) {
  const TensorType& type = *plan.graph.type_of(plan.graph.main.inputs[input]);
  const Plan::InputUse& use = plan.input_uses[input];
  if (use.is_written && given.is_read_only())
    raise(ErrorKind::Usage, "the model writes to its input '", plan.graph.input_names[input],
          "', which is read-only");
  const bool is_exact = use.strides_matter && given.sizes() == type.sizes &&
                        !overlaps_itself(placeholder(type.sizes, type.strides, type.dtype).raw());
  const Dims strides = is_exact ? Dims(type.strides) : strides_in_order(type, given.sizes());
  if (is_same_device(given.device(), plan.target.device_context().device) &&
      has_strides(given, strides) && (!use.offset_matters || given.storage_offset() == type.offset))
    return given;
  if (use.offset_matters && type.offset != 0) {
    raise(ErrorKind::Usage, "the model addresses the memory around its input '",
          plan.graph.input_names[input],
          "', whose example was a slice; export it with an example that has memory of its own");
  }
  return plan.target.copied(given, strides);
}

/// The graph was traced on inputs that are apart.
void require_written_inputs_apart(const Plan& plan, const Values& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t j = 0; plan.input_uses[i].is_written && j < inputs.size(); ++j) {
      const auto* written = inputs[i].get_if<Tensor>();
      const auto* other = inputs[j].get_if<Tensor>();
      if (i == j || written == nullptr || other == nullptr ||
          overlap_of(written->raw(), other->raw()) == Overlap::None)
        continue;
      raise(ErrorKind::Usage, "the model writes to its input '", plan.graph.input_names[i],
            "', which shares memory with '", plan.graph.input_names[j], "'; give it a copy");
    }
  }
}

/// An output has PyTorch's layout, and is no view of a weight or of what is about to be updated.
Tensor handed_out(const Plan& plan, const TensorType* type, const Tensor& result,
                  const Tensors& changing) {
  const auto shares = [&](const Tensor& other) {
    return TensorImpl::of(other.raw()).storage == TensorImpl::of(result.raw()).storage;
  };
  const bool has_order = type != nullptr && type->rank() == result.rank() &&
                         is_dense(placeholder(type->sizes, type->strides, type->dtype).raw());
  const Dims strides =
      has_order ? strides_in_order(*type, result.sizes()) : dense_strides(result.sizes());
  const bool must_copy = result.is_read_only() || std::ranges::any_of(changing, shares) ||
                         (has_order && !has_strides(result, strides));
  return must_copy ? plan.target.copied(result, strides) : result;
}

}  // namespace

Values Runner::run(const Values& positional, const Keywords& named, const State& state,
                   const Watcher& watcher) const {
  const Plan& plan = plan_;
  const Values given = plan.signature.accept(positional, named);
  const Graph& graph = plan.graph;
  require_written_inputs_apart(plan, given);
  Executor executor(graph, plan.target, watcher, !plan.has_run.exchange(true));
  std::map<ValueId, Tensor> updatable;
  for (size_t i = 0; i < graph.weights.size(); ++i) {
    updatable[graph.weights[i].id] = state.buffers.data()[i];
    executor.set(graph.weights[i].id, state.buffers.data()[i]);
  }
  Values inputs = given;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (graph.type_of(graph.main.inputs[i]) == nullptr) continue;
    inputs[i] = brought_in(plan, i, given[i].tensor());
    if (plan.input_uses[i].is_written) updatable[graph.main.inputs[i]] = inputs[i].tensor();
  }

  const bool has_state = !state.buffers.empty();
  if (has_state) *state.may_be_half_written = true;
  Values outputs = executor.run(graph.main, inputs);
  Tensors changing;
  for (const auto& [id, tensor] : updatable) changing.push_back(tensor);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const auto* tensor = outputs[i].get_if<Tensor>())
      outputs[i] = handed_out(plan, graph.type_of(graph.main.outputs[i]), *tensor, changing);
  }
  for (size_t i = 0; i < graph.updated.size(); ++i) {
    const Tensor& target = updatable.at(graph.updated[i]);
    require(target.sizes() == outputs[i].tensor().sizes(), "the model updates a tensor of shape ",
            target.sizes(), " with one of shape ", outputs[i].tensor().sizes());
    plan.target.device_context().receive(target, outputs[i].tensor());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (graph.type_of(graph.main.inputs[i]) != nullptr && plan.input_uses[i].is_written &&
        inputs[i].tensor().raw() != given[i].tensor().raw())
      given[i].tensor().copy_from(inputs[i].tensor());
  }
  outputs.erase(outputs.begin(),
                outputs.begin() + static_cast<std::ptrdiff_t>(graph.updated.size()));
  if (has_state) {
    // A device's kernel may yet fail, and then this is the run that failed.
    plan.target.synchronize();
    *state.may_be_half_written = false;
  }
  return outputs;
}

}  // namespace opmux::program

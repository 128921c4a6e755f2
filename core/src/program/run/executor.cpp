#include "program/run/executor.hpp"

#include "program/run/arguments.hpp"
#include "program/run/layouts.hpp"
#include "tensor/layout.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::program {
namespace {

bool is_true(const Value& predicate) {
  const auto* tensor = predicate.get_if<Tensor>();
  if (tensor == nullptr) return predicate.get<Scalar>().to<bool>();
  require(tensor->numel() == 1, "a predicate must have one element, but has shape ",
          tensor->sizes());
  return tensor->at(0).to<bool>();
}

/// Whether nothing else refers to the tensor or to its memory, nor is that memory larger.
bool is_spare(const Tensor& tensor) {
  const TensorImpl& impl = TensorImpl::of(tensor.raw());
  return impl.references == 1 && impl.storage->references == 1 && !tensor.is_read_only() &&
         is_dense(tensor.raw()) &&
         impl.storage->bytes == tensor.numel() * item_size(tensor.dtype());
}

/// A plugin's own op gives contiguous results, and later views count on those of PyTorch's version.
Tensor as_recorded(const Target& target, const TensorType& type, const Tensor& result) {
  bool fits = type.dtype == result.dtype() && type.rank() == result.rank();
  for (int64_t dim = 0; fits && dim < type.rank(); ++dim)
    fits = !type.is_fixed(dim) || type.size(dim) == result.sizes()[dim];
  require(fits, "the plugin gives ", to_string(Value(result)), ", but the model was exported with ",
          type.dtype, IntList(type.sizes));
  const Dims strides = strides_in_order(type, result.sizes());
  return has_strides(result, strides) ? result : target.copied(result, strides);
}

}  // namespace

Executor::Executor(const Graph& graph, const Target& target, const Watcher& watcher, bool is_first)
    : graph_(graph),
      target_(target),
      watcher_(watcher),
      is_first_(is_first),
      slots_(graph.values.size()),
      watch_{watcher.on_kernel, watcher.before_kernel},
      context_(target.context()) {
  if (!watcher.on_kernel) return;
  context_.watch = &watch_;
  context_.trace = &watch_.steps;
}

const Value& Executor::get(ValueId id) const {
  const Value* constant = graph_.constant(id);
  return constant != nullptr ? *constant : slots_[id];
}

Values Executor::gather(const ValueIds& ids) const {
  Values values;
  values.reserve(ids.size());
  for (const ValueId id : ids) values.push_back(get(id));
  return values;
}

Values Executor::run(const Block& block, Values inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) set(block.inputs[i], std::move(inputs[i]));
  for (const Node& node : block.nodes) run(node);
  Values outputs = gather(block.outputs);
  for (const ValueId id : block.outputs) set(id, {});
  for (const ValueId id : block.inputs) set(id, {});
  return outputs;
}

void Executor::run(const Node& node) {
  stop_if_asked(watcher_);
  const auto start =
      watcher_.on_node ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
  try {
    compute(node);
    if (watcher_.on_node) target_.synchronize();
  } catch (...) {
    rethrow_as_error(label_of(node));
  }
  if (watcher_.on_node) {
    const auto duration = std::chrono::steady_clock::now() - start;
    watcher_.on_node({node.name, node.module, node.target, gather(node.results), start, duration});
  }
  if (is_first_) {
    node.for_each_input([&](ValueId id) {
      if (const auto* tensor = get(id).get_if<Tensor>()) target_.evict(*tensor);
    });
  }
  for (const ValueId id : node.last_uses) set(id, {});
}

void Executor::compute(const Node& node) {
  switch (node.kind) {
    case Node::Kind::Op:
      return run_op(node);
    case Node::Kind::Number: {
      std::vector<Scalar> operands;
      node.for_each_input([&](ValueId id) { operands.push_back(get(id).get<Scalar>()); });
      return give(node, {node.function->apply(operands)});
    }
    case Node::Kind::Cond: {
      const ValueId predicate = node.arguments[Node::kCondPredicate].values.front();
      const Block& branch = is_true(get(predicate)) ? node.blocks.front() : node.blocks.back();
      return give(node, run(branch, gather(node.arguments[Node::kCondOperands].values)));
    }
    case Node::Kind::Loop:
      return run_loop(node);
    case Node::Kind::Unknown:
      raise(ErrorKind::NoKernel, "opmux does not have ", node.target);
  }
}

void Executor::give(const Node& node, Values results) {
  require(results.size() == node.results.size(), node.target, " gave ", results.size(),
          " results, but the graph expects ", node.results.size());
  for (size_t i = 0; i < results.size(); ++i) set(node.results[i], std::move(results[i]));
}

Tensor Executor::spare_input(const Node& node) const {
  for (const ValueId id : node.overwritable) {
    const auto* tensor = slots_[id].get_if<Tensor>();
    if (tensor != nullptr && is_spare(*tensor)) return *tensor;
  }
  return {};
}

void Executor::run_op(const Node& node) {
  watch_.node = node.name;
  watch_.module = node.module;
  Results results = call_op(
      context_, node, [&](ValueId id) -> const Value& { return get(id); }, spare_input(node));
  for (int64_t i = 0; node.op->own && i < std::min(results.size(), std::ssize(node.results)); ++i) {
    if (const TensorType* type = graph_.type_of(node.results[static_cast<size_t>(i)]))
      results[i] = as_recorded(target_, *type, results[i]);
  }
  give(node, results.number ? Values{*results.number} : Values(results.begin(), results.end()));
}

void Executor::run_loop(const Node& node) {
  Values carried = gather(node.arguments[Node::kLoopCarried].values);
  const auto operands = [&] {
    Values all = carried;
    for (const ValueId id : node.arguments[Node::kLoopOthers].values) all.push_back(get(id));
    return all;
  };
  while (is_true(run(node.blocks[Node::kLoopTest], operands())[0])) {
    stop_if_asked(watcher_);
    carried = run(node.blocks[Node::kLoopBody], operands());
  }
  give(node, std::move(carried));
}

}  // namespace opmux::program

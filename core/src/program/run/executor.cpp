#include "program/run/executor.hpp"

#include "call/observer.hpp"
#include "program/run/arguments.hpp"
#include "program/run/layouts.hpp"
#include "program/subgraphs/subgraph.hpp"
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

void require_result_count(const Node& node, size_t count) {
  require(count == node.results.size(), node.target, " gave ", count,
          " results, but the graph expects ", node.results.size());
}

/// A plugin's own op gives contiguous results, and later views count on those of PyTorch's version.
Tensor as_recorded(const Target& target, const TensorType& type, const Tensor& result) {
  bool fits = type.dtype == result.dtype() && type.rank() == result.rank();
  for (int64_t dim = 0; fits && dim < type.rank(); ++dim)
    fits = !type.is_fixed(dim) || type.size(dim) == result.sizes()[dim];
  require(fits, "the plugin gives ", to_string(Value(result)), ", but the model was exported with ",
          type.dtype, IntList(type.sizes));
  const Dims strides = strides_in_order(placeholder_for(type).raw(), result.sizes());
  return has_strides(result, strides) ? result : target.copied(result, strides);
}

}  // namespace

Executor::Executor(const Graph& graph, const Target& target, Values& slots, const Watcher& watcher,
                   bool is_first)
    : graph_(graph),
      target_(target),
      watcher_(watcher),
      is_first_(is_first),
      slots_(slots),
      watch_{watcher.on_kernel, watcher.before_kernel},
      context_(target.context()) {
  if (!watcher.on_kernel) return;
  context_.watch = &watch_;
  context_.trace = &watch_.steps;
}

Values Executor::gather(const ValueIds& ids) const {
  Values values;
  values.reserve(ids.size());
  for (const ValueId id : ids) values.push_back(get(id));
  return values;
}

Values Executor::run(const Block& block, Values inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) set(block.inputs[i], std::move(inputs[i]));
  for (const Node& node : block.nodes) {
    run(node);
    release(node);
  }
  return finish(block);
}

Values Executor::finish(const Block& block) {
  Values outputs = gather(block.outputs);
  for (const ValueId id : block.outputs) set(id, {});
  for (const ValueId id : block.inputs) set(id, {});
  return outputs;
}

void Executor::run(const Node& node, CallObserver* observer) {
  stop_if_asked(watcher_);
  const auto start =
      watcher_.on_node ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
  try {
    const ObserverScope scope(observer);
    context_.observer = observer;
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
    case Node::Kind::Subgraph:
      return run_subgraph(node);
    case Node::Kind::Unknown:
      raise(ErrorKind::NoKernel, "opmux does not have ", node.target);
  }
}

void Executor::give(const Node& node, Values results) {
  require_result_count(node, results.size());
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
  const Tensor spare = spare_input(node);
  Results results =
      call_op(context_, node, [&](ValueId id) -> const Value& { return get(id); }, spare);
  if (node.has_own_results && !spare.defined()) separate(node, results);
  for (int64_t i = 0; node.op->own && i < std::min(results.size(), std::ssize(node.results)); ++i) {
    if (const TensorType* type = graph_.type_of(node.results[static_cast<size_t>(i)]))
      results[i] = as_recorded(target_, *type, results[i]);
  }
  if (results.number) return give(node, {*results.number});
  require_result_count(node, static_cast<size_t>(results.size()));
  for (size_t i = 0; i < node.results.size(); ++i) {
    Tensor& result = results[static_cast<int64_t>(i)];
    const TensorType* type = graph_.type_of(node.results[i]);
    if (type != nullptr && result.defined() && result.dtype() != type->dtype)
      fail(dtype_mismatch(node, result, *type));
    set(node.results[i], std::move(result));
  }
}

/// The plan counts on the schema, but a composite's body may hand on a view of an input.
void Executor::separate(const Node& node, Results& results) const {
  for (Tensor& result : results) {
    if (!result.defined() || has_own_memory(result)) continue;
    bool is_shared = std::any_of(results.begin(), &result, [&](const Tensor& earlier) {
      return earlier.defined() && have_one_storage(earlier, result);
    });
    node.for_each_input([&](ValueId id) {
      const auto* input = get(id).get_if<Tensor>();
      is_shared = is_shared || (input != nullptr && have_one_storage(*input, result));
    });
    if (is_shared) result = target_.copied(result, strides_like(result.raw()));
  }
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

void Executor::run_subgraph(const Node& node) {
  const Subgraph& subgraph = *node.subgraph;
  Values inputs = gather(node.arguments[Node::kSubgraphInputs].values);
  const bool wants_each_call = watcher_.on_kernel && !watcher_.on_subgraph;
  if (!wants_each_call) {
    if (auto results = subgraph.run(graph_, target_, inputs, watcher_, context_.observer))
      return give(node, std::move(*results));
  }
  // A binding then keeps the node as a node.
  if (context_.observer != nullptr) context_.observer->on_read();
  Values results = run(subgraph.block, std::move(inputs));
  for (Value& result : results) {
    if (!has_own_memory(result.tensor())) result = target_.copied(result.tensor());
  }
  give(node, std::move(results));
}

}  // namespace opmux::program

#include "graphs/call_graphs.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "compare/judge.hpp"
#include "support/words.hpp"

namespace opmux::graphs {

using sdk::text;
using std::size_t;

Keywords with_tensors(Keywords arguments, const std::function<Tensor(const Tensor&)>& change) {
  for (auto& [name, value] : arguments) {
    if (const auto* tensor = value.get_if<Tensor>()) {
      value = change(*tensor);
    } else if (const auto* list = value.get_if<Tensors>()) {
      Tensors items;
      for (const Tensor& item : *list) items.push_back(item.defined() ? change(item) : item);
      value = std::move(items);
    }
  }
  return arguments;
}

Tensors tensors_among(const Keywords& arguments) {
  Tensors found;
  with_tensors(arguments, [&](const Tensor& tensor) { return found.emplace_back(tensor); });
  return found;
}

Tensors results_of(const Runtime& reference, const std::string& op, const Keywords& arguments) {
  Tensors results = conformance::flatten(reference.call(op, {}, arguments));
  for (Tensor& result : results) {
    if (result.defined()) result = result.copy_as(result.dtype());
  }
  return results;
}

CallGraph evaluated(const Runtime& reference, const CallGraph& graph,
                    const std::function<void(size_t, const Tensors&)>& after_call) {
  const compare::UsualFloatMode mode;
  std::map<const opmux_tensor*, Tensor> values;
  const auto value_of = [&](const Tensor& tensor) {
    Tensor& value = values[tensor.raw()];
    return value.defined() ? value : value = compare::on_cpu(tensor);
  };
  CallGraph copy;
  for (const Tensor& input : graph.inputs)
    values[input.raw()] = copy.inputs.emplace_back(compare::on_cpu(input).copy_as(input.dtype()));
  for (const CallGraph::Call& call : graph.calls) {
    CallGraph::Call& own = copy.calls.emplace_back(call);
    own.arguments = with_tensors(call.arguments, value_of);
    own.results = results_of(reference, own.op, own.arguments);
    sdk::require(own.results.size() >= call.results.size(), call.op, " gives too few results");
    if (after_call) after_call(copy.calls.size() - 1, own.results);
    for (size_t i = 0; i < call.results.size(); ++i) {
      if (call.results[i].defined()) values[call.results[i].raw()] = own.results[i];
    }
  }
  for (const Tensor& output : graph.outputs) copy.outputs.push_back(value_of(output));
  return copy;
}

CallGraph part_of(const CallGraph& graph, const std::vector<size_t>& calls) {
  std::set<const opmux_tensor*> from_outside;
  std::set<const opmux_tensor*> needed_outside;
  for (const Tensor& input : graph.inputs) from_outside.insert(input.raw());
  for (size_t i = 0; i < graph.calls.size(); ++i) {
    if (std::ranges::binary_search(calls, i)) continue;
    for (const Tensor& result : graph.calls[i].results) from_outside.insert(result.raw());
    for (const Tensor& tensor : tensors_among(graph.calls[i].arguments))
      needed_outside.insert(tensor.raw());
  }
  CallGraph part;
  std::set<const opmux_tensor*> own;
  for (const size_t index : calls) {
    const CallGraph::Call& call = part.calls.emplace_back(graph.calls[index]);
    for (const Tensor& tensor : tensors_among(call.arguments)) {
      if (from_outside.erase(tensor.raw()) > 0) part.inputs.push_back(tensor);
    }
    for (const Tensor& result : call.results) own.insert(result.raw());
  }
  // The graph's own outputs keep their order, on which a fault may depend.
  for (const Tensor& output : graph.outputs) {
    if (own.erase(output.raw()) > 0) part.outputs.push_back(output);
  }
  for (const CallGraph::Call& call : part.calls) {
    for (const Tensor& result : call.results) {
      if (needed_outside.contains(result.raw()) && own.contains(result.raw()))
        part.outputs.push_back(result);
    }
  }
  return part;
}

Tensors copies_on(const Runtime& runtime, Device device, const Tensors& tensors) {
  Tensors copies;
  for (const Tensor& tensor : tensors) {
    const Values made = runtime.call("aten::empty.memory_format",
                                     {Ints(tensor.sizes().begin(), tensor.sizes().end())},
                                     {{"dtype", tensor.dtype()}, {"device", name_of(device)}});
    copies.emplace_back(made[0].tensor()).copy_from(tensor);
  }
  return copies;
}

DType dtype_of(const CallGraph::Call& call) {
  const Tensors tensors = tensors_among(call.arguments);
  return tensors.empty() ? call.results.at(0).dtype() : tensors[0].dtype();
}

DType dtype_of(const CallGraph& graph) {
  // A result that has not been evaluated has no dtype of its own, so only the others count.
  for (const CallGraph::Call& call : graph.calls) {
    for (const Tensor& tensor : tensors_among(call.arguments)) {
      if (tensor.numel() > 0 && is_float(tensor.dtype())) return tensor.dtype();
    }
  }
  return graph.calls.size() == 1 ? dtype_of(graph.calls[0]) : DType::Float32;
}

std::vector<std::string> describe_calls(const CallGraph& graph) {
  std::map<const opmux_tensor*, std::string> names;
  for (const Tensor& input : graph.inputs)
    names[input.raw()] = text("input", names.size(), " ", to_string(Value(input)));
  const auto name_of_tensor = [&](const Tensor& tensor) {
    const auto found = names.find(tensor.raw());
    return found != names.end() ? found->second : "constant " + to_string(Value(tensor));
  };
  const auto names_of_all = [&](const Tensors& tensors) {
    std::vector<std::string> words(tensors.size());
    std::ranges::transform(tensors, words.begin(), name_of_tensor);
    return join(words);
  };
  std::vector<std::string> lines;
  for (const CallGraph::Call& call : graph.calls) {
    std::vector<std::string> words;
    for (const auto& [name, value] : call.arguments) {
      const auto* list = value.get_if<Tensors>();
      words.push_back(name + "=");
      if (list != nullptr) {
        words.back() += text("[", names_of_all(*list), "]");
      } else {
        words.back() +=
            value.get_if<Tensor>() != nullptr ? name_of_tensor(value.tensor()) : to_string(value);
      }
    }
    lines.push_back(text(call.node, " = ", call.op, "(", join(words), ")"));
    for (size_t i = 0; i < call.results.size(); ++i)
      names[call.results[i].raw()] = i == 0 ? call.node : text(call.node, "[", i, "]");
  }
  lines.push_back("return " + names_of_all(graph.outputs));
  return lines;
}

std::string describe(const CallGraph& graph) {
  constexpr std::ptrdiff_t kAtEachEnd = 5;
  std::vector<std::string> lines = describe_calls(graph);
  if (const std::ptrdiff_t hidden = std::ssize(lines) - (2 * kAtEachEnd); hidden > 1) {
    lines.erase(lines.begin() + kAtEachEnd + 1, lines.end() - kAtEachEnd);
    lines[kAtEachEnd] = text(hidden, " more");
  }
  return join(lines, "; ");
}

}  // namespace opmux::graphs

// Brings a graph's writes and views into the few forms that the other passes know.
//
// A saved graph changes memory in three ways: by in-place ops, by in-place views such as `t_`, and
// by a list of outputs that are the new contents of buffers and inputs. Afterwards there is only
// the first, and the writes that nothing outside the graph can see are gone too.
#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "program/plan/passes.hpp"
#include "tensor/layout.hpp"

namespace opmux::program {
namespace {

void substitute(ValueIds& ids, const std::map<ValueId, ValueId>& replacements) {
  for (ValueId& id : ids) {
    for (auto found = replacements.find(id); found != replacements.end();
         found = replacements.find(id))
      id = found->second;
  }
}

/// `x.t_()` gives x other strides, which is the same as using `x.t()` from there on. But if x is
/// the caller's, or a buffer, that would have to outlast the run.
void replace_in_place_views(Block& block) {
  std::map<ValueId, ValueId> replacements;
  std::set<ValueId> own;  // the tensors that this block has made, as against their memory
  for (Node& node : block.nodes) {
    for (Argument& argument : node.arguments) substitute(argument.values, replacements);
    const ValueIds bases = aliased_by(node);
    const bool is_of_own = !bases.empty() && own.contains(bases[0]);
    const bool may_give_self = !bases.empty() && (node.in_place || node.op->kind != OpKind::View);
    if (is_of_own || !may_give_self) own.insert(node.results.begin(), node.results.end());
    if (!node.replaces_self) continue;
    if (!is_of_own || node.results.size() != 1) {
      raise(ErrorKind::NoKernel, label_of(node), " changes the shape or strides of an input or a ",
            "weight in place; use ", stem_of(node.target), " without the underscore, and export ",
            "again");
    }
    replacements[bases[0]] = node.result();
  }
  substitute(block.outputs, replacements);
}

/// A saved `view` counts on the example's strides, and the export leaves out a `contiguous()`
/// before it that the example did not need. `reshape` is the same view wherever there is one.
void replace_views_by_reshapes(Block& block) {
  for (Node& node : block.nodes) {
    if (node.is("aten::view")) node.become("aten::reshape", node.arguments);
    if (node.is("aten::view_as")) node.become("aten::reshape_as", node.arguments);
  }
}

/// Appends the nodes that write the new contents of buffers and inputs back to them.
class WriteBacks {
 public:
  explicit WriteBacks(Graph& graph) : graph_(graph), analysis_(graph) {
    for (const ValueId id : graph.updated) targets_.insert(analysis_.alias_set(id));
  }

  void append() {
    ValueIds& outputs = graph_.main.outputs;
    const ValueIds targets = std::exchange(graph_.updated, {});
    const std::set<ValueId> inputs(graph_.main.inputs.begin(), graph_.main.inputs.end());
    for (size_t i = 0; i < targets.size(); ++i) {
      const TensorType& type = *graph_.type_of(targets[i]);
      require(broadcasts_to(graph_.type_of(outputs[i])->sizes, type.sizes),
              "the model updates a tensor of shape ", IntList(type.sizes), " with one of shape ",
              IntList(graph_.type_of(outputs[i])->sizes));
      if (inputs.contains(targets[i]) && type.has_dtype_and_shape_of(*graph_.type_of(outputs[i])))
        on_inputs_.emplace(outputs[i], targets[i]);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const bool is_done = i < targets.size() && before_writes(outputs[i]) == targets[i];
      outputs[i] = is_done ? targets[i] : kept_from_updates(outputs[i]);
    }
    for (size_t i = 0; i < targets.size(); ++i) {
      if (outputs[i] == targets[i]) continue;
      Node& copy = add_node(outputs[i], "write_back", *graph_.type_of(targets[i]));
      copy.become("aten::copy_", {as_argument(targets[i]), as_argument(outputs[i])});
    }
    outputs.erase(outputs.begin(), outputs.begin() + std::ssize(targets));
    for (ValueId& id : outputs) id = as_view_of_input(id);
  }

 private:
  Node& add_node(ValueId source, std::string_view step, TensorType type) {
    const Node* producer = analysis_.producer(source);
    return graph_.main.nodes.emplace_back(
        Node{.name = text(producer == nullptr ? "output" : producer->name, "/", step),
             .module = producer == nullptr ? "" : producer->module,
             .results = {graph_.add({std::move(type)})}});
  }

  /// An in-place op gives its first argument.
  ValueId before_writes(ValueId id) const {
    for (const Node* node = analysis_.producer(id);
         node != nullptr && node->in_place && node->arguments[schema::kSelf].is_single();
         node = analysis_.producer(id))
      id = node->arguments[schema::kSelf].values[0];
    return id;
  }

  /// The value, or a copy if it may lie in memory that is about to be updated.
  ValueId kept_from_updates(ValueId id) {
    if (graph_.type_of(id) == nullptr || !targets_.contains(analysis_.alias_set(id))) return id;
    Node& clone = add_node(id, "clone", *graph_.type_of(id));
    clone.become("aten::clone", {as_argument(id)});
    return clone.result();
  }

  /// A model that returns the input that it wrote, or a view of it, is saved as returning the new
  /// contents, or that view of them.
  ValueId as_view_of_input(ValueId output) {
    std::vector<const Node*> views;
    ValueId id = output;
    while (!on_inputs_.contains(id)) {
      const Node* view = analysis_.producer(id);
      const ValueIds bases = view == nullptr ? ValueIds() : aliased_by(*view);
      if (bases.size() != 1 || view->op->kind != OpKind::View || view->results.size() != 1 ||
          reads_strides(graph_, *view) || !followed_.insert(id).second)
        return output;
      views.push_back(view);
      id = bases[0];
    }
    for (const Node* view : std::views::reverse(views)) {
      Node& again = add_node(view->result(), "again", *graph_.type_of(view->result()));
      again.become(view->target, view->arguments);
      again.arguments[schema::kSelf] = as_argument(on_inputs_.at(id));
      id = view->result();
      on_inputs_.emplace(id, again.result());
    }
    return on_inputs_.at(id);
  }

  Graph& graph_;
  const GraphAnalysis analysis_;
  std::set<ValueId> targets_;  ///< their alias sets
  /// For a value of the graph, the input or the view of an input that ends up with its contents.
  std::map<ValueId, ValueId> on_inputs_;
  /// The views that have been followed, so that none is followed twice.
  std::set<ValueId> followed_;
};

/// An in-place op casts its result to self's dtype, and its functional form does not.
bool has_functional_form(const Graph& graph, const Target& target, const Node& node) {
  const TensorType* self = graph.type_of(node.arguments[schema::kSelf].values[0]);
  const std::optional<TensorType> plain = type_of_functional_result(graph, target, node);
  return self != nullptr && plain && plain->dtype == self->dtype && plain->sizes == self->sizes;
}

void set_in_place(Node& node, bool in_place) {
  node.in_place = in_place;
  node.target = in_place ? node.op->in_place_name : node.op->name();
}

/// `x += y` is `x + y` if the block made x's memory, and uses no earlier view of it again. Adds the
/// nodes that it changes to `changed`.
void make_functional(const Graph& graph, const Target& target, const GraphAnalysis& analysis,
                     Block& block, std::vector<Node*>& changed) {
  // For the memory that the block has made: the last use of any view of it so far.
  std::deque<GraphAnalysis::Position> last_uses;
  std::unordered_map<ValueId, GraphAnalysis::Position*> memory_of;
  for (Node& node : block.nodes) {
    const ValueIds bases = node.blocks.empty() ? aliased_by(node) : inputs_of(node);
    GraphAnalysis::Position* memory = nullptr;
    if (bases.size() == 1 && node.blocks.empty()) {
      memory = memory_of[bases[0]];
    } else {
      for (const ValueId id : bases) {
        if (memory_of[id] != nullptr) *memory_of[id] = GraphAnalysis::kEnd;
      }
    }
    const bool is_local_write = node.in_place && node.op->is_elementwise && memory != nullptr &&
                                !is_one_of(node, {"aten::copy"}) && node.results.size() == 1 &&
                                *memory == analysis.position(node.result()) &&
                                has_functional_form(graph, target, node);
    if (is_local_write) {
      set_in_place(node, false);
      changed.push_back(&node);
    }
    for (const ValueId id : node.results) {
      const bool is_new = is_local_write || (bases.empty() && node.blocks.empty());
      memory_of[id] = is_new ? &last_uses.emplace_back(-1) : memory;
      if (memory_of[id] != nullptr)
        *memory_of[id] = std::max(*memory_of[id], analysis.last_use(id));
    }
  }
}

}  // namespace

void normalize_effects(Graph& graph) {
  for_each_block(graph.main, replace_in_place_views);
  for_each_block(graph.main, replace_views_by_reshapes);
  WriteBacks(graph).append();
}

void remove_local_writes(Graph& graph, const Target& target) {
  std::vector<Node*> changed;
  {
    const GraphAnalysis before(graph);
    for_each_block(graph.main,
                   [&](Block& block) { make_functional(graph, target, before, block, changed); });
  }
  // An in-place op keeps self's strides, which its functional form may not.
  const GraphAnalysis after(graph);
  for (Node* node : changed) {
    if (after.strides_matter(node->result())) set_in_place(*node, true);
  }
}

}  // namespace opmux::program

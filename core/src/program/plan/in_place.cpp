// Makes a functional update of a buffer or an input happen in its own memory. A decomposed file has
//
//   layer     = select(cache, 0, 3)
//   written   = index_put(layer, [position], key)
//   new_cache = select_scatter(cache, written, 0, 3)
//   copy_(cache, new_cache)
//
// which copies the cache three times. Here `index_put` becomes `index_put_`, and the scatter a
// `copy_` into its view. Each `copy_` then finds its source already in place, and does nothing.
//
// The values from `cache` to `new_cache` are versions of one tensor. They may share its memory if
// no version, nor any view of one, is used after the next write.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "program/plan/passes.hpp"

namespace opmux::program {
namespace {

using Position = GraphAnalysis::Position;
using NodeIterator = std::list<Node>::iterator;
using schema::kSelf;

/// Real files nest one scatter for each dim that an index names.
constexpr int kDeepestScatter = 16;
/// Where select_scatter and slice_scatter have their source. The view's own arguments follow it.
constexpr size_t kSource = schema::select_scatter::kSrc;

bool is_scatter(const Node& node) {
  return node.is("aten::select_scatter") || node.is("aten::slice_scatter");
}

std::string_view view_for(const Node& scatter) {
  return scatter.is("aten::select_scatter") ? "aten::select.int" : "aten::slice.Tensor";
}

bool keeps_element_order(const Node& node) {
  return node.is("aten::reshape") || node.is("aten::alias") ||
         is_one_of(node, {"aten::squeeze", "aten::unsqueeze"});
}

class InPlaceUpdates {
 public:
  explicit InPlaceUpdates(Graph& graph)
      : graph_(graph), analysis_(graph), origins_(graph.values.size()), uses_(graph.values.size()) {
    std::iota(origins_.begin(), origins_.end(), 0);
    for (const Weight& weight : graph.weights) ++sharers_[analysis_.alias_set(weight.id)];
    Position position = -1;
    for (auto node = graph.main.nodes.begin(); node != graph.main.nodes.end(); ++node) {
      // A node without results counts as running with the one before it.
      if (!node->results.empty()) position = analysis_.position(node->result());
      for (size_t i = 0; i < node->arguments.size(); ++i) {
        for (const ValueId id : node->arguments[i].values)
          uses_[id].push_back({&*node, position, i == kSelf && !node->results.empty()});
      }
      if (node->results.size() != 1) continue;
      nodes_.emplace(&*node, node);
      if (const std::optional<ValueId> self = self_of(*node))
        origins_[node->result()] = origins_[*self];
    }
    for (const ValueId id : graph.main.outputs)
      uses_[id].push_back({nullptr, GraphAnalysis::kEnd, false});
  }

  void run() {
    for (Node& node : graph_.main.nodes) {
      if (node.target != "aten::copy_" || node.results.size() != 1) continue;
      const std::optional<ValueId> target = self_of(node);
      const Argument& source = node.arguments[schema::copy::kSrc];
      if (!target || !source.is_single() || *target >= origins_.size() ||
          analysis_.producer(*target) != nullptr || analysis_.write_count(*target) != 1 ||
          origins_[source.values[0]] != *target)
        continue;
      Chain chain;
      if (follow(source.values[0], *target, nullptr, 0, chain) && is_safe(chain, *target, node))
        apply(chain);
    }
  }

 private:
  struct Use {
    const Node* node;  ///< null for an output
    Position position;
    bool is_self;
  };

  struct Chain {
    /// The nodes that would write: functional ops, and scatters of values from elsewhere.
    std::vector<const Node*> writes;
    /// The scatters whose source is a version of the very view that they write to.
    std::vector<const Node*> idle_scatters;
    /// The nodes that only change a version's layout, which then needs no change.
    std::vector<const Node*> copies;
  };

  std::optional<ValueId> self_of(const Node& node) const {
    if (node.kind != Node::Kind::Op || node.arguments.empty() || !node.arguments[kSelf].is_single())
      return std::nullopt;
    const ValueId self = node.arguments[kSelf].values[0];
    return graph_.type_of(self) != nullptr ? std::optional(self) : std::nullopt;
  }

  /// Whether the node could give its result in the memory of `self`.
  bool could_write(const Node& node, ValueId self) const {
    const TensorType* result = graph_.type_of(node.result());
    return !node.in_place && (is_scatter(node) || !node.op->in_place_name.empty()) &&
           aliased_by(node).empty() && result != nullptr &&
           result->has_dtype_and_shape_of(*graph_.type_of(self)) && analysis_.is_fusable(node) &&
           (!is_scatter(node) || graph_.type_of(node.arguments[kSource].values.at(0)) != nullptr) &&
           !analysis_.is_written(node.result()) && !analysis_.shape_may_differ(self);
  }

  /// Whether `view` takes from the scatter's self just the elements that the scatter replaces.
  bool is_view_for(const Node& view, const Node& scatter) const {
    if (!view.is(view_for(scatter)) || self_of(view) != self_of(scatter)) return false;
    for (size_t i = kSource; i < view.arguments.size(); ++i) {
      const Value* own = graph_.constant(view, i);
      const Value* other = graph_.constant(scatter, i + 1);
      const bool is_same = own != nullptr && other != nullptr
                               ? to_string(*own) == to_string(*other)
                               : view.arguments[i].values == scatter.arguments[i + 1].values;
      if (!is_same) return false;
    }
    return true;
  }

  /// Adds a permute to the order of dims so far, which is empty where the dims are in order.
  bool add_permutation(const Node& permute, Ints& order) const {
    const auto* dims = graph_.constant_as<Ints>(permute, schema::permute::kDims);
    if (dims == nullptr || (!order.empty() && order.size() != dims->size())) return false;
    const int64_t rank = std::ssize(*dims);
    if (order.empty()) {
      order.resize(dims->size());
      std::iota(order.begin(), order.end(), 0);
    }
    for (int64_t& dim : order) {
      const int64_t given = (*dims)[static_cast<size_t>(dim)];
      if (given < -rank || given >= rank) return false;
      dim = given < 0 ? given + rank : given;
    }
    if (std::ranges::is_sorted(order)) order.clear();
    return true;
  }

  /// Goes back from `id` to `base`, or with a scatter to its view of `base`, and adds the writes on
  /// the way to `chain`. Returns false unless `id` could lie in just that memory.
  bool follow(ValueId id, ValueId base, const Node* scatter, int depth, Chain& chain) const {
    Ints order;
    while (analysis_.position(id) > analysis_.position(base)) {
      const Node& node = *analysis_.producer(id);
      if (scatter != nullptr && is_view_for(node, *scatter)) return order.empty();
      const std::optional<ValueId> self = self_of(node);
      if (!self || node.results.size() != 1) return false;
      if (node.is("aten::permute")) {
        if (!add_permutation(node, order)) return false;
      } else if (keeps_element_order(node)) {
        if (!order.empty()) return false;
      } else if (node.is("aten::contiguous") && analysis_.is_fusable(node)) {
        chain.copies.push_back(&node);
      } else if (!could_write(node, *self)) {
        return false;
      } else if (!is_scatter(node) || !follow_source(node, *self, depth, chain)) {
        chain.writes.push_back(&node);
      }
      id = *self;
    }
    return scatter == nullptr && id == base && order.empty();
  }

  bool follow_source(const Node& scatter, ValueId base, int depth, Chain& chain) const {
    const Argument& source = scatter.arguments[kSource];
    if (depth == kDeepestScatter || !source.is_single()) return false;
    const size_t writes = chain.writes.size();
    const size_t idle_scatters = chain.idle_scatters.size();
    const size_t copies = chain.copies.size();
    if (follow(source.values[0], base, &scatter, depth + 1, chain)) {
      chain.idle_scatters.push_back(&scatter);
      return true;
    }
    chain.writes.resize(writes);
    chain.idle_scatters.resize(idle_scatters);
    chain.copies.resize(copies);
    return false;
  }

  bool is_safe(const Chain& chain, ValueId target, const Node& write_back) const {
    std::set<Position> writes;
    std::vector<std::pair<ValueId, Position>> versions{{target, -1}};
    for (const Node* node : chain.writes) writes.insert(analysis_.position(node->result()));
    for (const auto* nodes : {&chain.writes, &chain.idle_scatters}) {
      for (const Node* node : *nodes)
        versions.emplace_back(node->result(), analysis_.position(node->result()));
    }
    // Weights that share the target's storage are views that this search would not find.
    if (const auto found = sharers_.find(analysis_.alias_set(target));
        found != sharers_.end() && found->second > 1)
      return false;
    const std::set<const Node*> idle(chain.idle_scatters.begin(), chain.idle_scatters.end());
    const Position done = analysis_.position(write_back.result());
    std::set<ValueId> seen;
    while (!versions.empty()) {
      const auto [id, version] = versions.back();
      versions.pop_back();
      const auto next_write = writes.upper_bound(version);
      if (next_write == writes.end() || !seen.insert(id).second) continue;
      for (const Use& use : uses_[id]) {
        // From the write-back on, the target and its views are meant to have the new contents.
        const bool wants_new = version < 0 && use.position >= done;
        const bool is_in_time =
            use.position < *next_write ||
            (use.is_self && (use.position == *next_write || idle.contains(use.node)));
        if (!wants_new && !is_in_time) return false;
        if (use.node == nullptr || wants_new) continue;
        if (!use.node->blocks.empty() || std::ranges::count(aliased_by(*use.node), id) > 0) {
          for (const ValueId view : use.node->results) versions.emplace_back(view, version);
        }
      }
    }
    return true;
  }

  void apply(const Chain& chain) {
    for (const Node* copy : chain.copies)
      nodes_.at(copy)->become("aten::alias", {copy->arguments[kSelf]});
    for (const auto* nodes : {&chain.writes, &chain.idle_scatters}) {
      for (const Node* known : *nodes) {
        const NodeIterator node = nodes_.at(known);
        is_scatter(*node) ? write_through_view(node)
                          : node->become(node->op->in_place_name, node->arguments);
      }
    }
  }

  void write_through_view(NodeIterator scatter) {
    std::vector<Argument> arguments = scatter->arguments;
    const Argument source = arguments[kSource];
    arguments.erase(arguments.begin() + kSource);
    TensorType type = *graph_.type_of(source.values.at(0));
    type.dtype = graph_.type_of(scatter->result())->dtype;
    const auto insert = [&](std::string_view step, std::string_view op,
                            std::vector<Argument> given) {
      Node node{.name = text(scatter->name, "/", step),
                .module = scatter->module,
                .results = {graph_.add({type})}};
      node.become(op, std::move(given));
      return graph_.main.nodes.insert(scatter, std::move(node))->result();
    };
    const ValueId view = insert("view", view_for(*scatter), arguments);
    insert("copy_", "aten::copy_", {as_argument(view), source});
    scatter->become("aten::alias", {arguments[kSelf]});
  }

  Graph& graph_;
  const GraphAnalysis analysis_;
  /// For each value, where the way back through its producers' first arguments ends.
  ValueIds origins_;
  std::vector<std::vector<Use>> uses_;
  std::map<const Node*, NodeIterator> nodes_;
  std::map<ValueId, int64_t> sharers_;  ///< how many weights each alias set has
};

}  // namespace

void update_in_place(Graph& graph) { InPlaceUpdates(graph).run(); }

}  // namespace opmux::program

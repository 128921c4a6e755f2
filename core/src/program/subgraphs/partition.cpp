// A node's stage is the most times that any path to it has left the backend's nodes. The backend's
// nodes of one stage make one subgraph: no path leads out of it and back, and no fewer subgraphs
// could do. One pass over the nodes finds the stages.
#include "program/subgraphs/partition.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "program/plan/rewriter.hpp"
#include "program/subgraphs/claims.hpp"
#include "program/subgraphs/schedule.hpp"
#include "program/subgraphs/subgraph.hpp"

namespace opmux::program {
namespace {

using Role = Claim::Role;

constexpr int64_t kNoStage = -1;

/// What is known of one of a block's nodes.
struct Entry {
  Node* node;
  Claim claim;
  /// The lowest stages that a node inside, and one outside, can have if it reads this one.
  int64_t inside_stage = 0;
  int64_t outside_stage = 0;
  /// A member's stage. For a follower, the latest of the members that lead to it through followers.
  int64_t stage = kNoStage;
  /// For a follower: how many followers lie between it and a dequantisation, if few do.
  std::optional<int> steps_from_dequantization{};
  /// Whether it must keep its place among the others that must.
  bool is_ordered = false;
};

/// One subgraph's nodes, by their indices, and the values that it reads from outside.
struct Group {
  std::vector<size_t> nodes;
  ValueIds inputs{};
  ValueIds constants{};
};

class BlockPartitioner {
 public:
  BlockPartitioner(Graph& graph, const Target& target, const GraphAnalysis& analysis,
                   const GraphBackend& backend, Block& block)
      : graph_(graph), target_(target), analysis_(analysis), backend_(backend), block_(block) {}

  void find_stages(Claims& claims) {
    std::optional<size_t> last_ordered;
    for (Node& node : block_.nodes) {
      Entry entry{&node, claims.of(node)};
      entry.is_ordered = is_ordered(node);
      node.for_each_input([&](ValueId id) {
        if (const Entry* source = producer_of(id)) follow(entry, *source, true);
      });
      if (entry.is_ordered && last_ordered) follow(entry, entries_[*last_ordered], false);
      if (entry.is_ordered) last_ordered = entries_.size();
      settle(entry);
      for (const ValueId id : node.results) producers_[id] = entries_.size();
      entries_.push_back(std::move(entry));
    }
  }

  /// `count` numbers the program's subgraphs.
  void replace_groups(bool compiles, int64_t& count) {
    std::map<int64_t, Group> groups;
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (entries_[i].claim.role == Role::Member) groups[entries_[i].stage].nodes.push_back(i);
    }
    for (auto& [stage, group] : groups) add_followers(stage, group);
    const std::unordered_set<ValueId> needed = values_needed_outside(groups);

    std::vector<Node*> runner_of(entries_.size());
    for (size_t i = 0; i < entries_.size(); ++i) runner_of[i] = entries_[i].node;
    for (const auto& [stage, group] : groups) {
      Node node = node_for(group, needed, text("subgraph_", count));
      if (const std::string refusal = compiles ? refusal_at_load(node) : ""; !refusal.empty()) {
        for (const size_t index : group.nodes) entries_[index].claim.reason = refusal;
        continue;
      }
      ++count;
      Node* runner = &block_.nodes.emplace_back(std::move(node));
      for (const size_t index : group.nodes) {
        if (entries_[index].claim.role == Role::Member) runner_of[index] = runner;
      }
    }

    std::vector<ScheduledNode> order;
    for (size_t i = 0; i < entries_.size(); ++i) {
      Entry& entry = entries_[i];
      order.push_back({runner_of[i], entry.is_ordered});
      if (runner_of[i] == entry.node && entry.node->kind != Node::Kind::Subgraph)
        entry.node->left_out.push_back({backend_.plugin.name(), reason_for(entry)});
    }
    schedule(block_, order);
  }

 private:
  const Entry* producer_of(ValueId id) const {
    const auto found = producers_.find(id);
    return found == producers_.end() ? nullptr : &entries_[found->second];
  }

  /// Nodes that write, that read what is written, that check, or that may draw random numbers.
  bool is_ordered(const Node& node) const {
    const auto is_written = [&](ValueId id) { return analysis_.is_written(id); };
    return node.results.empty() || !node.blocks.empty() ||
           std::ranges::any_of(inputs_of(node), is_written) ||
           (node.kind == Node::Kind::Op && is_random(graph_, target_, node));
  }

  static void follow(Entry& entry, const Entry& source, bool reads) {
    constexpr int kMostStepsFromDequantization = 8;
    entry.inside_stage = std::max(entry.inside_stage, source.inside_stage);
    entry.outside_stage = std::max(entry.outside_stage, source.outside_stage);
    if (!reads) return;
    entry.stage = std::max(entry.stage, source.stage);
    if (const std::optional<int> steps = source.steps_from_dequantization;
        steps && *steps < kMostStepsFromDequantization)
      entry.steps_from_dequantization = *steps + 1;
  }

  /// Gives the entry its stages, once it has followed all that it comes after.
  void settle(Entry& entry) const {
    const Node& node = *entry.node;
    Claim& claim = entry.claim;
    if (claim.role == Role::Member && quantizes(*node.op) && entry.stage == kNoStage &&
        producer_of(inputs_of(node).front()) != nullptr)
      claim = {.reason = "it stays with the op whose result it quantises"};
    if (claim.role == Role::Follower) {
      if (dequantizes(*node.op)) entry.steps_from_dequantization = 0;
      return;
    }
    entry.steps_from_dequantization.reset();
    if (claim.role == Role::Member) {
      entry.stage = entry.inside_stage;
      entry.outside_stage = entry.stage + 1;
    } else {
      entry.stage = kNoStage;
      entry.inside_stage = entry.outside_stage;
    }
  }

  /// A follower joins a subgraph if it lies between two of its members, or brings one of them a
  /// quantised value. Any other view costs less outside.
  void add_followers(int64_t stage, Group& group) const {
    std::unordered_set<ValueId> seen;
    std::unordered_set<size_t> joined(group.nodes.begin(), group.nodes.end());
    for (size_t next = 0; next < group.nodes.size(); ++next) {
      entries_[group.nodes[next]].node->for_each_input([&](ValueId id) {
        if (!seen.insert(id).second) return;
        const Entry* source = producer_of(id);
        const bool is_inside =
            source != nullptr && (source->stage == stage || source->steps_from_dequantization);
        if (!is_inside) {
          (graph_.constant(id) != nullptr ? group.constants : group.inputs).push_back(id);
        } else if (joined.insert(producers_.at(id)).second) {
          group.nodes.push_back(producers_.at(id));
        }
      });
    }
    std::ranges::sort(group.nodes);
  }

  std::unordered_set<ValueId> values_needed_outside(const std::map<int64_t, Group>& groups) const {
    std::unordered_set<ValueId> needed(block_.outputs.begin(), block_.outputs.end());
    for (const auto& [stage, group] : groups)
      needed.insert(group.inputs.begin(), group.inputs.end());
    const auto is_needed = [&](ValueId id) { return needed.contains(id); };
    for (size_t i = entries_.size(); i-- > 0;) {
      const Entry& entry = entries_[i];
      if (entry.claim.role == Role::Outside ||
          (entry.claim.role == Role::Follower &&
           std::ranges::any_of(entry.node->results, is_needed)))
        entry.node->for_each_input([&](ValueId id) { needed.insert(id); });
    }
    return needed;
  }

  /// The subgraph gets copies of the nodes. Its inputs and its followers' results are new values,
  /// since those outside stay in use.
  Node node_for(const Group& group, const std::unordered_set<ValueId>& needed, std::string name) {
    Block inner;
    std::unordered_map<ValueId, ValueId> renamed;
    const auto rename = [&](ValueId id) { return renamed[id] = graph_.add(graph_.values[id]); };
    for (const ValueId id : group.inputs) inner.inputs.push_back(rename(id));
    for (const size_t index : group.nodes) {
      Node& copy = inner.nodes.emplace_back(*entries_[index].node);
      for (Argument& argument : copy.arguments) {
        for (ValueId& id : argument.values) {
          if (const auto found = renamed.find(id); found != renamed.end()) id = found->second;
        }
      }
      for (ValueId& id : copy.results) {
        if (entries_[index].claim.role == Role::Follower) {
          id = rename(id);
        } else if (needed.contains(id)) {
          inner.outputs.push_back(id);
        }
      }
    }
    Node node{.kind = Node::Kind::Subgraph,
              .name = name,
              .target = "subgraph",
              .arguments = {{group.inputs, true}, {group.constants, true}},
              .results = inner.outputs};
    node.subgraph = std::make_shared<Subgraph>(std::move(name), backend_, std::move(inner));
    return node;
  }

  /// Empty if the subgraph compiles, or if its sizes are known only in a run.
  std::string refusal_at_load(const Node& node) const {
    Values inputs;
    for (const ValueId id : node.arguments[Node::kSubgraphInputs].values) {
      const TensorType* type = graph_.type_of(id);
      if (type == nullptr || !type->has_fixed_shape()) return {};
      inputs.push_back(example_of(graph_, id));
    }
    return node.subgraph->compiled_for(graph_, target_, inputs)->refusal.reason;
  }

  static std::string reason_for(const Entry& entry) {
    if (!entry.claim.reason.empty()) return entry.claim.reason;
    return dequantizes(*entry.node->op) ? "it stays with the op that it dequantises for"
                                        : "it is a view or a copy that no subgraph needs inside";
  }

  Graph& graph_;
  const Target& target_;
  const GraphAnalysis& analysis_;
  const GraphBackend& backend_;
  Block& block_;
  std::vector<Entry> entries_;
  std::unordered_map<ValueId, size_t> producers_;
};

}  // namespace

std::vector<const Plugin*> graph_plugins(const Target& target) {
  const Router& router = target.context().router();
  std::vector<const Plugin*> plugins = router.default_ranking().plugins;
  std::erase_if(plugins, [&](const Plugin* plugin) {
    return !plugin->graphs || plugin->graphs->api.device_type != router.device_type();
  });
  return plugins;
}

void partition(Graph& graph, const Target& target, bool compiles) {
  const std::vector<const Plugin*> plugins = graph_plugins(target);
  int64_t count = 0;
  for (auto plugin = plugins.begin(); plugin != plugins.end(); ++plugin) {
    const GraphBackend& backend = *(*plugin)->graphs;
    const GraphAnalysis analysis(graph);
    Claims claims(graph, target, analysis, backend, {plugin + 1, plugins.end()});
    for_each_block(graph.main, [&](Block& block) {
      BlockPartitioner partitioner(graph, target, analysis, backend, block);
      partitioner.find_stages(claims);
      partitioner.replace_groups(compiles, count);
    });
    // This drops the followers that are now needed only inside subgraphs.
    eliminate_dead_code(graph);
  }
}

detail::Partition describe_partition(const Graph& graph) {
  detail::Partition found;
  for_each_block(graph.main, [&](const Block& block) {
    for (const Node& node : block.nodes) {
      for (const auto& [plugin, reason] : node.left_out)
        found.left_out.push_back({{node.name, node.module, node.target}, plugin, reason});
      if (!node.subgraph) continue;
      found.subgraphs.push_back({node.name, node.subgraph->backend.plugin.name(), {}});
      for (const Node& inner : node.subgraph->block.nodes)
        found.subgraphs.back().nodes.push_back({inner.name, inner.module, inner.target});
    }
  });
  return found;
}

}  // namespace opmux::program

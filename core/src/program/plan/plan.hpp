// A model that is ready to run: all that its instances share.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <opmux/program.hpp>
#include <optional>

#include "program/run/runner.hpp"
#include "program/run/saved_graph.hpp"
#include "program/run/signature.hpp"
#include "program/target.hpp"
#include "program/value_specs.hpp"

namespace opmux::program {

/// The stages that come before the weights are placed. Throws if the graph needs an op that opmux
/// lacks.
void prepare(Graph& graph, const Target& target);

/// A graph as it was read.
struct NamedGraph {
  std::string name;
  Graph graph;
};

struct Plan {
  /// Plans graphs together, so that they share their weights.
  static std::vector<std::shared_ptr<const Plan>> for_all(
      const std::shared_ptr<const RuntimeState>& on, const Target& target,
      std::vector<NamedGraph> graphs, const ProgramOptions& options);

  std::shared_ptr<const RuntimeState> runtime;
  std::string name;
  Target target;
  /// The graph's weights and storages are only those that the model updates. The others are
  /// constants.
  Graph graph;
  std::vector<ValueSpec> inputs = input_specs(graph);
  std::vector<ValueSpec> outputs = output_specs(graph);
  /// For each storage that is updated, a number that it has in all the plans that share it.
  std::map<size_t, size_t> state_ids;
  /// The same in all the plans that a chain of shared storages links.
  size_t state_group = 0;
  Signature signature{graph};
  struct InputUse {
    // These four are copied from GraphAnalysis, which explains them.
    bool is_written;
    bool strides_matter;
    bool strides_are_read;
    bool offset_matters;
    /// Whether a binding is made for it: a tensor's sizes and strides, or an integer that is one of
    /// those. Any other number may differ in each run of a binding.
    bool is_in_key;
  };
  std::vector<InputUse> input_uses;
  std::unique_ptr<const SavedGraph> saved;
  /// By ValueId: whether a node that depends on the data still gives a tensor of the same shape in
  /// each run of a binding, and a copy of it would do.
  std::vector<bool> has_known_shape;
  /// False if a node changes a tensor's shape in place, which a binding could not follow.
  bool may_bind = true;
  mutable std::atomic<bool> has_run{false};
  Runner runner{*this};

 private:
  Plan(std::shared_ptr<const RuntimeState> on, Target where, NamedGraph read);

  /// The stages that come after the weights are placed.
  static void compile_all(const std::vector<std::shared_ptr<Plan>>& plans, const Target& target,
                          const ProgramOptions& options);
  /// The stages that come after `merge_projections`, which sees all the plans at once.
  void finish(const ProgramOptions& options);
};

}  // namespace opmux::program

// A model that is ready to run: all that its instances share.
#pragma once

#include <atomic>
#include <memory>
#include <opmux/program.hpp>
#include <optional>

#include "program/run/runner.hpp"
#include "program/run/saved_graph.hpp"
#include "program/run/signature.hpp"
#include "program/target.hpp"

namespace opmux::program {

/// The stages that come before the weights are placed. Throws if the graph needs an op that opmux
/// lacks.
void prepare(Graph& graph, const Target& target);

struct Plan {
  Plan(std::shared_ptr<const RuntimeState> on, const std::string& file,
       const ProgramOptions& options);

  /// The weights that the model updates, as they were saved, in new memory.
  Tensors fresh_state() const;

  std::shared_ptr<const RuntimeState> runtime;
  Target target;
  /// The graph's weights and storages are only those that the model updates. The others are
  /// constants.
  Graph graph;
  Signature signature{graph};
  struct InputUse {
    // These are as GraphAnalysis has them.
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
  /// The stages that come after the weights are placed.
  void compile(const ProgramOptions& options);
};

}  // namespace opmux::program

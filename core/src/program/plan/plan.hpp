// A model that is ready to run: all that its instances share.
#pragma once

#include <atomic>
#include <memory>
#include <opmux/program.hpp>
#include <optional>

#include "program/run/runner.hpp"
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
  /// What GraphAnalysis says of one input.
  struct InputUse {
    bool is_written;
    bool strides_matter;
    bool offset_matters;
  };
  std::vector<InputUse> input_uses;
  mutable std::atomic<bool> has_run{false};
  Runner runner{*this};

 private:
  /// The stages that come after the weights are placed.
  void compile(const ProgramOptions& options);
};

}  // namespace opmux::program

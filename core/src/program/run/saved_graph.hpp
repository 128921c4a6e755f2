// The graph as it was saved, kept to tell which strides PyTorch would give its values.
//
// The rewrites keep the values of a program's outputs, but not their strides, nor which of them
// share memory. Those also depend on the strides of each run's inputs. So they are found by running
// the saved nodes on tensors without memory.
#pragma once

#include <optional>
#include <vector>

#include "program/graph.hpp"
#include "program/target.hpp"

namespace opmux::program {

/// How eager PyTorch would lay out a run's outputs.
struct EagerOutputs {
  struct Output {
    Tensor like;         ///< a placeholder; undefined for an output that is no tensor
    int64_t offset = 0;  ///< in bytes, from the first element of the tensor that it is a view of
    /// False if its sizes depend on the data. Only the order of its dims then counts.
    bool is_exact = false;
  };
  /// The outputs that lie in one storage.
  struct Group {
    std::vector<size_t> outputs{};
    std::optional<size_t> input{};  ///< if the storage is an input's
  };

  std::vector<Output> outputs;
  std::vector<Group> groups;
};

class SavedGraph {
 public:
  /// Who would see other strides or offsets than the export recorded.
  enum class Reader : std::uint8_t {
    None,
    Decomposition,  ///< a node that counts on the recorded ones, where the model does not
    Model
  };

  /// It keeps none of the graph's weights.
  SavedGraph(Graph graph, const Target& target);

  /// `is_exact` tells for each input whether the result may depend on it.
  EagerOutputs outputs_for(const Values& inputs, const std::vector<bool>& is_exact) const;
  /// Compares a run on `inputs` with one on `recorded`, whose tensors may be placeholders.
  Reader reader_of_difference(const Values& inputs, const Values& recorded) const;

 private:
  Graph graph_;
  const Target& target_;
};

/// A tensor without memory that starts `offset` elements into its storage.
Tensor placeholder_at(IntList sizes, IntList strides, int64_t offset, DType dtype);

}  // namespace opmux::program

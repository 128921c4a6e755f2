// How far two whole runs of a model are apart, node by node.
#pragma once

#include <map>
#include <opmux/program.hpp>
#include <string>
#include <vector>

namespace opmux::compare {

/// The largest difference, as a share of the largest finite magnitude in `reference`. It is
/// infinite where the shapes differ, or only one side has an infinity or NaN.
double drift_between(const Tensor& tested, const Tensor& reference);

struct NodeDrift {
  std::string node;
  std::string module;
  std::string op;
  double drift = 0;
  bool diverged = false;
};

/// Keeps a sample of each node's result in the tested run, and measures it against the same
/// elements of the reference run. Whole results would take far more memory than the model does.
class DriftTracker {
 public:
  void see_tested(const NodeRun& run, bool diverged);
  void see_reference(const NodeRun& run);

  /// The nodes that both runs had, in the tested run's order.
  std::vector<NodeDrift> measured() const;

 private:
  struct Kept {
    NodeDrift point;
    Ints sizes;
    Tensor sample;
    bool is_matched = false;
  };

  std::vector<Kept> kept_;
  /// By a node's name, which a fused node takes from the one whose results it gives.
  std::map<std::string, std::size_t> index_by_node_;
};

}  // namespace opmux::compare

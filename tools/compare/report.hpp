// What comparing a model found.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "conformance/report/report.hpp"
#include "drift.hpp"

namespace opmux::compare {

/// Each number counts kernel calls.
struct Counts {
  std::int64_t passed = 0;
  std::int64_t diverged = 0;
  /// The reference plugin made the call itself.
  std::int64_t self_compared = 0;
  std::int64_t not_judged = 0;
};

struct Kernel {
  std::string op;
  DType dtype = DType::Float32;
  std::string plugin;

  auto operator<=>(const Kernel&) const = default;
};

struct KernelResult {
  Counts counts;
  double worst_share = 0;
  std::string why_not_judged;  ///< for the first call that was not judged
  /// The precision profiles that its calls were judged by.
  std::vector<std::string> profiles;
};

struct Divergence {
  std::string node;
  std::string module;
  Kernel kernel;
  bool at_load = false;
  std::string call;
  std::string message;
  conformance::FailureKind kind = conformance::FailureKind::Wrong;
  // Empty if the case could not be saved.
  std::string file{};
  std::string saved_call{};
  std::string replay{};
  // These are set in a subgraph. Its case is narrowed to the fewest nodes that still show the
  // fault, and `node` is then the last of them.
  std::string subgraph{};
  std::vector<std::string> nodes{};
};

/// A node of the optimised graph that differs from the saved nodes that it replaced.
struct Miscompile {
  std::string node;  ///< or an output, an input or a buffer: "out0", "input x", "buffer cache"
  std::string module;
  std::string op;        ///< empty for an output, an input or a buffer
  std::string saved_op;  ///< of the last node that it replaced
  bool at_load = false;
  std::string message;
};

/// Each number counts nodes that compute and are in both graphs, outputs, inputs and buffers.
struct Rewrites {
  std::int64_t passed = 0;
  std::int64_t failed = 0;
  std::int64_t not_judged = 0;
  std::optional<Miscompile> first_miscompile{};
};

struct OutputDrift {
  std::string name;
  double drift = 0;
};

struct Report {
  std::string model;
  std::string reference;
  std::map<Kernel, KernelResult> kernels{};
  std::optional<Divergence> first_divergence{};
  /// The call in which the process ended or hung.
  std::optional<Divergence> crash{};
  Rewrites rewrites{};
  std::vector<NodeDrift> nodes{};
  std::vector<OutputDrift> outputs{};
  /// Reasons, other than those above, for which the comparison does not pass.
  std::vector<std::string> objections{};
  std::vector<std::string> warnings{};

  bool passes() const {
    return !first_divergence && !crash && !rewrites.first_miscompile && objections.empty();
  }
  Counts total() const;
};

std::string to_json(const Report& report);
/// One page that needs no other file.
std::string to_html(const Report& report);

}  // namespace opmux::compare

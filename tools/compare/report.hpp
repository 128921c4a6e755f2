// What comparing a model found.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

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
};

struct Divergence {
  std::string node;
  std::string module;
  Kernel kernel;
  bool at_load = false;
  std::string call;
  std::string message;
  // Empty if the case could not be saved.
  std::string file{};
  std::string saved_call{};
  std::string replay{};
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
  std::vector<NodeDrift> nodes{};
  std::vector<OutputDrift> outputs{};
  /// Reasons, other than a divergence, for which the comparison does not pass.
  std::vector<std::string> objections{};
  std::vector<std::string> warnings{};

  bool passes() const { return !first_divergence && objections.empty(); }
  Counts total() const;
};

std::string to_json(const Report& report);
/// One page that needs no other file.
std::string to_html(const Report& report);

}  // namespace opmux::compare

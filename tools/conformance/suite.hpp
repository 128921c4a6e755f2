// The conformance suite: every record's cases, through every generic test, on each plugin alone.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "case.hpp"

namespace opmux::conformance {

struct Counts {
  int64_t passed = 0;
  int64_t failed = 0;
  int64_t declined = 0;
  /// The reference in its own dtype, which can only agree with itself.
  int64_t self_compared = 0;
  /// Right, but core's work: the results were empty, or the definition rejected the call.
  int64_t answered_by_core = 0;
  /// Pairs of op and dtype, not cases.
  int64_t not_registered = 0;

  Counts& operator+=(const Counts& other);
};

struct Failure {
  std::string plugin;
  std::string op;
  DType dtype;
  std::string test;  ///< the generic test, and the call
  std::string message;
};

struct OpReport {
  std::string op;
  std::vector<Counts> counts;  ///< for each plugin
  std::vector<Failure> failures;
  /// One for each registered dtype in which a plugin declined every case.
  std::vector<std::string> objections;
};

class Suite {
 public:
  /// `options` say where the plugins are; routes and priorities are ignored. Each plugin gets a
  /// runtime of its own, so that nothing can fall back. Throws if one, or the reference, cannot
  /// load.
  Suite(const Options& options, const std::vector<std::string>& plugins, std::uint64_t seed = 0);

  const std::vector<std::string>& plugins() const { return names_; }
  const Runtime& reference() const { return reference_; }

  OpReport run(const OpInfo& op) const;

 private:
  Runtime reference_;
  std::vector<std::string> names_;
  std::vector<Runtime> runtimes_;
  std::uint64_t seed_;
};

/// A runtime with just this plugin. Throws if it is not loaded.
Runtime runtime_with_only(Options options, const std::string& plugin);

inline constexpr const char* kReference = "portable";

}  // namespace opmux::conformance

// What a run of the suite found.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "conformance/bounds/tally.hpp"
#include "conformance/cases/case.hpp"

namespace opmux::conformance {

enum class FailureKind : std::uint8_t { Wrong, Crash, Hang, AllDeclined };

std::string_view name_of(FailureKind kind);

/// One fault usually fails many checks, so a cell has only its first wrong result and first crash.
struct Failure {
  FailureKind kind = FailureKind::Wrong;
  std::string check;
  std::string call;  ///< the shrunk case, in words
  std::string message;
  std::string file{};    ///< the saved case; empty if there is none
  std::string replay{};  ///< the command that runs it
};

/// One plugin's results for one op in one routing dtype. A cell with no op holds a failure to load
/// or unload the plugin.
struct Cell {
  std::string plugin;
  std::string op;
  DType dtype = DType::Float32;
  Tally tally{};
  double seconds = 0;
  bool is_swept = false;  ///< every value of the dtype was tried
  std::string first_decline{};
  std::vector<Failure> failures{};
  std::optional<std::string> known_reason{};

  bool fails() const { return !failures.empty() && !known_reason; }
};

struct PluginResult {
  std::string name;
  std::string device;
  /// How many pairs of op and dtype the plugin lacks.
  int64_t not_registered = 0;
  /// The ops and dtypes that it has, and that this run was not asked for.
  std::vector<std::pair<std::string, DType>> left_out{};
};

struct Report {
  std::uint64_t seed = 0;
  std::string reference;
  std::vector<PluginResult> plugins;
  std::vector<Cell> cells;
  /// Reasons, other than failures, for which the run does not pass.
  std::vector<std::string> objections;
  std::vector<std::string> warnings;

  bool passes() const;
  /// Known failures are counted apart.
  Counts counts_of(const PluginResult& plugin) const;
  int64_t known_failures_of(const PluginResult& plugin) const;
};

/// The format of `--json`, without its version.
std::string to_json(const Report& report);
std::string to_junit(const Report& report);
/// One page that needs nothing else.
std::string to_html(const Report& report);

}  // namespace opmux::conformance

// What a run of the suite found.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "conformance/bounds/tally.hpp"
#include "conformance/cases/case.hpp"
#include "conformance/report/environment.hpp"
#include "conformance/runtimes/kernel_log.hpp"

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
  /// What the kernel was handed, after core's checks, casts and copies. Empty if that is not known.
  std::string arguments{};
  /// The op of `call`, if only a composite or another form of the kernel's op showed the fault.
  std::string via{};
  /// For a composite that fails although each of its kernels passes alone: those kernels.
  std::vector<OpInDType> suspects{};

  /// The check, the call, what the kernel got, and the message: a line for each that is known.
  std::vector<std::string> lines() const;
};

/// How far the cases went on which a kernel of the plugin was judged.
struct LargestCase {
  int64_t elements = 0;  ///< in all the inputs of the largest case
  std::string call{};    ///< that case
  int64_t longest_dim = 0;

  LargestCase& operator+=(const LargestCase& other);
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
  LargestCase largest{};
  int64_t model_calls = 0;  ///< with --model: how many distinct calls were the cases
  /// The other kernels that failed in its cases. Those checks are counted in their cells.
  std::set<OpInDType> charged_to{};
  /// The other way round: how many of its failed or crashed checks are of each other op's cases.
  std::map<OpInDType, int64_t> found_in{};

  OpInDType key() const { return {op, dtype}; }
  /// Names the ops of `found_in`. Empty if there are none.
  std::string describe_inheritors() const;
  bool fails() const { return !failures.empty() && !known_reason; }
};

struct PluginResult {
  std::string name;
  std::string device;
  /// How many pairs of op and dtype the plugin lacks.
  int64_t not_registered = 0;
  /// The ops and dtypes that it has, and that this run was not asked for.
  std::vector<std::pair<std::string, DType>> left_out{};
  std::string version{};
  std::string file{};
  bool is_deep = false;  ///< its kernels got the deep cases too
};

struct Report {
  std::uint64_t seed = 0;
  std::string reference;
  /// The profiles that were asked for, beyond those that kernels declare.
  Precision precision;
  std::vector<PluginResult> plugins;
  std::vector<Cell> cells;
  /// Reasons, other than failures, for which the run does not pass.
  std::vector<std::string> objections;
  std::vector<std::string> warnings;
  Environment environment = this_environment();
  int threads = 0;
  /// The options that chose the cases, as they would be typed. Empty for the whole suite.
  std::string selection;

  /// Pairs of a name and a value that say what was run, and where.
  std::vector<std::pair<std::string, std::string>> facts() const;
  /// What a reader must know so as not to take the passes for more than they are.
  std::vector<std::string> notes() const;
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

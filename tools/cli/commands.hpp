// The subcommands. Each returns the exit status, or throws an opmux::Error.
#pragma once

#include <cstdint>
#include <opmux/detail/tool_options.hpp>
#include <opmux/program.hpp>
#include <optional>
#include <string>
#include <vector>

namespace opmux::cli {

using detail::ToolOptions;

inline constexpr int kFine = 0;
inline constexpr int kFailed = 1;
inline constexpr int kWrongUsage = 2;

/// It is made only when a case fails, so a run in a read-only folder is no error.
inline constexpr const char* kDefaultCaseFolder = "opmux-failures";

/// What every subcommand takes.
struct Common {
  ToolOptions options;
  std::string device;  ///< empty if none was asked for
  bool json = false;

  /// Sets the options' config and its text, from the flag or else the environment.
  void read_config();
  /// Throws if no plugin provides the device.
  Runtime runtime() const;
  Device chosen_device() const { return device.empty() ? kCpu : parse_device(device); }
};

/// Parses the arguments, and runs the subcommand that they name.
int run_command_line(int argc, char** argv);

int list_plugins(const Common& common);

int list_ops(const Common& common, const std::vector<std::string>& globs);

struct ExplainRequest {
  std::string op;
  std::string dtype = "float32";
  std::string shape;
};
int explain(const Common& common, const ExplainRequest& request);

struct CallRequest {
  std::string op;
  std::vector<std::string> arguments;
  std::string output;
};
int call(const Common& common, const CallRequest& request);

/// A model, and the words that give its inputs.
struct ModelRequest {
  std::string file;
  std::vector<std::string> inputs;
  bool no_optimize = false;
  std::string program;  ///< which of an archive's programs; empty for the default

  ProgramOptions options_on(Device device) const {
    return {.device = device, .optimize = !no_optimize, .name = program};
  }
};

/// Takes no inputs, and describes every program unless one is named.
int inspect_model(const Common& common, const ModelRequest& request);

struct RunRequest {
  ModelRequest model;
  std::string output;
  bool profile = false;
  std::string trace;
};
int run_model(const Common& common, const RunRequest& request);

struct CompareRequest {
  ModelRequest model;
  std::string reference = "portable";
  Precision precision;
  double timeout = 60;
  std::string cases = kDefaultCaseFolder;
  std::string html;
};
int run_compare(const Common& common, const CompareRequest& given);

/// Which plugins and ops to test or time. Empty means all.
struct Selection {
  std::vector<std::string> plugins;
  std::vector<std::string> ops;
  std::vector<std::string> dtypes{};

  DTypeSet dtype_set(DTypeSet otherwise) const;
  std::vector<std::string> plugin_names(const Runtime& runtime) const;
  /// The same, but of all the plugins only those with kernels there.
  std::vector<std::string> plugins_on(const Runtime& runtime, Device device) const;
  std::vector<OpInfo> op_infos(const Runtime& runtime) const;
};

struct ConformRequest {
  Selection selection;
  ModelRequest model;  ///< with no file, the suite's own cases run
  std::string reference = "portable";
  Precision precision;
  bool exhaustive = false;
  bool quick = false;
  bool deep = false;
  bool no_deep = false;
  std::int64_t max_elements = INT64_MAX;
  std::uint64_t seed = 0;
  std::string shard = "1/1";
  int jobs = 0;
  std::optional<double> timeout;
  std::string known_failures;
  std::string cases = kDefaultCaseFolder;
  std::string junit;
  std::string html;
};
int conform(const Common& common, const ConformRequest& given);

struct ReplayRequest {
  std::string file;
  std::string plugin;
};
int replay(const Common& common, const ReplayRequest& request);

struct BenchRequest {
  Selection selection;
  std::vector<std::string> shapes;
  ModelRequest model;  ///< with no file, typical calls are timed
  std::string baseline;
};
int run_bench(const Common& common, const BenchRequest& request);

struct NewPluginRequest {
  std::string folder;
  std::string kind = "kernels";
};
int new_plugin(const Common& common, const NewPluginRequest& request);

struct TuneRequest {
  Selection selection;
  std::string output;
};
int tune(Common common, const TuneRequest& request);

}  // namespace opmux::cli

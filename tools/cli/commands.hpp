// The subcommands. Each returns the exit status, or throws an opmux::Error.
#pragma once

#include <cstdint>
#include <opmux/runtime.hpp>
#include <string>
#include <vector>

namespace opmux::cli {

inline constexpr int kFine = 0;
inline constexpr int kFailed = 1;
inline constexpr int kWrongUsage = 2;

/// What every subcommand takes.
struct Common {
  Options options;
  std::string device = "cpu";
  bool json = false;

  /// Throws if no plugin provides the device.
  Runtime runtime() const;
};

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

/// Which plugins and ops to test or time. Empty means all.
struct Selection {
  std::vector<std::string> plugins;
  std::vector<std::string> ops;

  std::vector<std::string> plugin_names(const Runtime& runtime) const;
  std::vector<OpInfo> op_infos(const Runtime& runtime) const;
};
int conform(const Common& common, const Selection& selection);

struct BenchRequest {
  Selection selection;
  std::string dtype = "float32";
};
int run_bench(const Common& common, const BenchRequest& request);

}  // namespace opmux::cli

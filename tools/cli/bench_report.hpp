// What opmux bench found, as tables and as JSON.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/baseline.hpp"
#include "bench/model_calls.hpp"

namespace opmux::cli {

struct BenchReport {
  struct Slowdown {
    std::size_t row;
    bench::Change change;
  };
  struct AgainstBaseline {
    std::size_t compared = 0;
    std::size_t not_timed = 0;  ///< of the baseline's times, those that this run has no row for
    std::vector<Slowdown> slower{};
  };

  int threads = 0;
  std::vector<PluginInfo> plugins{};  ///< in the order of each row's timings
  std::vector<bench::Row> rows{};
  std::vector<bench::KernelCost> kernels{};  ///< empty unless the rows are a model's
  std::optional<AgainstBaseline> baseline{};

  /// Whether no result was wrong, and none has become slower.
  bool passes() const;
};

void print_as_json(const BenchReport& report);
void print_as_text(const BenchReport& report);

}  // namespace opmux::cli

#include "conformance/report/report.hpp"

#include <algorithm>

namespace opmux::conformance {

std::string_view name_of(FailureKind kind) {
  constexpr std::array kNames{"wrong", "crash", "hang", "declined"};
  return kNames.at(static_cast<size_t>(kind));
}

bool Report::passes() const {
  return objections.empty() && std::ranges::none_of(cells, &Cell::fails);
}

Counts Report::counts_of(const PluginResult& plugin) const {
  Counts total;
  for (const Cell& cell : cells) {
    if (cell.plugin != plugin.name) continue;
    Counts counts = cell.tally.counts;
    if (cell.known_reason) counts.failed = counts.crashed = 0;
    total += counts;
  }
  return total;
}

int64_t Report::known_failures_of(const PluginResult& plugin) const {
  int64_t count = 0;
  for (const Cell& cell : cells) {
    if (cell.plugin == plugin.name && cell.known_reason)
      count += cell.tally.counts.failed + cell.tally.counts.crashed;
  }
  return count;
}

}  // namespace opmux::conformance

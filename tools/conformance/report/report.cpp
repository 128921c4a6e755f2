#include "conformance/report/report.hpp"

#include <algorithm>

#include "conformance/runtimes/backend.hpp"
#include "support/words.hpp"

namespace opmux::conformance {

std::string_view name_of(FailureKind kind) {
  constexpr std::array kNames{"wrong", "crash", "hang", "declined"};
  return kNames.at(static_cast<size_t>(kind));
}

std::vector<std::string> Failure::lines() const {
  std::vector<std::string> lines;
  if (!check.empty()) lines.push_back(text(check, call.empty() ? "" : ": ", via, call));
  if (!arguments.empty()) lines.push_back("the kernel got " + arguments);
  lines.push_back(message);
  std::vector<std::string> names(suspects.size());
  std::ranges::transform(suspects, names.begin(), &OpInDType::name);
  if (!names.empty()) lines.push_back("it ran these kernels, and none fails alone: " + join(names));
  return lines;
}

LargestCase& LargestCase::operator+=(const LargestCase& other) {
  if (other.elements > 0 && std::tie(other.elements, other.call) > std::tie(elements, call)) {
    elements = other.elements;
    call = other.call;
  }
  longest_dim = std::max(longest_dim, other.longest_dim);
  return *this;
}

std::string Cell::describe_inheritors() const {
  constexpr size_t kMostNamed = 6;
  std::vector<std::string> names;
  for (const auto& [other, checks] : found_in) {
    const std::string name = other.dtype == dtype ? other.op : other.name();
    if (other.op != op) names.push_back(name);
  }
  if (names.empty()) return {};
  const size_t unnamed = names.size() - std::min(names.size(), kMostNamed);
  names.resize(names.size() - unnamed);
  return text("inherited by ", join(names), unnamed > 0 ? text(" and ", unnamed, " more") : "");
}

std::vector<std::pair<std::string, std::string>> Report::facts() const {
  return {{"opmux", environment.opmux},
          {"abi", environment.abi},
          {"machine", environment.machine()},
          {"reference", reference},
          {"seed", text(seed)},
          {"threads", text(threads)},
          {"selection", selection.empty() ? "the whole suite" : selection}};
}

std::vector<std::string> Report::notes() const {
  std::vector<std::string> notes;
  for (const PluginResult& plugin : plugins) {
    for (const std::string& name : names_of(kEveryProfile)) {
      const Precision profile = profile_named(name);
      const auto count = std::ranges::count_if(cells, [&](const Cell& cell) {
        return cell.plugin == plugin.name && cell.tally.precision.contains(profile);
      });
      if (count > 0)
        notes.push_back(text(plugin.name, " was judged with the precision profile ", name, " in ",
                             count, " op/dtype"));
    }
    if (lower_case(plugin.name) != reference) continue;
    const Counts counts = counts_of(plugin);
    notes.push_back(text(
        plugin.name, " is the reference, so this run is no independent check of its values. Its ",
        counts.self_compared,
        " self-compared checks show only that it agrees with itself, whatever the layout. Its ",
        counts.passed, " passes ",
        plugin.name == kReference ? "compare it with its own code in float64, test" : "test",
        " a property of the result, or reject bad data."));
  }
  return notes;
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

#include "conformance/run/known_failures.hpp"

#include <algorithm>

#include "conformance/database/catalogue.hpp"
#include "support/text_file.hpp"
#include "support/toml_file.hpp"
#include "support/words.hpp"

namespace opmux::conformance {
namespace {

constexpr int64_t kFormatVersion = 1;

}  // namespace

KnownFailures::KnownFailures(const std::string& file, const OpMatcher& match) {
  const auto read_entry = [&](const TomlEntry& table) {
    Entry entry;
    entry.where = table.where();
    for (const TomlEntry& field : table.entries("[[failure]]")) {
      if (field.key() == "plugin") {
        entry.plugin = lower_case(trim(field.string()));
      } else if (field.key() == "op") {
        for (const TomlEntry& glob : field.items()) {
          for (const std::string& op : glob.named(match)) entry.ops.insert(op);
        }
      } else if (field.key() == "dtype") {
        entry.dtypes = field.dtypes(parse_dtype);
      } else if (field.key() == "reason") {
        entry.reason = trim(field.string());
      } else {
        field.reject_key({"plugin", "op", "dtype", "reason"});
      }
    }
    if (entry.ops.empty()) table.reject(" lacks 'op'");
    if (entry.reason.empty()) table.reject(" lacks 'reason', which says why it may fail");
    return entry;
  };
  for (const TomlEntry& top :
       TomlEntry::parse(read_text_file(file, "the known failures"), file, kFormatVersion)) {
    if (top.key() != "failure") top.reject_key({"version", "failure"});
    for (const TomlEntry& table : top.items()) entries_.push_back(read_entry(table));
  }
}

bool KnownFailures::Entry::is_about(const std::string& name) const {
  return plugin.empty() || plugin == lower_case(name);
}

/// A kernel's fault also fails its Scalar forms, and the composites that are made of it.
bool KnownFailures::Entry::covers(const std::string& owner, const OpInDType& tested) const {
  if (tested.op.empty() || !is_about(owner) || !dtypes.contains(tested.dtype)) return false;
  if (tested.op == kSubgraphs) return ops.contains(kSubgraphs);
  const OpInfo& op = op_named(tested.op);
  const auto is_named = [&](const std::string& name) {
    return ops.contains(name) || ops.contains(op_named(name).registered_as);
  };
  return is_named(op.name) || std::ranges::any_of(op.main_parts, is_named);
}

/// An entry may name the kernel that a failure is charged to, or the op whose cases show it.
std::optional<std::string> KnownFailures::reason_for(const Cell& cell) const {
  const auto entry_for = [&](const OpInDType& tested) {
    return std::ranges::find_if(
        entries_, [&](const Entry& entry) { return entry.covers(cell.plugin, tested); });
  };
  auto entry = entry_for(cell.key());
  if (entry != entries_.end()) return entry->reason;
  int64_t unknown = cell.tally.counts.failed + cell.tally.counts.crashed;
  for (const auto& [tested, checks] : cell.found_in) {
    entry = entry_for(tested);
    if (entry == entries_.end()) return std::nullopt;
    unknown -= checks;
  }
  const bool has_own_failure =
      unknown > 0 ||
      std::ranges::count(cell.failures, FailureKind::AllDeclined, &Failure::kind) > 0;
  return entry == entries_.end() || has_own_failure ? std::nullopt : std::optional(entry->reason);
}

void KnownFailures::apply(Report& report) const {
  for (Cell& cell : report.cells) {
    if (!cell.failures.empty()) cell.known_reason = reason_for(cell);
  }
  for (const Entry& entry : entries_) {
    if (std::ranges::none_of(report.plugins, [&](const PluginResult& plugin) {
          return entry.is_about(plugin.name);
        }))
      report.warnings.push_back(text(entry.where, ": this known failure is of '", entry.plugin,
                                     "', which was not tested"));
    bool ran = false;
    bool still_fails = false;
    for (const Cell& cell : report.cells) {
      if (!entry.covers(cell.plugin, cell.key())) continue;
      ran = ran || entry.ops.contains(cell.op);
      still_fails = still_fails || !cell.failures.empty() || !cell.charged_to.empty();
    }
    // What failed may be in a part that this run left out.
    const auto is_partly_run = [&](const PluginResult& plugin) {
      return entry.is_about(plugin.name) &&
             std::ranges::any_of(plugin.left_out, [&](const auto& left) {
               return entry.ops.contains(left.first) && entry.dtypes.contains(left.second);
             });
    };
    if (ran && !still_fails && std::ranges::none_of(report.plugins, is_partly_run))
      report.objections.push_back(
          text(entry.where, ": this known failure now passes, so remove it (", entry.reason, ")"));
  }
}

}  // namespace opmux::conformance

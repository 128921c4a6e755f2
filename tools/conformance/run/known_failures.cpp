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
bool KnownFailures::Entry::covers(const Cell& cell) const {
  if (cell.op.empty() || !is_about(cell.plugin) || !dtypes.contains(cell.dtype)) return false;
  const OpInfo& op = op_named(cell.op);
  const auto is_named = [&](const std::string& name) {
    return ops.contains(name) || ops.contains(op_named(name).registered_as);
  };
  return is_named(op.name) || std::ranges::any_of(op.main_parts, is_named);
}

void KnownFailures::apply(Report& report) const {
  for (const Entry& entry : entries_) {
    if (std::ranges::none_of(report.plugins, [&](const PluginResult& plugin) {
          return entry.is_about(plugin.name);
        }))
      report.warnings.push_back(text(entry.where, ": this known failure is of '", entry.plugin,
                                     "', which was not tested"));
    bool ran = false;
    bool still_fails = false;
    for (Cell& cell : report.cells) {
      if (!entry.covers(cell)) continue;
      ran = ran || entry.ops.contains(cell.op);
      still_fails = still_fails || !cell.failures.empty();
      if (!cell.failures.empty() && !cell.known_reason) cell.known_reason = entry.reason;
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

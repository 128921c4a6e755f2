// opmux ops
#include <algorithm>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "output.hpp"

namespace opmux::cli {
namespace {

Json dtype_names(DTypeSet dtypes) {
  Json names = Json::array();
  for (const DType dtype : kDTypes) {
    if (dtypes.contains(dtype)) names.push_back(name_of(dtype));
  }
  return names;
}

/// Whole groups are named as one, to keep the table narrow.
std::string short_list(DTypeSet dtypes) {
  std::string list;
  const auto take = [&](DTypeSet group, std::string_view name) {
    if ((dtypes & group) != group) return;
    list += text(list.empty() ? "" : ",", name);
    dtypes = dtypes - group;
  };
  take(kAllTypes, "all");
  take(kBool, "bool");
  take(kIntegers, "integers");
  take(kFloats, "floats");
  take(kComplexes, "complex");
  take(kFloat8s, "float8");
  for (const DType dtype : kDTypes) take(dtype, name_of(dtype));
  return list.empty() ? "-" : list;
}

/// Such as "floats (float32: tf32+ftz)".
std::string short_support(const OpInfo::Support& support) {
  std::string shown = short_list(support.dtypes);
  for (const auto& [dtypes, precision] : support.relaxed) {
    shown += text(" (", dtypes == support.dtypes ? "" : short_list(dtypes) + ": ",
                  join(names_of(precision), "+"), ")");
  }
  return shown;
}

/// By plugin and dtype, the profiles of the kernels that declare any.
Json declared_profiles(const OpInfo& op) {
  Json declared = Json::object();
  for (const OpInfo::Support& support : op.plugins) {
    for (const auto& [dtypes, precision] : support.relaxed) {
      for (const Json& dtype : dtype_names(dtypes))
        declared[support.plugin][dtype.get<std::string>()] = names_of(precision);
    }
  }
  return declared;
}

std::vector<OpInfo::Form> forms_of(const OpInfo& op) {
  std::vector<OpInfo::Form> forms{{op.name, op.schema}};
  if (op.out_form) forms.push_back(*op.out_form);
  if (op.in_place_form) forms.push_back(*op.in_place_form);
  return forms;
}

void print_ops_as_json(const std::vector<OpInfo>& ops) {
  Json rows = Json::array();
  for (const OpInfo& op : ops) {
    Json plugins = Json::object();
    for (const OpInfo::Support& support : op.plugins)
      plugins[support.plugin] = dtype_names(support.dtypes);
    for (const auto& [name, schema] : forms_of(op)) {
      rows.push_back(
          {{"name", name},
           {"schema", schema},
           {"kind", name_of(op.kind)},
           {"plugins", plugins},
           {"precision", declared_profiles(op)},
           {"registered_as", op.registered_as},
           {"main_parts", op.main_parts},
           {"contract", {{"given", op.contract.given}, {"must_check", op.contract.must_check}}}});
    }
  }
  print_json({{"ops", rows}});
}

void print_ops_as_table(const std::vector<OpInfo>& ops, const std::vector<std::string>& plugins) {
  std::vector<std::vector<std::string>> rows{{"op", "kind"}};
  rows[0].insert(rows[0].end(), plugins.begin(), plugins.end());
  rows[0].emplace_back("other forms");
  for (const OpInfo& op : ops) {
    std::vector<std::string>& row = rows.emplace_back(std::vector{op.name, text(name_of(op.kind))});
    for (const std::string& plugin : plugins) {
      const auto support = std::ranges::find(op.plugins, plugin, &OpInfo::Support::plugin);
      row.push_back(support == op.plugins.end() ? "-" : short_support(*support));
    }
    std::string& others = row.emplace_back();
    for (const OpInfo::Form& form : forms_of(op)) {
      if (form.name != op.name) others += form.name + " ";
    }
  }
  print_table(rows);
}

/// What the author of a kernel needs to know.
void print_contract(const OpInfo& op) {
  print_line("");
  print_line(op.schema);
  if (op.registered_as != op.name)
    return print_line("  The kernel for " + op.registered_as + " serves it.");
  if (!op.main_parts.empty()) print_paragraph("Main parts: " + join(op.main_parts) + ".");
  if (op.contract.given.empty()) return;
  print_paragraph("A kernel is given: " + op.contract.given);
  print_paragraph("It must check: " +
                  (op.contract.must_check.empty() ? "Nothing." : op.contract.must_check));
}

}  // namespace

int list_ops(const Common& common, const std::vector<std::string>& globs) {
  const Runtime runtime = common.runtime();
  const Selection selection{{}, globs};
  const std::vector<OpInfo> ops = selection.op_infos(runtime);
  common.json ? print_ops_as_json(ops) : print_ops_as_table(ops, selection.plugin_names(runtime));
  if (!common.json && !globs.empty()) std::ranges::for_each(ops, print_contract);
  return kFine;
}

}  // namespace opmux::cli

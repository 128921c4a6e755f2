#include "schema/op_table.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/common.hpp"
#include "base/names.hpp"

namespace opmux {
namespace {

constexpr std::string_view kDefaultOverload = ".default";

std::array<std::pair<std::string_view, Form>, 3> forms_of(const OpDef& op) {
  return {
      {{op.name(), Form::Functional}, {op.out_name, Form::Out}, {op.in_place_name, Form::InPlace}}};
}

std::vector<std::string> usual_out_arguments(const Schema& schema) {
  if (schema.returns.size() == 1) return {"out"};
  std::vector<std::string> names;
  names.reserve(schema.returns.size());
  for (const Parameter& result : schema.returns) {
    names.push_back(result.name.empty() ? text("out", names.size()) : result.name);
  }
  return names;
}

void collect_main_parts(const OpTable& table, const OpDef& op, std::vector<const OpDef*>& parts) {
  for (const std::string& name : op.main_part_names) {
    const OpForm* part = table.find(name);
    require(part != nullptr, op.name(), " has the unknown main part ", name);
    if (std::ranges::count(parts, part->op) > 0) continue;
    parts.push_back(part->op);
    collect_main_parts(table, *part->op, parts);
  }
}

}  // namespace

OpDef& OpDef::out(std::string_view overload, std::vector<std::string> arguments) {
  out_name = text(stem_of(name()), ".", overload);
  if (!arguments.empty()) out_arguments = std::move(arguments);
  return *this;
}

OpDef& OpDef::unnamed_out() {
  out_name.clear();
  return *this;
}

OpDef& OpDef::in_place(std::string_view form_name) {
  in_place_name =
      form_name.empty() ? std::string(name()).insert(stem_of(name()).size(), "_") : form_name;
  return *this;
}

OpDef& OpDef::elementwise() {
  is_elementwise = true;
  return *this;
}

OpDef& OpDef::to_float() {
  promotes_to_float = true;
  return *this;
}

OpDef& OpDef::across_devices() {
  copies_across_devices = true;
  return *this;
}

OpDef& OpDef::random() {
  is_random = true;
  return *this;
}

OpDef& OpDef::checked_by(Rule check, DTypeSet routing_dtypes) {
  rule = check;
  dtypes = routing_dtypes;
  return *this;
}

OpDef& OpDef::contract(const Contract& for_kernels) {
  kernel_contract = for_kernels;
  return *this;
}

DType OpDef::dtype_of(const OpDef& part, DType dtype) const {
  const bool widens =
      has_float_parts && item_size(dtype) == 1 && part.dtypes.contains(DType::Float32);
  return widens ? DType::Float32 : dtype;
}

OpDef& OpDef::float_parts() {
  has_float_parts = true;
  return *this;
}

OpDef& OpDef::parts_only() {
  may_run_whole = false;
  return *this;
}

OpDef& OpDef::aliases_inputs() {
  may_alias_inputs = true;
  return *this;
}

OpDef& OpDef::simplified_by(Body simplify) {
  body = simplify;
  return *this;
}

const OpTable& OpTable::builtin() {
  // Never destroyed, so that a static Runtime or a running thread can outlive main.
  static const OpTable* const kTable = [] {
    auto* table = new OpTable;
    define_all(*table);
    table->finish();
    return table;
  }();
  return *kTable;
}

OpTable::OpTable(const OpTable* base) : base_(base) {
  if (base != nullptr) all_ = base->all_;
}

OpDef& OpTable::add(std::string_view schema, OpKind kind) {
  OpDef& op = ops_.emplace_back();
  op.schema = parse_schema(schema);
  op.kind = kind;
  op.index = all_.size();
  all_.push_back(&op);
  require(op.schema.parameters.size() <= kMaxArguments, op.name(), " has too many arguments");
  std::uint32_t bit = 1;
  for (const Parameter& parameter : op.schema.parameters) {
    if (parameter.holds_tensors()) op.tensor_mask |= bit;
    if (parameter.holds_tensors() && !parameter.optional) op.required_mask |= bit;
    if (parameter.mutated) op.mutated_mask |= bit;
    if (parameter.type == ArgType::Device)
      op.device_index = static_cast<int>(op.schema.index_of(parameter.name));
    bit <<= 1U;
  }
  const auto is_fresh_tensor = [](const Parameter& result) {
    return result.holds_tensors() && result.declaration.find('(') == std::string::npos;
  };
  const auto& returns = op.schema.returns;
  if (kind != OpKind::View && !returns.empty() && std::ranges::all_of(returns, is_fresh_tensor)) {
    const std::string_view overload = overload_of(op.name());
    op.out(overload.empty() ? "out" : text(overload, "_out"), usual_out_arguments(op.schema));
  }
  return op;
}

OpDef& OpTable::kernel(std::string_view schema, DTypeSet dtypes, Rule rule) {
  return add(schema, OpKind::Kernel).checked_by(rule, dtypes);
}

OpDef& OpTable::scalar_form(std::string_view schema, std::string_view kernel_op) {
  const auto found = std::ranges::find(ops_, kernel_op, &OpDef::name);
  require(found != ops_.end(), "define ", kernel_op, " before its Scalar form");
  const OpDef& served_by = *found;
  OpDef& op = kernel(schema, served_by.dtypes, served_by.rule);
  require(op.schema.parameters.size() == served_by.schema.parameters.size(), op.name(), " and ",
          kernel_op, " differ in their number of arguments");
  op.kernel_op = &served_by;
  op.tensor_mask = served_by.tensor_mask;
  op.is_elementwise = served_by.is_elementwise;
  op.promotes_to_float = served_by.promotes_to_float;
  return op;
}

OpDef& OpTable::view(std::string_view schema, Body body) {
  OpDef& op = add(schema, OpKind::View);
  op.dtypes = kEveryDType;
  op.body = body;
  return op;
}

OpDef& OpTable::composite(std::string_view schema, std::vector<std::string> main_parts, Body body) {
  OpDef& op = add(schema, OpKind::Composite);
  op.main_part_names = std::move(main_parts);
  op.body = body;
  return op;
}

void OpTable::finish() {
  for (size_t i = finished_; i < ops_.size(); ++i) {
    for (const auto& [name, form] : forms_of(ops_[i])) {
      require(name.empty() || forms_.emplace(name, OpForm{&ops_[i], form}).second, name,
              " is defined twice");
    }
  }
  for (; finished_ < ops_.size(); ++finished_)
    collect_main_parts(*this, ops_[finished_], ops_[finished_].main_parts);
}

void OpTable::truncate(size_t count) {
  std::erase_if(forms_, [&](const auto& entry) { return entry.second.op->index >= count; });
  all_.resize(count);
  finished_ = count - base_->all_.size();
  while (ops_.size() > finished_) ops_.pop_back();
}

const OpForm* OpTable::find(std::string_view name) const {
  if (const OpForm* inherited = base_ == nullptr ? nullptr : base_->find(name)) return inherited;
  const auto found = forms_.find(name);
  return found == forms_.end() ? nullptr : &found->second;
}

std::vector<std::string> OpTable::namespaces() const {
  std::vector<std::string> spaces{"aten::", "opmux::", "quantized_decomposed::", "torchao::"};
  for (size_t i = 0; base_ != nullptr && i < ops_.size(); ++i)
    spaces.push_back(ops_[i].name().substr(0, ops_[i].name().find("::") + 2));
  return spaces;
}

/// Turns "torch.ops.aten.add.Tensor" into "aten::add.Tensor". A missing namespace stays missing.
std::string OpTable::with_colons(std::string_view typed) const {
  typed = trim(typed);
  if (typed.starts_with("torch.ops.")) typed.remove_prefix(std::string_view("torch.ops.").size());
  std::string name(typed);
  const size_t dot = name.find('.');
  if (dot != std::string::npos && std::ranges::count(namespaces(), name.substr(0, dot) + "::") > 0)
    name.replace(dot, 1, "::");
  return name;
}

std::vector<OpForm> OpTable::resolve(std::string_view typed) const {
  std::string name = with_colons(typed);
  const bool any_overload = overload_of(name).empty();
  if (name.ends_with(kDefaultOverload)) name.resize(name.size() - kDefaultOverload.size());
  std::vector<std::string> spaces = namespaces();
  spaces.insert(spaces.begin(), "");
  for (const std::string& space : spaces) {
    const std::string full = text(space, name);
    std::vector<OpForm> found;
    if (const OpForm* exact = find(full)) found.push_back(*exact);
    for (size_t i = 0; any_overload && i < all_.size(); ++i) {
      for (const auto& [other, form] : forms_of(*all_[i])) {
        if (form == Form::Out || other == full || stem_of(other) != full || other.empty()) continue;
        found.push_back({all_[i], form});
      }
    }
    if (!found.empty()) return found;
  }
  raise(ErrorKind::Usage, "unknown op '", typed, "'", suggest(name));
}

std::vector<const OpDef*> OpTable::match(std::string_view glob) const {
  std::string pattern = with_colons(glob);
  if (pattern.find("::") == std::string::npos) pattern.insert(0, "*::");
  const auto matches = [&](const std::string& name) {
    return fnmatch(pattern.c_str(), name.c_str(), FNM_CASEFOLD) == 0;
  };
  const auto matches_form = [&](const auto& form) {
    const std::string name(form.first);
    if (name.empty()) return false;
    if (overload_of(name).empty()) return matches(name) || matches(text(name, kDefaultOverload));
    return matches(name) || matches(std::string(stem_of(name)));
  };
  std::vector<const OpDef*> found;
  if (pattern.find('\0') != std::string::npos) return found;
  for (const OpDef* op : all_) {
    if (std::ranges::any_of(forms_of(*op), matches_form)) found.push_back(op);
  }
  return found;
}

std::string OpTable::suggest(std::string_view name) const {
  std::vector<std::string> known;
  known.reserve(all_.size());
  for (const OpDef* op : all_) known.push_back(op->name());
  return suggestion(with_colons(name), known);
}

}  // namespace opmux

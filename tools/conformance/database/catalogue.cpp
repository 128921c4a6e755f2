#include "conformance/database/catalogue.hpp"

#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "conformance/database/own_test_info.hpp"

namespace opmux::conformance {
namespace {

using Json = nlohmann::json;

/// Nothing is ever removed, so references stay valid.
struct Catalogue {
  std::mutex mutex;
  std::map<std::string, OpInfo, std::less<>> ops;
  std::map<std::string, OpTestInfo> own_test_infos;

  Catalogue() {
    for (const OpInfo& op : builtin_ops()) ops.emplace(op.name, op);
  }
};

Catalogue& catalogue() {
  static Catalogue known;
  return known;
}

}  // namespace

std::string with_namespace(const std::string& name) {
  return name.find("::") == std::string::npos ? "aten::" + name : name;
}

const OpInfo& op_named(std::string_view name) {
  const std::scoped_lock held(catalogue().mutex);
  const auto found = catalogue().ops.find(name);
  if (found == catalogue().ops.end())
    throw Error(ErrorKind::Usage, text("unknown op '", name, "'"));
  return found->second;
}

const OpTestInfo& test_info_of(const OpInfo& op) {
  if (!op.own) return OpDatabase::builtin().at(op.name);
  const std::scoped_lock held(catalogue().mutex);
  std::map<std::string, OpTestInfo>& test_infos = catalogue().own_test_infos;
  if (!test_infos.contains(op.name)) test_infos.emplace(op.name, own_test_info(op));
  return test_infos.at(op.name);
}

void learn_op(const OpInfo& op) {
  const std::scoped_lock held(catalogue().mutex);
  catalogue().ops.emplace(op.name, op);
}

void learn_own_ops(const Runtime& runtime) {
  for (const OpInfo& op : runtime.ops()) {
    if (op.own) learn_op(op);
  }
}

std::string why_untestable(const OpInfo& op) {
  if (op.own && !op.own->has_reference) return "it has no reference";
  return op.own && op.own->cases.empty() ? "it has no cases" : "";
}

std::string encode_op(const OpInfo& op) {
  Json arguments = Json::array();
  for (const OpInfo::Argument& one : op.arguments)
    arguments.push_back(Json::array({one.name, one.type, one.default_value, one.keyword_only}));
  const OpInfo::Own own = op.own.value_or(OpInfo::Own());
  return Json::array({op.name, op.schema, arguments, op.returns, op.outputs, op.dtypes.bits,
                      own.has_reference, own.ulps, own.ulps_of_largest, own.cases})
      .dump(-1, ' ', false, Json::error_handler_t::replace);
}

OpInfo decode_op(const std::string& encoded) {
  const Json fields = Json::parse(encoded);
  OpInfo op;
  op.registered_as = fields.at(0).get_to(op.name);
  fields.at(1).get_to(op.schema);
  for (const Json& one : fields.at(2)) op.arguments.push_back({one[0], one[1], one[2], one[3]});
  fields.at(3).get_to(op.returns);
  fields.at(4).get_to(op.outputs);
  fields.at(5).get_to(op.dtypes.bits);
  op.own = OpInfo::Own{fields.at(6), fields.at(7), fields.at(8), fields.at(9)};
  return op;
}

}  // namespace opmux::conformance

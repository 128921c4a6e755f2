#include "conformance/cases/saved_case.hpp"

#include "conformance/cases/saved_values.hpp"
#include "conformance/database/catalogue.hpp"

namespace opmux::conformance {
namespace {

using Json = StrictOrderedJson;
using arrays::NamedArray;

constexpr int kFormatVersion = 1;
constexpr const char* kHeader = "case";

SavedCase decode(const std::vector<NamedArray>& arrays) try {
  const Json header = header_of(arrays, kHeader, kFormatVersion);
  const auto string = [&](const char* key) { return header.at(key).get<std::string>(); };
  SavedCase saved{string("op"),
                  parse_dtype(string("dtype")),
                  string("check"),
                  {},
                  string("plugin"),
                  string("device"),
                  string("reference"),
                  header.at("seed").get<std::uint64_t>(),
                  header.at("threads").get<int>(),
                  string("message")};
  for (const Json& entry : header.at("args"))
    saved.call.args.push_back(decode_value(entry, arrays));
  for (const auto& [name, entry] : header.at("kwargs").items())
    saved.call.keywords.emplace_back(name, decode_value(entry, arrays));
  saved.call.takes_any_layout = header.at("any_layout").get<bool>();
  saved.call.sums_exactly = header.at("sums_exactly").get<bool>();
  for (const Json& name : header.value("precision", Json::array()))
    saved.precision = saved.precision | profile_named(name.get<std::string>());
  return saved;
} catch (const Json::exception& error) {
  sdk::fail("its description is damaged: ", error.what());
}

}  // namespace

std::string encode_case(const SavedCase& saved) {
  const OpInfo& op = op_named(saved.op);
  std::vector<NamedArray> arrays;
  Json args = Json::array();
  for (const Value& value : saved.call.args) {
    const size_t arg_index = args.size();
    args.push_back(encode_value(
        value,
        arg_index < op.arguments.size() ? op.arguments[arg_index].name : text("arg", arg_index),
        arrays));
  }
  Json keywords = Json::object();
  for (const auto& [name, value] : saved.call.keywords)
    keywords[name] = encode_value(value, name, arrays);
  const Json header{{"version", kFormatVersion},
                    {"op", saved.op},
                    {"dtype", name_of(saved.dtype)},
                    {"check", saved.check},
                    {"args", args},
                    {"kwargs", keywords},
                    {"any_layout", saved.call.takes_any_layout},
                    {"sums_exactly", saved.call.sums_exactly},
                    {"plugin", saved.plugin},
                    {"device", saved.device},
                    {"reference", saved.reference},
                    {"precision", names_of(saved.precision)},
                    {"seed", saved.seed},
                    {"threads", saved.threads},
                    {"message", saved.message}};
  return encode_file(header, kHeader, std::move(arrays));
}

SavedCase decode_case(const std::string& bytes) { return decode(arrays::decode_npz(bytes)); }

SavedCase read_case(const std::string& file) {
  const std::vector<NamedArray> arrays = arrays::read_arrays(file);
  try {
    return decode(arrays);
  } catch (const std::exception& reason) {
    throw Error(ErrorKind::File, text("cannot read ", file, ": ", reason.what()));
  }
}

}  // namespace opmux::conformance

#include "messages.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace opmux::compare {
namespace {

using conformance::Case;
using Json = nlohmann::json;

/// Below the channel's limit for one part.
constexpr std::size_t kPartBytes = std::size_t{1} << 28U;

template <class T>
Json from_optional(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <class T>
std::optional<T> to_optional(const Json& json) {
  return json.is_null() ? std::nullopt : std::optional(json.get<T>());
}

std::size_t bytes_of(const Tensor& tensor) {
  return static_cast<std::size_t>(conformance::extent_of(tensor.sizes(), tensor.strides()) *
                                  item_size(tensor.dtype()));
}

/// An input is None, a number, or a tensor, whose strides are kept.
Json from_input(const Value& value) {
  if (value.is_none()) return {};
  const Tensor tensor = conformance::flatten({value}).at(0);
  const auto* data = static_cast<const std::uint8_t*>(tensor.data());
  return {{"is_number", value.get_if<Scalar>() != nullptr},
          {"dtype", tensor.dtype()},
          {"sizes", Ints(tensor.sizes().begin(), tensor.sizes().end())},
          {"strides", Ints(tensor.strides().begin(), tensor.strides().end())},
          {"bytes", Json::binary(std::vector(data, data + bytes_of(tensor)))}};
}

Value to_input(const Json& json) {
  if (json.is_null()) return {};
  const Tensor tensor = Tensor::empty_strided(
      json["sizes"].get<Ints>(), json["strides"].get<Ints>(), json["dtype"].get<DType>());
  std::ranges::copy(json["bytes"].get_binary(), static_cast<std::uint8_t*>(tensor.data()));
  return json["is_number"].get<bool>() ? Value(tensor.at(0)) : Value(tensor);
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Counts, passed, diverged, self_compared, not_judged)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Kernel, op, dtype, plugin)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelResult, counts, worst_share, why_not_judged, profiles)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Divergence, node, module, kernel, at_load, call, message, kind,
                                   file, saved_call, replay, subgraph, nodes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Miscompile, node, module, op, saved_op, at_load, message)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeDrift, node, module, op, drift, diverged)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutputDrift, name, drift)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Offer, number, place)

namespace {

Json write(const Offer& offer) { return offer; }

void read(const Json& json, Offer& offer) { json.get_to(offer); }

Json write(const Request& request) {
  return {{"setup",
           conformance::encode_setup(
               {request.options, "", request.device, request.reference, request.precision}, {})},
          {"model", request.model},
          {"program", request.program},
          {"optimize", request.optimize},
          {"case_folder", request.case_folder},
          {"timeout", request.timeout},
          {"crash", from_optional(request.crash)}};
}

void read(const Json& json, Request& request) {
  std::vector<std::string> crashed_files;
  const conformance::Setup setup = conformance::decode_setup(json["setup"], crashed_files);
  request.options = setup.options;
  request.device = setup.device;
  request.reference = setup.reference;
  request.precision = setup.precision;
  json["model"].get_to(request.model);
  json["program"].get_to(request.program);
  json["optimize"].get_to(request.optimize);
  json["case_folder"].get_to(request.case_folder);
  json["timeout"].get_to(request.timeout);
  request.crash = to_optional<Offer>(json["crash"]);
}

Json write(const Report& report) {
  const Rewrites& rewrites = report.rewrites;
  return {{"reference", report.reference},
          {"kernels", report.kernels},
          {"first_divergence", from_optional(report.first_divergence)},
          {"crash", from_optional(report.crash)},
          {"rewrites", Json::array({rewrites.passed, rewrites.failed, rewrites.not_judged,
                                    from_optional(rewrites.first_miscompile)})},
          {"nodes", report.nodes},
          {"outputs", report.outputs},
          {"objections", report.objections},
          {"warnings", report.warnings}};
}

void read(const Json& json, Report& report) {
  json["reference"].get_to(report.reference);
  json["kernels"].get_to(report.kernels);
  report.first_divergence = to_optional<Divergence>(json["first_divergence"]);
  report.crash = to_optional<Divergence>(json["crash"]);
  const Json& rewrites = json["rewrites"];
  report.rewrites = {rewrites[0], rewrites[1], rewrites[2], to_optional<Miscompile>(rewrites[3])};
  json["nodes"].get_to(report.nodes);
  json["outputs"].get_to(report.outputs);
  json["objections"].get_to(report.objections);
  json["warnings"].get_to(report.warnings);
}

/// Pairs of a name, which is empty for a positional input, and a value.
Json write(const Case& inputs) {
  Json pairs = Json::array();
  for (const Value& value : inputs.args) pairs.push_back(Json::array({"", from_input(value)}));
  for (const auto& [name, value] : inputs.keywords)
    pairs.push_back(Json::array({name, from_input(value)}));
  return pairs;
}

void read(const Json& json, Case& inputs) {
  for (const Json& pair : json) {
    if (const auto name = pair[0].get<std::string>(); name.empty()) {
      inputs.args.push_back(to_input(pair[1]));
    } else {
      inputs.keywords.emplace_back(name, to_input(pair[1]));
    }
  }
}

}  // namespace

// Unlike JSON's text, MessagePack holds infinities, bytes, and names that are not UTF-8.
template <class T>
Message encode(Message head, const T& value) {
  std::string bytes;
  Json::to_msgpack(write(value), bytes);
  for (std::size_t start = 0; start < bytes.size(); start += kPartBytes)
    head.push_back(bytes.substr(start, kPartBytes));
  return head;
}

template <class T>
T decode(const Message& message) {
  std::string bytes;
  for (std::size_t i = 1; i < message.size(); ++i) bytes += message[i];
  T value;
  read(Json::from_msgpack(bytes), value);
  return value;
}

template Message encode(Message, const Request&);
template Message encode(Message, const Offer&);
template Message encode(Message, const Report&);
template Message encode(Message, const Case&);
template Request decode(const Message&);
template Offer decode(const Message&);
template Report decode(const Message&);
template Case decode(const Message&);

}  // namespace opmux::compare

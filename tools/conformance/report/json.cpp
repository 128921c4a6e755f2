// The report as JSON, and as the page that shows that JSON.
#include <nlohmann/json.hpp>

#include "conformance/report/fill_page.hpp"
#include "conformance/report/report.hpp"
#include "page.hpp"

namespace opmux::conformance {
namespace {

using Json = nlohmann::ordered_json;

Json text_or_null(const std::string& given) { return given.empty() ? Json() : Json(given); }

Json counts_json(const Counts& counts) {
  return {{"passed", counts.passed},
          {"failed", counts.failed},
          {"crashed", counts.crashed},
          {"declined", counts.declined},
          {"self_compared", counts.self_compared},
          {"answered_by_core", counts.answered_by_core},
          {"not_run", counts.not_run}};
}

Json cell_key(const Cell& cell) {
  return {{"plugin", cell.plugin},
          {"op", text_or_null(cell.op)},
          {"dtype", cell.op.empty() ? Json() : Json(name_of(cell.dtype))}};
}

Json op_json(const OpInDType& key) { return {{"op", key.op}, {"dtype", name_of(key.dtype)}}; }

Json cell_json(const Cell& cell) {
  Json json = cell_key(cell);
  json.update(counts_json(cell.tally.counts));
  if (!cell.first_decline.empty()) json["first_decline"] = cell.first_decline;
  for (const OpInDType& kernel : cell.charged_to) json["charged_to"].push_back(op_json(kernel));
  if (cell.model_calls > 0) json["model_calls"] = cell.model_calls;
  if (const LargestCase& largest = cell.largest; largest.elements > 0)
    json["largest"] = {{"call", largest.call},
                       {"elements", largest.elements},
                       {"longest_dim", largest.longest_dim}};
  if (!cell.tally.precision.is_strict()) json["precision"] = names_of(cell.tally.precision);
  if (cell.is_swept) json["exhaustive"] = true;
  const ErrorSpread& errors = cell.tally.errors;
  if (!errors.empty())
    json.update({{"worst_ulp", errors.worst_ulps},
                 {"worst_share_of_bound", errors.worst_share},
                 {"ulp_histogram", errors.elements}});
  return json;
}

Json failure_json(const Cell& cell, const Failure& failure) {
  Json json = cell_key(cell);
  json.update({{"case", text_or_null(failure.file)},
               {"kind", name_of(failure.kind)},
               {"check", failure.check},
               {"call", failure.call},
               {"message", failure.message},
               {"replay", text_or_null(failure.replay)}});
  json.update({{"arguments", text_or_null(failure.arguments)},
               {"via", text_or_null(failure.via)},
               {"inherited_by", Json::array()},
               {"suspects", Json::array()}});
  for (const auto& [other, checks] : cell.found_in) {
    if (other.op != cell.op) json["inherited_by"].emplace_back(op_json(other))["checks"] = checks;
  }
  for (const OpInDType& kernel : failure.suspects) json["suspects"].push_back(op_json(kernel));
  if (cell.known_reason) json["reason"] = *cell.known_reason;
  return json;
}

}  // namespace

std::string to_json(const Report& report) {
  Json plugins = Json::array();
  for (const PluginResult& plugin : report.plugins) {
    Json& json =
        plugins.emplace_back(Json{{"name", plugin.name}, {"device", text_or_null(plugin.device)}});
    json.update(counts_json(report.counts_of(plugin)));
    json.update({{"known_failures", report.known_failures_of(plugin)},
                 {"not_registered", plugin.not_registered},
                 {"version", text_or_null(plugin.version)},
                 {"file", text_or_null(plugin.file)},
                 {"deep", plugin.is_deep}});
  }
  Json cells = Json::array();
  Json failures = Json::array();
  Json known = Json::array();
  for (const Cell& cell : report.cells) {
    if (!cell.op.empty()) cells.push_back(cell_json(cell));
    for (const Failure& failure : cell.failures)
      (cell.known_reason ? known : failures).push_back(failure_json(cell, failure));
  }
  Json whole{{"passed", report.passes()},
             {"seed", report.seed},
             {"reference", report.reference},
             {"precision", names_of(report.precision)},
             {"plugins", plugins},
             {"failures", failures},
             {"known_failures", known},
             {"objections", report.objections},
             {"warnings", report.warnings},
             {"ulp_limits", ErrorSpread::kLimits},
             {"results", cells}};
  whole.update(report.environment.json());
  whole.update({{"threads", report.threads},
                {"selection", text_or_null(report.selection)},
                {"notes", report.notes()}});
  return whole.dump(-1, ' ', true, Json::error_handler_t::replace);
}

std::string to_html(const Report& report) { return fill_page(kPage, to_json(report)); }

}  // namespace opmux::conformance

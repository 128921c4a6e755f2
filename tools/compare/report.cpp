#include "report.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "compare_page.hpp"
#include "conformance/report/fill_page.hpp"

namespace opmux::compare {
namespace {

using Json = nlohmann::ordered_json;

/// JSON has no infinity.
Json number(double value) { return std::isfinite(value) ? Json(value) : Json("inf"); }

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json counts_json(const Counts& counts) {
  return {{"passed", counts.passed},
          {"diverged", counts.diverged},
          {"self_compared", counts.self_compared},
          {"not_judged", counts.not_judged}};
}

Json miscompile_json(const std::optional<Miscompile>& found) {
  if (!found) return {};
  return {{"node", found->node},       {"module", found->module},
          {"op", or_null(found->op)},  {"saved_op", or_null(found->saved_op)},
          {"at_load", found->at_load}, {"message", found->message}};
}

Json divergence_json(const std::optional<Divergence>& divergence) {
  if (!divergence) return {};
  const Divergence& found = *divergence;
  return {{"node", found.node},
          {"module", found.module},
          {"subgraph", or_null(found.subgraph)},
          {"nodes", found.nodes.empty() ? std::vector{found.node} : found.nodes},
          {"op", found.kernel.op},
          {"dtype", name_of(found.kernel.dtype)},
          {"plugin", found.kernel.plugin},
          {"at_load", found.at_load},
          {"kind", name_of(found.kind)},
          {"call", found.call},
          {"message", found.message},
          {"case", or_null(found.file)},
          {"replay", or_null(found.replay)}};
}

}  // namespace

Counts Report::total() const {
  Counts all;
  for (const auto& [kernel, result] : kernels) {
    all.passed += result.counts.passed;
    all.diverged += result.counts.diverged;
    all.self_compared += result.counts.self_compared;
    all.not_judged += result.counts.not_judged;
  }
  return all;
}

std::string to_json(const Report& report) {
  Json kernels = Json::array();
  for (const auto& [kernel, result] : report.kernels) {
    Json& row = kernels.emplace_back(
        Json{{"op", kernel.op}, {"dtype", name_of(kernel.dtype)}, {"plugin", kernel.plugin}});
    row.update(counts_json(result.counts));
    row["worst_share_of_bound"] = number(result.worst_share);
    row["precision"] = result.profiles;
    row["why_not_judged"] = or_null(result.why_not_judged);
  }
  Json nodes = Json::array();
  for (const NodeDrift& node : report.nodes) {
    nodes.push_back({{"node", node.node},
                     {"module", node.module},
                     {"op", node.op},
                     {"drift", number(node.drift)},
                     {"diverged", node.diverged}});
  }
  Json outputs = Json::array();
  for (const auto& [name, drift] : report.outputs)
    outputs.push_back({{"name", name}, {"drift", number(drift)}});
  const Json whole{
      {"passed", report.passes()},
      {"model", report.model},
      {"reference", report.reference},
      {"first_divergence",
       divergence_json(report.first_divergence ? report.first_divergence : report.crash)},
      {"crash", divergence_json(report.crash)},
      {"first_miscompile", miscompile_json(report.rewrites.first_miscompile)},
      {"rewrites",
       {{"passed", report.rewrites.passed},
        {"failed", report.rewrites.failed},
        {"not_judged", report.rewrites.not_judged}}},
      {"counts", counts_json(report.total())},
      {"objections", report.objections},
      {"warnings", report.warnings},
      {"kernels", kernels},
      {"outputs", outputs},
      {"nodes", nodes}};
  return whole.dump(-1, ' ', true, Json::error_handler_t::replace);
}

std::string to_html(const Report& report) { return conformance::fill_page(kPage, to_json(report)); }

}  // namespace opmux::compare

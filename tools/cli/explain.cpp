// opmux explain
#include <nlohmann/json.hpp>
#include <opmux/sdk/dims.hpp>

#include "arguments.hpp"
#include "commands.hpp"
#include "output.hpp"

namespace opmux::cli {

int explain(const Common& common, const ExplainRequest& request) {
  const Explanation explanation =
      common.runtime().explain(request.op, parse_dtype(request.dtype),
                               sdk::product(parse_shape(request.shape)), common.chosen_device());
  const bool routed = !explanation.chosen.empty();
  Json candidates = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const auto& [plugin, reason, precision] : explanation.candidates) {
    candidates.push_back(
        {{"plugin", plugin}, {"reason", reason}, {"precision", names_of(precision)}});
    rows.push_back({"  " + plugin, reason});
  }
  if (common.json) {
    print_json({{"op", explanation.op},
                {"dtype", name_of(explanation.dtype)},
                {"chosen", routed ? Json(explanation.chosen) : Json()},
                {"summary", explanation.summary},
                {"candidates", candidates}});
  } else {
    print_line(text(explanation.op, " ", explanation.dtype, " -> ",
                    routed ? explanation.chosen : "nobody", " (", explanation.summary, ")"));
    print_table(rows);
  }
  return kFine;
}

}  // namespace opmux::cli

// Reductions that are built on others.
#include "conformance/bounds/largest_input.hpp"
#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {
namespace {

int64_t element_count(const WidenedCall& call) { return call.first_input().numel(); }

void register_deviations(OpDatabase& ops) {
  const Accuracy variance = ops.at("aten::var_mean.correction").accuracy;
  const Accuracy deviation = within(2, [variance](const WidenedCall& call, size_t output) {
    return output == 0 ? of_largest_input(2, 1)(call, output) : variance.tolerance(call, output);
  });
  for (const std::string stem : {"std", "std_mean", "var", "var_mean"}) {
    const bool is_root = stem.starts_with("std");
    const Accuracy& accuracy = is_root ? deviation : variance;
    add_brief(ops, stem, accuracy, {"T[3, 7]", "T[3, 7], false"}, {"int32[2]"});
    if (stem != "var")
      add_brief(ops, stem + ".dim", accuracy, {"T[3, 7], [1]", "T[3, 7], [0], false, true"},
                {"T[2], [1]"});
    if (is_root)
      add_brief(ops, stem + ".correction", accuracy,
                {"T[]", "T[3, 0], [1]", "T[3, 5, 7], [0, -1], correction=2, keepdim=true"},
                {"T[2], [0, 0]"});
  }
}

void register_norms(OpDatabase& ops) {
  // No term is negative, so the error is relative.
  const Accuracy norm = within(8, per_element([](const Element& e) {
                                 return e.term(e.expected()) * sum_growth(element_count(e.call()));
                               }));
  add_brief(ops, "linalg_vector_norm", norm,
            {"T[3, 19]", "T[3, 0], 2, [1]", "T[3, 19], 0, [0]", "T[3, 19], 1, [1], true",
             "T[3, 19], -1.5, [-1]"},
            {"int32[2]", "T[3, 0], -1, [1]", "T[2], dtype=int32"});
  add_brief(ops, "dist", norm, {"T[3, 19], T[19]", "T[19], T[], 3"}, {"T[2], T[3]"});
  add_brief(ops, "renorm", norm, {"T[9, 2, 2], 2, 0, 9", "T[3, 5], 1, -1, 12"},
            {"T[3], 2, 0, 1", "T[2, 2], 0, 0, 1", "T[2, 2], 1, 0, -1"});
}

}  // namespace

void register_statistics(OpDatabase& ops) {
  register_deviations(ops);
  register_norms(ops);
  add_brief(ops, "logsumexp", within(2, of_largest_input(2, 1)),
            {"T[3, 19]:[-120, 120], [1]", "T[3, 5, 7], [0, -1], true", "T[3, 0], [1]", "T[], [0]"},
            {"T[2], [1]"});
  const Accuracy sum = within(2, sum_of_terms(element_count));
  for (const char* op : {"nansum", "nanmean"})
    add_brief(ops, op, sum, {"T[3, 19]", "T[3, 19], [0], true", "T[3, 19], [1], dtype=float64"},
              {"T[2], [1]"});
  add_brief(ops, "trace", sum, {"T[5, 7]", "T[0, 3]"}, {"T[3]"});
  add_brief(ops, "sum_to_size", sum, {"T[3, 5, 7], [5, 1]", "T[3, 5], [3, 5]", "T[3], []"},
            {"T[3, 5], [2, 5]"});
  add_brief(ops, "count_nonzero", exact(), {"T[3, 19]:[0, 1]", "T[3, 19], -1"}, {"T[2], 1"});
  add_brief(ops, "count_nonzero.dim_IntList", exact(), {"T[3, 5, 7]:[0, 1], [0, 2]"},
            {"T[2], [1]"});
  add_brief(ops, "all.dim", exact(), {"T[19, 2]:[0, 1], 1", "T[3, 0], -1, true"}, {"T[2], 1"});
  add_brief(ops, "all.dims", exact(), {"T[2, 19, 2]:[0, 3], [0, 2]", "T[7]:[0, 1], []", "T[3]"},
            {"T[2], [1]"});
  add_brief(ops, "aminmax", exact().any_zero_sign(), {"T[3, 19]", "T[3, 19], dim=0, keepdim=true"},
            {"T[0]"});
}

}  // namespace opmux::conformance

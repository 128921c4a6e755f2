// The ops on indices that are other forms of gather, scatter and index_put.
#include "conformance/cases/composite_entries.hpp"

namespace opmux::conformance {
namespace {

void register_writes(OpDatabase& ops) {
  const Accuracy few_terms = near_largest(16);
  add_brief(ops, "index_add", few_terms,
            {"T[], 0, int64[1]:[0, 0], T[]", "T[3, 4], 1, int32[6]:[0, 3], T[3, 6]",
             "T[3, 4], 0, int64[2]:[0, 2], T[2, 4], alpha=2"},
            {"T[3], 0, int64[2]:[3, 3], T[2]", "T[3], 0, int64[2]:[0, 2], T[3]"});
  add_brief(ops, "index_reduce", few_terms,
            {R"(T[3, 4], 1, int64[6]:[0, 3], T[3, 6], "amax")",
             R"(T[3, 4], 0, int64[4]:[0, 2], T[4, 4], "mean", include_self=false)"},
            {R"(T[3], 0, int64[2]:[0, 2], T[2], "sum")"});
  add_brief(ops, "index_fill.int_Scalar", exact(),
            {"T[], 0, int64[]:[0, 0], 1", "T[3, 4], 1, int64[3]:[-4, 3], 1"},
            {"T[3], 0, int64[1]:[3, 3], 1", "T[3], 0, int32[1]:[0, 0], 1"});
  add_brief(ops, "index_fill.int_Tensor", exact(), {"T[3, 4], 0, int64[2]:[0, 2], T[]"},
            {"T[3], 0, int64[1]:[0, 0], T[1]"});
  add_brief(ops, "put", few_terms,
            {"T[3, 4], int64[1]:[-12, 11], T[]", "T[3, 4], int64[2, 3]:[0, 11], T[6], true"},
            {"T[3], int64[1]:[3, 3], T[1]", "T[3], int64[2]:[0, 2], T[1]"});
  add_brief(ops, "scatter.reduce", few_terms,
            {R"(T[3, 4], 1, int64[2, 5]:[0, 3], T[3, 5], reduce="add")"},
            {R"(T[3], 0, int64[2]:[0, 2], T[2], reduce="mean")"});
  add_brief(ops, "scatter.value_reduce", few_terms,
            {R"(T[3, 4], 0, int64[2, 4]:[0, 2], 2, reduce="multiply")"},
            {R"(T[3], 0, int64[2]:[3, 3], 1, reduce="add")"});
  add_brief(ops, "diagonal_scatter", same_bits(),
            {"T[3, 4], T[3]", "T[3, 2, 4], T[2, 2], -2, 2, 0"}, {"T[3, 4], T[4]"});
  add_brief(ops, "as_strided_scatter", same_bits(), {},
            {"T[4], T[3], [3], [2]", "T[4], T[3], [2], [1]"})
      .samples([](Samples& s) {
        s.add({s.tensor({3, 4}), s.tensor({2, 2}), Ints{2, 2}, Ints{1, 5}}).layout_matters();
      });
  add_brief(ops, "_unsafe_masked_index_put_accumulate", few_terms,
            {"T[3, 4], bool[5, 1], [int64[5]:[-9, 9]], T[5, 4]"},
            {"T[3], bool[2], [int64[2]:[0, 2]], T[3]"})
      .dtypes(kReals);
}

void add_bags(Samples& s, const Keywords& keywords) {
  s.add({s.tensor({5, 3}), s.indices({7}, 0, 5), Samples::values({3}, {0, 2, 2}, DType::Int64)},
        keywords);
}

}  // namespace

void register_indexing_forms(OpDatabase& ops) {
  register_writes(ops);
  add_brief(ops, "take", same_bits(), {"T[], int64[]:[0, 0]", "T[3, 4], int64[2, 5]:[-12, 11]"},
            {"T[3], int64[1]:[3, 3]", "T[3], int32[1]:[0, 0]"});
  add_brief(ops, "take_along_dim", same_bits(),
            {"T[3, 4], int64[2, 2]:[0, 11]", "T[3, 1, 4], int64[1, 2, 5]:[-4, 3], -1"},
            {"T[3, 4], int64[2]:[0, 0], 0", "T[3], int64[1]:[3, 3]"});
  add_brief(ops, "_unsafe_masked_index", exact(), {"T[3, 4], bool[5, 1], [int64[5]:[-9, 9]], 1"},
            {"T[3], bool[2], [float32[2]], 1"});
  for (const char* name : {"argwhere", "nonzero_numpy", "where"})
    add_brief(ops, name, exact(), {"T[3, 5]:[0, 1]", "T[]", "T[0, 2]"});
  add_brief(ops, "one_hot", exact(), {"T[2, 3]:[0, 4], 6", "T[5]:[0, 4]", "T[0], 2"},
            {"T[2]:[3, 3], 3", "T[2]:[-1, -1]", "T[0]", "float32[2]:[0, 0], 2"});
  add_brief(ops, "embedding_bag", near_largest(16), {}, {"T[5], int64[2]:[0, 4], int64[1]:[0, 0]"})
      .samples([](Samples& s) { add_bags(s, {{"mode", 1}}); });
  add_brief(ops, "embedding_bag.padding_idx", near_largest(16), {},
            {"T[5, 3], int64[2]:[0, 4], int64[1]:[0, 0], false, 0, false, None, false, 5"})
      .samples([](Samples& s) {
        add_bags(s, {{"scale_grad_by_freq", false},
                     {"mode", 1},
                     {"sparse", false},
                     {"per_sample_weights", kNone},
                     {"include_last_offset", false},
                     {"padding_idx", -2}});
      });
}

}  // namespace opmux::conformance

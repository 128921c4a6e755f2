// Products of vectors, of tensors and of groups of rows.
#include "conformance/cases/composite_entries.hpp"

namespace opmux::conformance {
namespace {

/// No result has more terms than the largest operand has elements.
Accuracy product_accuracy() {
  return within(2, sum_of_terms([](const WidenedCall& call) {
                  int64_t most = 1;
                  for (const auto& [index, tensor] : tensors_of(call.op, call.call))
                    most = std::max(most, tensor.numel());
                  return most;
                }));
}

/// One group is empty.
Tensor offsets() { return Samples::values({3}, {8, 8, 24}, DType::Int32); }

void register_groups(OpDatabase& ops) {
  add_brief(ops, "_grouped_mm", product_accuracy(), {}, {"T[8, 8], T[2, 8, 8]"})
      .samples([](Samples& s) {
        s.add({s.tensor({24, 8}), s.tensor({3, 8, 16}), offsets()});
        s.add({s.tensor({3, 2, 8}), s.tensor({8, 24}), offsets()});
        s.add({s.tensor({2, 24}), s.tensor({24, 8}), offsets()});
        s.add({s.tensor({3, 2, 8}), s.tensor({3, 8, 8})});
      })
      .dtypes(kFloats - DType::Float64);
  ops.add("transformers::grouped_mm_fallback", product_accuracy())
      .samples([](Samples& s) { s.add({s.tensor({26, 5}), s.tensor({3, 5, 2}), offsets()}); })
      .errors(written(
          {"T[4, 2], T[1, 2, 2], int32[1]:[5, 5]", "T[4, 2], T[2, 2, 2], int32[1]:[4, 4]"}));
}

}  // namespace

void register_products(OpDatabase& ops) {
  const Accuracy product = product_accuracy();
  add_brief(ops, "mv", product, {"T[3, 19], T[19]", "T[3, 0], T[0]"},
            {"T[3, 4], T[3]", "T[4], T[4]"});
  for (const char* name : {"dot", "vdot"})
    add_brief(ops, name, product, {"T[19], T[19]", "T[0], T[0]"}, {"T[3], T[4]", "T[1, 3], T[3]"});
  add_brief(ops, "inner", product, {"T[2, 3, 5], T[4, 5]", "T[], T[3]"}, {"T[2, 3], T[3, 2]"});
  add_finite(ops, "tensordot", product,
             {"T[3, 4, 5], T[5, 2, 3], [0, -1], [2, 0]", "T[2], T[3], [], []"},
             {"T[3, 4], T[3, 4], [1], [0]", "T[3], T[3], [0], []"});
  add_brief(ops, "addmv", product, {"T[3], T[3, 19], T[19]", "T[], T[3, 5], T[5], beta=2, alpha=3"},
            {"T[2], T[3, 5], T[5]"});
  add_brief(ops, "addbmm", product,
            {"T[3, 2], T[4, 3, 5], T[4, 5, 2]", "T[2], T[1, 3, 5], T[1, 5, 2], beta=2, alpha=3"},
            {"T[3, 2], T[4, 3, 5], T[3, 5, 2]"});
  add_finite(ops, "addr", product, {"T[3, 5], T[3], T[5]", "T[5], T[3], T[5], beta=0, alpha=2"},
             {"T[3, 4], T[3], T[5]"});
  add_brief(ops, "kron", product, {"T[2, 3], T[3, 2]", "T[2], T[2, 1, 3]", "T[], T[]"});
  add_finite(ops, "bilinear", product,
             {"T[2, 3, 4], T[2, 3, 5], T[2, 4, 5], T[2]", "T[4], T[5], T[3, 4, 5]"},
             {"T[2, 4], T[3, 5], T[2, 4, 5]"});
  // Its operands are positive, so that the largest result is also the largest sum of magnitudes.
  add_finite(ops, "einsum", near_largest(16),
             {R"("ij,jk", [T[3, 4], T[4, 2]])", R"("b i j, bkj -> bki", [T[2, 3, 4], T[2, 5, 4]])",
              R"("...i,...i->...", [T[2, 1, 4], T[3, 4]])", R"("iji->j", [T[3, 2, 3]])",
              R"("ij->ji", [T[3, 2]])", R"("i,j", [T[3], T[2]])",
              R"("ab,bc,cd->da", [T[2, 3], T[3, 2], T[2, 4]], path=[1, 2, 0, 1])"},
             {R"("ij,jk", [T[3, 4], T[3, 2]])", R"("ij->k", [T[3, 4]])", R"("i", [T[3, 4]])",
              R"("i,j", [T[3]])", R"("ii", [T[3, 4]])", R"("i1", [T[3, 4]])"})
      .dtypes(kFloats | kComplexes | DType::Int64)
      .domain({0, 2});
  register_groups(ops);
}

}  // namespace opmux::conformance

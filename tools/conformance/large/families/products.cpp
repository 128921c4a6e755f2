// Large matrix products and attention.
#include "conformance/large/large_case.hpp"

namespace opmux::conformance {
namespace {

/// The rows of the left operand and the columns of the right one repeat.
struct Product {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  bool is_weight = false;  ///< the right operand is constant and transposed, as in a linear layer
  Filling filling = Filling::Random;

  std::string m() const { return rows > 13 ? text(rows, "/13") : text(rows); }
  std::string n() const { return columns > 11 ? text(columns, "/11") : text(columns); }
};

std::vector<Product> products() {
  return {// Whole tiles of up to 256, and a tail along each dim alone.
          {256, 256, 256},
          {128, 512, 384, true},
          {250, 256, 128},
          {128, 250, 256, true},
          {256, 128, 250},
          {96, 160, 192},
          {200, 136, 168},
          // Tails along all three.
          {65, 67, 69},
          {129, 130, 131, true},
          {33, 259, 517},
          {257, 515, 263},
          {259, 263, 261, true},
          {523, 1031, 541},
          {1031, 131, 1033},
          {2053, 9, 2063},
          // Sums that a kernel splits.
          {67, 4103, 71},
          {32, 4096, 64, true},
          {16, 16411, 24},
          {8, 70001, 9, false, Filling::ExactSums},
          // A few tokens, a vocabulary, and more rows than a grid has.
          {1, 4099, 1033, true},
          {1, 1033, 4099},
          {4099, 1033, 1},
          {4, 768, 3072, true},
          {7, 2051, 515},
          {2, 24, 131101, true},
          {70001, 19, 23},
          // A few tokens, and columns that threads cannot share evenly.
          {1, 1537, 576, true},
          {3, 643, 170, true}};
}

void list_matrix_products(LargeCaseTable& table) {
  int turn = 0;
  for (const Product& p : products()) {
    const std::string left = text("T[", p.m(), ", ", p.depth, "]", ++turn % 7 == 0 ? "@10" : "");
    const std::string mark = p.is_weight ? "const " : "";
    const std::string both =
        text(left, ", ", mark, "T[", p.depth, ", ", p.n(), "]", p.is_weight ? "@10" : "");
    const std::string bias = text("T[", p.n(), "]");
    const std::string matrix = text("T[", p.m(), ", ", p.n(), "]");
    table.add({"mm", "matmul"}, {both, p.filling});
    table.add({"addmm"}, {turn % 3 == 0 ? text(matrix, ", ", both, ", beta=2, alpha=3")
                                        : text(bias, ", ", both),
                          p.filling});
    const std::string layer = text(left, ", ", mark, "T[", p.n(), ", ", p.depth, "], ", bias);
    table.add({"linear"}, {layer, p.filling});
    table.add({"opmux::fused_linear"},
              text(layer, turn % 2 == 0 ? ", residual=" + matrix : "",
                   ", activation=", turn % 3 == 0 ? "\"gelu\"" : "\"relu\""));
  }
  table.add({"mv"}, "T[4099/13, 1033], T[1033]");
  table.add({"mv"}, "T[70001/13, 31]@10, T[31]");
  table.add({"mv"}, {"T[9, 70001], T[70001]", Filling::ExactSums});
  table.add({"dot"}, {"T[2100001], T[2100001]", Filling::ExactSums});
}

void list_batched_products(LargeCaseTable& table) {
  const std::vector<std::pair<std::string, Product>> batches{
      {"8/3", {128, 128, 128}},      {"12/5", {197, 64, 197, true}},
      {"12/5", {197, 197, 64}},      {"3", {257, 259, 263}},
      {"2", {523, 259, 521}},        {"2", {1031, 19, 1033}},
      {"2", {33, 4103, 35}},         {"300/7", {33, 17, 35}},
      {"263/7", {1, 64, 131, true}}, {"65543/7", {2, 3, 5}},
      {"2", {70001, 3, 5}}};
  for (const auto& [batch, p] : batches) {
    const std::string both = text("T[", batch, ", ", p.m(), ", ", p.depth, "], T[", batch, ", ",
                                  p.depth, ", ", p.n(), "]", p.is_weight ? "@021" : "");
    table.add({"bmm", "matmul"}, both);
    table.add({"baddbmm"}, text("T[", batch, ", 1, ", p.n(), "], ", both, ", beta=2, alpha=3"));
  }
}

/// The queries are larger than the keys, so that a few keys get most of a row's weight.
std::string attention(const std::string& query, const std::string& key, const char* rest = "",
                      const char* layout = "") {
  return text("T[", query, "]:[-4, 4]", layout, ", T[", key, "]", layout, ", T[", key, "]", layout,
              rest);
}

void list_attention(LargeCaseTable& table) {
  const auto add = [&](const std::string& call) {
    table.add({"scaled_dot_product_attention", "opmux::softmax_attention"}, call);
  };
  for (const int head : {32, 40, 48, 80, 96, 100, 112, 128, 160, 192, 256, 264, 512})
    add(attention(text("1, 2, 67/7, ", head), text("1, 2, 131, ", head)));
  add("T[1, 2, 131/7, 192], T[1, 2, 131, 192], T[1, 2, 131, 128]");
  add(attention("2, 6/5, 197/7, 64", "2, 6/5, 197, 64", "", "@0213"));
  add(attention("1, 2, 256/7, 64", "1, 2, 512, 64"));
  add(attention("1, 1, 1031/13, 64", "1, 1, 1033, 64"));
  // Long keys, which a kernel splits when there are few queries.
  add(attention("1, 32/8, 1, 64", "1, 8/2, 2051, 64", ", enable_gqa=true"));
  add(attention("1, 1, 1, 128", "1, 1, 1031, 128"));
  add(attention("1, 2, 1, 16", "1, 2, 8209, 16"));
  add(attention("1, 1, 35/13, 32", "1, 1, 4103, 32"));
  add(attention("1, 1, 3, 4", "1, 1, 70001, 4"));
  // Many queries, and many heads.
  add(attention("1, 2, 4103/13, 40", "1, 2, 77, 40"));
  add(attention("1, 1, 70001/13, 8", "1, 1, 9, 8"));
  add(attention("3, 71/7, 19, 32", "3, 1, 35, 32", ", enable_gqa=true"));
  add(attention("257/7, 259/11, 2, 8", "257/7, 259/11, 3, 8"));
  add(attention("2, 3, 67/13, 32", "2, 3, 1031, 32", ", attn_mask=T[2, 1, 1, 1031]"));
  add(attention("1, 3, 259/13, 32", "1, 3, 517, 32", ", attn_mask=T[1, 3, 259/13, 517]"));

  const auto add_masked = [&](const char* query, const char* key, const char* rest) {
    table.add({"scaled_dot_product_attention"}, attention(query, key, rest));
  };
  add_masked("2, 2, 259/13, 32", "2, 2, 1031, 32", ", attn_mask=bool[2, 1, 259/13, 1031]");
  add_masked("2, 2, 1, 32", "2, 2, 4103, 32", ", attn_mask=bool[2, 1, 1, 4103]");
  add_masked("1, 2, 256, 64", "1, 2, 256, 64", ", is_causal=true");
  add_masked("1, 1, 259, 128", "1, 1, 259, 128", ", is_causal=true");
  add_masked("1, 4, 131, 80", "1, 2, 131, 80", ", is_causal=true, enable_gqa=true");
  add_masked("1, 1, 523, 32", "1, 1, 523, 32", ", is_causal=true");
  add_masked("1, 1, 2051, 8", "1, 1, 2051, 8", ", is_causal=true");
  add_masked("1, 1, 131, 32", "1, 1, 1031, 32", ", is_causal=true");
  add_masked("1, 1, 389, 32", "1, 1, 131, 32", ", is_causal=true");
}

}  // namespace

void list_products(LargeCaseTable& table) {
  list_matrix_products(table);
  list_batched_products(table);
  list_attention(table);
}

}  // namespace opmux::conformance

// Matrix products, and distances between rows.
#include "conformance/cases/choices.hpp"
#include "conformance/cases/epilogue_expressions.hpp"

namespace opmux::conformance {
namespace {

struct Product {
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

Product product_of(Choices& c, IntList batch) {
  const auto size = [&](const char* range) {
    return c.about(range, {3, 1, 8, 2, 5, 16, 19, 33, 65, 130});
  };
  const Product product{size("rows"), size("depth"), size("columns")};
  c.costs(joined(batch, {product.rows, product.columns}), product.depth);
  return product;
}

Tensor left_of(Choices& c, IntList batch, const Product& product) {
  return c.rows(joined(batch, {product.rows, product.depth}), {batch.size() + 1});
}

/// For mm and bmm, and the forms of them that add `self`.
void multiply(Choices& c) {
  const bool has_batch = c.op().name.ends_with("bmm");
  const Ints batch = has_batch ? Ints{c.size("batch", {2, 1, 3, 8, 70})} : Ints();
  const Product product = product_of(c, batch);
  const Tensor left = left_of(c, batch, product);
  const Tensor right = c.tensor(joined(batch, {product.depth, product.columns}));
  c.set({{"mat1", left}, {"batch1", left}, {"mat2", right}, {"batch2", right}});
  if (!c.takes("beta")) {
    c.set({{"self", left}});
    return;
  }
  const Ints added = c.broadcast_from("self", joined(batch, {product.rows, product.columns}));
  if (is_integral(c.dtype())) {
    c.set({{"self", c.tensor(added)}});
    return;
  }
  const double beta = c.pick_real("beta", {1, 0, 0.5, -1, 2.3, 1e-3, 300});
  // A factor of 0 means that self is not read.
  const Tensor self = beta == 0 ? c.samples().values(added, {kNaN}) : c.tensor(added);
  const double alpha = c.pick_real("alpha", {1, 0.125, -1, 0, 3.1, 1e-3, 30});
  // Whether a NaN in the product survives alpha = 0 depends on PyTorch's BLAS.
  if (alpha == 0) c.finite_only();
  c.set({{"self", self}, {"beta", beta}, {"alpha", alpha}});
}

Ints batch_of(Choices& c) { return c.sizes(c.pick("batch dims", {0, 1, 2, 3, 6}), 12); }

void broadcast_product(Choices& c) {
  const Ints batch = batch_of(c);
  const Product product = product_of(c, batch);
  const Ints other = c.broadcast_from("other", batch);
  c.set({{"self", left_of(c, c.broadcast_from("self", batch), product)},
         {"other", c.tensor(joined(other, {product.depth, product.columns}))}});
}

void linear(Choices& c) {
  const Ints batch = batch_of(c);
  const Product product = product_of(c, batch);
  const Ints result = joined(batch, {product.rows, product.columns});
  c.set({{"input", left_of(c, batch, product)},
         {"weight", c.tensor({product.columns, product.depth})},
         {"bias", c.optional("bias", {product.columns})},
         {"residual", c.optional("residual", result)}});
  EpilogueExpressions::choose(c, result);
}

void distances(Choices& c) {
  constexpr int64_t kByProducts = 1;
  constexpr int64_t kByDifferences = 2;
  const Ints batch = c.takes("x1") ? c.sizes(c.pick("batch dims", {0, 1, 3}), 4) : Ints();
  const Product product = product_of(c, batch);
  // A power costs as much as many products.
  c.costs(joined(batch, {product.rows, c.takes("x1") ? product.columns : product.rows}),
          16 * product.depth);
  // The 16-bit floats have only the products.
  const bool by_products = kHalves.contains(c.dtype()) || (c.takes("x1") && c.flag("by products"));
  if (by_products) c.finite_only();
  const Tensor left = c.tensor(joined(batch, {product.rows, product.depth}));
  const Ints other = c.broadcast_from("x2", batch);
  c.set({{"self", left},
         {"x1", left},
         {"x2", c.tensor(joined(other, {product.columns, product.depth}))},
         {"p", by_products ? 2 : c.pick_real("p", {2, 1, kInfinity, 0, 0.5, 1.5, 3, 7})},
         {"compute_mode", by_products ? kByProducts : kByDifferences}});
}

}  // namespace

void state_matrix(RangeTable& table) {
  table.add({"mm", "bmm", "addmm", "baddbmm", "_int_mm"}, multiply);
  table.add({"matmul"}, broadcast_product);
  table.add({"linear", "opmux::fused_linear", "opmux::linear_elementwise"}, linear)
      .with("activation", {"none", "relu", "relu6", "gelu", "gelu_tanh", "silu"});
  table.add({"_cdist_forward", "_pdist_forward"}, distances).usual_magnitudes_only();
}

}  // namespace opmux::conformance

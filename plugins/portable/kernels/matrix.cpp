// Matrix products.
#include <vector>

#include "dot.hpp"

namespace opmux::portable {
namespace {

/// Calls `store(row, column, element)` for each element of a * b.
template <class W, class Store>
void multiply(const Call& call, TensorView a, TensorView b, const Store& store) {
  const int64_t depth = a.size(1);
  const W* rows = widened<W>(call, a);
  call.parallel_for(b.size(1), grain_for(a.numel()), [&](int64_t begin, int64_t end) {
    std::vector<W> column(static_cast<size_t>(depth));
    for (int64_t j = begin; j < end; ++j) {
      if (depth > 0)
        call.convert(column.data(), kDTypeOf<W>, 1, b.address(j * b.stride(1)), b.dtype(),
                     b.stride(0), depth);
      for (int64_t i = 0; i < a.size(0); ++i)
        store(i, j, dot(rows + (i * depth), column.data(), depth));
    }
  });
}

int64_t offset_of(TensorView matrix, int64_t row, int64_t column) {
  return (row * broadcast_stride(matrix, 0, 2)) + (column * broadcast_stride(matrix, 1, 2));
}

void mm(const Call& call) {
  dispatch_wide<kAllTypes>(call.dtype(), [&]<class W>() {
    const TensorView result = call.output();
    const Writer<W> out(result);
    multiply<W>(call, call.tensor(0), call.tensor(1), [&](int64_t i, int64_t j, W element) {
      out.set(offset_of(result, i, j), element);
    });
  });
}

void addmm(const Call& call) {
  dispatch_wide<kAllTypes>(call.dtype(), [&]<class W>() {
    const TensorView self = call.tensor(0);
    const TensorView result = call.output();
    const Reader<W> bias(self);
    const Writer<W> out(result);
    const W beta = call.scalar(3).to<W>();
    const W alpha = call.scalar(4).to<W>();
    // A factor of 0 leaves its term out, NaN or not. So does an empty product.
    const bool has_product = alpha != W{} && call.tensor(1).size(1) > 0;
    multiply<W>(call, call.tensor(1), call.tensor(2), [&](int64_t i, int64_t j, W element) {
      const W added = beta == W{} ? W{} : beta * bias[offset_of(self, i, j)];
      out.set(offset_of(result, i, j), has_product ? added + (alpha * element) : added);
    });
  });
}

}  // namespace

void register_matrix(Registry& registry) {
  registry.add("aten::mm", kAllTypes - kBool, kTakesStrides, mm);
  registry.add("aten::addmm", kAllTypes - kBool, kTakesStrides, addmm);
}

}  // namespace opmux::portable

// Matrix products.
#include <algorithm>

#include "batch.hpp"
#include "dot.hpp"

namespace opmux::portable {
namespace {

/// This many columns of b stay in the cache while the rows of a go by.
constexpr int64_t kPanelWidth = 16;

/// Writes `finish(row, column, element)` for each element of a * b, which may be batches.
template <class W, class Finish>
void multiply(const Call& call, TensorView a, TensorView b, const Finish& finish) {
  const TensorView result = call.output();
  const Writer<W> out(result);
  const IntList batch = batch_of(result);
  const int64_t height = a.size(-2);
  const int64_t depth = a.size(-1);
  const int64_t panels = (b.size(-1) + kPanelWidth - 1) / kPanelWidth;
  const W* rows = contiguous_copy_as<W>(call, a);

  const auto run_rows = [&](int64_t begin, int64_t end) {
    MatrixRows<W> columns(call, b, -1, -2);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t i = item % height;
      const int64_t first = item / height % panels * kPanelWidth;
      const int64_t matrix = item / height / panels;
      const int64_t width = std::min(kPanelWidth, b.size(-1) - first);
      columns.load(matrix_offset(b, batch, matrix) + (first * b.stride(-1)), width);
      const W* row = rows + (((matrix * height) + i) * depth);
      const int64_t place = matrix_offset(result, batch, matrix) + (i * result.stride(-2));
      for (int64_t j = first; j < first + width; ++j) {
        out.set(place + (j * result.stride(-1)), finish(i, j, dot(row, columns[j - first], depth)));
      }
    }
  };
  call.parallel_for(product(batch) * panels * height,
                    grain_for(depth * std::min(kPanelWidth, b.size(-1))), run_rows);
}

/// The kernel of mm, bmm and _int_mm.
void mm(const Call& call) {
  const schema::mm args{call};
  dispatch_wide<kAllTypes>(call.dtype(), [&]<class W>() {
    multiply<W>(call, args.self, args.mat2, [](int64_t, int64_t, W element) { return element; });
  });
}

void addmm(const Call& call) {
  const schema::addmm args{call};
  dispatch_wide<kAllTypes>(call.dtype(), [&]<class W>() {
    const TensorView self = args.self;
    const Reader<W> bias(self);
    const int64_t row_stride = broadcast_stride(self, 0, 2);
    const int64_t column_stride = broadcast_stride(self, 1, 2);
    const W beta = args.beta.to<W>();
    const W alpha = args.alpha.to<W>();
    // A factor of 0 leaves its term out, NaN or not. So does an empty product.
    const bool has_product = alpha != W{} && args.mat1.size(1) > 0;
    multiply<W>(call, args.mat1, args.mat2, [&](int64_t i, int64_t j, W element) {
      const W added = beta == W{} ? W{} : beta * bias[(i * row_stride) + (j * column_stride)];
      return has_product ? added + (alpha * element) : added;
    });
  });
}

}  // namespace

void register_matrix(Registry& registry) {
  registry.add("aten::mm", kAllTypes - kBool, kTakesStrides, mm);
  registry.add("aten::bmm", kAllTypes - kBool, kTakesStrides, mm);
  registry.add("aten::_int_mm", DTypeSet(DType::Int8) | DType::UInt8, kTakesStrides, mm);
  registry.add("aten::addmm", kAllTypes - kBool, kTakesStrides, addmm);
}

}  // namespace opmux::portable

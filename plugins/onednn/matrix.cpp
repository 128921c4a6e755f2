// Matrix products, on oneDNN's sgemm: unlike a primitive, it costs nothing on a new shape.
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include <algorithm>
#include <optional>

#include "onednn.hpp"

namespace opmux::onednn {
namespace {

/// The distance between a matrix's runs along `dim`, if BLAS can take it that way.
std::optional<int64_t> pitch_along(TensorView matrix, int64_t dim) {
  const int64_t across = 1 - dim;
  if (matrix.size(dim) > 1 && matrix.stride(dim) != 1) return std::nullopt;
  if (matrix.size(across) == 1) return matrix.size(dim);
  return matrix.stride(across) >= matrix.size(dim) ? std::optional(matrix.stride(across))
                                                   : std::nullopt;
}

struct BlasMatrix {
  BlasMatrix(const Call& call, TensorView matrix)
      : staged(call, matrix, pitch_along(matrix, 1) || pitch_along(matrix, 0)) {
    staged.read();
    const std::optional<int64_t> row_major = pitch_along(staged.view(), 1);
    transposed = row_major ? 'N' : 'T';
    pitch = row_major ? *row_major : pitch_along(staged.view(), 0).value_or(0);
  }

  Staged staged;
  char transposed;
  int64_t pitch;
};

/// out = alpha * a * b + beta * added. A term whose factor is 0 is not read.
void multiply_add(const Call& call, TensorView a, TensorView b, float alpha, TensorView added,
                  float beta) {
  const Staged result(call, call.output(), pitch_along(call.output(), 1).has_value());
  const TensorView out = result.view();
  const int64_t pitch = pitch_along(out, 1).value_or(0);
  if (beta != 0) copy(call, out, added);
  if (alpha == 0 || a.size(1) == 0) {
    // oneDNN would leave the output unwritten.
    for (int64_t i = 0; i < out.size(0); ++i) {
      float* row = out.data<float>() + (i * pitch);
      for (int64_t j = 0; j < out.size(1); ++j) row[j] = beta == 0 ? 0 : beta * row[j];
    }
  } else {
    const BlasMatrix left(call, a);
    const BlasMatrix right(call, b);
    const ThreadBudget budget(call);
    const dnnl_status_t status =
        dnnl_sgemm(left.transposed, right.transposed, out.size(0), out.size(1), a.size(1), alpha,
                   left.staged.view().data<float>(), left.pitch, right.staged.view().data<float>(),
                   right.pitch, beta, out.data<float>(), pitch);
    if (status != dnnl_success) fail("oneDNN's sgemm failed: ", dnnl_status2str(status));
  }
  result.write_back();
}

void mm(const Call& call) { multiply_add(call, call.tensor(0), call.tensor(1), 1, {}, 0); }

void addmm(const Call& call) {
  multiply_add(call, call.tensor(1), call.tensor(2), call.scalar(4).to<float>(), call.tensor(0),
               call.scalar(3).to<float>());
}

}  // namespace

void register_matrix(Registry& registry) {
  registry.add("aten::mm", kSingleOrHalf, kTakesStrides, mm);
  registry.add("aten::addmm", kSingleOrHalf, kTakesStrides, addmm);
}

}  // namespace opmux::onednn

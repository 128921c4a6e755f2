// Distances between the rows of matrices.
#include <algorithm>

#include "rules/check.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

/// With more rows than this, compute_mode 0 means matrix products.
constexpr int64_t kFewRows = 25;

void check_p(double p) { require(p >= 0, "p must not be negative, but is ", p); }

/// Kernels get a compute_mode of 1 if they may expand the square into matrix products, which loses
/// digits between close rows, and of 2 if not. The batch dims broadcast.
void check_cdist(Check& call) {
  const DType dtype = call.route_as(call.same_dtype({0, 1}));
  const TensorView a = call.tensor(0);
  const TensorView b = call.tensor(1);
  require(a.rank() >= 2 && b.rank() >= 2 && a.size(-1) == b.size(-1),
          "x1 and x2 must be matrices with the same number of columns, but have shapes ", a.sizes(),
          " and ", b.sizes());
  check_p(call.real(2));
  const int64_t mode = call.has(3) ? call.integer(3) : 0;
  require(mode >= 0 && mode <= 2, "compute_mode must be 0, 1 or 2, but is ", mode);
  const bool by_products =
      call.real(2) == 2 &&
      (mode == 1 || (mode == 0 && std::max(a.size(-2), b.size(-2)) > kFewRows));
  if (kHalves.contains(dtype) && !by_products && a.numel() > 0 && b.numel() > 0) {
    raise(ErrorKind::UnsupportedDType, "takes ", dtype,
          " only for p = 2, with compute_mode 1 or more than ", kFewRows, " rows");
  }
  call.set(3, by_products ? 1 : 2);
  Dims sizes = broadcast_shapes(a.sizes().first(a.rank() - 2), b.sizes().first(b.rank() - 2));
  sizes.append({a.size(-2), b.size(-2)});
  call.output(dtype, sizes);
}

void check_pdist(Check& call) {
  const DType dtype = call.route_as(call.tensor(0).dtype());
  call.require_rank(0, 2);
  check_p(call.real(1));
  const int64_t rows = call.tensor(0).size(0);
  call.output(dtype, {checked_mul(rows, rows - 1) / 2});
}

}  // namespace

void define_distance(OpTable& ops) {
  ops.kernel("aten::_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor",
             kFloats, check_cdist);
  ops.kernel("aten::_pdist_forward(Tensor self, float p=2.) -> Tensor", kFloats - kHalves,
             check_pdist);
}

}  // namespace opmux

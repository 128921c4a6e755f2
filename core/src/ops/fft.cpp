// Fourier transforms between real signals and their spectra.
#include <algorithm>

#include "rules/check.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

enum Argument : std::uint8_t { Self, Dim, Normalization, Onesided };
constexpr int kLastDimSize = Onesided;

/// Returns the last of the dims, along which the spectrum is halved.
int64_t check_transform(const Check& call) {
  const TensorView self = call.tensor(Self);
  const IntList dims = call.ints(Dim);
  require(self.rank() > 0 && self.numel() > 0, "cannot transform a tensor of shape ", self.sizes());
  require(!dims.empty(), "dim must name at least one dim");
  require(wrap_dims(dims, self.rank()) == dims, "dim must not be negative, but is ", dims);
  require(call.integer(Normalization) >= 0 && call.integer(Normalization) <= 2,
          "normalization must be 0 (none), 1 (by the root of n) or 2 (by n), but is ",
          call.integer(Normalization));
  return dims.back();
}

/// PyTorch puts the batch dims outermost, then the signal's, each in the order of the input's
/// strides, and the halved dim innermost.
void output_transformed(Check& call, DType dtype, IntList sizes) {
  const TensorView self = call.tensor(Self);
  const IntList dims = call.ints(Dim);
  Dims order;
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    if (!dims.contains(dim)) order.push_back(dim);
  }
  order.append(dims);
  const auto is_outer = [&](int64_t a, int64_t b) { return self.stride(a) > self.stride(b); };
  std::stable_sort(order.begin(), order.end() - dims.size(), is_outer);
  std::stable_sort(order.end() - dims.size(), order.end() - 1, is_outer);
  Dims strides = sizes;
  int64_t stride = 1;
  for (int64_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride = checked_mul(stride, sizes[order[i]]);
  }
  call.output(dtype, sizes, strides);
}

/// Kernels get distinct, non-negative dims of a tensor that is not empty.
void check_r2c(Check& call) {
  const DType dtype = call.route_as(call.tensor(Self).dtype());
  const int64_t last = check_transform(call);
  Dims sizes = call.tensor(Self).sizes();
  if (call.flag(Onesided)) sizes[last] = (sizes[last] / 2) + 1;
  output_transformed(call, dtype == DType::Float32 ? DType::Complex64 : DType::Complex128, sizes);
}

/// The same. Along the last dim, only the first last_dim_size / 2 + 1 frequencies are read.
void check_c2r(Check& call) {
  const DType dtype = call.route_as(call.tensor(Self).dtype());
  const int64_t last = check_transform(call);
  const int64_t length = call.integer(kLastDimSize);
  Dims sizes = call.tensor(Self).sizes();
  require(length > 0, "last_dim_size must be positive, but is ", length);
  require(sizes[last] == (length / 2) + 1 || sizes[last] == length, "a signal of ", length,
          " points needs ", (length / 2) + 1, " frequencies along dim ", last,
          ", but the shape is ", sizes);
  sizes[last] = length;
  output_transformed(call, real_dtype(dtype), sizes);
}

}  // namespace

void define_fft(OpTable& ops) {
  ops.kernel("aten::_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor",
             kFloats - kHalves, check_r2c);
  ops.kernel(
      "aten::_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size) -> Tensor",
      kComplexes, check_c2r);
}

}  // namespace opmux

// Fourier transforms between signals and their spectra.
#include <algorithm>

#include "rules/parts.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

/// Checks the arguments that all the transforms have. Returns the last of the dims, along which a
/// real signal's spectrum is halved.
int64_t check_transform(const Check& call) {
  const schema::_fft_r2c args{call};
  const IntList dims = args.dim;
  require(args.self.rank() > 0 && args.self.numel() > 0, "cannot transform a tensor of shape ",
          args.self.sizes());
  require(!dims.empty(), "dim must name at least one dim");
  require(wrap_dims(dims, args.self.rank()) == dims, "dim must not be negative, but is ", dims);
  require(args.normalization >= 0 && args.normalization <= 2,
          "normalization must be 0 (none), 1 (by the root of n) or 2 (by n), but is ",
          args.normalization);
  return dims.back();
}

/// PyTorch puts the batch dims outermost, then the signal's, each in the order of the input's
/// strides, and a halved dim innermost.
void output_transformed(Check& call, DType dtype, IntList sizes) {
  const schema::_fft_r2c args{call};
  const IntList dims = args.dim;
  Dims order;
  for (int64_t dim = 0; dim < args.self.rank(); ++dim) {
    if (!dims.contains(dim)) order.push_back(dim);
  }
  order.append(dims);
  const auto is_outer = [&](int64_t a, int64_t b) {
    return args.self.stride(a) > args.self.stride(b);
  };
  const int64_t halved = dtype == args.self.dtype() ? 0 : 1;
  std::stable_sort(order.begin(), order.end() - dims.size(), is_outer);
  std::stable_sort(order.end() - dims.size(), order.end() - halved, is_outer);
  Dims strides = sizes;
  int64_t stride = 1;
  for (int64_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride = checked_mul(stride, sizes[order[i]]);
  }
  call.output(dtype, sizes, strides);
}

constexpr Contract kFftR2cContract{
    .given =
        "self is not empty. dim holds at least one dim and none twice, in the caller's order. "
        "normalization is 0, 1 or 2, to divide by 1, by the root of n or by n, where n is the "
        "product of the signal's sizes along dim. The output is complex64 for float32, and "
        "complex128 for float64. If onesided is true, it has only the first size / 2 + 1 "
        "frequencies along the last item of dim."};

void check_r2c(Check& call) {
  const schema::_fft_r2c args{call};
  const DType dtype = call.route_as(args.self.dtype());
  const int64_t last = check_transform(call);
  Dims sizes = args.self.sizes();
  if (args.onesided) sizes[last] = (sizes[last] / 2) + 1;
  output_transformed(call, dtype == DType::Float32 ? DType::Complex64 : DType::Complex128, sizes);
}

constexpr Contract kFftC2rContract{
    .given =
        "self is not empty. dim holds at least one dim and none twice, in the caller's order. "
        "normalization is 0, 1 or 2, to divide by 1, by the root of n or by n, where n is the "
        "product of the signal's sizes along dim. The output has the dtype of self's parts, and "
        "the size last_dim_size along the last item of dim. Along that dim, only the first "
        "last_dim_size / 2 + 1 frequencies of self are to be read, though it may have "
        "last_dim_size."};

void check_c2r(Check& call) {
  const schema::_fft_c2r args{call};
  const DType dtype = call.route_as(args.self.dtype());
  const int64_t last = check_transform(call);
  const int64_t length = args.last_dim_size;
  Dims sizes = args.self.sizes();
  require(length > 0, "last_dim_size must be positive, but is ", length);
  require(sizes[last] == (length / 2) + 1 || sizes[last] == length, "a signal of ", length,
          " points needs ", (length / 2) + 1, " frequencies along dim ", last,
          ", but the shape is ", sizes);
  sizes[last] = length;
  output_transformed(call, real_dtype(dtype), sizes);
}

constexpr Contract kFftC2cContract{
    .given =
        "self is not empty. dim holds at least one dim and none twice, in the caller's order. "
        "normalization is 0, 1 or 2, to divide by 1, by the root of n or by n, where n is the "
        "product of the signal's sizes along dim. The output has self's dtype and shape."};

void check_c2c(Check& call) {
  const schema::_fft_c2c args{call};
  const DType dtype = call.route_as(args.self.dtype());
  check_transform(call);
  output_transformed(call, dtype, args.self.sizes());
}

/// A transform along no dims is a copy.
void simplify_c2c(Parts& call) {
  const schema::_fft_c2c args{call};
  if (args.dim.empty() && is_complex(args.self.dtype())) call.forward<"aten::clone">(args.self);
}

}  // namespace

void define_fft(OpTable& ops) {
  ops.kernel("aten::_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward) -> Tensor",
             kComplexes, check_c2c)
      .contract(kFftC2cContract)
      .simplified_by(simplify_c2c);
  ops.kernel("aten::_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor",
             kFloats - kHalves, check_r2c)
      .contract(kFftR2cContract);
  ops.kernel(
         "aten::_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size) -> "
         "Tensor",
         kComplexes, check_c2r)
      .contract(kFftC2rContract);
}

}  // namespace opmux

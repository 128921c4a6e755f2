// The functions of torch.fft, which crop or pad a signal and then call the three kernels.
#include <algorithm>
#include <vector>

#include "rules/promotion.hpp"
#include "rules/reduction.hpp"
#include "rules/restride.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

/// What a function takes and gives. Half of a spectrum stands for all of it, by its symmetry.
enum class Kind : std::uint8_t { Whole, RealToHalf, HalfToReal };

struct Transform {
  Kind kind;
  bool is_forward;
  bool has_one_dim;
  Dims dims{};
  Dims sizes{};  ///< of the signal along `dims`
  int64_t normalization = 0;
};

/// As the kernels take it: 0, 1 or 2, to divide by 1, by the root of n or by n.
int64_t normalization_of(std::string_view norm, bool is_forward) {
  if (norm == "ortho") return 1;
  require(norm == "backward" || norm == "forward",
          "norm must be 'backward', 'forward' or 'ortho', not '", norm, "'");
  return (norm == "forward") == is_forward ? 2 : 0;
}

void read_one_dim(const Parts& call, Transform& transform) {
  const schema::fft_fft args{call};
  require(args.self.rank() > 0, "cannot transform a 0-dim tensor");
  const int64_t dim = wrap_dim(args.dim, args.self.rank());
  const int64_t own = args.self.size(dim);
  transform.dims = {dim};
  transform.sizes = {args.n.value_or(transform.kind == Kind::HalfToReal ? 2 * (own - 1) : own)};
}

/// Without dims, the last ones are transformed. A size of -1 keeps the dim's own.
void read_dims(const Parts& call, Transform& transform) {
  const schema::fft_fftn args{call};
  const int64_t rank = args.self.rank();
  if (call.has(args.kDim)) {
    require(rank > 0 || args.dim.empty(), "cannot transform a 0-dim tensor");
    transform.dims = wrap_dims(args.dim, rank);
  } else {
    require(args.s.size() <= rank, "s is ", args.s, ", but self has only ", rank, " dims");
    transform.dims = IntList(all_dims(rank)).last(call.has(args.kS) ? args.s.size() : rank);
  }
  const int64_t count = transform.dims.size();
  require(!call.has(args.kS) || args.s.size() == count, "s and dim must be as long, but are ",
          args.s, " and ", args.dim);
  require(count > 0 || transform.kind == Kind::Whole, "needs at least one dim to transform");
  for (int64_t i = 0; i < count; ++i) {
    const int64_t own = args.self.size(transform.dims[i]);
    const bool is_halved = transform.kind == Kind::HalfToReal && i + 1 == count;
    const int64_t usual = is_halved ? 2 * (own - 1) : own;
    transform.sizes.push_back(call.has(args.kS) && args.s[i] != -1 ? args.s[i] : usual);
  }
}

/// Crops `x`, or pads it with zeros, at the end of each of `dims`.
Tensor fitted(const Parts& call, Tensor x, IntList dims, IntList sizes) {
  std::vector<int64_t> pad(static_cast<size_t>(2 * x.rank()));
  for (int64_t i = 0; i < dims.size(); ++i) {
    const int64_t lacking = sizes[i] - x.sizes()[dims[i]];
    if (lacking < 0) x = narrowed(x, dims[i], 0, sizes[i]);
    if (lacking > 0) pad[pad.size() - static_cast<size_t>(2 * dims[i]) - 1] = lacking;
  }
  return std::ranges::all_of(pad, [](int64_t count) { return count == 0; })
             ? x
             : call.call<"aten::constant_pad_nd">(x, IntList(pad));
}

Term promoted(const Parts& call, const Transform& transform) {
  const Term self = checked_input(call, schema::kSelf);
  const DType dtype = promote_to_float(self->dtype());
  if (transform.kind == Kind::RealToHalf ||
      (transform.kind == Kind::Whole && transform.has_one_dim))
    return self.to(dtype);
  return self.to(real_dtype(dtype) == DType::Float32 ? DType::Complex64 : DType::Complex128);
}

/// The real kernels go one way only. The other way is the same on the spectrum's conjugate.
Tensor transformed(const Parts& call, const Transform& transform, Tensor x) {
  const IntList dims = transform.dims;
  const int64_t normalization = transform.normalization;
  const auto conjugate = [&](const Tensor& z) { return call.call<"aten::_conj_physical">(z); };
  const auto along_leading_dims = [&](const Tensor& z) {
    if (dims.size() == 1) return z;
    return call.call<"aten::_fft_c2c">(z, dims.first(dims.size() - 1), normalization,
                                       transform.is_forward);
  };
  if (transform.kind == Kind::HalfToReal) {
    if (transform.is_forward) x = conjugate(along_leading_dims(x));
    return call.call<"aten::_fft_c2r">(x, transform.is_forward ? dims.last(1) : dims, normalization,
                                       transform.sizes.back());
  }
  if (is_complex(x.dtype()))
    return call.call<"aten::_fft_c2c">(x, dims, normalization, transform.is_forward);
  const bool is_halved = transform.kind == Kind::RealToHalf;
  if (transform.is_forward) return call.call<"aten::_fft_r2c">(x, dims, normalization, is_halved);
  return along_leading_dims(
      conjugate(call.call<"aten::_fft_r2c">(x, dims.last(1), normalization, is_halved)));
}

void run(Parts& call, Transform transform) {
  if (transform.has_one_dim) {
    read_one_dim(call, transform);
  } else {
    read_dims(call, transform);
  }
  transform.normalization =
      normalization_of(schema::fft_fft{call}.norm.value_or("backward"), transform.is_forward);
  require(std::ranges::all_of(transform.sizes, [](int64_t size) { return size > 0; }),
          "a signal needs at least one point along each dim, but would have ", transform.sizes);
  Dims read = transform.sizes;
  if (transform.kind == Kind::HalfToReal) read.back() = (read.back() / 2) + 1;
  call.result(
      transformed(call, transform, fitted(call, promoted(call, transform), transform.dims, read)));
}

template <Kind What, bool IsForward>
void define_forms(OpTable& ops, std::string_view name) {
  const auto define = [&](std::string_view rest, Body body) {
    const char* kernel = What == Kind::RealToHalf ? "aten::_fft_r2c" : "aten::_fft_c2r";
    ops.composite(text("aten::fft_", name, rest, ", str? norm=None) -> Tensor"),
                  {What == Kind::Whole ? "aten::_fft_c2c" : kernel}, body)
        .dtypes = (What == Kind::RealToHalf ? kReals : kAllTypes) - kHalves;
  };
  const Body many_dims = [](Parts& call) { run(call, {What, IsForward, false}); };
  define("(Tensor self, SymInt? n=None, int dim=-1",
         [](Parts& call) { run(call, {What, IsForward, true}); });
  define("2(Tensor self, SymInt[1]? s=None, int[1] dim=[-2, -1]", many_dims);
  define("n(Tensor self, SymInt[1]? s=None, int[1]? dim=None", many_dims);
}

/// Moves frequency 0 to the middle, or back from there.
template <bool IsForward>
void shift(Parts& call) {
  const schema::fft_fftshift args{call};
  const Dims dims = call.has(args.kDim) ? Dims(args.dim) : all_dims(args.self.rank());
  Dims shifts;
  for (const int64_t dim : dims)
    shifts.push_back((args.self.size(wrap_dim(dim, args.self.rank())) + (IsForward ? 0 : 1)) / 2);
  call.forward<"aten::roll">(args.self, IntList(shifts), IntList(dims));
}

}  // namespace

void define_fft_forms(OpTable& ops) {
  define_forms<Kind::Whole, true>(ops, "fft");
  define_forms<Kind::Whole, false>(ops, "ifft");
  define_forms<Kind::RealToHalf, true>(ops, "rfft");
  define_forms<Kind::RealToHalf, false>(ops, "ihfft");
  define_forms<Kind::HalfToReal, true>(ops, "hfft");
  define_forms<Kind::HalfToReal, false>(ops, "irfft");
  ops.composite("aten::fft_fftshift(Tensor self, int[1]? dim=None) -> Tensor", {"aten::roll"},
                shift<true>)
      .unnamed_out();
  ops.composite("aten::fft_ifftshift(Tensor self, int[1]? dim=None) -> Tensor", {"aten::roll"},
                shift<false>)
      .unnamed_out();
}

}  // namespace opmux

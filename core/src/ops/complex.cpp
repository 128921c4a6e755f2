// Complex numbers and their parts, and views of a tensor's bytes as another dtype.
#include <numbers>

#include "rules/elementwise.hpp"
#include "rules/terms.hpp"
#include "rules/views.hpp"

namespace opmux {
namespace {

using schema::kSelf;

constexpr DTypeSet kParts = DType::Float32 | DType::Float64;

DType complex_of(DType part) {
  if (part == DType::Float16)
    raise(ErrorKind::UnsupportedDType,
          "float16 would give a complex32 dtype, which is not supported");
  if (!kParts.contains(part))
    raise(ErrorKind::UnsupportedDType, "does not take ", part, "; it takes ", kParts);
  return part == DType::Float32 ? DType::Complex64 : DType::Complex128;
}

/// Self's bytes as `dtype`. If the two differ in size, the last dim grows or shrinks to match.
Tensor reinterpreted(TensorView self, DType dtype) {
  const int64_t from = item_size(self.dtype());
  const int64_t to = item_size(dtype);
  Dims sizes = self.sizes();
  Dims strides = self.strides();
  const auto converted = [&](int64_t count, const char* what) {
    const int64_t bytes = checked_mul(count, from);
    require(bytes % to == 0, "to view ", self.dtype(), " as ", dtype, ", ", what,
            " must be a multiple of ", to / from, ", but is ", count);
    return bytes / to;
  };
  if (from != to) {
    require(self.rank() > 0 && strides.back() == 1, "to view ", self.dtype(), " as ", dtype,
            ", self's last dim must have a stride of 1, but its strides are ", self.strides());
    sizes.back() = converted(sizes.back(), "the last size");
    for (int64_t dim = 0; dim + 1 < self.rank(); ++dim)
      strides[dim] = converted(strides[dim], "each other stride");
  }
  const int64_t offset = converted(TensorImpl::of(self).offset_bytes / from, "the storage offset");
  return view_of(self, sizes, strides, offset, dtype);
}

void view_as_dtype(Parts& call) {
  const schema::view_dtype args{call};
  if (args.dtype == DType::Bool && args.self.dtype() != DType::Bool) {
    raise(ErrorKind::UnsupportedDType, "cannot view ", args.self.dtype(),
          " as bool, whose bytes must be 0 or 1; cast it instead");
  }
  call.result(reinterpreted(args.self, args.dtype));
}

void view_as_complex(Parts& call) {
  const TensorView self = call.tensor(kSelf);
  const DType dtype = complex_of(self.dtype());
  require(self.rank() > 0 && self.size(-1) == 2,
          "self's last dim must have size 2, but its shape is ", self.sizes());
  // The stride of a dim of size 1 is never taken, so it need not be even.
  Dims strides = self.strides();
  for (int64_t dim = 0; dim + 1 < self.rank(); ++dim) {
    if (self.size(dim) == 1) strides[dim] -= strides[dim] % 2;
  }
  const Tensor pairs = call.handle(kSelf);
  const Tensor aligned = pairs.as_strided(self.sizes(), strides, pairs.storage_offset());
  call.forward<"aten::squeeze.dim">(reinterpreted(aligned.raw(), dtype), -1);
}

/// A view of the real parts of a complex tensor, for an `index` of 0, or of the imaginary ones.
Term part_of(const Term& numbers, int64_t index) {
  return numbers.apply<"aten::view_as_real">().slice_at(-1, index);
}

void real_part(Parts& call) {
  const Term self(call, kSelf);
  call.result(is_complex(self->dtype()) ? part_of(self, 0) : self);
}

void imaginary_part(Parts& call) {
  call.require_supported(call.tensor(kSelf).dtype());
  call.result(part_of(Term(call, kSelf), 1));
}

constexpr Contract kFromPartsContract{
    .given =
        "Both operands have the call's dtype, and broadcast to the output, which has the complex "
        "dtype of that precision."};

void check_from_parts(Check& call) {
  using Args = schema::complex;
  const DType part = call.same_dtype({Args::kReal, Args::kImag});
  const DType dtype = complex_of(part);
  call.route_as(part);
  call.output_broadcast(dtype, {Args::kReal, Args::kImag});
}

/// Copies each part to its place. Arithmetic would spread a NaN from one part to the other.
void join_parts(Parts& call, const Operands& operands, const Term& real, const Term& imaginary) {
  const Term result(call, operands.empty_output());
  call.call_all<"aten::copy_">(part_of(result, 0).tensor(), real.tensor());
  call.call_all<"aten::copy_">(part_of(result, 1).tensor(), imaginary.tensor());
  call.result(result);
}

void from_parts(Parts& call) {
  const Operands operands(call);
  join_parts(call, operands, operands[schema::complex::kReal], operands[schema::complex::kImag]);
}

void from_polar(Parts& call) {
  const Operands operands(call);
  const Term length = operands[schema::polar::kAbs];
  const Term angle = operands[schema::polar::kAngle];
  join_parts(call, operands, length * angle.apply<"aten::cos">(),
             length * angle.apply<"aten::sin">());
}

constexpr Contract kAngleContract{
    .given =
        "self is cast to the call's dtype. The output has self's shape, and that dtype or the "
        "dtype of its parts. A real number gives pi if it is below 0, NaN if it is NaN, and "
        "otherwise 0."};

/// Unlike other elementwise ops, PyTorch's gives a contiguous result for any complex input.
void check_angle(Check& call) {
  const TensorView self = call.tensor(kSelf);
  if (!is_complex(self.dtype())) return check_real_valued(call);
  call.output(real_dtype(call.route_as(self.dtype())), self.sizes());
}

Term angle(const Operands& operands) {
  const Term x = operands.exact(kSelf);
  if (is_complex(x->dtype())) return part_of(x, 1).apply<"aten::atan2">(part_of(x, 0));
  return x.isnan().select(x, x.lt(0).to(x->dtype()) * std::numbers::pi);
}

Term isreal(const Operands& operands) {
  const Term x = operands.exact(kSelf);
  return is_complex(x->dtype()) ? part_of(x, 1).eq(0) : x.apply<"aten::ones_like">(DType::Bool);
}

void conj_physical(Parts& call) {
  if (!is_complex(call.tensor(kSelf).dtype())) return call.result(call.handle(kSelf));
  call.forward<"aten::_conj_physical">(call.arg(kSelf));
}

/// No tensor is lazily conjugated or negated here, so there is nothing to resolve.
void resolve(Parts& call) { call.result(call.handle(kSelf)); }

}  // namespace

void define_complex(OpTable& ops) {
  ops.view("aten::view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)", view_as_dtype);
  ops.view("aten::view_as_real(Tensor(a) self) -> Tensor(a)",
           [](Parts& call) { call.result(views::view_as_real(call)); })
      .dtypes = kComplexes;
  ops.view("aten::view_as_complex(Tensor(a) self) -> Tensor(a)", view_as_complex).dtypes = kParts;
  ops.view("aten::real(Tensor(a) self) -> Tensor(a)", real_part);
  ops.view("aten::imag(Tensor(a) self) -> Tensor(a)", imaginary_part).dtypes = kComplexes;
  ops.view("aten::resolve_conj(Tensor(a) self) -> Tensor(a)", resolve);
  ops.view("aten::resolve_neg(Tensor(a) self) -> Tensor(a)", resolve);

  ops.composite("aten::complex(Tensor real, Tensor imag) -> Tensor", {"aten::_to_copy"}, from_parts)
      .checked_by(check_from_parts, kParts)
      .contract(kFromPartsContract);
  ops.composite("aten::polar(Tensor abs, Tensor angle) -> Tensor", {"aten::cos", "aten::sin"},
                from_polar)
      .checked_by(check_from_parts, kParts)
      .contract(kFromPartsContract);
  ops.composite("aten::angle(Tensor self) -> Tensor", {"aten::where.self"}, computed_by<angle>)
      .checked_by(check_angle, kFloats | kComplexes)
      .contract(kAngleContract)
      .elementwise()
      .to_float();
  ops.composite("aten::isreal(Tensor self) -> Tensor", {"aten::eq.Tensor"}, computed_by<isreal>)
      .checked_by(check_classification, kAllTypes)
      .contract(kClassificationContract)
      .elementwise()
      .unnamed_out();
  ops.composite("aten::conj_physical(Tensor self) -> Tensor", {"aten::_conj_physical"},
                conj_physical)
      .aliases_inputs()
      .parts_only()
      .in_place();
}

}  // namespace opmux

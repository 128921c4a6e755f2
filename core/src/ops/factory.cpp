// Ops that make a tensor from numbers, or fill one.
#include <cmath>
#include <opmux/sdk/dispatch.hpp>

#include "rules/outputs.hpp"
#include "rules/views.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"

namespace opmux {
namespace {

/// Returns an uninitialised tensor, or only resizes the out if there is one.
void leave_empty(Parts& call, IntList sizes, IntList strides, DType dtype) {
  if (!call.destination().given) return call.result(call.empty(sizes, dtype, strides));
  const OutputSpec spec{sizes, {}, dtype, dtype, OutputSpec::Shape::Known};
  Results staged;
  fit_outs(call.op(), {spec}, call.destination(), staged);
  if (!call.is_dry_run()) commit_outs(call.destination(), staged);
  call.mark_delivered();
}

void empty(Parts& call) {
  const schema::empty_memory_format args{call};
  const MemoryFormat format = call.memory_format_or(args.kMemoryFormat, MemoryFormat::Contiguous);
  require(format != MemoryFormat::Preserve, "memory_format must name a format, not preserve one");
  require(!args.memory_format || !call.destination().given,
          "memory_format cannot be given with out");
  leave_empty(call, args.size, dense_strides(args.size, format),
              requested_dtype(args, DType::Float32));
}

/// Returns the strides that the caller asked for, once they are checked.
Dims usable_strides(IntList sizes, IntList given) {
  const bool is_empty = checked_numel(sizes) == 0;
  Dims strides = given;
  require(strides.size() == sizes.size(), "the sizes ", sizes, " and the strides ", strides,
          " differ in length");
  for (int64_t dim = sizes.size(); dim-- > 0;) {
    if (strides[dim] >= 0) continue;
    // PyTorch replaces a negative stride that is never taken with the dense one.
    require(is_empty || sizes[dim] == 1, "a stride is negative: ", given);
    strides[dim] = dim + 1 == sizes.size()
                       ? 1
                       : checked_mul(std::max<int64_t>(sizes[dim + 1], 1), strides[dim + 1]);
  }
  return strides;
}

void empty_strided(Parts& call) {
  const schema::empty_strided args{call};
  leave_empty(call, args.size, usable_strides(args.size, args.stride),
              requested_dtype(args, DType::Float32));
}

void new_empty_strided(Parts& call) {
  const schema::new_empty_strided args{call};
  leave_empty(call, args.size, usable_strides(args.size, args.stride),
              requested_dtype(args, args.self.dtype()));
}

void new_empty(Parts& call) {
  const schema::new_empty args{call};
  leave_empty(call, args.size, dense_strides(args.size), requested_dtype(args, args.self.dtype()));
}

void empty_like(Parts& call) {
  const schema::empty_like args{call};
  const MemoryFormat format = call.memory_format_or(args.kMemoryFormat, MemoryFormat::Preserve);
  leave_empty(call, args.self.sizes(), strides_like(args.self, format),
              requested_dtype(args, args.self.dtype()));
}

/// physical_layout lists the dims from the outermost in memory to the innermost.
void empty_permuted(Parts& call) {
  const schema::empty_permuted args{call};
  const IntList order = args.physical_layout;
  checked_numel(args.size);
  require(order.size() == args.size.size() && wrap_dims(order, order.size()) == order,
          "physical_layout = ", order, " must name each dim of the shape ", args.size,
          " once, counting from 0");
  Dims strides = args.size;
  int64_t stride = 1;
  for (int64_t place = order.size(); place-- > 0;) {
    strides[order[place]] = stride;
    stride *= std::max<int64_t>(args.size[order[place]], 1);
  }
  leave_empty(call, args.size, strides, requested_dtype(args, DType::Float32));
}

/// Rounds the number at `index` to the routing dtype, for a result of these sizes.
void round_fill_value(Check& call, int index, IntList sizes) {
  constexpr DTypeSet kNarrowFloats = kHalves | kFloat8s;
  const DType dtype = call.dtype();
  if (checked_numel(sizes) != 1 || !kNarrowFloats.contains(dtype))
    return call.round_scalar(index, dtype);
  // As in PyTorch, it is no error if the value overflows a 16-bit or 8-bit result of one element.
  call.round_scalar(index, DType::Float64);
  sdk::dispatch<kNarrowFloats>(dtype,
                               [&]<class T>() { call.set(index, call.scalar(index).to<T>()); });
}

// Even the composites have rules, since a factory is routed by its result's dtype, which no tensor
// among its arguments tells.

constexpr Contract kFillContract{.given =
                                     "The value to fill with, if the op has one, is rounded to the "
                                     "call's dtype, which is the output's. Read the shape and the "
                                     "strides from the output, and ignore the other arguments."};

void check_full(Check& call) {
  const schema::full args{call};
  const Scalar value = args.fill_value;
  DType natural = value.is_complex() ? DType::Complex64 : DType::Float32;
  if (value.is_integral()) natural = value.dtype();
  call.output(call.route_as(requested_dtype(args, natural)), args.size);
  round_fill_value(call, args.kFillValue, args.size);
}

void check_sized(Check& call) {
  const schema::zeros args{call};
  call.output(call.route_as(requested_dtype(args, DType::Float32)), args.size);
}

void check_new_sized(Check& call) {
  const schema::new_zeros args{call};
  call.output(call.route_as(requested_dtype(args, args.self.dtype())), args.size);
}

void check_new_full(Check& call) {
  const schema::new_full args{call};
  call.output(call.route_as(requested_dtype(args, args.self.dtype())), args.size);
  round_fill_value(call, args.kFillValue, args.size);
}

void check_scalar_tensor(Check& call) {
  const schema::scalar_tensor args{call};
  call.output(call.route_as(requested_dtype(args, DType::Float32)), {});
  round_fill_value(call, args.kS, {});
}

/// The rule of zeros_like and ones_like, and the start of full_like's.
template <class Args>
void check_like(Check& call) {
  const Args args{call};
  call.output_like(call.route_as(requested_dtype(args, args.self.dtype())), args.self,
                   call.memory_format_or(args.kMemoryFormat, MemoryFormat::Preserve));
}

void check_full_like(Check& call) {
  const schema::full_like args{call};
  check_like<schema::full_like>(call);
  round_fill_value(call, args.kFillValue, args.self.sizes());
}

constexpr Contract kFillTensorContract{
    .given =
        "value is a 0-dim tensor, cast to self's dtype. self gives only the output's dtype and "
        "shape, and need not be read."};

void check_fill(Check& call) {
  const schema::fill_Scalar args{call};
  call.output_like(call.route_as(args.self.dtype()), args.self);
  if (!call.is_tensor(args.kValue)) return round_fill_value(call, args.kValue, args.self.sizes());
  call.require_rank(args.kValue, 0);
  call.cast(args.kValue, args.self.dtype());
}

/// The body of zeros and ones.
template <int Value>
void full_of(Parts& call) {
  const schema::zeros args{call};
  call.forward<"aten::full">(args.size, Value, args.dtype.value_or(DType::Float32));
}

/// The body of new_zeros and new_ones.
template <int Value>
void new_full_of(Parts& call) {
  const schema::new_zeros args{call};
  call.forward<"aten::full">(args.size, Value, args.dtype.value_or(args.self.dtype()));
}

void new_full(Parts& call) {
  const schema::new_full args{call};
  call.forward<"aten::full">(args.size, args.fill_value, args.dtype.value_or(args.self.dtype()));
}

void scalar_tensor(Parts& call) {
  const schema::scalar_tensor args{call};
  call.forward<"aten::full">(IntList(), args.s, args.dtype.value_or(DType::Float32));
}

/// As `Parts::forward`, but a fresh result is laid out like self.
template <OpName Name, class... Args>
void forward_like_self(Parts& call, DType dtype, MemoryFormat format, const Args&... args) {
  const TensorView self = call.tensor(schema::kSelf);
  if (call.destination().given) return call.forward<Name>(args...);
  Tensor result = call.empty(self.sizes(), dtype, strides_like(self, format));
  call.call_into<Name>(result, args...);
  call.result(std::move(result));
}

/// Fills a tensor like self, for the ops that take tensor options and a memory format.
template <class Args>
void fill_like(Parts& call, const Args& args, Scalar value) {
  const DType dtype = args.dtype.value_or(args.self.dtype());
  const MemoryFormat format = call.memory_format_or(args.kMemoryFormat, MemoryFormat::Preserve);
  forward_like_self<"aten::full">(call, dtype, format, args.self.sizes(), value, dtype);
}

void full_like(Parts& call) {
  const schema::full_like args{call};
  fill_like(call, args, args.fill_value);
}

/// The body of zeros_like and ones_like.
template <int Value>
void full_like_of(Parts& call) {
  fill_like(call, schema::zeros_like{call}, Value);
}

/// Fills a tensor that may overlap itself, such as an expanded one. No kernel may be given such an
/// output, so it is sliced, along its shortest dim first, until no slice overlaps itself.
void fill_in_pieces(const Parts& call, const Tensor& target, Scalar value) {
  if (!overlaps_itself(target.raw())) {
    return call.call_into<"aten::full">(target, target.sizes(), value, target.dtype());
  }
  const auto places = [&](int64_t dim) {
    return target.strides()[dim] == 0 ? 1 : target.sizes()[dim];
  };
  int64_t shortest = 0;
  for (int64_t dim = 1; dim < target.rank(); ++dim) {
    if (places(dim) < places(shortest)) shortest = dim;
  }
  for (int64_t i = 0; i < places(shortest); ++i) {
    fill_in_pieces(call, call.call<"aten::select.int">(target, shortest, i), value);
  }
}

void fill_with_number(Parts& call) {
  const schema::fill_Scalar args{call};
  if (call.destination().in_place) {
    fill_in_pieces(call, call.handle(args.kSelf), args.value);
    return call.mark_delivered();
  }
  forward_like_self<"aten::full">(call, args.self.dtype(), MemoryFormat::Preserve,
                                  args.self.sizes(), args.value, args.self.dtype());
}

void fill_with_tensor(Parts& call) {
  const schema::fill_Tensor args{call};
  // Copied first, since it may be an element of the tensor that is filled.
  const Tensor value = call.call<"aten::_to_copy">(args.value, args.self.dtype());
  forward_like_self<"aten::_to_copy">(call, args.self.dtype(), MemoryFormat::Preserve,
                                      views::expanded(value.raw(), args.self.sizes()));
}

/// Returns the length of an integer range. It counts in uint64, because the distance between two
/// int64 may not fit in one.
int64_t count_integers(int64_t start, int64_t end, int64_t step) {
  require(step > 0 ? start <= end : start >= end, "a step of ", step, " does not lead from ", start,
          " to ", end);
  if (start == end) return 0;
  const auto distance = [](int64_t a, int64_t b) {
    return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
  };
  const std::uint64_t count = 1 + ((distance(start, end) - 1) / distance(step, 0));
  require(count <= INT64_MAX, "there are too many steps of ", step, " from ", start, " to ", end);
  return static_cast<int64_t>(count);
}

int64_t count_reals(double start, double end, double step) {
  require(std::isfinite(start) && std::isfinite(end), "the range from ", start, " to ", end,
          " is not finite");
  require(step > 0 ? start <= end : start >= end, "a step of ", step, " does not lead from ", start,
          " to ", end);
  const double count = std::ceil((end - start) / step);
  require(count < 0x1p63, "there are too many steps of ", step, " from ", start, " to ", end);
  return static_cast<int64_t>(count);
}

/// Adds the output of any overload of arange.
template <class Args>
void output_range(Check& call, const Args& args, Scalar start, Scalar end, Scalar step) {
  const bool whole = start.is_integral() && end.is_integral() && step.is_integral();
  const DType dtype = call.route_as(requested_dtype(args, whole ? DType::Int64 : DType::Float32));
  for (const Scalar& number : {start, end, step}) {
    require(number.to<std::complex<double>>().imag() == 0, number, " is not a real number");
  }
  require(std::abs(step.to<double>()) > 0, "step = ", step, " must be positive or negative");
  const int64_t count =
      whole && dtype == DType::Int64
          ? count_integers(start.to<int64_t>(), end.to<int64_t>(), step.to<int64_t>())
          : count_reals(start.to<double>(), end.to<double>(), step.to<double>());
  call.output(dtype, {count});
}

constexpr Contract kArangeContract{
    .given =
        "Element i is start + i * step. Read the count and the dtype from the output, and ignore "
        "the other arguments. For an integer dtype, start and step are integers, and the results "
        "wrap around; otherwise they are doubles, not rounded to the dtype."};

void check_arange(Check& call) {
  const schema::arange_start_step args{call};
  output_range(call, args, args.start, args.end, args.step);
  for (const int index : {args.kStart, args.kStep}) {
    const double real = call.real(index);
    if (is_integral(call.dtype())) {
      call.round_scalar(index, DType::Int64);
    } else {
      // The rounding only checks that the number fits.
      if (kHalves.contains(call.dtype())) call.round_scalar(index, DType::Float32);
      call.set(index, real);
    }
  }
}

constexpr Contract kArangeByOnesContract{
    .given =
        "Element i is start + i, or i if the op has no start. start is real, and is not rounded: "
        "for an integer dtype, truncate it first, and let the results wrap around. Read the count "
        "and the dtype from the output, and ignore the other arguments."};

void check_arange_from_zero(Check& call) {
  const schema::arange args{call};
  output_range(call, args, 0, args.end, 1);
}

void arange_from_zero(Parts& call) {
  const schema::arange args{call};
  call.forward<"aten::arange.start_step">(0, args.end, 1, call.arg(args.kDtype),
                                          call.arg(args.kLayout), call.arg(args.kDevice),
                                          call.arg(args.kPinMemory));
}

void check_arange_by_ones(Check& call) {
  const schema::arange_start args{call};
  output_range(call, args, args.start, args.end, 1);
}

void arange_by_ones(Parts& call) {
  const schema::arange_start args{call};
  call.forward<"aten::arange.start_step">(args.start, args.end, 1, call.arg(args.kDtype),
                                          call.arg(args.kLayout), call.arg(args.kDevice),
                                          call.arg(args.kPinMemory));
}

/// A schema whose keywords are dtype, layout, device and pin_memory, and then `more`.
std::string with_options(std::string_view start, std::string_view more = {}) {
  return text(start,
              ", *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
              "bool? pin_memory=None",
              more, ") -> Tensor");
}

}  // namespace

void define_factory(OpTable& ops) {
  constexpr std::string_view kFormat = ", MemoryFormat? memory_format=None";
  ops.composite(with_options("aten::empty.memory_format(SymInt[] size", kFormat), {}, empty)
      .out("out")
      .dtypes = kEveryDType;
  ops.composite(with_options("aten::empty_strided(SymInt[] size, SymInt[] stride"), {},
                empty_strided)
      .dtypes = kEveryDType;
  ops.composite(with_options("aten::empty_like(Tensor self", kFormat), {}, empty_like).dtypes =
      kEveryDType;
  ops.composite(with_options("aten::new_empty(Tensor self, SymInt[] size"), {}, new_empty).dtypes =
      kEveryDType;
  ops.composite(with_options("aten::new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride"),
                {}, new_empty_strided)
      .dtypes = kEveryDType;
  ops.composite(with_options("aten::empty_permuted(SymInt[] size, int[] physical_layout"), {},
                empty_permuted)
      .dtypes = kEveryDType;

  ops.kernel(with_options("aten::full(SymInt[] size, Scalar fill_value"), kEveryDType, check_full)
      .contract(kFillContract);
  const auto define_fill = [&](std::string_view schema, Rule rule, Body body) -> OpDef& {
    return ops.composite(schema, {"aten::full"}, body)
        .checked_by(rule, kEveryDType)
        .contract(kFillContract);
  };
  define_fill(with_options("aten::zeros(SymInt[] size"), check_sized, full_of<0>);
  define_fill(with_options("aten::ones(SymInt[] size"), check_sized, full_of<1>);
  define_fill(with_options("aten::new_ones(Tensor self, SymInt[] size"), check_new_sized,
              new_full_of<1>);
  define_fill(with_options("aten::new_zeros(Tensor self, SymInt[] size"), check_new_sized,
              new_full_of<0>);
  define_fill(with_options("aten::new_full(Tensor self, SymInt[] size, Scalar fill_value"),
              check_new_full, new_full);
  define_fill(with_options("aten::scalar_tensor(Scalar s"), check_scalar_tensor, scalar_tensor);
  define_fill(with_options("aten::full_like(Tensor self, Scalar fill_value", kFormat),
              check_full_like, full_like);
  define_fill(with_options("aten::zeros_like(Tensor self", kFormat), check_like<schema::zeros_like>,
              full_like_of<0>);
  define_fill(with_options("aten::ones_like(Tensor self", kFormat), check_like<schema::zeros_like>,
              full_like_of<1>);
  define_fill("aten::fill.Scalar(Tensor self, Scalar value) -> Tensor", check_fill,
              fill_with_number)
      .in_place();
  ops.composite("aten::zero(Tensor self) -> Tensor", {"aten::fill.Scalar"},
                [](Parts& call) { call.forward<"aten::fill.Scalar">(call.arg(schema::kSelf), 0); })
      .in_place()
      .dtypes = kEveryDType;
  ops.composite("aten::fill.Tensor(Tensor self, Tensor value) -> Tensor", {"aten::_to_copy"},
                fill_with_tensor)
      .checked_by(check_fill, kEveryDType)
      .contract(kFillTensorContract)
      .in_place();

  ops.kernel(with_options("aten::arange.start_step(Scalar start, Scalar end, Scalar step=1"),
             kNumbers, check_arange)
      .contract(kArangeContract)
      .out("start_out");
  ops.composite(with_options("aten::arange.start(Scalar start, Scalar end"),
                {"aten::arange.start_step"}, arange_by_ones)
      .checked_by(check_arange_by_ones, kNumbers)
      .contract(kArangeByOnesContract)
      .unnamed_out();
  ops.composite(with_options("aten::arange(Scalar end"), {"aten::arange.start_step"},
                arange_from_zero)
      .checked_by(check_arange_from_zero, kNumbers)
      .contract(kArangeByOnesContract);
}

}  // namespace opmux

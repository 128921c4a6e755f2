// Evenly spaced numbers, and their powers.
#include <type_traits>

#include "rules/terms.hpp"

namespace opmux {
namespace {

constexpr Contract kSpacingContract{
    .given =
        "start and end are rounded to the call's dtype, which is the output's, but for the start "
        "of a logspace of one point. The first half of the points is counted from start, and the "
        "rest back from end; a lone point is start. An integer result is truncated."};

template <class Args>
void check_spacing(Check& call) {
  const Args args{call};
  require(args.steps >= 0, "steps must not be negative, but is ", args.steps);
  const bool has_complex_end = args.start.is_complex() || args.end.is_complex();
  const DType dtype =
      call.route_as(requested_dtype(args, has_complex_end ? DType::Complex64 : DType::Float32));
  require(!has_complex_end, "start and end must be real for a result of ", dtype);
  if (args.steps > 1 || std::is_same_v<Args, schema::linspace>)
    call.round_scalar(args.kStart, dtype);
  if (args.steps > 1) call.round_scalar(args.kEnd, dtype);
  call.output(dtype, {args.steps});
}

/// The points, in float64.
Term evenly_spaced(const Operands& operands) {
  using Args = schema::linspace;
  const Parts& call = operands.call();
  const auto start = operands.number(Args::kStart).to<double>();
  const auto end = operands.number(Args::kEnd).to<double>();
  const int64_t count = call.integer(Args::kSteps);
  if (count <= 1) return full(call, {count}, start, DType::Float64);
  const double step = (end - start) / static_cast<double>(count - 1);
  const Term index = arange(call, count, DType::Float64);
  return index.lt(count / 2).select((index * step) + start, ((index - (count - 1)) * step) + end);
}

Term powers(const Operands& operands) {
  const Parts& call = operands.call();
  return {call, call.call<"aten::pow.Tensor_Tensor">(schema::logspace{call}.base,
                                                     evenly_spaced(operands).tensor())};
}

// The overloads that have a 0-dim tensor for either end.

void linspace_of_tensors(Parts& call) {
  const schema::linspace_Tensor_Tensor args{call};
  call.forward<"aten::linspace">(number_in(call, args.kStart), number_in(call, args.kEnd),
                                 args.steps, call.arg(args.kDtype), call.arg(args.kLayout),
                                 call.arg(args.kDevice), call.arg(args.kPinMemory));
}

void logspace_of_tensors(Parts& call) {
  const schema::logspace_Tensor_Tensor args{call};
  call.forward<"aten::logspace">(number_in(call, args.kStart), number_in(call, args.kEnd),
                                 args.steps, args.base, call.arg(args.kDtype),
                                 call.arg(args.kLayout), call.arg(args.kDevice),
                                 call.arg(args.kPinMemory));
}

}  // namespace

void define_spacing(OpTable& ops) {
  const auto schema_of = [](std::string_view start, std::string_view base) {
    return text(start, ", int steps, ", base,
                "*, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
                "bool? pin_memory=None) -> Tensor");
  };
  constexpr std::string_view kBase = "float base=10., ";
  ops.composite(schema_of("aten::linspace(Scalar start, Scalar end", ""),
                {"aten::arange.start_step"}, computed_by<evenly_spaced>)
      .checked_by(check_spacing<schema::linspace>, kNumbers)
      .contract(kSpacingContract);
  ops.composite(schema_of("aten::logspace(Scalar start, Scalar end", kBase),
                {"aten::arange.start_step"}, computed_by<powers>)
      .checked_by(check_spacing<schema::logspace>, kNumbers)
      .contract(kSpacingContract);
  for (const char* ends :
       {"Tensor_Tensor(Tensor start, Tensor end", "Tensor_Scalar(Tensor start, Scalar end",
        "Scalar_Tensor(Scalar start, Tensor end"}) {
    ops.composite(schema_of(text("aten::linspace.", ends), ""), {"aten::linspace"},
                  linspace_of_tensors)
        .parts_only()
        .dtypes = kNumbers;
    ops.composite(schema_of(text("aten::logspace.", ends), kBase), {"aten::logspace"},
                  logspace_of_tensors)
        .parts_only()
        .dtypes = kNumbers;
  }
}

}  // namespace opmux

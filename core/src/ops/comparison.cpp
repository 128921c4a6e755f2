// Ops that compare their operands, or choose among them.
#include <limits>
#include <opmux/sdk/dispatch.hpp>

#include "rules/elementwise.hpp"
#include "rules/parts.hpp"

namespace opmux {
namespace {

/// The bound that changes no element.
Scalar open_bound(DType dtype, bool upper) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return upper ? kInfinity : -kInfinity;
  Scalar bound = 0;
  sdk::dispatch<kBool | kIntegers>(dtype, [&]<class T>() {
    bound = upper ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
  });
  return bound;
}

/// Kernels get both bounds, rounded to the dtype.
void check_clamp(Check& call) {
  require(call.has(1) || call.has(2), "needs min or max, but both are None");
  const DType dtype = call.route_as(result_type(call, {0, 1, 2}));
  call.cast(0, dtype);
  for (const int bound : {1, 2}) {
    if (call.has(bound)) {
      call.round_scalar(bound, dtype);
    } else {
      call.set(bound, open_bound(dtype, bound == 2));
    }
  }
  call.output_broadcast(dtype, {0});
}

/// Kernels get both bounds, as tensors.
void check_clamp_by_tensors(Check& call) {
  require(call.has(1) || call.has(2), "needs min or max, but both are None");
  const DType dtype = promote(call, {0, 1, 2});
  require(dtype != DType::Bool || !call.has(1) || !call.has(2),
          "bools take min or max, but not both");
  call.output_broadcast(dtype, {0, 1, 2});
  for (const int bound : {1, 2}) {
    if (call.has(bound)) continue;
    call.set(bound, open_bound(dtype, bound == 2));
    call.cast(bound, dtype);
    call.broadcast(bound);
  }
}

void check_comparison(Check& call) {
  promote(call, {0, 1});
  call.output_broadcast(DType::Bool, {0, 1});
}

void check_classification(Check& call) {
  promote(call, {0});
  call.output_broadcast(DType::Bool, {0});
}

void is_nan(Parts& op) { op.forward<"aten::ne.Tensor">(op.arg(0), op.arg(0)); }

void min_other(Parts& op) { op.forward<"aten::minimum">(op.arg(0), op.arg(1)); }

/// Kernels get the condition as bool.
void check_where(Check& call) {
  const DType condition = result_type(call, {0});
  require(condition == DType::Bool || condition == DType::UInt8,
          "condition must be bool or uint8, not ", condition);
  call.cast(0, DType::Bool);
  call.output_broadcast(promote(call, {1, 2}), {0, 1, 2});
}

/// The number must fit the dtype, except that it may overflow a 16-bit float, as in PyTorch.
void check_where_number(Check& call) {
  const DType dtype = result_type(call, {1, 2});
  if (!kHalves.contains(dtype)) call.round_scalar(2, dtype);
  check_where(call);
}

/// Kernels get the value rounded to the dtype.
void check_masked_fill(Check& call) {
  const DType mask = result_type(call, {1});
  require(mask == DType::Bool, "mask must be bool, not ", mask);
  call.cast(1, DType::Bool);
  const DType dtype = promote(call, {0});
  call.round_scalar(2, dtype);
  call.output_broadcast(dtype, {0, 1}).strides = {};
}

void define_relation(OpTable& ops, const char* stem, DTypeSet dtypes) {
  ops.kernel(text(stem, ".Tensor(Tensor self, Tensor other) -> Tensor"), dtypes, check_comparison)
      .elementwise()
      .in_place();
  ops.scalar_form(text(stem, ".Scalar(Tensor self, Scalar other) -> Tensor"), text(stem, ".Tensor"))
      .in_place();
}

}  // namespace

void define_comparison(OpTable& ops) {
  for (const char* stem : {"aten::eq", "aten::ne"}) define_relation(ops, stem, kAllTypes);
  for (const char* stem : {"aten::lt", "aten::le", "aten::gt", "aten::ge"}) {
    define_relation(ops, stem, kReals);
  }
  ops.kernel("aten::isinf(Tensor self) -> Tensor", kReals, check_classification).elementwise();
  ops.composite("aten::isnan(Tensor self) -> Tensor", {"aten::ne.Tensor"}, is_nan)
      .checked_by(check_classification, kAllTypes)
      .elementwise();

  for (const char* stem : {"aten::maximum", "aten::minimum"}) {
    ops.kernel(text(stem, "(Tensor self, Tensor other) -> Tensor"), kReals, check_binary)
        .elementwise();
  }
  ops.composite("aten::min.other(Tensor self, Tensor other) -> Tensor", {"aten::minimum"},
                min_other)
      .checked_by(check_binary, kReals)
      .elementwise()
      .out("out");
  ops.kernel("aten::clamp(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor", kNumbers,
             check_clamp)
      .elementwise()
      .in_place();
  ops.kernel("aten::clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor",
             kReals, check_clamp_by_tensors)
      .elementwise()
      .in_place();

  ops.kernel("aten::where.self(Tensor condition, Tensor self, Tensor other) -> Tensor", kAllTypes,
             check_where)
      .elementwise();
  ops.scalar_form("aten::where.ScalarOther(Tensor condition, Tensor self, Scalar other) -> Tensor",
                  "aten::where.self")
      .checked_by(check_where_number, kAllTypes)
      .unnamed_out();
  ops.kernel("aten::masked_fill.Scalar(Tensor self, Tensor mask, Scalar value) -> Tensor",
             kAllTypes, check_masked_fill)
      .elementwise()
      .in_place();
}

}  // namespace opmux

// Softmax along one dim, and its gradient.
#include <limits>

#include "rules/terms.hpp"

namespace opmux {
namespace {

constexpr Contract kSoftmaxContract{.given =
                                        "half_to_float is always false. The output has self's "
                                        "dtype and shape. A 0-dim self comes with a dim of 0."};

void check_softmax(Check& call) {
  const schema::_softmax args{call};
  call.normalize_dim(args.kDim, args.self.rank());
  require(!args.half_to_float,
          "half_to_float is not supported, as in PyTorch on the CPU; cast first");
  call.output(call.route_as(args.self.dtype()), args.self.sizes());
}

template <OpName Kernel>
void cast_and_softmax(Parts& call) {
  const schema::softmax_int args{call};
  Tensor self = call.handle(args.kSelf);
  const DType dtype = args.dtype.value_or(self.dtype());
  if (dtype != self.dtype()) self = call.call<"aten::_to_copy">(self, dtype);
  call.forward<Kernel>(self, args.dim, false);
}

/// A softmax that gives 0, not NaN, for a row that is all minus infinity.
void safe_softmax(Parts& call) {
  const schema::_safe_softmax args{call};
  const Tensor weights = call.call<"aten::softmax.int">(args.self, args.dim, call.arg(args.kDtype));
  const Term is_admitted = Term(call, args.kSelf).ne(-std::numeric_limits<double>::infinity());
  const Term has_any = is_admitted.apply<"aten::any.dim">(args.dim, true);
  call.result(has_any.select(weights, 0).contiguous());
}

void softmax_backward(Parts& call) {
  const schema::_softmax_backward_data args{call};
  const DType dtype = call.same_dtype({args.kGradOutput, args.kOutput});
  require(args.grad_output.sizes() == args.output.sizes(), "grad_output must have output's shape ",
          args.output.sizes(), ", but has ", args.grad_output.sizes());
  require(args.input_dtype != DType::Float16 || dtype != DType::Float32,
          "the gradient of a float16 input cannot be float32");
  const Term gradient = checked_input(call, args.kGradOutput).widened();
  const Term weights = checked_input(call, args.kOutput).widened();
  const Term mean = (gradient * weights).sum({args.dim}, true);
  call.result((weights * (gradient - mean)).laid_out(dtype));
}

}  // namespace

void define_softmax(OpTable& ops) {
  ops.kernel("aten::_softmax(Tensor self, int dim, bool half_to_float) -> Tensor", kFloats,
             check_softmax)
      .contract(kSoftmaxContract);
  ops.kernel("aten::_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor", kFloats,
             check_softmax)
      .contract(kSoftmaxContract);
  ops.composite("aten::softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
                {"aten::_softmax"}, cast_and_softmax<"aten::_softmax">);
  ops.composite("aten::log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
                {"aten::_log_softmax"}, cast_and_softmax<"aten::_log_softmax">);
  ops.composite("aten::_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
                {"aten::_softmax"}, safe_softmax)
      .unnamed_out();
  ops.composite(
         "aten::_softmax_backward_data(Tensor grad_output, Tensor output, int dim, "
         "ScalarType input_dtype) -> Tensor",
         {"aten::sum.dim_IntList"}, softmax_backward)
      .out("out", {"grad_input"})
      .dtypes = kFloats;
}

}  // namespace opmux

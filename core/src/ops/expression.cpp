// A chain of elementwise ops as one call.
#include <array>
#include <opmux/sdk/expression.hpp>
#include <opmux/sdk/fusion_schema.hpp>

#include "rules/terms.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

using sdk::Expression;
using Function = Expression::Function;

constexpr Contract kExpressionContract{
    .given =
        "expression is valid for the inputs, and opmux/sdk/expression.hpp reads it. The inputs "
        "keep their dtypes, which are floats or bool, and broadcast to the output, which has the "
        "last step's dtype. The call's dtype is the narrowest that holds every float input and "
        "step. Each step in 16 bits is to be rounded to its dtype."};

void check_expression(Check& call) {
  const schema::opmux_elementwise args{call};
  for (const TensorView input : args.inputs) {
    if (input.dtype() != DType::Bool) call.require_supported(input.dtype());
  }
  const Expression expression(args.inputs, args.expression);
  call.route_as(expression.widest_dtype());
  Dims sizes;
  for (const TensorView input : args.inputs) sizes = broadcast_shapes(sizes, input.sizes());
  for (const TensorView input : args.inputs) {
    if (sizes != input.sizes()) call.broadcast(args.kInputs);
  }
  call.output(expression.result_dtype(), sizes, elementwise_strides(sizes, args.inputs));
}

/// Calls the op that a step stands for. The last step writes to the caller's out, if there is one.
class StepCall {
 public:
  StepCall(Parts& call, const Expression::Step& step, const Tensor* values, bool is_last)
      : call_(call), step_(step), values_(values), is_last_(is_last) {}

  Tensor run() const {
    switch (step_.function) {
        // clang-format off
      case Function::Add: return binary<"aten::add.Tensor">();
      case Function::Sub: return binary<"aten::sub.Tensor">();
      case Function::Mul: return binary<"aten::mul.Tensor">();
      case Function::Div: return binary<"aten::div.Tensor">();
      case Function::Pow: return binary<"aten::pow.Tensor_Tensor">();
      case Function::Maximum: return binary<"aten::maximum">();
      case Function::Minimum: return binary<"aten::minimum">();
      case Function::LeakyRelu: return binary<"aten::leaky_relu">();
      case Function::Eq: return binary<"aten::eq.Tensor">();
      case Function::Ne: return binary<"aten::ne.Tensor">();
      case Function::Lt: return binary<"aten::lt.Tensor">();
      case Function::Le: return binary<"aten::le.Tensor">();
      case Function::Gt: return binary<"aten::gt.Tensor">();
      case Function::Ge: return binary<"aten::ge.Tensor">();
      case Function::Clamp: return with<"aten::clamp">(operand(1), operand(2));
      case Function::Where: return with<"aten::where.self">(operand(1), operand(2));
      case Function::Cast: return with<"aten::_to_copy">(step_.dtype);
      case Function::Gelu: return with<"aten::gelu">();
      case Function::GeluTanh: return with<"aten::gelu">(std::string_view("tanh"));
      case Function::Silu: return with<"aten::silu">();
      case Function::Sigmoid: return with<"aten::sigmoid">();
      case Function::Tanh: return with<"aten::tanh">();
      case Function::Relu: return with<"aten::relu">();
      case Function::Hardswish: return with<"aten::hardswish">();
      case Function::Neg: return with<"aten::neg">();
      case Function::Abs: return with<"aten::abs">();
      case Function::Sqrt: return with<"aten::sqrt">();
      case Function::Rsqrt: return with<"aten::rsqrt">();
      case Function::Reciprocal: return with<"aten::reciprocal">();
      case Function::Exp: return with<"aten::exp">();
      case Function::Expm1: return with<"aten::expm1">();
      case Function::Log: return with<"aten::log">();
      case Function::Log1p: return with<"aten::log1p">();
      case Function::Erf: return with<"aten::erf">();
      case Function::Sin: return with<"aten::sin">();
      case Function::Cos: return with<"aten::cos">();
        // clang-format on
    }
    fail("a step has an unknown function");
  }

 private:
  opmux_value operand(size_t index) const {
    const Expression::Operand& given = step_.operands[index];
    return given.is_number() ? Scalar(given.number).raw() : detail::borrow(values_[given.value]);
  }

  template <OpName Name>
  Tensor binary() const {
    return with<Name>(operand(1));
  }

  template <OpName Name, class... Args>
  Tensor with(const Args&... others) const {
    if (!is_last_) return call_.call<Name>(operand(0), others...);
    if (call_.destination().given) {
      call_.forward<Name>(operand(0), others...);
      return {};
    }
    // The result has the strides that a whole kernel's would have.
    Tensor result = Operands(call_).empty_output();
    call_.call_into<Name>(result, operand(0), others...);
    return result;
  }

  Parts& call_;
  const Expression::Step& step_;
  const Tensor* values_;
  bool is_last_;
};

void run_steps(Parts& call) {
  const schema::opmux_elementwise args{call};
  const Expression expression(args.inputs, args.expression);
  std::array<Tensor, Expression::kMaxValues> values;
  size_t count = 0;
  for (const TensorView input : args.inputs) values[count++] = TensorImpl::handle(input);
  for (const Expression::Step& step : expression.steps()) {
    const size_t index = count - expression.input_count();
    values[count++] =
        StepCall(call, step, values.data(), index + 1 == expression.step_count()).run();
    for (const Expression::Operand& operand : step.used_operands()) {
      if (!operand.is_number() && expression.last_use(operand.value) == index)
        values[operand.value] = {};
    }
  }
  if (!call.delivered()) call.result(values[count - 1]);
}

}  // namespace

void define_expression(OpTable& ops) {
  // It has no main parts, since those differ from call to call. The planner routes each step.
  ops.composite("opmux::elementwise(Tensor[] inputs, str expression) -> Tensor", {}, run_steps)
      .checked_by(check_expression, kFloats)
      .contract(kExpressionContract);
}

}  // namespace opmux

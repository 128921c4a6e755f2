#include "program/plan/steps.hpp"

#include <algorithm>
#include <cmath>

namespace opmux::program {
namespace {

using sdk::Expression;
using Function = Expression::Function;
using Operand = NodeStep::Operand;
using schema::kOther;
using schema::kSelf;

/// A function and its operands, of which one is empty if it is neither a tensor nor a constant.
struct Match {
  Function function;
  std::vector<std::optional<Operand>> operands;
};

Operand number(double value) { return {std::nullopt, value}; }

class Matcher {
 public:
  Matcher(const Rewriter& rewriter, const Node& node)
      : rewriter_(rewriter), graph_(rewriter.graph), node_(node), op_(node.op->kernel_op->name()) {}

  std::optional<Match> match() const {
    if (is_cast()) return Match{Function::Cast, {at(kSelf)}};
    if (op_ == "aten::add.Tensor" || op_ == "aten::sub.Tensor" || op_ == "aten::rsub.Tensor") {
      if (!graph_.argument_equals(node_, schema::add_Tensor::kAlpha, 1)) return std::nullopt;
      if (op_ == "aten::rsub.Tensor") return Match{Function::Sub, {at(kOther), at(kSelf)}};
      return binary(op_ == "aten::add.Tensor" ? Function::Add : Function::Sub);
    }
    if (op_ == "aten::gelu") {
      const auto* form = graph_.constant_as<std::string>(node_, schema::gelu::kApproximate);
      if (form == nullptr) return std::nullopt;
      return Match{*form == "tanh" ? Function::GeluTanh : Function::Gelu, {at(kSelf)}};
    }
    if (op_ == "aten::pow.Tensor_Scalar") return power();
    if (op_ == "aten::pow.Tensor_Tensor") return binary(Function::Pow);
    if (const std::optional<Match> found = choice()) return found;
    return by_name();
  }

 private:
  /// A constant of 0 dims is rounded just as a number is.
  std::optional<Operand> at(size_t position) const {
    if (const std::optional<double> value = rewriter_.number_argument(node_, position))
      return number(*value);
    if (const std::optional<ValueId> id = rewriter_.tensor_argument(node_, position))
      return Operand{id};
    return std::nullopt;
  }

  Match binary(Function function) const { return {function, {at(kSelf), at(kOther)}}; }

  /// A cast that names a memory format is there for its layout too.
  bool is_cast() const {
    const auto keeps_format = [&](size_t position) {
      const auto* name = graph_.constant_as<std::string>(node_, position);
      return name != nullptr ? *name == "preserve_format"
                             : graph_.argument_is_none(node_, position);
    };
    if (op_ == "aten::_to_copy") return keeps_format(schema::_to_copy::kMemoryFormat);
    if (op_ == "aten::to.dtype") return keeps_format(schema::to_dtype::kMemoryFormat);
    if (op_ == "aten::to.device") return keeps_format(schema::to_device::kMemoryFormat);
    if (op_ == "aten::to.dtype_layout") return keeps_format(schema::to_dtype_layout::kMemoryFormat);
    return op_ == "aten::type_as";
  }

  /// It takes the op that the body of pow would call.
  Match power() const {
    constexpr size_t kExponent = schema::pow_Tensor_Scalar::kExponent;
    const auto is = [&](double value) { return graph_.argument_equals(node_, kExponent, value); };
    const bool takes_roots = rewriter_.type(node_.result()).dtype != DType::Float16;
    if (takes_roots && is(0.5)) return {Function::Sqrt, {at(kSelf)}};
    if (takes_roots && is(-0.5)) return {Function::Rsqrt, {at(kSelf)}};
    if (is(2)) return {Function::Mul, {at(kSelf), at(kSelf)}};
    return {Function::Pow, {at(kSelf), at(kExponent)}};
  }

  /// The clamps, and the ops that choose by a mask.
  std::optional<Match> choice() const {
    const auto clamp = [&](std::optional<Operand> low, std::optional<Operand> high) {
      return Match{Function::Clamp, {at(kSelf), low, high}};
    };
    const auto bound = [&](size_t position, double missing) {
      return graph_.argument_is_none(node_, position) ? number(missing) : at(position);
    };
    if (op_ == "aten::clamp")
      return clamp(bound(schema::clamp::kMin, -HUGE_VAL), bound(schema::clamp::kMax, HUGE_VAL));
    if (op_ == "aten::hardtanh")
      return clamp(at(schema::hardtanh::kMinVal), at(schema::hardtanh::kMaxVal));
    if (op_ == "aten::relu6") return clamp(number(0), number(6));
    if (op_ == "aten::clamp_min") return clamp(at(schema::clamp_min::kMin), number(HUGE_VAL));
    if (op_ == "aten::clamp_max") return clamp(number(-HUGE_VAL), at(schema::clamp_max::kMax));
    using Where = schema::where_self;
    if (op_ == "aten::where.self")
      return Match{Function::Where, {at(Where::kCondition), at(Where::kSelf), at(Where::kOther)}};
    using Fill = schema::masked_fill_Scalar;
    if (op_ == "aten::masked_fill.Scalar")
      return Match{Function::Where, {at(Fill::kMask), at(Fill::kValue), at(Fill::kSelf)}};
    return std::nullopt;
  }

  /// The ops that have a function's name, and its one or two operands as their only arguments.
  std::optional<Match> by_name() const {
    constexpr std::string_view kPrefix = "aten::";
    if (!op_.starts_with(kPrefix) || !node_.op->is_elementwise) return std::nullopt;
    const std::string_view name = stem_of(op_).substr(kPrefix.size());
    const auto* found =
        std::ranges::find(Expression::kSignatures, name, &Expression::Signature::name);
    if (found == Expression::kSignatures.end() || found->operands.size() > 2 ||
        found->operands.size() != node_.arguments.size())
      return std::nullopt;
    const auto function = static_cast<Function>(found - Expression::kSignatures.begin());
    return found->operands.size() == 1 ? Match{function, {at(kSelf)}} : binary(function);
  }

  const Rewriter& rewriter_;
  const Graph& graph_;
  const Node& node_;
  std::string_view op_;
};

/// Whether the operand may be what its letter in a signature asks for, and if so, after what cast.
/// A cast that rounds would differ from the op's own where that keeps a single value in float32.
bool fit(const Rewriter& rewriter, Operand& operand, char wanted, DType dtype) {
  if (!operand.tensor) return wanted == 'n' || wanted == 'e';
  const DType own = rewriter.type(*operand.tensor).dtype;
  if (wanted == 'n' || !(kFloats | kBool).contains(own)) return false;
  if (wanted == 'b') return own == DType::Bool;
  // A cast to the same dtype may give its argument itself.
  if (wanted == 'v') return own != dtype;
  operand.needs_cast = own != dtype;
  return !operand.needs_cast || item_size(own) < item_size(dtype);
}

}  // namespace

std::optional<NodeStep> step_of(const Rewriter& rewriter, const Node& node) {
  if (node.kind != Node::Kind::Op || node.in_place || node.op->own || node.results.size() != 1 ||
      rewriter.graph.type_of(node.result()) == nullptr)
    return std::nullopt;
  const std::optional<Match> match = Matcher(rewriter, node).match();
  if (!match) return std::nullopt;
  NodeStep step{match->function, {}, rewriter.type(node.result()).dtype};
  const std::string_view letters = Expression::signature_of(step.function).operands;
  const bool compares = Expression::is_comparison(step.function);
  bool has_value = false;
  for (size_t i = 0; i < letters.size(); ++i) {
    const std::optional<Operand>& given = match->operands[i];
    if (!given) return std::nullopt;
    Operand& operand = step.operands.emplace_back(*given);
    const bool is_value = operand.tensor && letters[i] != 'b';
    // A comparison's result does not tell the promoted dtype, so only the plain cases are taken: a
    // second tensor has the first one's dtype, and a constant of 0 dims meets a tensor with dims.
    if (compares && operand.tensor && !has_value) step.dtype = rewriter.type(*operand.tensor).dtype;
    if (!fit(rewriter, operand, letters[i], step.dtype)) return std::nullopt;
    if (compares && (operand.needs_cast || rewriter.type(node.result()).rank() == 0))
      return std::nullopt;
    has_value = has_value || is_value;
  }
  if (!has_value || !kFloats.contains(step.dtype)) return std::nullopt;
  return step;
}

}  // namespace opmux::program

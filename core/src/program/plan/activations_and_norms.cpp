// Finds the activations and norms that a model, or a decomposition, spelled out in arithmetic:
//
//   gelu      x * 0.5 * (1 + erf(x / √2)), or its approximation by tanh
//   silu      x * sigmoid(x)
//   rms_norm  x * rsqrt(mean(x², -1) + eps), with or without a weight
//
// Factors may come in any order, so products are read as a Term, and polynomials as a Cubic. A
// 16-bit model spells them out between casts to float32 and back, which the ops do not need.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "program/plan/passes.hpp"
#include "program/plan/pattern_matcher.hpp"

namespace opmux::program {
namespace {

/// No spelling of these patterns has more nodes. The limit also bounds the recursion.
constexpr size_t kMostNodes = 24;

using RmsNorm = schema::opmux_rms_norm;

/// coefficient * factors[0] * factors[1] * ...
struct Term {
  double coefficient = 1;
  ValueIds factors;
};

/// The coefficients of 1, x, x² and x³.
using Cubic = std::array<double, 4>;

/// Matches arithmetic in the dtype of one node's result, and lists the nodes that it has matched.
class ArithmeticMatcher {
 public:
  ArithmeticMatcher(const Rewriter& rewriter, const Node& root)
      : rewriter_(rewriter), dtype_(rewriter.type(root.result()).dtype) {}

  const Node* match(std::optional<ValueId> id, std::initializer_list<std::string_view> ops) {
    const Node* node = rewriter_.single_use_producer(id, ops);
    if (node == nullptr || matched.size() >= kMostNodes ||
        rewriter_.type(node->result()).dtype != dtype_)
      return nullptr;
    matched.push_back(node);
    return node;
  }

  /// Empty unless the node is a product, a quotient by a number, a square or a cube.
  std::optional<Term> term_of(const Node& node) {
    Term term;
    if (stem_of(node.target) == "aten::mul") {
      if (multiply(term, node, schema::kSelf) && multiply(term, node, schema::kOther)) return term;
    } else if (node.is("aten::square")) {
      if (const std::optional<ValueId> base = rewriter_.tensor_argument(node, schema::kSelf))
        return Term{1, {*base, *base}};
    } else if (const std::optional<double> number =
                   node.arguments.size() == 2 ? rewriter_.number_argument(node, schema::kOther)
                                              : std::nullopt) {
      const std::optional<ValueId> base = rewriter_.tensor_argument(node, schema::kSelf);
      if (node.is("aten::pow.Tensor_Scalar") && base && (number == 2 || number == 3))
        return Term{1, ValueIds(static_cast<size_t>(*number), *base)};
      term.coefficient = 1 / *number;
      if (stem_of(node.target) == "aten::div" && multiply(term, node, schema::kSelf)) return term;
    }
    return std::nullopt;
  }

  Term term_of(ValueId id) {
    const size_t before = matched.size();
    const Node* node = match(id, {"aten::mul.Tensor", "aten::mul.Scalar", "aten::div.Tensor",
                                  "aten::div.Scalar", "aten::pow.Tensor_Scalar", "aten::square"});
    if (std::optional<Term> term = node == nullptr ? std::nullopt : term_of(*node)) return *term;
    matched.resize(before);
    return {1, {id}};
  }

  /// If `id` is a tensor plus a number, returns the two.
  std::optional<std::pair<ValueId, double>> tensor_plus_number(std::optional<ValueId> id) {
    const Node* sum = match_sum(id);
    if (sum == nullptr) return std::nullopt;
    for (const size_t side : kBinaryOperands) {
      const std::optional<ValueId> tensor = rewriter_.tensor_argument(*sum, side);
      const std::optional<double> number = rewriter_.number_argument(*sum, other_operand(side));
      if (tensor && number) return std::pair(*tensor, *number);
    }
    return std::nullopt;
  }

  std::optional<Cubic> cubic_of(ValueId id, ValueId x) {
    if (id == x) return Cubic{0, 1};
    if (const Node* sum = match_sum(id)) {
      Cubic total{};
      for (const size_t side : kBinaryOperands) {
        const std::optional<Cubic> part = operand_cubic(*sum, side, x);
        if (!part) return std::nullopt;
        std::ranges::transform(total, *part, total.begin(), std::plus());
      }
      return total;
    }
    const Term term = term_of(id);
    if (term.factors == ValueIds{id} && term.coefficient == 1) return std::nullopt;
    std::optional<Cubic> product = Cubic{term.coefficient};
    for (const ValueId factor : term.factors) product = times(product, cubic_of(factor, x));
    return product;
  }

  MatchedNodes matched;

 private:
  const Node* match_sum(std::optional<ValueId> id) {
    const Node* sum = rewriter_.single_use_producer(id, {"aten::add.Tensor", "aten::add.Scalar"});
    return sum != nullptr && rewriter_.graph.argument_equals(*sum, schema::add_Tensor::kAlpha, 1)
               ? match(id, {sum->target})
               : nullptr;
  }

  bool multiply(Term& term, const Node& node, size_t index) {
    if (const std::optional<double> number = rewriter_.number_argument(node, index)) {
      term.coefficient *= *number;
      return true;
    }
    const std::optional<ValueId> operand = rewriter_.tensor_argument(node, index);
    if (!operand || rewriter_.type(*operand).dtype != dtype_) return false;
    const Term inner = term_of(*operand);
    term.coefficient *= inner.coefficient;
    std::ranges::copy(inner.factors, std::back_inserter(term.factors));
    return true;
  }

  std::optional<Cubic> operand_cubic(const Node& node, size_t index, ValueId x) {
    if (const std::optional<double> number = rewriter_.number_argument(node, index))
      return Cubic{*number};
    const std::optional<ValueId> operand = rewriter_.tensor_argument(node, index);
    return operand ? cubic_of(*operand, x) : std::nullopt;
  }

  static std::optional<Cubic> times(const std::optional<Cubic>& a, const std::optional<Cubic>& b) {
    if (!a || !b) return std::nullopt;
    Cubic product{};
    for (size_t i = 0; i < product.size(); ++i) {
      for (size_t j = 0; j < product.size(); ++j) {
        const double part = (*a)[i] * (*b)[j];
        if (part != 0 && i + j >= product.size()) return std::nullopt;
        if (part != 0) product[i + j] += part;
      }
    }
    return product;
  }

  const Rewriter& rewriter_;
  DType dtype_;
};

/// Compares only to the dtype's precision, since people write these constants with ten digits, or
/// eight.
bool is_near(const Cubic& found, const Cubic& wanted, DType dtype) {
  const double tolerance = dtype == DType::Float64 ? 0x1p-51 : 0x1p-23;
  return std::ranges::equal(found, wanted,
                            [&](double a, double b) { return std::abs(a - b) <= tolerance * b; });
}

/// x/2 * gate, where the gate is 1 + erf(x/√2), or its approximation by tanh.
bool fuse_gelu(Rewriter& rewriter, Node& node, ArithmeticMatcher matcher, ValueId x, ValueId gate) {
  const auto offset = matcher.tensor_plus_number(gate);
  const Node* curve = offset && offset->second == 1
                          ? matcher.match(offset->first, {"aten::erf", "aten::tanh"})
                          : nullptr;
  const std::optional<ValueId> inner =
      curve == nullptr ? std::nullopt : rewriter.tensor_argument(*curve, schema::kSelf);
  const std::optional<Cubic> cubic = inner ? matcher.cubic_of(*inner, x) : std::nullopt;
  if (!cubic) return false;
  const bool is_exact = curve->is("aten::erf");
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Cubic wanted =
      is_exact ? Cubic{0, std::numbers::sqrt2 / 2} : Cubic{0, kSlope, 0, kSlope * 0.044715};
  return is_near(*cubic, wanted, rewriter.type(x).dtype) &&
         rewriter.try_fuse(node, matcher.matched, "aten::gelu",
                           named_arguments({{schema::gelu::kSelf, as_argument(x)},
                                            {schema::gelu::kApproximate,
                                             rewriter.graph.literal(is_exact ? "none" : "tanh")}}));
}

bool fuse_silu(Rewriter& rewriter, Node& node, ArithmeticMatcher matcher, ValueId x, ValueId gate) {
  const Node* sigmoid = matcher.match(gate, {"aten::sigmoid"});
  return sigmoid != nullptr && rewriter.tensor_argument(*sigmoid, schema::kSelf) == x &&
         rewriter.try_fuse(node, matcher.matched, "aten::silu", {as_argument(x)});
}

/// x * scale, where the scale is rsqrt(mean(x²) + eps) along the last dim.
bool fuse_rms_norm(Rewriter& rewriter, Node& node, ArithmeticMatcher matcher, ValueId x,
                   ValueId scale) {
  const Node* root = matcher.match(scale, {"aten::rsqrt"});
  const auto offset =
      root == nullptr ? std::nullopt
                      : matcher.tensor_plus_number(rewriter.tensor_argument(*root, schema::kSelf));
  const Node* mean = offset ? matcher.match(offset->first, {"aten::mean.dim"}) : nullptr;
  if (mean == nullptr || !offset ||
      !rewriter.graph.argument_equals(*mean, schema::mean_dim::kKeepdim, true) ||
      rewriter.type(x).rank() == 0)
    return false;
  const auto* dims = rewriter.graph.constant_as<Ints>(*mean, schema::mean_dim::kDim);
  const std::optional<ValueId> squares = rewriter.tensor_argument(*mean, schema::kSelf);
  if (dims == nullptr || !squares ||
      (*dims != Ints{-1} && *dims != Ints{rewriter.type(x).rank() - 1}))
    return false;
  return matcher.cubic_of(*squares, x) == Cubic{0, 0, 1} &&
         rewriter.try_fuse(
             node, matcher.matched, "opmux::rms_norm",
             named_arguments({{RmsNorm::kInput, as_argument(x)},
                              {RmsNorm::kWeight, rewriter.graph.literal({})},
                              {RmsNorm::kEps, rewriter.graph.literal(offset->second)}}));
}

void fuse_product(Rewriter& rewriter, Node& node) {
  const TensorType& result = rewriter.type(node.result());
  if (node.in_place || !is_float(result.dtype)) return;
  ArithmeticMatcher matcher(rewriter, node);
  const std::optional<Term> term = matcher.term_of(node);
  if (!term || term->factors.size() != 2) return;
  for (const size_t side : {0U, 1U}) {
    const ValueId x = term->factors[side];
    const ValueId other = term->factors[1 - side];
    if (!rewriter.type(x).has_dtype_and_shape_of(result)) continue;
    if (term->coefficient == 0.5 && fuse_gelu(rewriter, node, matcher, x, other)) return;
    if (term->coefficient == 1 && (fuse_silu(rewriter, node, matcher, x, other) ||
                                   fuse_rms_norm(rewriter, node, matcher, x, other)))
      return;
  }
}

/// Turns `rms_norm(x) * weight` into `rms_norm(x, weight)`.
void absorb_weight(Rewriter& rewriter, Node& node) {
  if (!node.is("aten::mul.Tensor")) return;
  for (const size_t side : kBinaryOperands) {
    const Node* norm =
        rewriter.single_use_producer(rewriter.tensor_argument(node, side), {"opmux::rms_norm"});
    const std::optional<ValueId> weight = rewriter.tensor_argument(node, other_operand(side));
    if (norm == nullptr || !weight || !rewriter.graph.argument_is_none(*norm, RmsNorm::kWeight))
      continue;
    const TensorType& normed = rewriter.type(norm->result());
    const TensorType& type = rewriter.type(*weight);
    const Tensor* narrow = normed.dtype == DType::Float32 && kHalves.contains(type.dtype)
                               ? constant_of(rewriter, weight)
                               : nullptr;
    if (type.rank() != 1 || normed.rank() == 0 || !type.has_size_of(0, normed, -1) ||
        (type.dtype != normed.dtype && narrow == nullptr))
      continue;
    std::vector<Argument> arguments = norm->arguments;
    arguments[RmsNorm::kWeight] =
        narrow == nullptr ? as_argument(*weight)
                          : constant_argument(rewriter, on_cpu(*narrow).copy_as(normed.dtype));
    if (rewriter.try_fuse(node, {norm}, "opmux::rms_norm", std::move(arguments))) return;
  }
}

/// Turns `op(x.float()).to(x.dtype)` into `op(x)`, for the ops that compute 16 bits in float32.
void absorb_casts(Rewriter& rewriter, Node& narrowing) {
  static_assert(RmsNorm::kInput == schema::kSelf);
  const DType dtype = rewriter.type(narrowing.result()).dtype;
  if (!is_cast(narrowing) || !kHalves.contains(dtype)) return;
  const Node* op = rewriter.single_use_producer(rewriter.tensor_argument(narrowing, schema::kSelf),
                                                {"opmux::rms_norm", "aten::silu", "aten::gelu"});
  PatternMatcher pattern(rewriter);
  const Node* widening = pattern.match_cast(pattern.operand(op));
  const std::optional<ValueId> input = pattern.operand(widening);
  if (op == nullptr || !input || rewriter.type(*input).dtype != dtype ||
      !pattern.gives(widening, DType::Float32))
    return;
  std::vector<Argument> arguments = op->arguments;
  arguments[schema::kSelf] = as_argument(*input);
  rewriter.try_fuse(narrowing, {op, widening}, op->op->name(), std::move(arguments));
}

}  // namespace

void fuse_activations_and_norms(Graph& graph, const Target& target) {
  Rewriter::apply(graph, target, [](Rewriter& rewriter, Node& node) {
    fuse_product(rewriter, node);
    absorb_weight(rewriter, node);
    absorb_casts(rewriter, node);
  });
}

}  // namespace opmux::program

// Joins elementwise nodes into calls of opmux::elementwise, or into the layer before them.
//
// A chain is a last node, and earlier ones whose results only the chain reads. So one pass from the
// end of the graph finds them all: by the time it meets a node, it has placed all of its readers.
#include <algorithm>
#include <map>
#include <opmux/sdk/fusion_schema.hpp>
#include <ranges>
#include <unordered_map>

#include "program/plan/epilogues.hpp"
#include "program/plan/passes.hpp"
#include "program/plan/steps.hpp"

namespace opmux::program {
namespace {

using sdk::Expression;
using Function = Expression::Function;

constexpr std::string_view kElementwise = "opmux::elementwise";

std::vector<Argument> call_arguments(ValueIds inputs, Argument expression) {
  using Args = schema::opmux_elementwise;
  return named_arguments(
      {{Args::kInputs, {std::move(inputs), true}}, {Args::kExpression, std::move(expression)}});
}

struct Chain {
  struct Link {
    const Node* node;
    NodeStep step;
  };

  std::vector<Link> links;  ///< from the last node back
  /// The values that it reads from outside, and how many arguments of its nodes each one is.
  std::map<ValueId, int64_t> reads;
  size_t step_count = 0;

  const Node& last() const { return *links.front().node; }

  /// Returns false, and changes nothing, if the expression would be too large.
  bool try_add(const Node& node, const NodeStep& step) {
    std::map<ValueId, int64_t> extended = reads;
    extended.erase(node.result());
    size_t steps = step_count + 1;
    ValueIds seen;
    for (const NodeStep::Operand& operand : step.operands) {
      steps += operand.needs_cast ? 1 : 0;
      if (!operand.tensor || std::ranges::count(seen, *operand.tensor) > 0) continue;
      seen.push_back(*operand.tensor);
      extended[*operand.tensor] += std::ranges::count(inputs_of(node), *operand.tensor);
    }
    if (steps > Expression::kMaxSteps || extended.size() > Expression::kMaxInputs) return false;
    reads = std::move(extended);
    step_count = steps;
    links.push_back({&node, step});
    return true;
  }
};

/// Writes a chain as text. Its inputs are in the order of their first use, since that of the
/// operands decides the result's strides. Only `first` comes before them all.
class ExpressionWriter {
 public:
  explicit ExpressionWriter(const Chain& chain, std::optional<ValueId> first = std::nullopt) {
    if (first) name_for(*first);
    for (const auto& [node, step] : std::views::reverse(chain.links)) {
      std::string operands;
      for (const NodeStep::Operand& operand : step.operands)
        operands += text(operands.empty() ? "" : ", ", spelled(operand, step.dtype));
      const bool casts = step.function == Function::Cast;
      names_[node->result()] = add_step(
          casts ? name_of(step.dtype) : Expression::signature_of(step.function).name, operands);
    }
  }

  ValueIds inputs;
  std::string expression;

 private:
  std::string spelled(const NodeStep::Operand& operand, DType dtype) {
    if (!operand.tensor) return text(operand.number);
    const std::string& name = name_for(*operand.tensor);
    return operand.needs_cast ? add_step(name_of(dtype), name) : name;
  }

  /// A value that has no name yet becomes the next input.
  const std::string& name_for(ValueId id) {
    const auto [name, is_new] = names_.try_emplace(id, text("x", inputs.size()));
    if (is_new) inputs.push_back(id);
    return name->second;
  }

  std::string add_step(std::string_view function, const std::string& operands) {
    std::string name = text("t", step_count_++);
    expression += text(expression.empty() ? "" : "; ", name, " = ", function, "(", operands, ")");
    return name;
  }

  std::map<ValueId, std::string> names_;
  size_t step_count_ = 0;
};

class Chains {
 public:
  explicit Chains(Rewriter& rewriter)
      : rewriter_(rewriter), probe_(rewriter.graph.literal("t0 = neg(x0)")) {
    for_each_block(rewriter.graph.main, [&](const Block& block) {
      for (const Node& node : std::views::reverse(block.nodes)) place(node);
    });
  }

  /// Does nothing unless `node` is the last of a chain.
  void fuse(Node& node) {
    const auto found = by_last_.find(&node);
    if (found == by_last_.end()) return;
    const Chain& chain = found->second;
    MatchedNodes earlier;
    for (const Chain::Link& link : std::views::reverse(chain.links)) earlier.push_back(link.node);
    earlier.pop_back();
    if (fuse_with_layer(node, chain, earlier) || earlier.empty()) return;
    const ExpressionWriter written(chain);
    rewriter_.try_fuse(node, earlier, kElementwise,
                       call_arguments(written.inputs, rewriter_.graph.literal(written.expression)));
  }

 private:
  /// Of several layers it takes the latest, which has the shortest way to move.
  bool fuse_with_layer(Node& node, const Chain& chain, const MatchedNodes& earlier) {
    ValueIds candidates;
    for (const auto& [id, count] : chain.reads) {
      if (suits_an_epilogue(rewriter_, node, id)) candidates.push_back(id);
    }
    std::ranges::sort(candidates, std::greater<>(),
                      [&](ValueId id) { return rewriter_.analysis.position(id); });
    return std::ranges::any_of(candidates, [&](ValueId id) {
      const ExpressionWriter written(chain, id);
      return try_fuse_with_layer(rewriter_, node,
                                 {earlier, written.inputs, written.expression, chain.reads.at(id)});
    });
  }

  void place(const Node& node) {
    const std::optional<NodeStep> step = step_of(rewriter_, node);
    if (!step || !rewriter_.analysis.is_fusable(node)) return;
    const auto reader = readers_.find(node.result());
    Chain* chain = reader == readers_.end() ? nullptr : reader->second;
    if (chain == nullptr || !may_join(*chain, node, *step) || !chain->try_add(node, *step)) {
      if (Expression::is_comparison(step->function)) return;
      chain = &by_last_[&node];
      chain->try_add(node, *step);
    }
    for (const NodeStep::Operand& operand : step->operands) {
      if (operand.tensor) readers_[*operand.tensor] = chain;
    }
  }

  /// A node whose result is broadcast stays apart, or it would be computed again for each copy.
  bool may_join(const Chain& chain, const Node& node, const NodeStep& step) {
    const GraphAnalysis& analysis = rewriter_.analysis;
    const Node& last = chain.last();
    return chain.reads.at(node.result()) == analysis.use_count(node.result()) &&
           rewriter_.type(node.result()).has_shape_of(rewriter_.type(last.result())) &&
           analysis.is_unchanged_until(node, last) && may_take(node, step) &&
           (chain.links.size() > 1 || may_take(last, chain.links.front().step));
  }

  /// Whether the plugin that has the fused op may take the node's work. Asking for each node lets
  /// the chains on both sides of a vendor's op be fused. A node that would fail is left to do so.
  bool may_take(const Node& node, const NodeStep& step) const {
    ValueId floats = node.result();
    for (const NodeStep::Operand& operand : step.operands) {
      if (operand.tensor && Expression::is_comparison(step.function)) floats = *operand.tensor;
    }
    Node fused{.results = {floats}};
    fused.become(kElementwise, call_arguments({floats}, probe_));
    return may_replace(rewriter_.graph, rewriter_.target, {&node}, fused) &&
           !routed_calls(rewriter_.graph, rewriter_.target, node).empty();
  }

  Rewriter& rewriter_;
  Argument probe_;
  std::unordered_map<const Node*, Chain> by_last_;
  /// For each value, the chain of its earliest reader so far.
  std::unordered_map<ValueId, Chain*> readers_;
};

}  // namespace

void fuse_chains(Graph& graph, const Target& target) {
  std::optional<Chains> chains;
  Rewriter::apply(graph, target, [&](Rewriter& rewriter, Node& node) {
    if (!chains) chains.emplace(rewriter);
    chains->fuse(node);
  });
}

}  // namespace opmux::program

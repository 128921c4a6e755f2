// Einstein summation. Each operand gets a dim for every label, with the result's first, and pairs
// of operands are then contracted by batched matrix products.
#include <algorithm>
#include <deque>
#include <map>
#include <vector>

#include "rules/reduction.hpp"
#include "rules/restride.hpp"
#include "rules/terms.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

/// A label is a letter. The dims that an ellipsis covers get labels that count back from -1, so
/// that they broadcast.
using Labels = Dims;

constexpr std::string_view kEllipsis = "...";

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// One term of an equation, whose ellipsis covers `covered` dims.
Labels labels_of(std::string_view term, int64_t covered) {
  Labels labels;
  const size_t ellipsis = term.find(kEllipsis);
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == ellipsis) {
      for (int64_t label = -covered; label < 0; ++label) labels.push_back(label);
      i += kEllipsis.size() - 1;
    } else if (term[i] != ' ') {
      require(is_letter(term[i]), "a term must be letters and at most one '...', not '", term, "'");
      labels.push_back(term[i]);
    }
  }
  return labels;
}

struct Equation {
  std::vector<Labels> inputs;
  Labels all;  ///< the result's, and then those that are summed over
  int64_t result_rank = 0;
};

Equation parse(std::string_view written, TensorViews operands) {
  const size_t arrow = written.find("->");
  std::string_view terms = written.substr(0, arrow);
  require(std::ranges::count(terms, ',') + 1 == operands.size(), "the equation '", written,
          "' does not have ", operands.size(), " operands");
  Equation equation;
  std::map<int64_t, int64_t> uses;
  int64_t widest = 0;
  for (const TensorView operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const int64_t covered =
        std::max<int64_t>(operand.rank() - std::ranges::count_if(term, is_letter), 0);
    const Labels& labels = equation.inputs.emplace_back(labels_of(term, covered));
    require(labels.size() == operand.rank(), "the term '", term, "' does not fit shape ",
            operand.sizes());
    widest = std::max(widest, covered);
    for (const int64_t label : labels) ++uses[label];
  }
  if (arrow != std::string_view::npos) {
    equation.all = labels_of(written.substr(arrow + 2), widest);
  } else {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) equation.all.push_back(label);
    }
  }
  equation.result_rank = equation.all.size();
  for (const int64_t label : equation.all) {
    require(uses.erase(label) == 1, "the result's label '",
            std::string(1, static_cast<char>(label)), "' comes twice, or is in no operand");
  }
  for (const auto& [label, count] : uses) equation.all.push_back(label);
  return equation;
}

/// A view with one dim for each of `all`. A repeated label takes the diagonal.
Tensor aligned(TensorView operand, IntList labels, IntList all) {
  Dims sizes;
  Dims strides;
  for (const int64_t label : all) {
    int64_t size = -1;
    int64_t stride = 0;
    for (int64_t dim = 0; dim < labels.size(); ++dim) {
      if (labels[dim] != label) continue;
      require(size < 0 || size == operand.size(dim), "a label stands for two sizes of shape ",
              operand.sizes());
      size = operand.size(dim);
      if (size > 1) stride += operand.stride(dim);
    }
    sizes.push_back(size < 0 ? 1 : size);
    strides.push_back(stride);
  }
  return view_with(TensorImpl::handle(operand), sizes, strides);
}

/// The product of `a` and `b`, summed over `summed`, whose dims are left with size 1.
Term sum_of_product(Term a, Term b, IntList summed) {
  if (summed.empty()) return a * b;
  Dims batch;
  Dims rows;
  Dims columns;
  for (int64_t dim = 0; dim < a->rank(); ++dim) {
    if (summed.contains(dim)) continue;
    Dims& of_a = b->sizes()[dim] == 1 ? rows : batch;
    (a->sizes()[dim] == 1 ? columns : of_a).push_back(dim);
  }
  // This way round, the result is contiguous.
  if (!rows.empty() && !columns.empty() && columns.back() < rows[0]) {
    std::swap(a, b);
    std::swap(rows, columns);
  }
  const auto matrices = [&](const Term& x, IntList first, IntList second, IntList absent) {
    Dims order;
    Dims sizes;
    for (const IntList group : {IntList(batch), first, second}) {
      sizes.push_back(1);
      for (const int64_t dim : group) sizes.back() *= x->sizes()[dim];
      order.append(group);
    }
    order.append(absent);
    return x.permute(order).reshape(sizes);
  };
  const Term result =
      matrices(a, rows, summed, columns).apply<"aten::bmm">(matrices(b, summed, columns, rows));
  Dims sizes;
  Dims places = Dims::filled(a->rank(), 0);
  for (const IntList group : {IntList(batch), IntList(rows), summed, IntList(columns)}) {
    for (const int64_t dim : group) {
      places[dim] = sizes.size();
      const int64_t own = a->sizes()[dim] == 1 ? b->sizes()[dim] : a->sizes()[dim];
      sizes.push_back(summed.contains(dim) ? 1 : own);
    }
  }
  return result.reshape(sizes).permute(places);
}

/// Sums over each dim from `first_summed` on that none of the `others` still needs.
Term contract(Term a, Term b, const std::deque<Term>& others, int64_t first_summed) {
  Dims shared;
  Dims only_a;
  Dims only_b;
  for (int64_t dim = first_summed; dim < a->rank(); ++dim) {
    const auto has = [&](const Term& x) { return x->sizes()[dim] != 1; };
    if (std::ranges::any_of(others, has)) continue;
    if (has(a)) (has(b) ? shared : only_a).push_back(dim);
    if (has(b) && !has(a)) only_b.push_back(dim);
  }
  if (!only_a.empty()) a = a.sum(only_a, true);
  if (!only_b.empty()) b = b.sum(only_b, true);
  return sum_of_product(a, b, shared);
}

/// With one operand and nothing to sum, the result is a view of it, though the schema does not say
/// so.
void einsum(Parts& call) {
  const schema::einsum args{call};
  const Equation equation = parse(args.equation, args.tensors);
  const bool has_path = call.has(args.kPath);
  require(!has_path || args.path.size() == 2 * (args.tensors.size() - 1), "path must hold ",
          args.tensors.size() - 1, " pairs, but is ", args.path);
  // With several products, 16-bit floats are widened, so that the result is rounded only once.
  const DType dtype = TensorView(args.tensors[0]).dtype();
  const bool widens =
      args.tensors.size() > 2 && kHalves.contains(dtype) &&
      std::ranges::all_of(args.tensors, [&](TensorView x) { return x.dtype() == dtype; });
  std::deque<Term> operands;
  Dims sizes;
  for (const TensorView operand : args.tensors) {
    operands.emplace_back(call, aligned(operand, equation.inputs[operands.size()], equation.all));
    if (widens) operands.back() = operands.back().widened();
    sizes = broadcast_shapes(sizes, operands.back()->sizes());
  }
  for (int64_t step = 0; operands.size() > 1; step += 2) {
    const int64_t first = has_path ? std::min(args.path[step], args.path[step + 1]) : 0;
    const int64_t second = has_path ? std::max(args.path[step], args.path[step + 1]) : 1;
    require(first >= 0 && first < second && second < std::ssize(operands), "path ", args.path,
            " names an operand that is not there");
    const Term a = operands[static_cast<size_t>(first)];
    const Term b = operands[static_cast<size_t>(second)];
    operands.erase(operands.begin() + second);
    operands.erase(operands.begin() + first);
    const Term result = contract(a, b, operands, equation.result_rank);
    operands.insert(has_path ? operands.end() : operands.begin(), result);
  }
  const Term last = widens ? operands.front().to(dtype) : operands.front();
  const int64_t rank = equation.result_rank;
  if (args.tensors.size() > 1 || last->rank() == rank)
    return call.result(view_with(last, last->sizes().first(rank), last->strides().first(rank)));
  call.forward<"aten::sum.dim_IntList">(last, IntList(all_dims(last->rank())).drop(rank));
}

}  // namespace

void define_einsum(OpTable& ops) {
  ops.composite("aten::einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor",
                {"aten::bmm"}, einsum)
      .unnamed_out()
      .aliases_inputs()
      .parts_only();  // it may return a view
}

}  // namespace opmux

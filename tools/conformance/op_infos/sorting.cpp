// Ordering along one dim.
#include <algorithm>
#include <cmath>
#include <compare>
#include <functional>
#include <opmux/sdk/dims.hpp>

#include "conformance/cases/orderings.hpp"

namespace opmux::conformance {
namespace {

/// Orders elements exactly, whatever their dtype, with NaN last.
struct Rank {
  bool is_nan;
  double real;
  int64_t integer;

  std::partial_ordering operator<=>(const Rank&) const = default;
};

std::vector<Rank> ranks_of(const Tensor& tensor) {
  std::vector<Rank> ranks;
  ranks.reserve(static_cast<size_t>(tensor.numel()));
  if (is_float(tensor.dtype())) {
    for (const double x : elements_of(tensor))
      ranks.push_back({std::isnan(x), std::isnan(x) ? 0 : x, 0});
    return ranks;
  }
  const Tensor wide = tensor.copy_as(DType::Int64);
  for (const int64_t x : IntList(wide.data<int64_t>(), wide.numel()))
    ranks.push_back({false, 0, x});
  return ranks;
}

/// The rows along `dim`. The tensor must not be empty.
std::vector<std::vector<Rank>> rows_of(const Tensor& tensor, int64_t dim) {
  if (tensor.rank() == 0) return {ranks_of(tensor)};
  const IntList sizes = tensor.sizes();
  dim = (dim + sizes.size()) % sizes.size();
  const int64_t inner = sdk::product(sizes.drop(dim + 1));
  std::vector<std::vector<Rank>> rows(static_cast<size_t>(tensor.numel() / sizes[dim]));
  int64_t position = 0;
  for (const Rank& rank : ranks_of(tensor)) {
    const int64_t row = (position / (inner * sizes[dim]) * inner) + (position % inner);
    rows[static_cast<size_t>(row)].push_back(rank);
    ++position;
  }
  return rows;
}

std::string judge_row(const std::vector<Rank>& input, const std::vector<Rank>& values,
                      const std::vector<Rank>& indices, bool largest, bool sorted) {
  const auto precedes = [&](const Rank& a, const Rank& b) { return largest ? b < a : a < b; };
  std::vector<bool> picked(input.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const auto index = static_cast<size_t>(indices[i].integer);
    if (index >= input.size()) return text("index ", indices[i].integer, " is out of range");
    if (picked[index]) return text("index ", index, " appears twice");
    if (values[i] != input[index]) return text("value ", i, " is not the element at index ", index);
    picked[index] = true;
  }
  if (sorted && !std::ranges::is_sorted(values, precedes)) return "the values are not in order";
  const Rank last = std::ranges::max(values, precedes);
  for (size_t i = 0; i < input.size(); ++i) {
    if (!picked[i] && precedes(input[i], last)) return text("index ", i, " is missing");
  }
  return {};
}

/// Ties may be broken in any way, so the picks are judged by what they are and what they leave.
std::string judge_topk(const OpInfo& op, const Case& call, const Tensors& results) {
  if (results[0].numel() == 0) return {};
  const auto integer = [&](const char* name, int64_t fallback) {
    const Value* value = find_argument(op, call, name);
    return value == nullptr ? fallback : value->get<Scalar>().to<int64_t>();
  };
  const int64_t dim = integer("dim", -1);
  const auto inputs = rows_of(find_argument(op, call, "self")->tensor(), dim);
  const auto values = rows_of(results[0], dim);
  const auto indices = rows_of(results[1], dim);
  for (size_t row = 0; row < inputs.size(); ++row) {
    const std::string fault = judge_row(inputs[row], values[row], indices[row],
                                        integer("largest", 1) != 0, integer("sorted", 1) != 0);
    if (!fault.empty()) return text("in row ", row, ", ", fault);
  }
  return {};
}

void sort_samples(Samples& s) {
  for (const bool descending : {false, true}) {
    for (const int dim : {0, 1, -1}) s.add({s.tensor({3, 19, 37}), dim, descending});
    for (const Tensor& self : hard_to_order(s)) s.add({self, 1, descending});
  }
  s.add({s.tensor({})});
  s.add({s.tensor({3, 0})});
  s.add({s.tensor({0, 3})});
  s.add({s.tensor({4, 1})});
  s.add({s.tensor({33001}, {-100, 100}), 0, true});
}

void topk_samples(Samples& s) {
  for (const bool largest : {false, true}) {
    for (const int k : {0, 1, 7, 19}) s.add({s.tensor({3, 19, 5}), k, 1, largest});
    s.add({s.tensor({19, 37}), 5, 0, largest, false});
    for (const Tensor& self : hard_to_order(s)) s.add({self, 2, -1, largest});
  }
  for (const int k : {0, 1}) s.add({s.tensor({}), k});
  s.add({s.tensor({3, 0}), 0});
  s.add({s.tensor({0, 3}), 2});
  s.add({s.tensor({40, 101}), 3});
  s.add({s.tensor({33001}, {-100, 100}), 50});
}

}  // namespace

void register_sorting(OpDatabase& ops) {
  // Being stable, a sort has one right answer.
  ops.add("aten::sort", exact()).samples(sort_samples).errors([](Samples& s) {
    s.add({s.tensor({2, 3}), 2});
  });
  ops.add("aten::topk", by_property(judge_topk)).samples(topk_samples).errors([](Samples& s) {
    s.add({s.tensor({2, 3}), 4});
    s.add({s.tensor({2, 3}), -1});
    s.add({s.tensor({2, 3}), 1, 2});
    s.add({s.tensor({}), 2});
    s.add({s.mask({3}), 1});
  });
}

}  // namespace opmux::conformance

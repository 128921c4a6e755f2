#include "graphs/graph_builder.hpp"

#include <algorithm>

#include "conformance/database/catalogue.hpp"

namespace opmux::graphs {

using std::size_t;

Tensor GraphBuilder::random(IntList sizes, double low, double high, std::optional<DType> dtype) {
  const Tensor wide = Tensor::empty(sizes, DType::Float64);
  // The standard's distributions differ from one library to the next.
  std::generate_n(wide.data<double>(), wide.numel(), [&] {
    return low + ((high - low) * static_cast<double>(random_() >> 11U) * 0x1p-53);
  });
  return wide.copy_as(dtype.value_or(dtype_));
}

Tensor GraphBuilder::operand_for(const Tensor& x) {
  Tensors alike;
  std::ranges::copy_if(values, std::back_inserter(alike), [&](const Tensor& other) {
    return other.sizes() == x.sizes() && other.raw() != x.raw();
  });
  if (!alike.empty() && !one_in(3)) return alike[static_cast<size_t>(below(std::ssize(alike)))];
  if (one_in(4)) return x;
  if (one_in(3)) return input(x.sizes());
  Ints sizes(static_cast<size_t>(x.rank()), 1);
  if (!one_in(3)) {
    for (std::int64_t dim = 0; dim < x.rank(); ++dim) {
      if (one_in(2)) sizes[static_cast<size_t>(dim)] = x.sizes()[dim];
    }
    return weight(sizes, 2);
  }
  const std::int64_t dim = x.rank() == 4 ? 1 : x.rank() - 1;
  sizes[static_cast<size_t>(dim)] = x.sizes()[dim];
  return weight(IntList(sizes).drop(one_in(2) ? dim : 0), 2);
}

Tensor GraphBuilder::add(const std::string& op, const Values& arguments) {
  const std::string stem = op.substr(0, op.find('.')).substr(op.rfind(':') + 1);
  CallGraph::Call call{sdk::text(stem, "_", graph.calls.size()), "", op, {}, {}};
  for (size_t i = 0; i < arguments.size(); ++i)
    call.arguments.emplace_back(conformance::op_named(op).arguments.at(i).name, arguments[i]);
  call.results = results_of(*reference_, op, call.arguments);
  return graph.calls.emplace_back(std::move(call)).results.at(0);
}

}  // namespace opmux::graphs

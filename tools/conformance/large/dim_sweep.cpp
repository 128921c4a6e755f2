#include "conformance/large/dim_sweep.hpp"

#include <algorithm>
#include <opmux/sdk/dims.hpp>

#include "conformance/cases/value_patterns.hpp"

namespace opmux::conformance {
namespace {

/// Sizes by the dim's position in the sweep.
using Changes = std::map<size_t, int64_t>;

Ints sizes_with(const DimSweep& sweep, const Changes& changes) {
  Ints sizes;
  std::vector<size_t> others;
  for (size_t i = 0; i < sweep.dims.size(); ++i) {
    sizes.push_back(changes.contains(i) ? changes.at(i) : sweep.dims[i].usual);
    if (!changes.contains(i)) others.push_back(i);
  }
  std::ranges::stable_sort(others, std::greater<>(), [&](size_t i) { return sizes[i]; });
  for (const size_t i : others) {
    if (sdk::product(sizes) > sweep.most) sizes[i] = std::min<int64_t>(sizes[i], 2);
  }
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = std::max(sizes[i], sweep.dims[i].shortest);
  return sizes;
}

std::string call_with(const DimSweep& sweep, const Ints& sizes) {
  std::string call = sweep.call;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const SweptDim& dim = sweep.dims[i];
    const bool repeats = dim.period > 0 && sizes[i] > dim.period;
    const std::string size = repeats ? text(sizes[i], "/", dim.period) : text(sizes[i]);
    for (size_t at = 0; (at = call.find(std::string{'$', dim.letter})) != std::string::npos;)
      call.replace(at, 2, size);
  }
  return call;
}

/// The dims take their shares of the work in a random order, so any two may be long together.
LargeCase with_random_sizes(const DimSweep& sweep, Samples& samples) {
  // A longer sum of whole numbers would no longer be exact.
  constexpr int64_t kLongest = 1'100'000;
  std::vector<size_t> order;
  for (size_t i = 0; i < sweep.dims.size(); ++i)
    order.insert(order.begin() + samples.integer(0, std::ssize(order) + 1), i);
  Ints sizes(order.size());
  Filling filling = Filling::Random;
  int64_t left = std::min<int64_t>(sweep.most / 2, kLongest * 8);
  for (int64_t later = std::ssize(order); const size_t i : order) {
    const SweptDim& dim = sweep.dims[i];
    // Something is kept for each later dim.
    const int64_t most = std::max<int64_t>(left >> (2 * --later), 2);
    sizes[i] =
        std::max(any_size_up_to(samples, std::min({most, dim.longest, kLongest})), dim.shortest);
    left /= sizes[i];
    if (sizes[i] > dim.usual) filling = std::max(filling, dim.filling);
  }
  return {call_with(sweep, sizes), filling};
}

}  // namespace

void add_deep_sweep(LargeCaseTable& table, std::initializer_list<std::string> ops,
                    const DimSweep& sweep) {
  table.add_random(ops, [sweep](Samples& samples) { return with_random_sizes(sweep, samples); });
}

void add_sweep(LargeCaseTable& table, std::initializer_list<std::string> ops,
               const DimSweep& sweep) {
  const auto add = [&](const Changes& changes, DTypeSet dtypes) {
    Filling filling = Filling::Random;
    for (const auto& [i, size] : changes) {
      if (size > sweep.dims[i].longest) return;
      if (size > 1) filling = std::max(filling, sweep.dims[i].filling);
    }
    const Ints sizes = sizes_with(sweep, changes);
    if (sdk::product(sizes) > sweep.most) return;
    const std::string call = call_with(sweep, sizes);
    table.add(ops, {call, filling, dtypes});
    table.add_deep(ops, {call, filling, kAllTypes - dtypes});
  };
  // The limits of a grid or of a counter are mostly the same in every dtype.
  const DTypeSet single = DTypeSet(DType::Float32) | DType::Complex64;
  const DTypeSet usual = single | kHalves | DType::Int64;
  for (size_t i = 0; i < sweep.dims.size(); ++i) {
    for (size_t other = 0; other <= i; ++other) add({{i, 1}, {other, 1}}, usual);
    add({{i, 256}}, usual);
    add({{i, 1024}}, usual);
    add({{i, 66001}}, usual);
    add({{i, 1052701}}, single);
    if (i > 0) add({{i - 1, 257}, {i, 259}}, single | DType::BFloat16);
  }
  add_deep_sweep(table, ops, sweep);
}

}  // namespace opmux::conformance

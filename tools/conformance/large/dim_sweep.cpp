#include "conformance/large/dim_sweep.hpp"

#include <algorithm>
#include <opmux/sdk/dims.hpp>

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

}  // namespace

void add_sweep(LargeCaseTable& table, std::initializer_list<std::string> ops,
               const DimSweep& sweep) {
  const auto add = [&](const Changes& changes, DTypeSet dtypes) {
    Filling filling = Filling::Random;
    for (const auto& [i, size] : changes) {
      if (size > sweep.dims[i].longest) return;
      if (size > 1) filling = std::max(filling, sweep.dims[i].filling);
    }
    const Ints sizes = sizes_with(sweep, changes);
    if (sdk::product(sizes) <= sweep.most)
      table.add(ops, {call_with(sweep, sizes), filling, dtypes});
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
}

}  // namespace opmux::conformance

#include "tensor/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <optional>

namespace opmux {
namespace {

/// Asks whether a sum of strides, each taken from 0 to some number of times, can fall in a range.
/// That is a knapsack problem, but real layouts leave few choices once the large strides are tried
/// first.
class StrideSums {
 public:
  void allow(int64_t stride, int64_t times) {
    if (stride == 0 || times == 0) return;
    total_ += stride * times;
    Term* const end = terms_.data() + count_;
    Term* const place =
        std::find_if(terms_.data(), end, [&](const Term& term) { return term.stride <= stride; });
    if (place != end && place->stride == stride) {
      place->times += times;
      return;
    }
    std::copy_backward(place, end, end + 1);
    *place = {stride, times};
    ++count_;
  }

  /// Null if the search gave up.
  std::optional<bool> can_reach(int64_t low, int64_t high) {
    // Every sum is a multiple of this, which settles most interleaved layouts at once.
    int64_t step = 0;
    for (size_t i = 0; i < count_; ++i) step = std::gcd(step, terms_[i].stride);
    if (step > 1 && high >= 0 && high - (high % step) < low) return false;
    const bool found = search(0, total_, low, high);
    return found || budget_ > 0 ? std::optional(found) : std::nullopt;
  }

 private:
  struct Term {
    int64_t stride;
    int64_t times;
  };

  bool search(size_t index, int64_t most, int64_t low, int64_t high) {
    if (high < 0 || low > most) return false;
    if (index == count_) return true;
    const auto [stride, times] = terms_[index];
    const int64_t rest = most - (stride * times);
    for (int64_t n = std::min(times, high / stride); n >= 0 && (n * stride) + rest >= low; --n) {
      if (--budget_ <= 0) return false;
      if (search(index + 1, rest, low - (n * stride), high - (n * stride))) return true;
    }
    return false;
  }

  std::array<Term, 2 * kMaxRank> terms_;
  size_t count_ = 0;
  int64_t total_ = 0;
  int64_t budget_ = 4096;
};

bool same_places(TensorView a, TensorView b) {
  if (a.data() != b.data() || a.numel() != b.numel()) return false;
  if (item_size(a.dtype()) != item_size(b.dtype())) return false;
  // From the last dim, as broadcasting aligns them.
  for (int64_t back = 1; back <= std::min(a.rank(), b.rank()); ++back) {
    if (a.size(-back) != b.size(-back)) return false;
    if (a.size(-back) != 1 && a.stride(-back) != b.stride(-back)) return false;
  }
  return true;
}

}  // namespace

Overlap overlap_of(TensorView a, TensorView b) {
  const ByteRange range_a = byte_range(a);
  const ByteRange range_b = byte_range(b);
  if (!range_a.intersects(range_b)) return Overlap::None;
  if (same_places(a, b)) return Overlap::Same;
  // Counting up from a's lowest byte and down from b's highest must meet within an element of each.
  StrideSums sums;
  for (const TensorView tensor : {a, b}) {
    for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
      if (tensor.size(dim) == 1) continue;
      sums.allow(std::abs(tensor.stride(dim)) * item_size(tensor.dtype()), tensor.size(dim) - 1);
    }
  }
  const auto distance = static_cast<int64_t>(range_b.end - range_a.begin) - 1;
  const int64_t slack = item_size(a.dtype()) + item_size(b.dtype()) - 2;
  const std::optional<bool> meets = sums.can_reach(distance - slack, distance);
  if (!meets) return Overlap::Unknown;
  return *meets ? Overlap::Partial : Overlap::None;
}

bool overlaps_itself(TensorView tensor) {
  if (tensor.is_contiguous()) return false;
  // Two elements meet if a step or more along one dim is undone by steps, either way, along later
  // ones.
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.size(dim) == 1) continue;
    StrideSums sums;
    sums.allow(std::abs(tensor.stride(dim)), tensor.size(dim) - 2);
    int64_t target = -std::abs(tensor.stride(dim));
    for (int64_t later = dim + 1; later < tensor.rank(); ++later) {
      if (tensor.size(later) == 1) continue;
      sums.allow(std::abs(tensor.stride(later)), 2 * (tensor.size(later) - 1));
      target += std::abs(tensor.stride(later)) * (tensor.size(later) - 1);
    }
    if (sums.can_reach(target, target).value_or(false)) return true;
  }
  return false;
}

}  // namespace opmux

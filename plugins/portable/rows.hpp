// Shares out rows among threads. A row is the run of elements that an op reduces or works along.
#pragma once

#include <algorithm>
#include <vector>

#include "wide.hpp"

namespace opmux::portable {

/// Threads take whole rows if there are enough of them, and otherwise chunks of one row after
/// another. The chunks are the same either way, so no result depends on the number of threads.
class RowScheduler {
 public:
  static constexpr int64_t kChunk = 16384;

  /// `cost` is that of one element, in simple operations.
  RowScheduler(const Call& call, int64_t count, int64_t length, int64_t cost = 1)
      : call_(call),
        length_(length),
        cost_(cost),
        threads_share_rows_(length > kChunk && count < call.threads()) {}

  int64_t length() const { return length_; }

  /// Calls `body(offsets)` at the start of each row. The functions below are for `body` to call.
  template <size_t N, class Body>
  void for_each(const StridedWalk<N>& across, const Body& body) const {
    const int64_t grain =
        threads_share_rows_ ? across.count() : grain_for(std::min(length_, kWorkPerThread) * cost_);
    call_.parallel_for(across.count(), grain,
                       [&](int64_t begin, int64_t end) { across.for_each(begin, end, body); });
  }

  /// Calls `body(begin, end)` on the pieces of [0, count) that start at multiples of `width`.
  template <class Body>
  void for_each_piece(int64_t count, int64_t width, const Body& body) const {
    const int64_t pieces = count <= width ? 1 : ((count - 1) / width) + 1;
    const int64_t grain = threads_share_rows_ ? grain_for(width * cost_) : pieces;
    call_.parallel_for(pieces, grain, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) body(i * width, std::min((i + 1) * width, count));
    });
  }

  template <class Body>
  void for_each_chunk(const Body& body) const {
    for_each_piece(length_, kChunk, body);
  }

  /// What `part(begin, end)` gives for each chunk.
  template <class T, class Part>
  std::vector<T> parts(const Part& part) const {
    std::vector<T> results(static_cast<size_t>(((length_ - 1) / kChunk) + 1));
    for_each_chunk([&](int64_t begin, int64_t end) {
      results[static_cast<size_t>(begin / kChunk)] = part(begin, end);
    });
    return results;
  }

  /// What `part(begin, end)` gives for each chunk, joined from left to right by `join(earlier,
  /// later)`.
  template <class T, class Part, class Join>
  T fold(const Part& part, const Join& join) const {
    if (length_ <= kChunk) return part(0, length_);
    const std::vector<T> results = parts<T>(part);
    T joined = results[0];
    for (size_t i = 1; i < results.size(); ++i) joined = join(joined, results[i]);
    return joined;
  }

  /// The sum of all that `terms(begin, end, add)` passes to `add`, for each chunk.
  template <class W, class Terms>
  W sum(const Terms& terms) const {
    const auto part = [&](int64_t begin, int64_t end) {
      Sum<W> total;
      terms(begin, end, [&](W term) { total.add(term); });
      return total;
    };
    const auto join = [](Sum<W> earlier, const Sum<W>& later) {
      earlier.add(later.value());
      return earlier;
    };
    return fold<Sum<W>>(part, join).value();
  }

 private:
  const Call& call_;
  int64_t length_;
  int64_t cost_;
  bool threads_share_rows_;
};

struct Moments {
  double mean;
  double squares;  ///< the sum of the squared deviations from the mean
};

/// The moments of the row whose elements `read(begin, end, visit)` passes to `visit`. It takes two
/// passes, since E[x^2] - E[x]^2 cancels to nothing under a large mean.
template <class Read>
Moments moments_of(const RowScheduler& rows, const Read& read) {
  // Measured from its first element, a constant row has an exact mean, however large.
  double origin = 0;
  read(0, std::min<int64_t>(rows.length(), 1), [&](double x) {
    if (std::isfinite(x)) origin = x;
  });
  const auto distance = rows.sum<double>([&](int64_t begin, int64_t end, const auto& add) {
    read(begin, end, [&](double x) { add(x - origin); });
  });
  const double mean = origin + (distance / static_cast<double>(rows.length()));
  return {mean, rows.sum<double>([&](int64_t begin, int64_t end, const auto& add) {
            read(begin, end, [&](double x) { add((x - mean) * (x - mean)); });
          })};
}

}  // namespace opmux::portable

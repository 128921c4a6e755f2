// Ordering along one dim.
#include <algorithm>
#include <bit>
#include <limits>

#include "rows.hpp"

namespace opmux::portable {
namespace {

/// An element's key and its index. No two are equal, so every sort of them is stable.
using Entry = std::pair<int64_t, int64_t>;

constexpr int64_t kSortingCost = 32;

int64_t key_of(int64_t x) { return x; }

/// An integer that is ordered as `x` is, with every NaN last and both zeros equal.
int64_t key_of(double x) {
  if (is_nan(x)) return std::numeric_limits<int64_t>::max();
  const auto magnitude = std::bit_cast<int64_t>(std::abs(x));
  return x < 0 ? -magnitude : magnitude;
}

/// Puts the `count` smallest of a row's entries first, in order.
void order_first(const RowScheduler& rows, Entry* entries, int64_t count) {
  std::nth_element(entries, entries + count, entries + rows.length());
  rows.for_each_piece(count, RowScheduler::kChunk, [&](int64_t begin, int64_t end) {
    std::sort(entries + begin, entries + end);
  });
  for (int64_t run = RowScheduler::kChunk; run < count; run *= 2) {
    rows.for_each_piece(count, 2 * run, [&](int64_t begin, int64_t end) {
      std::inplace_merge(entries + begin, entries + std::min(begin + run, end), entries + end);
    });
  }
}

/// Writes as many of each sorted row's first elements as the outputs hold.
void sort_along(const Call& call, int64_t dim, bool descending) {
  const TensorView self = call.tensor(schema::kSelf);
  const TensorView values = call.output(0);
  const TensorView indices = call.output(1);
  const auto across = walk_across<3>({self, values, indices}, {dim});
  const RowScheduler rows(call, across.count(), self.size(dim), kSortingCost);
  dispatch_wide<kReals>(call.dtype(), [&]<class W>() {
    const Reader<W> x(self);
    const Writer<W> out(values);
    rows.for_each(across, [&](auto at) {
      const auto element = [&](int64_t i) { return x[at[0] + (i * self.stride(dim))]; };
      std::vector<Entry> entries;
      entries.reserve(static_cast<size_t>(rows.length()));
      for (int64_t i = 0; i < rows.length(); ++i) {
        const int64_t key = key_of(element(i));
        entries.emplace_back(descending ? ~key : key, i);
      }
      order_first(rows, entries.data(), values.size(dim));
      for (int64_t i = 0; i < values.size(dim); ++i) {
        const int64_t index = entries[static_cast<size_t>(i)].second;
        out.set(at[1] + (i * values.stride(dim)), element(index));
        indices.data<int64_t>()[at[2] + (i * indices.stride(dim))] = index;
      }
    });
  });
}

}  // namespace

void register_sorting(Registry& registry) {
  registry.add("aten::sort", kReals, kTakesStrides, [](const Call& call) {
    const schema::sort args{call};
    sort_along(call, args.dim, args.descending);
  });
  registry.add("aten::topk", kNumbers, kTakesStrides, [](const Call& call) {
    const schema::topk args{call};
    sort_along(call, args.dim, args.largest);
  });
}

}  // namespace opmux::portable

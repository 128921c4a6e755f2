#include "sorting/argsort.hpp"

#include <hwy/contrib/sort/vqsort.h>

#include <array>
#include <numeric>

namespace opmux::simd {
namespace {

/// With the next bit set, an entry reads as a positive normal double of the same rank. AVX2 has a
/// minimum and a maximum for those, and none for 64-bit integers.
constexpr int kEntryBits = 61;

template <class Key>
void argsort_by_insertion(const Key* keys, int64_t* order, int64_t count) {
  for (int64_t next = 1; next < count; ++next) {
    const int64_t index = order[next];
    int64_t i = next;
    for (; i > 0 && keys[index] < keys[order[i - 1]]; --i) order[i] = order[i - 1];
    order[i] = index;
  }
}

template <class Key>
int64_t entry_of(KeyPacking<Key> packing, const Key* keys, int64_t index) {
  return static_cast<int64_t>(packing.entry(keys[index], index) | (1ULL << kEntryBits));
}

/// Turns entries into the sorted indices.
template <class Key>
void sort_entries(const Key* keys, int64_t* entries, int64_t count, KeyPacking<Key> packing) {
  hwy::VQSort(reinterpret_cast<double*>(entries), static_cast<size_t>(count), hwy::SortAscending());
  for (int64_t i = 0; i < count; ++i) entries[i] &= packing.index_mask();
  finish_argsort(keys, entries, count, packing);
}

}  // namespace

template <class Key>
void argsort_by_keys(const Key* keys, int64_t* order, int64_t count, int index_bits) {
  if (count <= 12) return argsort_by_insertion(keys, order, count);
  Key least = keys[order[0]];
  Key most = least;
  for (int64_t i = 1; i < count; ++i) {
    least = std::min(least, keys[order[i]]);
    most = std::max(most, keys[order[i]]);
  }
  if (least == most) return;
  const KeyPacking<Key> packing(least, most, index_bits, kEntryBits);
  for (int64_t i = 0; i < count; ++i) order[i] = entry_of(packing, keys, order[i]);
  sort_entries(keys, order, count, packing);
}

template <class Key>
void argsort_by_buckets(const Call* call, const Key* keys, int64_t count, Key least, Key most,
                        int64_t* order) {
  // Buckets of a hundred or so, and no more than the first-level cache has lines for.
  constexpr int kMostBits = 10;
  const int index_bits = bits_of_indices(count);
  const KeyPacking<Key> bucketing(least, most, 0, std::clamp(index_bits - 6, 1, kMostBits));
  const KeyPacking<Key> packing(least, most, index_bits, kEntryBits);
  std::array<int64_t, (1 << kMostBits) + 1> ends{};
  for (int64_t i = 0; i < count; ++i) ++ends[bucketing.coarse(keys[i]) + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  if (bucketing.dropped == 0) {
    for (int64_t i = 0; i < count; ++i) order[ends[bucketing.coarse(keys[i])]++] = i;
    return;
  }
  for (int64_t i = 0; i < count; ++i)
    order[ends[bucketing.coarse(keys[i])]++] = entry_of(packing, keys, i);
  const auto sort_buckets_starting_in = [&](int64_t begin, int64_t end) {
    int64_t start = 0;
    for (const int64_t stop : ends) {
      if (start >= begin && start < end && stop > start)
        sort_entries(keys, order + start, stop - start, packing);
      start = stop;
    }
  };
  if (call == nullptr) return sort_buckets_starting_in(0, count);
  call->parallel_for(count, grain_for(16), sort_buckets_starting_in);
}

template <class Key>
void finish_argsort(const Key* keys, int64_t* order, int64_t count, KeyPacking<Key> packing) {
  if (packing.dropped == 0) return;
  Key previous = keys[order[0]];
  for (int64_t i = 1; i < count; ++i) {
    const Key key = keys[order[i]];
    if (key >= previous) [[likely]] {
      previous = key;
      continue;
    }
    // The keys of this run span a far smaller range, so more of their bits fit.
    const auto in_run = [&](int64_t at) {
      return packing.coarse(keys[order[at]]) == packing.coarse(key);
    };
    int64_t first = i - 1;
    while (first > 0 && in_run(first - 1)) --first;
    while (i + 1 < count && in_run(i + 1)) ++i;
    argsort_by_keys(keys, order + first, i + 1 - first, packing.index_bits);
    previous = keys[order[i]];
  }
}

template void argsort_by_keys(const std::int32_t*, int64_t*, int64_t, int);
template void argsort_by_keys(const int64_t*, int64_t*, int64_t, int);
template void argsort_by_buckets(const Call*, const std::int32_t*, int64_t, std::int32_t,
                                 std::int32_t, int64_t*);
template void argsort_by_buckets(const Call*, const int64_t*, int64_t, int64_t, int64_t, int64_t*);
template void finish_argsort(const std::int32_t*, int64_t*, int64_t, KeyPacking<std::int32_t>);
template void finish_argsort(const int64_t*, int64_t*, int64_t, KeyPacking<int64_t>);

}  // namespace opmux::simd

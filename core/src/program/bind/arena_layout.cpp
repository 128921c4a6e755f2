#include "program/bind/arena_layout.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <vector>

namespace opmux::program {
namespace {

using Order = std::vector<size_t>;
/// For each lifetime, those that overlap it.
using Conflicts = std::vector<std::vector<size_t>>;

/// The number of conflicts grows with the square of the number of values that are alive at once.
/// This many for each lifetime, on average, keeps the work linear.
constexpr size_t kMostConflictsEach = 128;

template <class Key>
Order ordered_by(std::span<const Lifetime> lifetimes, const Key& key) {
  Order order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return key(lifetimes[index]); });
  return order;
}

/// Empty if there are too many. Sets `most_live_bytes`, which no layout can beat.
std::optional<Conflicts> find_conflicts(std::span<const Lifetime> lifetimes, const Order& by_start,
                                        int64_t& most_live_bytes) {
  Conflicts conflicts(lifetimes.size());
  size_t count = 0;
  Order alive;
  for (const size_t index : by_start) {
    std::erase_if(alive,
                  [&](size_t other) { return lifetimes[other].last < lifetimes[index].first; });
    count += alive.size();
    if (count > kMostConflictsEach * lifetimes.size()) return std::nullopt;
    conflicts[index] = alive;
    int64_t live_bytes = lifetimes[index].bytes;
    for (const size_t other : alive) {
      conflicts[other].push_back(index);
      live_bytes = checked_add(live_bytes, lifetimes[other].bytes);
    }
    most_live_bytes = std::max(most_live_bytes, live_bytes);
    alive.push_back(index);
  }
  return conflicts;
}

/// Puts each in turn into the smallest gap that its conflicts leave. Returns the arena's size.
int64_t place_in_gaps(std::span<const Lifetime> lifetimes, const Conflicts& conflicts,
                      const Order& order, std::vector<int64_t>& offsets) {
  constexpr int64_t kUnplaced = -1;
  offsets.assign(lifetimes.size(), kUnplaced);
  int64_t size = 0;
  std::vector<std::pair<int64_t, int64_t>> taken;
  for (const size_t index : order) {
    taken.clear();
    for (const size_t other : conflicts[index]) {
      if (offsets[other] != kUnplaced)
        taken.emplace_back(offsets[other], offsets[other] + lifetimes[other].bytes);
    }
    std::ranges::sort(taken);
    int64_t smallest_gap = INT64_MAX;
    int64_t free_from = 0;
    for (const auto& [begin, end] : taken) {
      if (const int64_t gap = begin - free_from;
          gap >= lifetimes[index].bytes && gap < smallest_gap) {
        smallest_gap = gap;
        offsets[index] = free_from;
      }
      free_from = std::max(free_from, end);
    }
    if (offsets[index] == kUnplaced) offsets[index] = free_from;
    size = std::max(size, checked_add(offsets[index], lifetimes[index].bytes));
  }
  return size;
}

/// As an allocator would: each takes the smallest block that an earlier one has left.
int64_t place_as_they_come(std::span<Lifetime> lifetimes, const Order& by_start) {
  struct Block {
    int64_t bytes;
    int64_t offset;
  };
  std::multimap<size_t, Block> in_use;   // by the last instruction that uses it
  std::multimap<int64_t, int64_t> idle;  // offsets, by size
  int64_t size = 0;
  for (const size_t index : by_start) {
    Lifetime& lifetime = lifetimes[index];
    while (!in_use.empty() && in_use.begin()->first < lifetime.first) {
      const Block done = in_use.extract(in_use.begin()).mapped();
      idle.emplace(done.bytes, done.offset);
    }
    Block block{lifetime.bytes, size};
    if (const auto found = idle.lower_bound(lifetime.bytes); found != idle.end()) {
      block = {found->first, found->second};
      idle.erase(found);
    } else {
      size = checked_add(size, lifetime.bytes);
    }
    lifetime.offset = block.offset;
    in_use.emplace(lifetime.last, block);
  }
  return size;
}

}  // namespace

int64_t lay_out_arena(std::span<Lifetime> lifetimes) {
  for (Lifetime& lifetime : lifetimes)
    lifetime.bytes = checked_add(lifetime.bytes, kArenaAlignment - 1) & ~(kArenaAlignment - 1);
  const Order by_start = ordered_by(lifetimes, [](const Lifetime& one) { return one.first; });
  int64_t most_live_bytes = 0;
  const std::optional<Conflicts> conflicts = find_conflicts(lifetimes, by_start, most_live_bytes);
  if (!conflicts) return place_as_they_come(lifetimes, by_start);

  int64_t best = INT64_MAX;
  std::vector<int64_t> offsets;
  const auto is_near_best = [&](const Order& order) {
    if (const int64_t size = place_in_gaps(lifetimes, *conflicts, order, offsets); size < best) {
      best = size;
      for (size_t i = 0; i < lifetimes.size(); ++i) lifetimes[i].offset = offsets[i];
    }
    return best - most_live_bytes <= most_live_bytes / 32;
  };
  // The largest first nearly always reaches the bound. The other orders suit some graphs better.
  const auto by_size = [](const Lifetime& one) { return -one.bytes; };
  const auto by_area = [](const Lifetime& one) {
    return -static_cast<double>(one.bytes) * static_cast<double>(one.last - one.first + 1);
  };
  if (!is_near_best(ordered_by(lifetimes, by_size)) &&
      !is_near_best(ordered_by(lifetimes, by_area)))
    is_near_best(by_start);
  return best;
}

}  // namespace opmux::program

// Puts indices in the order of their integer keys, stably. Each index is packed with as much of its
// key as fits beside it, the packed entries are sorted, and the few that the dropped bits would
// have ordered otherwise are then put right.
#pragma once

#include <algorithm>
#include <bit>
#include <type_traits>

#include "simd.hpp"

namespace opmux::simd {

template <class Key>
struct KeyPacking {
  using Unsigned = std::make_unsigned_t<Key>;

  KeyPacking() = default;
  /// For keys in [least, most], and entries of `bits` bits.
  KeyPacking(Key least, Key most, int bits_of_index, int bits)
      : low(static_cast<Unsigned>(least)), index_bits(bits_of_index) {
    const int needed = static_cast<int>(std::bit_width(static_cast<Unsigned>(most) - low));
    dropped = std::max(needed - (bits - index_bits), 0);
  }

  std::uint64_t coarse(Key key) const { return (static_cast<Unsigned>(key) - low) >> dropped; }
  std::uint64_t entry(Key key, int64_t index) const {
    return (coarse(key) << index_bits) | static_cast<std::uint64_t>(index);
  }
  int64_t index_mask() const { return (int64_t{1} << index_bits) - 1; }

  Unsigned low;
  int index_bits;
  int dropped;
};

inline int bits_of_indices(int64_t count) {
  return 64 - std::countl_zero(static_cast<std::uint64_t>(count - 1));
}

// Key is int32_t or int64_t.

/// Sorts `count` indices into `keys`. Those of equal keys must be in ascending order already.
template <class Key>
void argsort_by_keys(const Key* keys, int64_t* order, int64_t count, int index_bits);

/// Fills `order` with the sorted indices of many keys in [least, most]. It first deals them into
/// buckets by their leading bits, which the threads of `call` share, unless that is null.
template <class Key>
void argsort_by_buckets(const Call* call, const Key* keys, int64_t count, Key least, Key most,
                        int64_t* order);

/// Finishes the order of indices that were sorted as the entries of `packing`.
template <class Key>
void finish_argsort(const Key* keys, int64_t* order, int64_t count, KeyPacking<Key> packing);

}  // namespace opmux::simd

// What sort and topk share: elements of any dtype as integer keys, and the rows that hold them.
#pragma once

#include "launch.hpp"

namespace opmux::cuda::loops {

using Key = std::uint64_t;

/// Turns an element's bits into an integer that is ordered as the element is.
struct Ordering {
  int bits;
  bool is_signed;
  Key infinity;  ///< its bits, or 0 for integers
  bool descending;

  /// Every NaN is the largest, and the two zeros are equal.
  OPMUX_DEVICE Key key_of(Key element) const {
    const Key sign = Key{1} << (bits - 1);
    const Key all = sign | (sign - 1);
    Key key = is_signed ? element ^ sign : element;
    if (infinity != 0) {
      const Key magnitude = element & ~sign;
      key = (element & sign) != 0 ? sign - magnitude : sign + magnitude;
      if (magnitude > infinity) key = all;
    }
    return descending ? all - key : key;
  }
};

inline Ordering ordering_of(DType dtype, bool descending) {
  Key infinity = 0;
  if (dtype == DType::Float16) infinity = 0x7C00;
  if (dtype == DType::BFloat16) infinity = 0x7F80;
  if (dtype == DType::Float32) infinity = 0x7F800000;
  if (dtype == DType::Float64) infinity = 0x7FF0000000000000;
  return {static_cast<int>(8 * item_size(dtype)), dtype != DType::Bool && dtype != DType::UInt8,
          infinity, descending};
}

/// Some rows of a contiguous [outer][length][inner], whose elements are only bits.
struct Rows {
  void* data;
  int bits;
  int64_t length;
  int64_t inner;
  int64_t first;

  OPMUX_DEVICE int64_t offset(int64_t row, int64_t position) const {
    return ((((first + row) / inner * length) + position) * inner) + ((first + row) % inner);
  }

  OPMUX_DEVICE Key read(int64_t at) const {
    if (bits == 8) return static_cast<const std::uint8_t*>(data)[at];
    if (bits == 16) return static_cast<const std::uint16_t*>(data)[at];
    if (bits == 32) return static_cast<const std::uint32_t*>(data)[at];
    return static_cast<const Key*>(data)[at];
  }

  OPMUX_DEVICE void write(int64_t at, Key element) const {
    if (bits == 8) static_cast<std::uint8_t*>(data)[at] = static_cast<std::uint8_t>(element);
    if (bits == 16) static_cast<std::uint16_t*>(data)[at] = static_cast<std::uint16_t>(element);
    if (bits == 32) static_cast<std::uint32_t*>(data)[at] = static_cast<std::uint32_t>(element);
    if (bits == 64) static_cast<Key*>(data)[at] = element;
  }
};

}  // namespace opmux::cuda::loops

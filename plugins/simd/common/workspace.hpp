// Temporary arrays that are on the stack where they are small.
#pragma once

#include <array>

#include "simd.hpp"

namespace opmux::simd {

class Workspace {
 public:
  static constexpr int64_t kLocalBytes = 32768;

  explicit Workspace(const Call& call) : call_(call) {}

  /// Uninitialised, aligned to 64 bytes, and padded to the next multiple of 64.
  template <class T = std::byte>
  T* take(int64_t count) {
    const int64_t bytes = ((count * int64_t{sizeof(T)}) + 63) & ~int64_t{63};
    void* memory = local_.data() + used_;
    if (used_ + bytes <= kLocalBytes) {
      used_ += bytes;
    } else {
      memory = call_.scratch<std::byte>(bytes);
    }
    return static_cast<T*>(memory);
  }

 private:
  const Call& call_;
  int64_t used_ = 0;
  alignas(64) std::array<std::byte, kLocalBytes> local_;
};

}  // namespace opmux::simd

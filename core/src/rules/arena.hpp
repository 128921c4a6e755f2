// Room for one call's small temporaries, on the stack unless the call is unusually large.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <vector>

#include "base/common.hpp"

namespace opmux {

class Arena {
 public:
  Arena() {}  // NOLINT(modernize-use-equals-default): the room must stay uninitialised
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() = default;

  /// Uninitialised.
  template <class T>
  T* make(int64_t count = 1) {
    static_assert(std::is_trivially_destructible_v<T> && alignof(T) <= kAlignment);
    const auto needed = static_cast<size_t>(checked_mul(count, sizeof(T)));
    const size_t bytes = (needed + kAlignment - 1) & ~(kAlignment - 1);
    if (bytes > room_.size() - used_) [[unlikely]]
      return static_cast<T*>(spill(bytes));
    used_ += bytes;
    return reinterpret_cast<T*>(room_.data() + used_ - bytes);
  }

  IntList keep(IntList items) {
    auto* copy = make<int64_t>(items.size());
    for (int64_t i = 0; i < items.size(); ++i) copy[i] = items[i];
    return IntList(copy, items.size());
  }

 private:
  static constexpr size_t kAlignment = 16;

  [[gnu::noinline]] void* spill(size_t bytes) { return spilled_.emplace_back(bytes).data(); }

  alignas(kAlignment) std::array<std::byte, 4096> room_;
  size_t used_ = 0;
  std::vector<std::vector<std::byte>> spilled_;
};

}  // namespace opmux

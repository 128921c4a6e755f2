// Gives each intermediate a place in one block of memory, which it shares with those that are never
// alive at the same time.
#pragma once

#include <span>

#include "base/common.hpp"

namespace opmux::program {

inline constexpr int64_t kArenaAlignment = 64;

struct Lifetime {
  int64_t bytes;
  // The first and the last instruction that use the memory.
  size_t first;
  size_t last;
  int64_t offset = 0;
};

/// Sets each offset, and returns the arena's size.
int64_t lay_out_arena(std::span<Lifetime> lifetimes);

}  // namespace opmux::program

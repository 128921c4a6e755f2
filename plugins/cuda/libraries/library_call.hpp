// What the calls of NVIDIA's libraries have in common.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "gpu.hpp"

namespace opmux::cuda {

/// Why a library did not take a call. It is empty if the work has been queued.
using Refusal = std::optional<std::string>;

/// Queues the copies that a library's call needs, which would be wasted on one that it refuses.
using Prepare = std::function<void()>;

/// The size of the libraries' widest loads.
inline constexpr int64_t kVectorBytes = 16;

/// Scratch memory, aligned as the libraries need it. Null for 0 bytes.
inline void* workspace_of(const Call& call, int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  if (bytes == 0) return nullptr;
  auto* const memory = call.scratch<std::byte>(bytes + kAlignment);
  return memory + (-reinterpret_cast<std::uintptr_t>(memory) % kAlignment);
}

/// The largest power of two, up to `most`, that divides both the address and `stride_bytes`.
inline int64_t alignment_of(const void* address, int64_t most, int64_t stride_bytes = 0) {
  const int64_t bits = reinterpret_cast<std::intptr_t>(address) | stride_bytes | most;
  return bits & -bits;
}

}  // namespace opmux::cuda

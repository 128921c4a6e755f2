// Lets the kernels share what they pack from one weight. The host keeps prepared state apart for
// each kernel and each view, so mm, addmm and fused_linear would each hold a copy of their own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace opmux::simd::inline products {

using SharedSlab = std::shared_ptr<const std::byte>;

/// Returns a slab that was packed from `weight` before, is still in use, and has the same `bytes`
/// as `slab`. If there is none, it returns `slab`, and later calls may get that. The address alone
/// would not do: a new constant may have other elements at the address of an old one.
SharedSlab share_slab(const void* weight, SharedSlab slab, std::int64_t bytes);

}  // namespace opmux::simd::inline products

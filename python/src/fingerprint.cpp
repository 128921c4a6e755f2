// Tells torch.compile's backend whether a weight has changed. PyTorch's version counter cannot: it
// misses writes through `.data`, NumPy and DLPack.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "bindings.hpp"
#include "gil.hpp"

namespace opmux::python {
namespace {

namespace nb = nanobind;
using Bytes = std::span<const std::byte>;

constexpr std::size_t kBlock = std::size_t{1} << 18;

/// A hash for each range of memory, given as its address and size.
std::vector<std::uint64_t> fingerprints(
    const std::vector<std::pair<std::uintptr_t, std::size_t>>& ranges, int threads) {
  struct Block {
    std::size_t range = 0;
    Bytes bytes;
    std::uint64_t hash = 0;
  };
  std::vector<Block> blocks;
  for (std::size_t range = 0; range < ranges.size(); ++range) {
    const auto [address, size] = ranges[range];
    const Bytes whole(std::bit_cast<const std::byte*>(address), size);
    for (std::size_t start = 0; start < size; start += kBlock)
      blocks.push_back({range, whole.subspan(start, std::min(kBlock, size - start))});
  }
#pragma omp parallel for num_threads(threads) schedule(dynamic, 4)
  for (Block& block : blocks) block.hash = XXH3_64bits(block.bytes.data(), block.bytes.size());
  std::vector<std::uint64_t> hashes(ranges.size());
  for (const Block& block : blocks)
    hashes[block.range] =
        XXH3_64bits_withSeed(&block.hash, sizeof(block.hash), hashes[block.range]);
  return hashes;
}

}  // namespace

void bind_fingerprint(nb::module_& module) {
  module.def("fingerprints", fingerprints, nb::call_guard<WithoutGil>());
}

}  // namespace opmux::python

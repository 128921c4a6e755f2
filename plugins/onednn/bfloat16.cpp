#include "bfloat16.hpp"

#include <algorithm>
#include <atomic>

#include "primitive.hpp"

namespace opmux::onednn {
namespace {

constexpr int kFractionBits = 7;
constexpr int kExponentBias = 127;
constexpr int kLowestNormalBit = 1 - kExponentBias;
/// The exponent of a tensor that rules out bfloat16. It is so low that no other factor makes up for
/// it.
constexpr int kUnfit = -1000;

/// The exponent of a power of two that divides every one of the numbers. A subnormal gives kUnfit.
/// So does an infinity or a NaN, since oneDNN may multiply it by padding.
[[gnu::always_inline]] inline int lowest_bit_of(const std::uint16_t* numbers, int64_t count,
                                                int64_t stride) {
  constexpr std::int16_t kMagnitude = 0x7FFF;
  constexpr std::int16_t kInfinity = 0x7F80;
  // Subtracting 1 wraps a zero around to the largest magnitude, so the minimum skips zeros.
  std::int16_t below_smallest = kMagnitude;
  std::int16_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    const std::uint16_t bits = numbers[i * stride];
    below_smallest = std::min(below_smallest, static_cast<std::int16_t>((bits - 1) & kMagnitude));
    largest = std::max(largest, static_cast<std::int16_t>(bits & kMagnitude));
  }
  const int exponent = (below_smallest + 1) >> kFractionBits;
  return exponent == 0 || largest >= kInfinity ? kUnfit : exponent - kExponentBias - kFractionBits;
}

#ifdef __x86_64__
[[gnu::target("avx2")]]
#endif
int lowest_bit_of_row(const std::uint16_t* numbers, int64_t count, int64_t stride) {
  return stride == 1 ? lowest_bit_of(numbers, count, 1) : lowest_bit_of(numbers, count, stride);
}

int lowest_bit(const Call& call, TensorView tensor) {
  const StridedWalk<1> walk = walk_in_memory_order<1>({tensor});
  std::atomic<int> lowest = kExponentBias;
  call.parallel_for(walk.count(), 8 * kWorkPerThread, [&](int64_t begin, int64_t end) {
    int own = lowest;
    walk.for_each_row(begin, end, [&](const auto& offsets, int64_t length) {
      const auto* row = static_cast<const std::uint16_t*>(tensor.data()) + offsets[0];
      own = std::min(own, lowest_bit_of_row(row, length, walk.row_strides()[0]));
    });
    for (int seen = lowest; own < seen && !lowest.compare_exchange_weak(seen, own);) {
    }
  });
  return lowest;
}

int lowest_bit_of_argument(const Call& call, int64_t index) {
  // The key is empty, so it differs from that of any packed copy of the same weights.
  return *prepared(call, index, {}, [&] { return lowest_bit(call, call.tensor(index)); });
}

}  // namespace

bool may_stay_in_bfloat16(const Call& call, int64_t left, int64_t right, TensorView bias) {
  if (call.dtype() != DType::BFloat16 || !has_isa(dnnl::cpu_isa::avx512_core_bf16)) return false;
  if (bias && lowest_bit(call, bias) < kLowestNormalBit) return false;
  return lowest_bit_of_argument(call, left) + lowest_bit_of_argument(call, right) >=
         kLowestNormalBit;
}

}  // namespace opmux::onednn

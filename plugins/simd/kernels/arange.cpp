// Evenly spaced numbers. Stores set its speed, so it is compiled for the baseline alone.
#include <algorithm>
#include <array>

#include "simd.hpp"

namespace opmux::simd {
namespace {

/// W is uint64 for integers, which wrap around, and else double. The compiler vectorises a loop of
/// a fixed length, so whole blocks are computed, and the part that is wanted is cast.
template <class W>
void fill_range(const Call& call, DType computed) {
  constexpr int kBlock = 256;
  const schema::arange_start_step args{call};
  const TensorView out = call.output();
  const W start = args.start.to<W>();
  const W step = args.step.to<W>();
  call.parallel_for(out.numel(), grain_for(1), [&](int64_t begin, int64_t end) {
    std::array<W, kBlock> block;
    for (int64_t first = begin; first < end; first += kBlock) {
      W* const numbers = block.data();
      for (int i = 0; i < kBlock; ++i)
        numbers[i] = start + ((static_cast<W>(first) + static_cast<W>(i)) * step);
      call.convert(out.address(first * out.stride(0)), out.dtype(), out.stride(0), numbers,
                   computed, 1, std::min<int64_t>(kBlock, end - first));
    }
  });
}

void register_arange(Registry& registry) {
  registry.add("aten::arange.start_step", kNumbers, kTakesStrides, [](const Call& call) {
    is_integral(call.dtype()) ? fill_range<std::uint64_t>(call, DType::Int64)
                              : fill_range<double>(call, DType::Float64);
  });
}

}  // namespace

void choose_arange(Choice& choice) { choice.among(register_arange, nullptr, nullptr); }

}  // namespace opmux::simd

// The innermost loops of a product of many 8-bit rows and symmetric 4-bit weights, on AVX2.
//
// A panel is unpacked once, into signed bytes, and all rows then read that from the cache. Over a
// run, a 16-bit lane gets sum(a * w) - za * sum(w) for 16 weights. The terms may wrap around, but
// the result is at most 16 * 255 * 8 and so is exact, if the zero point za is a byte too.
#if defined(OPMUX_SIMD_QUANTIZED_UNPACKED_TILES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_UNPACKED_TILES
#undef OPMUX_SIMD_QUANTIZED_UNPACKED_TILES
#else
#define OPMUX_SIMD_QUANTIZED_UNPACKED_TILES
#endif

#include <algorithm>
#include <array>

#include "quantized/integer_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline quantized {

inline constexpr size_t kUnpackedTileRows = 4;

struct UnpackedRun {
  std::array<PanelRow<std::int8_t>, 2 * kRunSteps> quads;
  PanelRow<std::int16_t> negated_sums;
  PanelRow<float> scales;
};

/// Whether the inputs and the weight's shape allow unpacking, and have the rows to repay it.
inline bool suits_unpacking(const PackedQuantizedWeight& weight, const IntegerRows& inputs,
                            int64_t rows) {
  return HWY_TARGET == HWY_AVX2 && rows >= 2 * int64_t{kUnpackedTileRows} && weight.has_int4() &&
         !weight.has_zero_points() && weight.shape().group_size % (kRunSteps * kStep) == 0 &&
         std::all_of(inputs.zero_points, inputs.zero_points + rows,
                     [](std::int32_t zero_point) { return zero_point >= 0 && zero_point <= 255; });
}

/// The panel must be of 4-bit weights, with scales.
inline HWY_NOINLINE void unpack_panel(const Panel panel, UnpackedRun* run) {
  const hn::ScalableTag<std::int8_t> d;
  const hn::ScalableTag<std::int16_t> d_pair;
  const auto ones = hn::Set(hn::ScalableTag<std::uint8_t>(), 1);
  for (int64_t step = 0; step < panel.groups * panel.group_steps; step += kRunSteps, ++run) {
    const std::uint32_t* const words = words_at(panel, step);
    fetch_words<kRunSteps * kPanelColumns>(words + fetch_distance(panel, true));
    unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
      auto sums = hn::Zero(d);
      unrolled<2 * kRunSteps>([&](size_t half) HWY_ATTR {
        run->quads[half][v] =
            hn::Sub(load_quads<Encoding::Int4>(words + (half / 2 * kPanelColumns), half % 2, v),
                    hn::Set(d, kInt4Offset));
        sums = hn::Sub(sums, run->quads[half][v]);
      });
      run->negated_sums[v] = hn::SatWidenMulPairwiseAdd(d_pair, ones, sums);
    });
    run->scales = load_scales(panel, step / panel.group_steps);
  }
}

/// Adds the scaled products of kUnpackedTileRows rows and an unpacked panel to `totals`.
inline HWY_NOINLINE void multiply_unpacked_tile(const Panel& panel, const UnpackedRun* run,
                                                const IntegerRows& rows, float* totals) {
  constexpr size_t kRows = kUnpackedTileRows;
  const hn::ScalableTag<std::int16_t> d_pair;
  const hn::ScalableTag<float> d_float;
  const int64_t pitch = rows.pitch;
  const int64_t group_runs = panel.group_steps / kRunSteps;
  std::array<hn::Vec<decltype(d_pair)>, kRows> zero_points;
  unrolled<kRows>([&](size_t row) HWY_ATTR {
    zero_points[row] = hn::Set(d_pair, static_cast<std::int16_t>(rows.zero_points[row]));
  });
  // The sums of a group's earlier runs, for which the registers have no room.
  HWY_ALIGN std::array<std::int32_t, kRows * kPanelColumns> earlier;
  const InputByte* inputs = rows.bytes;
  int64_t in_group = 0;
  for (const UnpackedRun* const end = run + (panel.groups * group_runs); run != end;
       ++run, inputs += kRunSteps * kStep) {
    std::array<PanelRow<std::int16_t>, kRows> pairs;
    unrolled<kRows * kPanelVectors>([&](size_t i) HWY_ATTR {
      pairs[i / kPanelVectors][i % kPanelVectors] =
          hn::Mul(zero_points[i / kPanelVectors], run->negated_sums[i % kPanelVectors]);
    });
    unrolled<2 * kRunSteps>([&](size_t half) HWY_ATTR {
      PanelRow<std::int8_t> weights;
      unrolled<kPanelVectors>([&](size_t v) HWY_ATTR { weights[v] = pinned(run->quads[half][v]); });
      unrolled<kRows>([&](size_t row) HWY_ATTR {
        const auto quad =
            hn::BitCast(hn::ScalableTag<std::uint8_t>(),
                        broadcast_quad(inputs + (static_cast<int64_t>(row) * pitch) + (half * 4)));
        unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
          pairs[row][v] =
              pinned(hn::Add(pairs[row][v], hn::SatWidenMulPairwiseAdd(d_pair, quad, weights[v])));
        });
      });
    });
    std::array<SumVector, kRows * kPanelVectors> sums;
    unrolled<kRows * kPanelVectors>([&](size_t i) HWY_ATTR {
      sums[i] = hn::WidenMulPairwiseAdd(SumTag(), pairs[i / kPanelVectors][i % kPanelVectors],
                                        hn::Set(d_pair, 1));
    });
    if (in_group > 0) {
      unrolled<kRows * kPanelVectors>([&](size_t i) HWY_ATTR {
        sums[i] = hn::Add(sums[i], hn::Load(SumTag(), &earlier[i * kPanelLanes]));
      });
    }
    if (++in_group < group_runs) {
      unrolled<kRows * kPanelVectors>(
          [&](size_t i) HWY_ATTR { hn::Store(sums[i], SumTag(), &earlier[i * kPanelLanes]); });
      continue;
    }
    in_group = 0;
    unrolled<kRows>([&](size_t row) HWY_ATTR {
      PanelRow<float> floats;
      unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
        floats[v] = hn::ConvertTo(d_float, sums[(row * kPanelVectors) + v]);
      });
      add_scaled(floats, run->scales, totals + (row * kPanelColumns));
    });
  }
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline quantized
HWY_AFTER_NAMESPACE();

#endif

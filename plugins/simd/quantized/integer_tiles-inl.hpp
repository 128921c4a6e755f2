// The innermost loops of a product of 8-bit inputs and 8-bit or 4-bit weights.
//
// They multiply the stored bytes. Over a group, with a for the inputs and w for the weights,
//   sum((a - za) * (w - zw)) = sum(a * w) - za * sum(w) - zw * sum(a - za),
// all in int32. Only that exact sum becomes a float, and is scaled.
#if defined(OPMUX_SIMD_QUANTIZED_INTEGER_TILES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_INTEGER_TILES
#undef OPMUX_SIMD_QUANTIZED_INTEGER_TILES
#else
#define OPMUX_SIMD_QUANTIZED_INTEGER_TILES
#endif

#include <array>
#include <utility>

#include "quantized/dot-inl.hpp"
#include "quantized/panels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline quantized {

/// x86 before VNNI needs registers to widen the bytes in.
inline constexpr bool kWidensBytes = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3;
inline constexpr int64_t kIntegerTileRows = kWidensBytes ? 4 : 6;
/// The most rows in a tile that also sums the weights.
inline constexpr int64_t kSummingTileRows = kWidensBytes ? 3 : 4;

/// Rows of inputs, whose groups are padded with zero bits as the weights' are.
struct IntegerRows {
  const InputByte* bytes = nullptr;
  int64_t pitch = 0;
  const std::int32_t* zero_points = nullptr;  ///< one for each row
  /// sum(a - za), for each group of each row. Only 4-bit weights and zero points need them.
  const std::int32_t* sums = nullptr;
  int64_t groups = 0;

  IntegerRows from(int64_t row) const {
    return {bytes + (row * pitch), pitch, zero_points + row, sums + (row * groups), groups};
  }
};

struct IntegerTile {
  IntegerRows inputs;
  /// sum(w) for each group, as wide as the panel. A summing tile writes it, for the others to read.
  std::int32_t* weight_sums = nullptr;
  int64_t ahead = 0;  ///< see `fetch_distance`
  /// The scaled sums are added to these. Without scales, the sums' bits replace them.
  float* totals = nullptr;
};

/// Vector `v` of the weights for the first or the second four inputs of the step at `words`.
template <Encoding Code>
HWY_INLINE WeightVector load_quads(const std::uint32_t* words, size_t half, size_t v) {
  const hn::ScalableTag<std::uint32_t> d_word;
  const hn::ScalableTag<std::int8_t> d_byte;
  if constexpr (Code == Encoding::Int8) {
    return hn::BitCast(d_byte,
                       hn::Load(d_word, words + (half * kPanelColumns) + (v * kPanelLanes)));
  } else {
    const auto word = hn::Load(d_word, words + (v * kPanelLanes));
    return hn::BitCast(
        d_byte, hn::And(half == 0 ? word : hn::ShiftRight<4>(word), hn::Set(d_word, 0x0F0F0F0FU)));
  }
}

/// Without VNNI, the products of 4-bit weights are added in 16 bits for a run of this many steps.
/// Each lane then has 16 products of at most 255 * 15, which fit once 2^15 is taken off.
inline constexpr int64_t kRunSteps = 4;
static_assert(kRunSteps == StripedRows::kStripeRows);
/// What a run's sums lack, since each is made of two such lanes.
inline constexpr std::int32_t kRunShortfall = 1 << 16;

/// As `add_step` below, for a run of steps. A further row of `sums` gets the sums of the weights.
template <size_t Rows, size_t SumRows, class Quad>
HWY_INLINE void add_run(std::array<PanelRow<std::int32_t>, SumRows>& sums,
                        const std::uint32_t* words, const Quad& quad) {
  const hn::ScalableTag<std::int16_t> d_pair;
  std::array<PanelRow<std::int16_t>, SumRows> pairs;
  PanelRow<std::int8_t> weight_sums;  // of eight weights each, so at most 120
  unrolled<2 * kRunSteps>([&](size_t half) HWY_ATTR {
    PanelRow<std::int8_t> weights;
    unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
      weights[v] = load_quads<Encoding::Int4>(words + (half / 2 * kPanelColumns), half % 2, v);
      if constexpr (SumRows > Rows)
        weight_sums[v] = half == 0 ? weights[v] : pinned(hn::Add(weight_sums[v], weights[v]));
    });
    unrolled<Rows>([&](size_t row) HWY_ATTR {
      const auto inputs = quad(row, half);
      unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
        pairs[row][v] = pinned(hn::Add(half == 0 ? hn::Set(d_pair, INT16_MIN) : pairs[row][v],
                                       hn::SatWidenMulPairwiseAdd(d_pair, inputs, weights[v])));
      });
    });
  });
  unrolled<SumRows * kPanelVectors>([&](size_t i) HWY_ATTR {
    const size_t row = i / kPanelVectors;
    const size_t v = i % kPanelVectors;
    if (row == Rows)
      pairs[row][v] = hn::SatWidenMulPairwiseAdd(d_pair, quad(row, 0), weight_sums[v]);
    sums[row][v] =
        hn::Add(sums[row][v], hn::WidenMulPairwiseAdd(SumTag(), pairs[row][v], hn::Set(d_pair, 1)));
  });
}

/// Adds one step's products to `sums`. `quad(row, half)` gives four of a row's inputs.
template <Encoding Code, size_t Rows, class Quad>
HWY_INLINE void add_step(std::array<PanelRow<std::int32_t>, Rows>& sums, const std::uint32_t* words,
                         const Quad& quad) {
  const auto load = [words](size_t half, size_t v)
                        HWY_ATTR { return load_quads<Code>(words, half, v); };
  if constexpr (kWidensBytes && Code == Encoding::Int4) {
    // Four products of at most 255 * 15 cannot saturate 16 bits.
    const hn::ScalableTag<std::int16_t> d_pair;
    unrolled<Rows * kPanelVectors>([&](size_t i) HWY_ATTR {
      const size_t row = i / kPanelVectors;
      const size_t v = i % kPanelVectors;
      const auto pairs = hn::Add(hn::SatWidenMulPairwiseAdd(d_pair, quad(row, 0), load(0, v)),
                                 hn::SatWidenMulPairwiseAdd(d_pair, quad(row, 1), load(1, v)));
      sums[row][v] = pinned(
          hn::Add(sums[row][v], hn::WidenMulPairwiseAdd(SumTag(), pairs, hn::Set(d_pair, 1))));
    });
  } else {
    unrolled<2>([&](size_t half) HWY_ATTR {
      PanelRow<std::int8_t> weights;
      unrolled<kPanelVectors>([&](size_t v) HWY_ATTR { weights[v] = load(half, v); });
      unrolled<Rows>([&](size_t row) HWY_ATTR {
        const InputVector inputs = quad(row, half);
        unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
          sums[row][v] = pinned(dot_quads(sums[row][v], inputs, weights[v]));
        });
      });
    });
  }
}

/// Corrects a group's sums for the zero points, and adds them to the totals.
template <size_t Rows, size_t SumRows>
HWY_INLINE void finish_group(const Panel& panel, const IntegerTile& tile, int64_t group,
                             std::array<PanelRow<std::int32_t>, SumRows>& sums) {
  const SumTag d;
  const hn::ScalableTag<float> d_float;
  const auto subtract = [&](const PanelRow<std::int32_t>& by_column, const std::int32_t* by_row,
                            int64_t stride) HWY_ATTR {
    unrolled<Rows>([&](size_t row) HWY_ATTR {
      const SumVector factor = hn::Set(d, by_row[static_cast<int64_t>(row) * stride]);
      unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
        sums[row][v] = hn::Sub(sums[row][v], hn::Mul(factor, by_column[v]));
      });
    });
  };
  PanelRow<std::int32_t> by_column;
  unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
    std::int32_t* const place = tile.weight_sums + (group * kPanelColumns) + (v * kPanelLanes);
    if constexpr (SumRows > Rows) hn::Store(sums[Rows][v], d, place);
    by_column[v] = hn::Load(d, place);
  });
  subtract(by_column, tile.inputs.zero_points, 1);
  if (panel.zero_points != nullptr) {
    unrolled<kPanelVectors>([&](size_t v)
                                HWY_ATTR { by_column[v] = load_zero_points(panel, group, v); });
    subtract(by_column, tile.inputs.sums + group, panel.groups);
  }
  if (panel.scales == nullptr) {
    return unrolled<Rows * kPanelVectors>([&](size_t i) HWY_ATTR {
      hn::Store(hn::BitCast(d_float, sums[i / kPanelVectors][i % kPanelVectors]), d_float,
                tile.totals + (i * kPanelLanes));
    });
  }
  const PanelRow<float> scales = load_scales(panel, group);
  unrolled<Rows>([&](size_t row) HWY_ATTR {
    PanelRow<float> floats;
    unrolled<kPanelVectors>([&](size_t v)
                                HWY_ATTR { floats[v] = hn::ConvertTo(d_float, sums[row][v]); });
    add_scaled(floats, scales, tile.totals + (row * kPanelColumns));
  });
}

/// Multiplies `Rows` rows by a panel. With `Sums`, a further row of ones gives the weights' sums.
/// That costs less than reading stored ones, since a panel's first tile waits for memory anyway.
/// `InRuns` is for groups that are whole runs.
template <Encoding Code, size_t Rows, bool Sums, bool InRuns>
HWY_NOINLINE void multiply_integer_tile(const Panel panel, const IntegerTile tile) {
  const SumTag d;
  constexpr size_t kSumRows = Rows + (Sums ? 1 : 0);
  constexpr int64_t kSteps = InRuns ? kRunSteps : 1;
  const auto shortfall =
      static_cast<std::int32_t>(InRuns ? panel.group_steps / kRunSteps * kRunShortfall : 0);
  int64_t word_row = 0;
  const InputByte* inputs = tile.inputs.bytes;
  const auto quad = [&](size_t row, size_t half) HWY_ATTR {
    if (row == Rows) return hn::Set(hn::ScalableTag<InputByte>(), 1);
    return broadcast_quad(inputs + (static_cast<int64_t>(row) * tile.inputs.pitch) + (half * 4));
  };
  for (int64_t group = 0; group < panel.groups; ++group) {
    std::array<PanelRow<std::int32_t>, kSumRows> sums;
    unrolled<kSumRows>([&](size_t row) HWY_ATTR {
      SumVector start = hn::Zero(d);
      // The offset of 4-bit weights is a zero point that all columns share.
      if (Code == Encoding::Int4 && row < Rows) {
        const std::int32_t sum =
            tile.inputs.sums[(static_cast<int64_t>(row) * panel.groups) + group];
        start = hn::Set(d, shortfall - (kInt4Offset * sum));
      }
      unrolled<kPanelVectors>([&](size_t v) HWY_ATTR { sums[row][v] = start; });
    });
    const InputByte* const end = inputs + (panel.group_steps * kStep);
    do {
      const std::uint32_t* const words = words_at(panel, word_row);
      fetch_words<kSteps * kStepWords<Code>>(words + tile.ahead);
      if constexpr (InRuns) {
        add_run<Rows>(sums, words, quad);
      } else {
        add_step<Code>(sums, words, quad);
      }
      word_row += kSteps * rows_in_step(Code);
      inputs += kSteps * kStep;
    } while (inputs != end);
    finish_group<Rows>(panel, tile, group, sums);
  }
}

template <Encoding Code, bool InRuns, size_t... Row>
constexpr auto integer_tiles(std::index_sequence<Row...> /*rows*/) {
  return std::array{multiply_integer_tile<Code, Row + 1, true, InRuns>...,
                    multiply_integer_tile<Code, kIntegerTileRows, false, InRuns>};
}

/// The summing tile for up to kSummingTileRows rows, or else the tile for kIntegerTileRows.
inline auto integer_tile(const Panel& panel, int64_t rows) {
  using Rows = std::make_index_sequence<size_t{kSummingTileRows}>;
  static constexpr auto kInt8 = integer_tiles<Encoding::Int8, false>(Rows());
  static constexpr auto kInt4 = integer_tiles<Encoding::Int4, false>(Rows());
  // The baseline has no instruction that multiplies bytes, so runs would gain it little.
  static constexpr auto kInRuns = integer_tiles<Encoding::Int4, HWY_TARGET == HWY_AVX2>(Rows());
  const auto index = static_cast<size_t>(std::min(rows - 1, kSummingTileRows));
  if (panel.encoding == Encoding::Int8) return kInt8[index];
  return (panel.group_steps % kRunSteps == 0 ? kInRuns : kInt4)[index];
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline quantized
HWY_AFTER_NAMESPACE();

#endif

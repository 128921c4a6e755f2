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
  /// Each step fetches from here, and moves on. A summing tile fetches as much as it reads.
  const std::uint32_t* ahead = nullptr;
  int64_t ahead_stride = 0;
  /// The scaled sums are added to these. Without scales, the sums' bits replace them.
  float* totals = nullptr;
};

/// Adds one step's products to `sums`. `quad(row, half)` gives four of a row's inputs.
template <Encoding Code, size_t Rows, class Quad>
HWY_INLINE void add_step(std::array<PanelRow<std::int32_t>, Rows>& sums, const std::uint32_t* words,
                         const Quad& quad) {
  const hn::ScalableTag<std::uint32_t> d_word;
  const hn::ScalableTag<std::int8_t> d_byte;
  const auto load = [&](size_t half, size_t v) HWY_ATTR {
    if constexpr (Code == Encoding::Int8) {
      return hn::BitCast(d_byte,
                         hn::Load(d_word, words + (half * kPanelColumns) + (v * kPanelLanes)));
    } else {
      const auto word = hn::Load(d_word, words + (v * kPanelLanes));
      return hn::BitCast(d_byte, hn::And(half == 0 ? word : hn::ShiftRight<4>(word),
                                         hn::Set(d_word, 0x0F0F0F0FU)));
    }
  };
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
template <Encoding Code, size_t Rows, bool Sums>
HWY_NOINLINE void multiply_integer_tile(const Panel panel, const IntegerTile tile) {
  const SumTag d;
  constexpr size_t kSumRows = Rows + (Sums ? 1 : 0);
  const std::uint32_t* words = panel.words;
  const std::uint32_t* ahead = tile.ahead;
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
        start = hn::Set(d, -kInt4Offset * sum);
      }
      unrolled<kPanelVectors>([&](size_t v) HWY_ATTR { sums[row][v] = start; });
    });
    const InputByte* const end = inputs + (panel.group_steps * kStep);
    do {
      if constexpr (Sums) {
        fetch_step<Code>(ahead);
        ahead += kStepWords<Code>;
      } else {
        prefetch_lines(ahead, 1);
        ahead += tile.ahead_stride;
      }
      add_step<Code>(sums, words, quad);
      words += kStepWords<Code>;
      inputs += kStep;
    } while (inputs != end);
    finish_group<Rows>(panel, tile, group, sums);
  }
}

template <Encoding Code, size_t... Row>
constexpr auto integer_tiles(std::index_sequence<Row...> /*rows*/) {
  return std::array{multiply_integer_tile<Code, Row + 1, true>...,
                    multiply_integer_tile<Code, kIntegerTileRows, false>};
}

/// The summing tile for up to kSummingTileRows rows, or else the tile for kIntegerTileRows.
inline auto integer_tile(Encoding encoding, int64_t rows) {
  using Rows = std::make_index_sequence<size_t{kSummingTileRows}>;
  static constexpr auto kInt8 = integer_tiles<Encoding::Int8>(Rows());
  static constexpr auto kInt4 = integer_tiles<Encoding::Int4>(Rows());
  const auto index = static_cast<size_t>(std::min(rows - 1, kSummingTileRows));
  return (encoding == Encoding::Int4 ? kInt4 : kInt8)[index];
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline quantized
HWY_AFTER_NAMESPACE();

#endif

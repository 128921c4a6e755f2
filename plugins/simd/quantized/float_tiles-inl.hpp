// The innermost loops of a product of float inputs and quantised weights.
#if defined(OPMUX_SIMD_QUANTIZED_FLOAT_TILES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_FLOAT_TILES
#undef OPMUX_SIMD_QUANTIZED_FLOAT_TILES
#else
#define OPMUX_SIMD_QUANTIZED_FLOAT_TILES
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "quantized/panels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline quantized {

/// With only 16 registers, a fourth row's sums would not fit.
inline constexpr int64_t kFloatTileRows = kPanelVectors == 4 ? 4 : 3;

/// Adds the products of `Rows` rows of inputs and a panel to `totals`, decoding the weights in
/// registers. The inputs' groups are padded as the weights' are. It fetches `ahead` words ahead.
template <class Decoder, size_t Rows>
HWY_NOINLINE void multiply_float_tile(const Panel panel, const float* inputs, int64_t pitch,
                                      int64_t ahead, float* totals) {
  const hn::ScalableTag<float> d;
  // One row has too few sums to hide their latency, so it takes turns among several.
  constexpr size_t kMostTurns = std::is_same_v<Decoder, SymmetricInt8Decoder> ? 4 : 2;
  constexpr size_t kTurns = Rows == 1 ? kMostTurns : 1;
  constexpr Encoding kCode = Decoder::kEncoding;
  int64_t word_row = 0;
  for (int64_t group = 0; group < panel.groups; ++group) {
    const Decoder decoder(panel, group);
    std::array<PanelRow<float>, Rows * kTurns> sums;
    unrolled<Rows * kTurns * kPanelVectors>(
        [&](size_t i) HWY_ATTR { sums[i / kPanelVectors][i % kPanelVectors] = hn::Zero(d); });
    const float* const end = inputs + (panel.group_steps * kStep);
    do {
      const std::uint32_t* const words = words_at(panel, word_row);
      fetch_words<kStepWords<kCode>>(words + ahead);
      decoder.decode_step(words, [&](size_t k, const PanelRow<float>& weights) HWY_ATTR {
        unrolled<Rows>([&](size_t row) HWY_ATTR {
          const auto input = hn::Set(d, (inputs + (static_cast<int64_t>(row) * pitch))[k]);
          PanelRow<float>& sum = sums[row + (k % kTurns)];
          unrolled<kPanelVectors>([&](size_t v)
                                      HWY_ATTR { sum[v] = hn::MulAdd(input, weights[v], sum[v]); });
        });
      });
      word_row += rows_in_step(kCode);
      inputs += kStep;
    } while (inputs != end);
    unrolled<Rows * kPanelVectors>([&](size_t i) HWY_ATTR {
      const size_t v = i % kPanelVectors;
      auto& sum = sums[i / kPanelVectors][v];
      for (size_t turn = 1; turn < kTurns; ++turn) sum = hn::Add(sum, sums[turn][v]);
      if constexpr (Decoder::kUnit != 1) sum = hn::Mul(sum, hn::Set(d, Decoder::kUnit));
    });
    const PanelRow<float> scales = load_scales(panel, group);
    unrolled<Rows>([&](size_t row)
                       HWY_ATTR { add_scaled(sums[row], scales, totals + (row * kPanelColumns)); });
  }
}

/// The tile for 1, 2 or kFloatTileRows rows.
inline auto float_tile(const Panel& panel, int64_t rows) {
  static constexpr auto kByRows = []<class Decoder>() {
    return std::array{multiply_float_tile<Decoder, 1>, multiply_float_tile<Decoder, 2>,
                      multiply_float_tile<Decoder, kFloatTileRows>};
  };
  static constexpr std::array kTiles{kByRows.operator()<GroupDecoder<Encoding::Int8>>(),
                                     kByRows.operator()<GroupDecoder<Encoding::Int4>>(),
                                     kByRows.operator()<GroupDecoder<Encoding::Float8>>()};
  static constexpr auto kSymmetricInt8 = kByRows.operator()<SymmetricInt8Decoder>();
  const auto index = static_cast<size_t>(std::min<int64_t>(rows, 3) - 1);
  if (panel.encoding == Encoding::Int8 && panel.zero_points == nullptr)
    return kSymmetricInt8[index];
  return kTiles[static_cast<size_t>(panel.encoding)][index];
}

/// Writes the real values of a panel's weights from `first` up to `end`, one row for each. It
/// fetches `ahead` words ahead.
template <Encoding Code>
HWY_NOINLINE void dequantize_panel(const Panel panel, int64_t group_size, int64_t first,
                                   int64_t end, int64_t ahead, float* rows) {
  const hn::ScalableTag<float> d;
  HWY_ALIGN std::array<float, size_t{kStep * kPanelColumns}> spare;
  for (int64_t group = first / group_size; group * group_size < end; ++group) {
    const GroupDecoder<Code> decoder(panel, group);
    const PanelRow<float> scales = load_scales(panel, group);
    const int64_t start = group * group_size;
    const int64_t stop = std::min(start + group_size, end);
    const int64_t skipped = std::max<int64_t>(first - start, 0) / kStep;
    int64_t step = (group * panel.group_steps) + skipped;
    for (int64_t k = start + (skipped * kStep); k < stop; k += kStep, ++step) {
      const std::uint32_t* const words = words_at(panel, step * rows_in_step(Code));
      prefetch_lines(words + ahead, kStepWords<Code> * int64_t{sizeof(std::uint32_t)});
      const bool is_whole = k >= first && k + kStep <= stop;
      float* const to = is_whole ? rows + ((k - first) * kPanelColumns) : spare.data();
      decoder.decode_step(words, [&](size_t row, const PanelRow<float>& weights) HWY_ATTR {
        unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
          hn::Store(hn::Mul(weights[v], scales[v]), d,
                    to + (row * kPanelColumns) + (v * kPanelLanes));
        });
      });
      if (is_whole) continue;
      const int64_t from = std::max(k, first);
      std::copy_n(to + ((from - k) * kPanelColumns),
                  (std::min(k + kStep, stop) - from) * kPanelColumns,
                  rows + ((from - first) * kPanelColumns));
    }
  }
}

/// A Product::Gather, whose state is a PackedQuantizedWeight.
inline void dequantize_block(const Product& product, int64_t first_row, int64_t depth,
                             int64_t first_column, int64_t width, void* panels) {
  static constexpr std::array kByEncoding{dequantize_panel<Encoding::Int8>,
                                          dequantize_panel<Encoding::Int4>,
                                          dequantize_panel<Encoding::Float8>};
  const auto& weight = *static_cast<const PackedQuantizedWeight*>(product.gather_state);
  for (int64_t column = 0; column < width; column += kPanelColumns) {
    const Panel panel = weight.panel((first_column + column) / kPanelColumns);
    // The next block of the same panel is needed soon after.
    const int64_t ahead = words_ahead(panel, depth / kStep);
    kByEncoding[static_cast<size_t>(panel.encoding)](
        panel, weight.shape().group_size, first_row, first_row + depth, ahead,
        static_cast<float*>(panels) + (column * depth));
  }
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline quantized
HWY_AFTER_NAMESPACE();

#endif

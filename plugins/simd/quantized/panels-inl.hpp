// Reads the panels of a packed quantised weight into vectors.
#if defined(OPMUX_SIMD_QUANTIZED_PANELS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_PANELS
#undef OPMUX_SIMD_QUANTIZED_PANELS
#else
#define OPMUX_SIMD_QUANTIZED_PANELS
#endif

#include <array>

#include "products/gemm-inl.hpp"
#include "quantized/packed_weight.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline quantized {

// A panel is as wide as those of the float products, which can then take its decoded rows.
inline constexpr size_t kPanelVectors = kTileVectors;
inline constexpr size_t kPanelLanes = kVectorWidth<float>;
inline constexpr int64_t kPanelColumns = kPanelWidth<float>;

/// One value for each column of a panel.
template <class T>
using PanelRow = std::array<hn::Vec<hn::ScalableTag<T>>, kPanelVectors>;

/// Calls `body(i)` for each i below `Count`, unrolled, so that the vectors that it indexes stay in
/// registers.
template <size_t Count, class Body>
HWY_INLINE HWY_FLATTEN void unrolled(const Body& body) {
  HWY_UNROLL(32)
  for (size_t i = 0; i < Count; ++i) body(i);
}

/// Makes the compiler compute `value` here, and forget how. Rearranged, a tile's arithmetic needs
/// more registers than there are.
template <class V>
HWY_INLINE V pinned(V value) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(value.raw));
#endif
  return value;
}

template <Encoding Code>
// NOLINTNEXTLINE(modernize-avoid-c-style-cast): it takes the template argument for one
inline constexpr int64_t kStepWords = rows_in_step(Code) * kPanelColumns;

inline constexpr int64_t kLineWords = kCacheLine / int64_t{sizeof(std::uint32_t)};

/// The words of a step, or of a whole stripe, that starts at this row of the panel.
HWY_INLINE const std::uint32_t* words_at(const Panel& panel, int64_t row) {
  return panel.words + panel.layout.offset_of(panel.first_row + row, kPanelColumns);
}

/// How far on in its stream a word is, when it is `steps` steps later.
inline int64_t words_ahead(const Panel& panel, int64_t steps) {
  return steps * rows_in_step(panel.encoding) * kPanelColumns / StripedRows::kStreams;
}

/// How many words ahead a tile fetches, in each stream. The first tile of a panel waits for memory,
/// and fetches its own weights. The later ones fetch the next panel.
inline int64_t fetch_distance(const Panel& panel, bool is_first) {
  constexpr int64_t kNear = 256;
  return is_first ? kNear : words_ahead(panel, panel.groups * panel.group_steps);
}

template <int64_t Count>
HWY_INLINE void fetch_words(const std::uint32_t* words) {
  // Not a lambda: GCC drops a call that does nothing but prefetch.
  HWY_UNROLL(8)
  for (int64_t word = 0; word < Count; word += kLineWords) __builtin_prefetch(words + word);
}

HWY_INLINE PanelRow<float> load_scales(const Panel& panel, int64_t group) {
  PanelRow<float> scales;
  const auto load = [&]<class S>(const S* all) HWY_ATTR {
    constexpr int64_t kGroupsAhead = 16;
    const S* row = all + (group * kPanelColumns);
    prefetch_lines(row + (kGroupsAhead * kPanelColumns), kPanelColumns * int64_t{sizeof(S)});
    unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
      scales[v] = load_widening(hn::ScalableTag<float>(), row + (v * kPanelLanes));
    });
  };
  if (panel.scale_dtype == DType::Float32) {
    load(reinterpret_cast<const float*>(panel.scales));
  } else if (panel.scale_dtype == DType::BFloat16) {
    load(reinterpret_cast<const BFloat16*>(panel.scales));
  } else {
    load(reinterpret_cast<const Half*>(panel.scales));
  }
  return scales;
}

/// The panel must have zero points.
HWY_INLINE hn::Vec<hn::ScalableTag<std::int32_t>> load_zero_points(const Panel& panel,
                                                                   int64_t group, size_t vector) {
  const hn::ScalableTag<std::int32_t> d;
  return hn::PromoteTo(
      d, hn::LoadU(hn::Rebind<std::int8_t, decltype(d)>(),
                   panel.zero_points + (group * kPanelColumns) + (vector * kPanelLanes)));
}

/// Turns one group's weights into floats, less their zero points. That is exact.
///
/// An integer needs no conversion: under the right exponent, its bits are already a float, which
/// exceeds it by a power of two. That is subtracted together with the zero point.
template <Encoding Code>
class GroupDecoder {
 public:
  static constexpr Encoding kEncoding = Code;
  /// What a decoded weight must be multiplied by.
  static constexpr float kUnit = 1;

  HWY_INLINE GroupDecoder(const Panel& panel, int64_t group)
      : is_e5m2_(panel.weight_dtype == DType::Float8E5M2) {
    if constexpr (Code != Encoding::Float8) {
      unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
        const auto zero_points = panel.zero_points == nullptr
                                     ? hn::Zero(kFloat)
                                     : hn::ConvertTo(kFloat, load_zero_points(panel, group, v));
        unrolled<kFields>([&](size_t field) HWY_ATTR {
          const auto excess = static_cast<float>((1U << (23 - (field * kBits))) + kOffset);
          excesses_[field][v] = hn::Add(zero_points, hn::Set(kFloat, excess));
        });
      });
    }
  }

  /// Calls `body(k, weights)` for each k of the step at `words`, in no particular order.
  template <class Body>
  HWY_INLINE void decode_step(const std::uint32_t* words, const Body& body) const {
    unrolled<kStep / kFields>([&](size_t half) HWY_ATTR {
      PanelRow<std::uint32_t> halves;
      unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
        const auto word = hn::Load(kWord, words + (half / 2 * kPanelColumns) + (v * kPanelLanes));
        halves[v] = half_of(word, half % 2);
      });
      unrolled<kFields>([&](size_t field) HWY_ATTR {
        PanelRow<float> weights;
        unrolled<kPanelVectors>([&](size_t v)
                                    HWY_ATTR { weights[v] = decode(halves[v], field, v); });
        const size_t place = (half * kFields) + field;
        body(Code == Encoding::Int4 ? (place / 2) + (place % 2 * 4) : place, weights);
      });
    });
  }

 private:
  static constexpr hn::ScalableTag<float> kFloat{};
  static constexpr hn::ScalableTag<std::uint32_t> kWord{};
  using Words = hn::Vec<hn::ScalableTag<std::uint32_t>>;

  static constexpr size_t kBits = Code == Encoding::Int4 ? 4 : 8;
  static constexpr size_t kFields = 16 / kBits;  ///< in half a word
  static constexpr std::uint32_t kOffset = 1U << (kBits - 1);

  /// Moves a half's fields to the top for float8. For integers, it moves them to the bottom, makes
  /// them unsigned, and sets all of the exponent's bits.
  static HWY_INLINE Words half_of(Words word, size_t upper) {
    if constexpr (Code == Encoding::Float8) {
      return upper != 0 ? word : hn::ShiftLeft<16>(word);
    } else {
      Words half = upper != 0 ? hn::ShiftRight<16>(word) : word;
      if constexpr (Code == Encoding::Int8) half = hn::Xor(half, hn::Set(kWord, 0x8080U));
      // GCC would else set those bits again for each field.
      return pinned(hn::Or(half, hn::Set(kWord, 0xFFU << 23U)));
    }
  }

  HWY_INLINE hn::Vec<hn::ScalableTag<float>> decode(Words half, size_t field, size_t vector) const {
    if constexpr (Code == Encoding::Float8) {
      // The exponent and the fraction move to float32's places, and a product corrects the bias.
      const hn::ScalableTag<std::int32_t> d;
      const auto top = hn::BitCast(d, field != 0 ? half : hn::ShiftLeft<8>(half));
      const auto moved = hn::BitCast(kWord, hn::Shr(top, hn::Set(d, is_e5m2_ ? 3 : 4)));
      const Words bits = hn::And(moved, hn::Set(kWord, is_e5m2_ ? 0x8FE00000U : 0x87F00000U));
      return hn::Mul(hn::BitCast(kFloat, bits), hn::Set(kFloat, is_e5m2_ ? 0x1p112F : 0x1p120F));
    } else {
      const auto shift = static_cast<std::uint32_t>(field * kBits);
      const std::uint32_t mask = ((127 + 23 - shift) << 23U) | (((1U << kBits) - 1) << shift);
      return hn::Sub(hn::BitCast(kFloat, hn::And(half, hn::Set(kWord, mask))),
                     excesses_[field][vector]);
    }
  }

  std::array<PanelRow<float>, kFields> excesses_;
  bool is_e5m2_;
};

/// A faster GroupDecoder for int8 weights without zero points. Each byte is moved to the top of its
/// word, where its sign counts, and the word is converted.
struct SymmetricInt8Decoder {
  static constexpr Encoding kEncoding = Encoding::Int8;
  static constexpr float kUnit = 0x1p-24F;

  SymmetricInt8Decoder(const Panel& /*panel*/, int64_t /*group*/) {}

  template <class Body>
  HWY_INLINE void decode_step(const std::uint32_t* words, const Body& body) const {
    unrolled<kStep>([&](size_t k) HWY_ATTR {
      PanelRow<float> weights;
      unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
        const auto word = hn::Load(Tag(), words + (k / 4 * kPanelColumns) + (v * kPanelLanes));
        weights[v] = hn::ConvertTo(hn::ScalableTag<float>(),
                                   hn::BitCast(hn::RebindToSigned<Tag>(), on_top(word, k % 4)));
      });
      body(k, weights);
    });
  }

 private:
  using Tag = hn::ScalableTag<std::uint32_t>;

  static HWY_INLINE hn::Vec<Tag> on_top(hn::Vec<Tag> word, size_t byte) {
    const Tag d;
    if (byte == 0) return hn::ShiftLeft<24>(word);
    if (byte == 3 || HWY_TARGET == HWY_SSE2) {
      if (byte != 3) word = byte == 1 ? hn::ShiftLeft<16>(word) : hn::ShiftLeft<8>(word);
      return hn::And(word, hn::Set(d, 0xFF000000U));
    }
    const std::uint32_t first = (static_cast<std::uint32_t>(byte) << 24U) | 0x808080U;
    constexpr std::uint32_t kNext = 4U << 24U;
    return hn::TableLookupBytesOr0(
        word,
        hn::Dup128VecFromValues(d, first, first + kNext, first + (2 * kNext), first + (3 * kNext)));
  }
};

/// Adds `sums` times `scales` to a row of totals.
HWY_INLINE void add_scaled(const PanelRow<float>& sums, const PanelRow<float>& scales,
                           float* totals) {
  const hn::ScalableTag<float> d;
  unrolled<kPanelVectors>([&](size_t v) HWY_ATTR {
    float* const place = totals + (v * kPanelLanes);
    hn::Store(hn::MulAdd(sums[v], scales[v], hn::Load(d, place)), d, place);
  });
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline quantized
HWY_AFTER_NAMESPACE();

#endif

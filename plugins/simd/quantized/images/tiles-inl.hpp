// The inner loops of a quantised convolution: the patches of some pixels times a panel of filters.
#if defined(OPMUX_SIMD_QUANTIZED_IMAGES_TILES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_IMAGES_TILES
#undef OPMUX_SIMD_QUANTIZED_IMAGES_TILES
#else
#define OPMUX_SIMD_QUANTIZED_IMAGES_TILES
#endif

#include "quantized/images/epilogue-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::quantized_images {

inline constexpr int64_t kTileRows = 6;
/// For the rows that are left over.
inline constexpr int64_t kShortTileRows = 2;

/// Patches are read where they lie in the image, as runs of contiguous elements.
struct PatchRuns {
  const int64_t* starts;  ///< relative to the patch
  int64_t count;
  int64_t length;  ///< in whole steps, so it may reach past the patch, where the weights are 0
};

struct PanelProduct {
  /// The last one is repeated up to a whole tile.
  const Staged* const* patches;
  int64_t rows;
  int64_t first_pixel;
  PatchRuns runs;
  Panel panel;
  const std::int8_t* weights;
  /// How many bytes behind these weights to prefetch, which are the next panel's.
  int64_t ahead_bytes;
  const std::int32_t* offsets;
  /// Gets the sums, in rows of kPanelPitch. If null, they go through `epilogue`.
  std::int32_t* sums;
  ByteEpilogue epilogue;
};

inline constexpr int64_t kPanelPitch = kTileVectors * kLanes;

template <int64_t Rows, int64_t Vectors>
class Tile {
 public:
  /// Covers the rows from `begin` to `end`. The last tile may lack one row.
  static HWY_NOINLINE HWY_FLATTEN void multiply(const PanelProduct& p, int64_t begin, int64_t end) {
    const int64_t tile_bytes = p.runs.count * p.runs.length * kLanes;
    const std::int8_t* const next = p.weights + (Vectors * tile_bytes);
    int64_t fetched = begin == 0 ? 0 : p.ahead_bytes;
    for (int64_t row = begin; row < end; row += Rows, fetched += tile_bytes) {
      Tile tile;
      tile.accumulate(p, row, fetched < p.ahead_bytes ? next + fetched : p.weights);
      if (p.sums != nullptr) {
        tile.spill(p, row);
      } else if (p.epilogue.residual == nullptr) {
        tile.template store<false>(p, p.epilogue, row);
      } else {
        tile.template store<true>(p, p.epilogue, row);
      }
    }
  }

 private:
  /// Not a loop, which GCC may unroll too late to keep the sums in registers.
  template <size_t Count, class Body>
  static HWY_INLINE void unrolled(const Body& body) {
    if constexpr (Count > 0) {
      unrolled<Count - 1>(body);
      body(Count - 1);
    }
  }

  static HWY_INLINE int64_t channel_of(const PanelProduct& p, size_t vector) {
    return vector + 1 == Vectors ? p.panel.last_vector_channel
                                 : p.panel.first_channel + (static_cast<int64_t>(vector) * kLanes);
  }

  HWY_INLINE void accumulate(const PanelProduct& p, int64_t row, const std::int8_t* ahead) {
    std::array<const Staged*, Rows> patches;
    unrolled<Rows>([&](size_t r) HWY_ATTR { patches[r] = (p.patches + row)[r]; });
    unrolled<Vectors>([&](size_t v) HWY_ATTR {
      const Ints offset = hn::LoadU(IntTag(), p.offsets + channel_of(p, v));
      unrolled<Rows>([&](size_t r) HWY_ATTR { sums_[r][v] = offset; });
    });
    const std::int8_t* weights = p.weights;
    const int64_t* run = p.runs.starts;
    do {
      int64_t at = *run;
      const int64_t end = at + p.runs.length;
      do {
        std::array<FilterVector, Vectors> filters;
        unrolled<Vectors>(
            [&](size_t v) HWY_ATTR { filters[v] = load_filters(weights + (v * kStepElements)); });
        __builtin_prefetch(ahead, 0, 2);
        unrolled<Rows>([&](size_t r) HWY_ATTR {
          const StagedVector inputs = broadcast_step(patches[r] + at);
          unrolled<Vectors>([&](size_t v) HWY_ATTR {
            sums_[r][v] = add_products(sums_[r][v], inputs, filters[v]);
          });
        });
        weights += Vectors * kStepElements;
        ahead += kStepElements;
        at += kStep;
      } while (at < end);
    } while (++run < p.runs.starts + p.runs.count);
  }

  HWY_INLINE void spill(const PanelProduct& p, int64_t row) const {
    unrolled<Vectors>([&](size_t v) HWY_ATTR {
      std::int32_t* const to =
          p.sums + (row * kPanelPitch) + channel_of(p, v) - p.panel.first_channel;
      unrolled<Rows>([&](size_t r)
                         HWY_ATTR { hn::StoreU(sums_[r][v], IntTag(), to + (r * kPanelPitch)); });
    });
  }

  template <bool Adds>
  HWY_INLINE void store(const PanelProduct& p, ByteEpilogue epilogue, int64_t row) const {
    const int64_t first = p.panel.first_channel;
    const int64_t last = p.panel.last_vector_channel - first;
    const bool is_whole = row + Rows <= p.rows;
    const float* const scales = epilogue.scales + first;
    const float* const biases = epilogue.biases + first;
    epilogue.template advance<Adds>(((p.first_pixel + row) * epilogue.pitch) + first);
    unrolled<Rows>([&](size_t r) HWY_ATTR {
      if (r + 1 == Rows && !is_whole) return;
      // Otherwise GCC works out all the tile's addresses first, and spills them.
      asm("" : "+r"(epilogue.out));
      if constexpr (Adds) asm("" : "+r"(epilogue.residual));
      unrolled<Vectors>([&](size_t v) HWY_ATTR {
        const int64_t at = v + 1 == Vectors ? last : static_cast<int64_t>(v) * kLanes;
        epilogue.store<Adds>(sums_[r][v], hn::LoadU(FloatTag(), scales + at),
                             hn::LoadU(FloatTag(), biases + at), at);
      });
      epilogue.template advance<Adds>(epilogue.pitch);
    });
  }

  std::array<std::array<Ints, Vectors>, Rows> sums_;
};

template <int64_t Vectors = kTileVectors>
void multiply_panel(const PanelProduct& p) {
  if constexpr (Vectors > 1) {
    if (p.panel.vectors < Vectors) return multiply_panel<Vectors - 1>(p);
  }
  const int64_t left = p.rows % kTileRows;
  const int64_t in_tall_tiles = left == kTileRows - 1 ? p.rows : p.rows - left;
  Tile<kTileRows, Vectors>::multiply(p, 0, in_tall_tiles);
  Tile<kShortTileRows, Vectors>::multiply(p, in_tall_tiles, p.rows);
}

}  // namespace opmux::simd::HWY_NAMESPACE::quantized_images
HWY_AFTER_NAMESPACE();

#endif

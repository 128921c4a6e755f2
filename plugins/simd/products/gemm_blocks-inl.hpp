// One thread's matrix product, cut into blocks that fit the caches.
#if defined(OPMUX_SIMD_PRODUCTS_GEMM_BLOCKS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_GEMM_BLOCKS
#undef OPMUX_SIMD_PRODUCTS_GEMM_BLOCKS
#else
#define OPMUX_SIMD_PRODUCTS_GEMM_BLOCKS
#endif

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <utility>

#include "products/fusion-inl.hpp"
#include "products/gemm_packing-inl.hpp"
#include "products/gemm_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

/// A block of `b` this large stays in the second-level cache while the strips go by.
inline constexpr int64_t kPanelsBytes = 176 << 10;

/// Applies the residual and the activation to some rows of finished sums.
template <class T>
HWY_INLINE void fuse_rows(const Call& call, const Fusion& fusion, const Epilogue<T>& sums,
                          int64_t row, int64_t height, int64_t width) {
  if (fusion.is_none()) return;
  apply_fusion(call, fusion.from(row, 0), {sums.from(row, 0).out, kDTypeOf<T>, sums.out_pitch, 1},
               height, width);
}

/// Gives `epilogue` what tiles can do of `fusion` in their registers, and returns the rest.
template <class T>
Fusion move_into(Epilogue<T>& epilogue, Fusion fusion) {
  if (fusion.residual.data != nullptr) {
    if (fusion.residual.dtype != kDTypeOf<T> || fusion.residual.column_stride != 1) return fusion;
    epilogue.residual = fusion.residual.as<T>();
    epilogue.residual_pitch = fusion.residual.row_stride;
  }
  if (fusion.activation == Activation::Relu) epilogue.ceiling = std::numeric_limits<T>::infinity();
  if (fusion.activation == Activation::Relu6) epilogue.ceiling = 6;
  return {epilogue.ceiling == 0 ? fusion.activation : Activation::None};
}

/// Where a block of the result is summed: in `out` itself if that has rows of T, else in a buffer.
template <class T>
class BlockResult {
 public:
  static bool needs_buffer(const Product& p) {
    return p.out.dtype != kDTypeOf<T> || (p.out.column_stride != 1 && p.columns > 1);
  }

  BlockResult(const Call& call, const Product& block, T* buffer, int64_t pitch)
      : call_(call), block_(block), first_{buffer, pitch} {
    if (!needs_buffer(block)) first_ = {block.out.as<T>(), block.out.row_stride};
    first_.alpha = static_cast<T>(block.alpha);
    first_.beta = static_cast<T>(block.beta);
    Matrix added = block.added;
    if (added.data == nullptr) return;
    if (added.dtype != kDTypeOf<T> || added.column_stride > 1) {
      stage_block(call, added, block.rows, block.columns, first_.out, first_.out_pitch);
      added = {first_.out, kDTypeOf<T>, first_.out_pitch, 1};
    }
    first_.added = added.as<T>();
    first_.added_pitch = added.row_stride;
    first_.added_stride = added.column_stride;
  }

  /// For the sums over the first part of the depth, and for those over the others.
  const Epilogue<T>& first() const { return first_; }
  Epilogue<T> later() const {
    return {first_.out, first_.out_pitch, first_.alpha, 1, first_.out, first_.out_pitch, 1};
  }

  void write_back() const {
    if (!needs_buffer(block_)) return;
    const Matrix& out = block_.out;
    if (out.dtype == kDTypeOf<T> && out.row_stride == 1) {
      return stage_block(call_, {first_.out, kDTypeOf<T>, 1, first_.out_pitch}, block_.columns,
                         block_.rows, out.as<T>(), out.column_stride);
    }
    for (int64_t i = 0; i < block_.rows; ++i) {
      convert(call_, out.from(i, 0).data, out.dtype, out.column_stride,
              first_.out + (i * first_.out_pitch), kDTypeOf<T>, 1, block_.columns);
    }
  }

 private:
  const Call& call_;
  const Product& block_;
  Epilogue<T> first_;
};

/// Where a packed `b` has its block that starts at row `k` and at `column`, which starts a panel.
inline const std::byte* packed_block(const Product& p, int64_t k, int64_t column) {
  const int64_t depth = std::min(even_chunk(p.depth, kBlockDepth), p.depth - k);
  return static_cast<const std::byte*>(p.slabs->panels) +
         (((k * p.slabs->width) + (column * depth)) * item_size(p.b.dtype));
}

/// Finds the runs of strips of an `a` that is scattered, within one block's part of the depth.
template <class T>
class ScatteredStrips {
 public:
  static constexpr int64_t kLowest = kTileRows - 2;

  ScatteredStrips(const Product& block, int64_t start, int64_t depth)
      : block_(block),
        first_run_(start / block.scattered->run_length),
        skipped_(start % block.scattered->run_length) {
    for (int64_t skipped = skipped_; depth > 0; skipped = 0) {
      const int64_t length = std::min(depth, block.scattered->run_length - skipped);
      runs_[count_++].length = length;
      depth -= length;
    }
  }

  /// The strip has at least `kLowest` rows.
  void multiply(const Strip<T>& strip, const Epilogue<T>& epilogue, int64_t row, int64_t height) {
    static constexpr std::array<T, kBlockDepth> kZeros{};
    static constexpr std::array kTiles{multiply_runs<T, kLowest>, multiply_runs<T, kLowest + 1>,
                                       multiply_runs<T, kTileRows>};
    const ScatteredRows& a = *block_.scattered;
    const T* const data = block_.a.as<T>();
    const auto first_run = static_cast<size_t>(first_run_);
    for (int64_t r = 0; r < height; ++r) {
      const auto [start, present] = a.rows[block_.first_row + row + r];
      int64_t skipped = skipped_;
      for (size_t i = 0; i < count_; ++i, skipped = 0) {
        const bool is_present = ((present >> (first_run + i)) & 1U) != 0;
        runs_[i].rows[static_cast<size_t>(r)] =
            is_present ? data + (start + a.run_offsets[first_run + i] + skipped) : kZeros.data();
      }
    }
    kTiles[static_cast<size_t>(height - kLowest)](strip, {runs_.data(), count_}, epilogue,
                                                  block_.columns / kPanelWidth<T>);
  }

 private:
  const Product& block_;
  int64_t first_run_;
  int64_t skipped_;  ///< of the first run
  std::array<Run<T>, (kBlockDepth / ScatteredRows::kShortestRun) + 1> runs_;
  size_t count_ = 0;
};

/// The general way: `b` in panels, block by block, and `a` read where it lies if it can be.
template <class T>
class BlockedProduct {
 public:
  BlockedProduct(const Call& call, const Product& p, ThreadScratch& scratch) : call_(call), p_(p) {
    const bool b_has_rows = p.reads_b() && p.b.column_stride == 1;
    const int64_t b_pitch = p.b.row_stride * kItem;
    const bool b_is_small = b_pitch * p.depth <= kSmallBytes;
    // With few rows, `b` is used too little to repay packing. A wide one is read along its rows.
    const bool few_rows = p.rows <= 2 * kTileRows;
    const bool streams = b_has_rows && few_rows && !b_is_small && b_pitch > 512;
    const bool b_is_one_panel = p.b.row_stride <= kPanel;
    b_in_place_ =
        b_has_rows && p.b.dtype == kDTypeOf<T> && (b_is_small || few_rows || b_is_one_panel);
    a_has_rows_ = p.a.column_stride == 1 || p.depth <= 1 || !p.reads_a();
    a_in_place_ = a_has_rows_ && p.a.dtype == kDTypeOf<T> && p.reads_a();
    const int64_t streamed_depth = p.rows <= 2 ? 8 : 16;
    depth_chunk_ = even_chunk(p.depth, streams ? streamed_depth : kBlockDepth);
    const int64_t widest =
        std::min(kWidest, kPanelsBytes / kItem / std::max<int64_t>(depth_chunk_, 1));
    column_chunk_ =
        kPanel * even_chunk(ceil_div(p.columns, kPanel), std::max<int64_t>(widest / kPanel, 1));
    const bool buffered = BlockResult<T>::needs_buffer(p);
    may_pair_ = kMayPair<T> && buffered && suits_pairs(p);
    row_chunk_ = buffered ? even_chunk(p.rows, kBufferBytes / kItem / column_chunk_) : p.rows;

    const int64_t packed_width = b_in_place_ ? kPanel : column_chunk_;
    const bool has_panels = p.slabs != nullptr && p.b.dtype == kDTypeOf<T>;
    const int64_t panels_size = has_panels ? 0 : packed_width * depth_chunk_;
    const int64_t buffer_size = buffered ? row_chunk_ * column_chunk_ : 0;
    const int64_t staged_size = a_in_place_ ? 0 : std::min(p.rows, kStagedRows) * staged_pitch();
    panels_ = scratch.reserve<T>(panels_size + buffer_size + staged_size);
    buffer_ = panels_ + panels_size;
    staged_ = buffer_ + buffer_size;
  }

  void run() const {
    // In place, a last vector would reach past the end of a row, so that one is packed.
    const int64_t ragged = b_in_place_ ? p_.columns % kVectorWidth<T> : 0;
    const int64_t regular = p_.columns - ragged;
    for (int64_t row = 0; row < p_.rows; row += row_chunk_) {
      for (int64_t column = 0; column < regular; column += column_chunk_) {
        const int64_t width = std::min(column_chunk_, regular - column);
        run_block(p_.part(row, row_chunk_, column, width), b_in_place_);
      }
      if (ragged > 0) run_block(p_.part(row, row_chunk_, regular, ragged), false);
    }
  }

 private:
  static constexpr int64_t kItem = sizeof(T);
  static constexpr int64_t kPanel = kPanelWidth<T>;
  static constexpr int64_t kWidest = 1024;
  static constexpr int64_t kBufferBytes = 288 << 10;
  static constexpr int64_t kStagedRows = 4 * kTileRows;
  static constexpr int64_t kSmallBytes = 16 << 10;

  int64_t staged_pitch() const {
    const int64_t length = depth_chunk_ + (p_.reads_a() ? 0 : kVectorWidth<T>);
    return (ceil_div(length * kItem, kCacheLine) | 1) * kCacheLine / kItem;
  }

  void run_block(const Product& block, bool b_in_place) const {
    const BlockResult<T> result(call_, block, buffer_, column_chunk_);
    FinishedRows finished(block.expression, block.out, block.columns);
    int64_t k = 0;
    do {  // once even without depth, for what is added
      Strip<T> strip = panels_of(block, k, b_in_place);
      const Epilogue<T> epilogue = k == 0 ? result.first() : result.later();
      if constexpr (kMayPair<T>) {
        if (strip.has_pairs) run_paired_strips(strip, block, k, epilogue);
      }
      if (!strip.has_pairs) run_strips(strip, block, k, epilogue, finished);
      k += depth_chunk_;
    } while (k < block.depth);
    result.write_back();
    if (BlockResult<T>::needs_buffer(block)) finished.add(block.rows);
    finished.flush();
  }

  Strip<T> panels_of(const Product& block, int64_t k, bool in_place) const {
    const int64_t depth = std::min(depth_chunk_, block.depth - k);
    Strip<T> strip{.b = panels_, .b_pitch = kPanel, .panel_stride = depth * kPanel, .depth = depth};
    if (in_place) {
      strip.b = block.b.from(k, 0).as<T>();
      strip.b_pitch = block.b.row_stride;
      strip.panel_stride = kPanel;
    } else if (block.gather != nullptr) {
      block.gather(block, k, depth, block.first_column, block.columns, panels_);
    } else if (block.slabs == nullptr) {
      pack_block(block.b.from(k, 0), depth, block.columns, panels_);
    } else {
      const std::byte* packed = packed_block(p_, k, block.first_column);
      if (block.b.dtype == kDTypeOf<T>) {
        strip.b = reinterpret_cast<const T*>(packed);
      } else if (!pair_panels(packed, block.columns, strip)) {
        stage_block(call_, {const_cast<std::byte*>(packed), block.b.dtype, 0, 1}, 1,
                    depth * round_up(block.columns, kPanel), panels_, 0);
      }
      // The strips share the fetching of the next block, which would else stall the first of them.
      const bool is_last = k + depth == block.depth;
      const int64_t next_column = block.first_column + (is_last ? block.columns : 0);
      if (next_column < p_.first_column + p_.columns) {
        strip.next_b = packed_block(p_, is_last ? 0 : k + depth, next_column);
        const int64_t row_bytes = kPanel * item_size(block.b.dtype) * (strip.has_pairs ? 2 : 1);
        strip.next_b_stride =
            std::min(ceil_div(row_bytes, ceil_div(block.rows, kTileRows)), kCacheLine / 2);
      }
    }
    return strip;
  }

  bool pair_panels(const std::byte* packed, int64_t columns, Strip<T>& strip) const {
    if constexpr (kMayPair<T>) {
      if (!may_pair_ ||
          !stage_paired_panels(packed, ceil_div(columns, kPanel), strip.depth, panels_))
        return false;
      strip.has_pairs = true;
      strip.depth = ceil_div(strip.depth, 2);
      strip.panel_stride = strip.depth * kPanel;
    }
    return strip.has_pairs;
  }

  /// The sums are in the buffer, so no row is finished here.
  void run_paired_strips(Strip<T>& strip, const Product& block, int64_t start,
                         Epilogue<T> epilogue) const {
    const int64_t depth = std::min(depth_chunk_, block.depth - start);
    const Fusion fusion =
        start + depth == block.depth ? move_into(epilogue, block.fusion) : Fusion();
    strip.a = staged_;
    strip.a_pitch = staged_pitch();
    for (int64_t row = 0; row < block.rows;) {
      const int64_t height = strip_height(block.rows - row);
      stage_paired_rows(block.a.from(row, start), height, depth, staged_, strip.a_pitch);
      multiply_strip<T, true>(strip, epilogue.from(row, 0), height, block.columns);
      fuse_rows(call_, fusion, epilogue, row, height, block.columns);
      strip.next_b += strip.next_b_stride * strip.depth * (block.columns / kPanel);
      row += height;
    }
  }

  /// Over the part of the depth that starts at `start`.
  void run_strips(Strip<T>& strip, const Product& block, int64_t start, Epilogue<T> epilogue,
                  FinishedRows& finished) const {
    const bool is_last = start + strip.depth == block.depth;
    const bool finishes_rows = is_last && !BlockResult<T>::needs_buffer(block);
    const Fusion fusion = is_last ? move_into(epilogue, block.fusion) : Fusion();
    const Matrix a = block.a.from(0, start);
    const int64_t rows = block.rows;
    int64_t width = block.columns;
    // One column beyond whole vectors, as every odd square has, is cheaper as dot products.
    const bool has_extra_column =
        width % kVectorWidth<T> == 1 && strip.depth >= 8 * kVectorWidth<T>;
    std::array<T, kBlockDepth> last_column;
    if (has_extra_column) {
      --width;
      const T* column = strip.b + (width / kPanel * strip.panel_stride) + (width % kPanel);
      for (size_t k = 0; std::cmp_less(k, strip.depth); ++k, column += strip.b_pitch)
        last_column[k] = *column;
    }
    const int64_t panels = width / kPanel;
    const int64_t item = item_size(a.dtype);
    if (a_has_rows_ && p_.reads_a() && panels > 0 && rows * p_.depth * item > kPanelsBytes) {
      strip.next_a = {nullptr, round_up(ceil_div(strip.depth * item, panels), kCacheLine),
                      kTileRows, a.row_stride * item};
    }
    strip.a_pitch = a_in_place_ ? a.row_stride : staged_pitch();
    std::optional<ScatteredStrips<T>> scattered;
    if (block.scattered != nullptr && block.columns % kPanel == 0 && strip.b_pitch == kPanel)
      scattered.emplace(block, start, strip.depth);
    // A transposition takes several strips at once, to use the whole of each cache line.
    const int64_t group = a_has_rows_ ? rows : kStagedRows;
    for (int64_t first = 0; first < rows; first += group) {
      const int64_t end = std::min(first + group, rows);
      if (!a_has_rows_)
        stage_block(call_, a.from(first, 0), end - first, strip.depth, staged_, strip.a_pitch);
      for (int64_t row = first; row < end;) {
        const int64_t height = strip_height(end - row);
        const bool reads_runs = scattered && height >= ScatteredStrips<T>::kLowest;
        if (reads_runs) {
          scattered->multiply(strip, epilogue.from(row, 0), row, height);
        } else if (a_in_place_) {
          strip.a = a.as<T>() + (row * a.row_stride);
        } else if (!block.reads_a()) {
          block.gather_rows(block, block.first_row + row, height, start, strip.depth, staged_,
                            strip.a_pitch);
          strip.a = staged_;
        } else if (a_has_rows_) {
          stage_block(call_, a.from(row, 0), height, strip.depth, staged_, strip.a_pitch);
          strip.a = staged_;
        } else {
          strip.a = staged_ + ((row - first) * strip.a_pitch);
        }
        strip.next_a.start = a.as<std::byte>() + ((row + height) * strip.next_a.pitch);
        if (!reads_runs) multiply_strip(strip, epilogue.from(row, 0), height, width);
        if (has_extra_column)
          multiply_column(strip, last_column.data(), epilogue.from(row, width), height);
        fuse_rows(call_, fusion, epilogue, row, height, block.columns);
        if (finishes_rows) finished.add(height);
        strip.next_b += strip.next_b_stride * strip.depth * panels;
        row += height;
      }
    }
  }

  /// A strip of few rows has too few sums to hide their latency, so the last few strips are made
  /// equally high.
  static int64_t strip_height(int64_t left) {
    return left > 5 * kTileRows ? kTileRows : even_chunk(left, kTileRows);
  }

  const Call& call_;
  const Product& p_;
  bool a_has_rows_;
  bool a_in_place_;
  bool b_in_place_;
  bool may_pair_;
  int64_t row_chunk_;
  int64_t depth_chunk_;
  int64_t column_chunk_;
  T* panels_;
  T* buffer_;
  T* staged_;
};

/// Packs all of `b` into a slab. Its last panel is filled with zeros.
template <class T>
void pack_whole(const Call& call, const Product& p, std::byte* panels) {
  constexpr int64_t kPanel = kPanelWidth<T>;
  const int64_t chunk = even_chunk(p.depth, kBlockDepth);
  const int64_t width = round_up(p.columns, kPanel);
  const bool narrows = p.b.dtype != kDTypeOf<T>;
  // 16-bit floats go through the same transposition as others, one widened panel at a time.
  const auto pack_panels = [&](int64_t begin, int64_t end) HWY_ATTR {
    ThreadScratch scratch(call);
    T* const wide = narrows ? scratch.reserve<T>(chunk * kPanel) : nullptr;
    const int64_t step = narrows ? 1 : end - begin;
    for (int64_t column = begin * kPanel; column < end * kPanel; column += step * kPanel) {
      const int64_t columns = std::min(step * kPanel, p.columns - column);
      for (int64_t k = 0; k < p.depth; k += chunk) {
        const int64_t depth = std::min(chunk, p.depth - k);
        std::byte* const place = panels + (((k * width) + (column * depth)) * item_size(p.b.dtype));
        T* const block = narrows ? wide : reinterpret_cast<T*>(place);
        if (columns % kPanel != 0)
          std::fill_n(block + ((step - 1) * kPanel * depth), kPanel * depth, T{0});
        pack_block(p.b.from(k, column), depth, columns, block);
        if (narrows) convert(call, place, p.b.dtype, 1, wide, kDTypeOf<T>, 1, depth * kPanel);
      }
    }
  };
  call.parallel_for(width / kPanel, grain_for(p.depth * kPanel), pack_panels);
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif

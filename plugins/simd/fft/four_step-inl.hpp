// The complex transform of one long signal, as short transforms of the columns and then the rows
// of a matrix: the four-step algorithm.
#if defined(OPMUX_SIMD_FFT_FOUR_STEP) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_FFT_FOUR_STEP
#undef OPMUX_SIMD_FFT_FOUR_STEP
#else
#define OPMUX_SIMD_FFT_FOUR_STEP
#endif

#include "fft/blocks-inl.hpp"
#include "fft/stages-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::fft {

/// The threads that share one signal.
struct SignalThreads {
  const Call& call;
  int64_t count;

  /// Calls `body(thread, begin, end)` on ranges that cover [0, items).
  template <class Body>
  void split(int64_t items, const Body& body) const {
    call.parallel_for(count, 1, [&](int64_t first, int64_t last) HWY_ATTR {
      body(first, items * first / count, items * last / count);
    });
  }
};

template <class T>
class FourStep {
 public:
  /// `points` is smooth.
  HWY_NOINLINE explicit FourStep(int64_t points)
      : height_(matrix_height(points, kLanes<T>)),
        width_(points / height_),
        group_blocks_(points <= kCachedPoints ? 1 : blocks_per_strided_group(width_)),
        columns_(height_),
        rows_(width_),
        inputs_{input_layout(0), input_layout(1)},
        outputs_{output_layout(0), output_layout(1)} {
    for (int64_t column = 0; column < padded_width(); ++column) {
      positions_.push_back(rows_.input_position(column) * kPoint<T>);
      lane_twiddles_.resize(lane_twiddles_.size() + kPoint<T>);
      T* const point = &lane_twiddles_[static_cast<size_t>(column * kPoint<T>)];
      for (int64_t lane = 0; lane < kLanes<T>; ++lane) {
        const std::complex<T> root(unit_root(lane * column, points));
        point[lane] = root.real();
        point[kLanes<T> + lane] = root.imag();
      }
    }
    for (int64_t row = 0; row < height_; row += kLanes<T>) {
      for (int64_t column = 0; column < padded_width(); ++column)
        block_twiddles_.emplace_back(unit_root(row * column, points));
    }
  }

  int64_t points() const { return height_ * width_; }
  int64_t bytes() const {
    return bytes_of(lane_twiddles_, block_twiddles_) + (64 * (height_ + width_));
  }
  /// In numbers.
  int64_t scratch_size(int64_t threads) const {
    return matrix_size() + (threads * group_blocks_ * row_block_size());
  }

  /// `from` may be `to`. The inverse transform is the forward one with the parts of each number
  /// swapped, before and after.
  HWY_NOINLINE void run(SignalThreads threads, T* from, T* to, bool inverse, T scale,
                        T* scratch) const {
    const int64_t group_size = group_blocks_ * kLanes<T>;
    const Blocks<T> matrix{scratch, column_block_size()};
    threads.split(ceil_div(width_, group_size), [&](int64_t, int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t first = begin * group_size; first < end * group_size; first += group_size) {
        const Blocks<T> group{matrix.of_signal(first), matrix.size};
        const int64_t count = std::min(group_size, width_ - first);
        inputs_[inverse].gather(group, {from + (2 * first), count, width_, 1});
        for (int64_t column = 0; column < count; column += kLanes<T>) {
          T* const block = group.of_signal(column);
          columns_(block);
          std::fill(block + (height_ * kPoint<T>), block + group.size - kPoint<T>, T{0});
        }
      }
    });
    threads.split(
        ceil_div(height_, group_size), [&](int64_t thread, int64_t begin, int64_t end) HWY_ATTR {
          const Blocks<T> group{scratch + scratch_size(thread), row_block_size()};
          for (int64_t first = begin * group_size; first < end * group_size; first += group_size) {
            const int64_t count = std::min(group_size, height_ - first);
            for (int64_t row = 0; row < count; row += kLanes<T>) {
              gather_rows(group.of_signal(row), matrix, first + row);
              rows_(group.of_signal(row));
            }
            outputs_[inverse].scatter(group, {to + (2 * first), count, height_, 1}, scale);
          }
        });
  }

 private:
  /// Up to this length, the signal stays in the cache between one block and the next.
  static constexpr int64_t kCachedPoints = 2048;

  int64_t padded_width() const { return round_up(width_, kLanes<T>); }
  // One more point keeps blocks in different sets of the cache.
  int64_t column_block_size() const { return (round_up(height_, kLanes<T>) + 1) * kPoint<T>; }
  int64_t row_block_size() const { return (padded_width() + 1) * kPoint<T>; }
  int64_t matrix_size() const { return padded_width() / kLanes<T> * column_block_size(); }

  BlockLayout<T> input_layout(int64_t swap) const {
    return {height_, 2,
            [&](int64_t i) { return (2 * columns_.input_position(i / 2)) + ((i % 2) ^ swap); }};
  }

  BlockLayout<T> output_layout(int64_t swap) const {
    return {width_, 2, [&](int64_t i) { return i ^ swap; }};
  }

  /// Makes a block of the rows from `row` on, each point times the root of its row * column. That
  /// root is a product of two, whose tables are far smaller than the signal.
  HWY_NOINLINE HWY_FLATTEN void gather_rows(T* block, Blocks<T> matrix, int64_t row) const {
    const int64_t width = padded_width();
    const int64_t* const positions = positions_.data();
    const T* const by_lane = lane_twiddles_.data();
    const std::complex<T>* const by_block = block_twiddles_.data() + (row / kLanes<T> * width);
    for (int64_t first = 0; first < width; first += kSide<T>) {
      const T* const from = matrix.of_signal(first) + (row * kPoint<T>);
      Square<T> re;
      Square<T> im;
      load_columns(re, from, kPoint<T>);
      load_columns(im, from + kLanes<T>, kPoint<T>);
      HWY_UNROLL(4)
      for (int64_t i = 0; i < kSide<T>; ++i) {
        const int64_t column = first + i;
        const auto twiddle =
            load_point(by_lane + (column * kPoint<T>)) * broadcast(by_block[column]);
        store_point(Point<Tag<T>>{re[i], im[i]} * twiddle, block + positions[column]);
      }
    }
  }

  int64_t height_;
  int64_t width_;
  int64_t group_blocks_;
  BlockTransform<T> columns_;
  BlockTransform<T> rows_;
  /// For the forward transform, and for the inverse.
  std::array<BlockLayout<T>, 2> inputs_;
  std::array<BlockLayout<T>, 2> outputs_;
  /// The offset of each column in a block of rows.
  std::vector<int64_t> positions_;
  std::vector<T> lane_twiddles_;
  std::vector<std::complex<T>> block_twiddles_;
};

}  // namespace opmux::simd::HWY_NAMESPACE::fft
HWY_AFTER_NAMESPACE();

#endif

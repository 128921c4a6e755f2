// Convolutions in which each output channel reads one input channel, with vectors along the rows.
// A band of the image is first copied between margins of zeros, so that the loops test no edge.
#if defined(OPMUX_SIMD_PRODUCTS_DEPTHWISE) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_DEPTHWISE
#undef OPMUX_SIMD_PRODUCTS_DEPTHWISE
#else
#define OPMUX_SIMD_PRODUCTS_DEPTHWISE
#endif

#include <algorithm>
#include <array>

#include "products/convolution.hpp"
#include "products/gemm_packing-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

inline bool suits_depthwise(const Convolution& conv) {
  const auto& [axis_d, axis_h, axis_w] = conv.axes;
  const auto is_modest = [](const ConvolutionAxis& axis)
                             HWY_ATTR { return axis.stride <= 2 && axis.padding <= axis.in + 16; };
  // A product does better once it has a few rows for each patch that it gathers.
  return conv.group_inputs == 1 && conv.group_outputs <= 4 && axis_d.in == 1 &&
         axis_d.padding == 0 && is_modest(axis_h) && is_modest(axis_w);
}

/// One channel's filter, and the strides with which it moves in a band.
template <class T>
struct BandFilter {
  const T* weights;  ///< row-major
  T bias;
  int64_t height;
  int64_t width;
  int64_t output_y_stride;  ///< from one output row to the next
  int64_t kernel_y_stride;  ///< from one row of the kernel to the next
  int64_t dilation;
  int64_t odd_columns;  ///< with a stride of 2, how far these are from the even ones; else 0
};

/// With `Slides`, the filter is 3 rows high, and each input row is loaded once for the three output
/// rows that use it.
template <class T, size_t Rows, bool Slides>
HWY_NOINLINE void filter_band_rows(const BandFilter<T>& shared, const T* band, T* out,
                                   int64_t out_pitch, int64_t columns) {
  const hn::ScalableTag<T> d;
  const BandFilter<T> filter = shared;
  for (int64_t column = 0; column < columns; column += kVectorWidth<T>) {
    // The last vector overlaps the one before it.
    const int64_t x = std::min(column, columns - kVectorWidth<T>);
    std::array<hn::Vec<decltype(d)>, Rows> sums;
    HWY_UNROLL(8)
    for (size_t row = 0; row < Rows; ++row) sums[row] = hn::Set(d, filter.bias);
    for (int64_t j = 0, at = 0; j < filter.width; ++j, at += filter.dilation) {
      const T* from =
          band + x + (filter.odd_columns == 0 ? at : ((at & 1) * filter.odd_columns) + (at >> 1));
      const T* weight = filter.weights + j;
      if constexpr (Slides) {
        const auto top = hn::Set(d, weight[0]);
        const auto middle = hn::Set(d, weight[filter.width]);
        const auto bottom = hn::Set(d, weight[2 * filter.width]);
        HWY_UNROLL(10)
        for (size_t row = 0; row < Rows + 2; ++row, from += filter.output_y_stride) {
          const auto line = hn::LoadU(d, from);
          if (row < Rows) sums[row] = hn::MulAdd(top, line, sums[row]);
          if (row >= 1 && row <= Rows) sums[row - 1] = hn::MulAdd(middle, line, sums[row - 1]);
          if (row >= 2) sums[row - 2] = hn::MulAdd(bottom, line, sums[row - 2]);
        }
      } else {
        for (int64_t i = 0; i < filter.height; ++i, from += filter.kernel_y_stride) {
          const auto factor = hn::Set(d, weight[i * filter.width]);
          HWY_UNROLL(8)
          for (size_t row = 0; row < Rows; ++row) {
            const auto line =
                hn::LoadU(d, from + (static_cast<int64_t>(row) * filter.output_y_stride));
            sums[row] = hn::MulAdd(factor, line, sums[row]);
          }
        }
      }
    }
    T* to = out + x;
    HWY_UNROLL(8)
    for (size_t row = 0; row < Rows; ++row, to += out_pitch) hn::StoreU(sums[row], d, to);
  }
}

/// One row by itself, as in a convolution along one dim. Its vectors are summed as if they were
/// rows.
template <class T, size_t Parts>
void filter_band_line(const BandFilter<T>& filter, const T* band, T* out, int64_t /*out_pitch*/,
                      int64_t columns) {
  constexpr int64_t kChunk = Parts * kVectorWidth<T>;
  BandFilter<T> along = filter;
  along.output_y_stride = kVectorWidth<T>;
  int64_t x = 0;
  for (; x + kChunk <= columns; x += kChunk)
    filter_band_rows<T, Parts, false>(along, band + x, out + x, kVectorWidth<T>, kVectorWidth<T>);
  if (x == columns) return;
  x = std::min(x, columns - kVectorWidth<T>);
  filter_band_rows<T, 1, false>(filter, band + x, out + x, 0, columns - x);
}

/// How an image is cut into bands, and how one lies in memory.
template <class T>
struct BandLayout {
  static constexpr int64_t kTall = 8;
  static constexpr int64_t kBandBytes = 20 << 10;

  explicit BandLayout(const Convolution& conv) {
    const auto& [axis_d, axis_h, axis_w] = conv.axes;
    group = axis_h.out >= kTall / 2 ? kTall : 1;
    columns = std::max(axis_w.out, kVectorWidth<T>);
    margin = round_up(axis_w.padding, kVectorWidth<T>);
    pitch = round_up(
        margin + std::max(axis_w.in, axis_w.reach(columns) + axis_w.stride - axis_w.padding),
        axis_w.stride * kVectorWidth<T>);
    const int64_t fitting = kBandBytes / int64_t{sizeof(T)} / pitch / axis_h.stride / axis_w.stride;
    rows = group * even_chunk(ceil_div(axis_h.out, group), std::max<int64_t>(fitting / group, 1));
    count = ceil_div(axis_h.out, rows);
    size = round_up((axis_h.reach(rows) * pitch) + margin, 2 * kVectorWidth<T>);
  }

  int64_t group;    ///< the output rows that are summed together
  int64_t columns;  ///< that are computed: at least a vector
  int64_t margin;   ///< before each row's first element, which is thus aligned
  int64_t pitch;
  int64_t rows;  ///< of output, in one band
  int64_t count;
  int64_t size;
};

/// One thread's work, one band after another.
template <class T>
class Depthwise {
 public:
  Depthwise(const Call& call, const Convolution& conv, const BandLayout<T>& layout)
      : scratch_(call),
        call_(call),
        conv_(conv),
        axis_h_(conv.axes[1]),
        axis_w_(conv.axes[2]),
        layout_(layout),
        band_(scratch_.reserve<T>((layout.size * axis_w_.stride) + (layout.group * layout.columns) +
                                  conv.kernel_numel())),
        split_(band_ + layout.size),
        results_(band_ + (layout.size * axis_w_.stride)),
        weights_(results_ + (layout.group * layout.columns)) {
    std::fill_n(band_, layout.size * axis_w_.stride, T{0});
    const int64_t pitch = layout.pitch / axis_w_.stride;
    filter_ = {weights_,
               0,
               axis_h_.kernel_size,
               axis_w_.kernel_size,
               pitch * axis_h_.stride,
               pitch * axis_h_.dilation,
               axis_w_.dilation,
               axis_w_.stride == 2 ? layout.size / 2 : 0};
    if (layout.group > 1) {
      const bool slides = axis_h_.kernel_size == 3 && axis_h_.stride == axis_h_.dilation;
      filter_rows_ = slides ? filter_band_rows<T, kTall, true> : filter_band_rows<T, kTall, false>;
    }
  }

  void run(int64_t image, int64_t channel, int64_t band) {
    const int64_t first = band * layout_.rows;
    const int64_t rows = std::min(layout_.rows, axis_h_.out - first);
    const int64_t source = conv_.group_outputs == 1 ? channel : channel / conv_.group_outputs;
    const Matrix plane = plane_of(conv_.input, image, source);
    const T* inputs = stage(plane, first, rows);
    stage_block(call_, plane_of(conv_.weight, channel, 0), axis_h_.kernel_size, axis_w_.kernel_size,
                weights_, axis_w_.kernel_size);
    if (conv_.bias)
      stage_block(call_, Matrix::of(conv_.bias).from(0, channel), 1, 1, &filter_.bias, 1);

    const Matrix out = plane_of(conv_.output, image, channel).from(first, 0);
    const bool in_place = has_rows(out) && axis_w_.out == layout_.columns && rows >= layout_.group;
    for (int64_t row = 0; row < rows; row += layout_.group) {
      // Copying the next band would else wait for memory, with no arithmetic to hide that.
      const int64_t next = std::min((first + layout_.rows) * axis_h_.stride, axis_h_.in);
      prefetch_rows(plane, axis_w_.in, next + (row * axis_h_.stride),
                    layout_.group * axis_h_.stride);
      prefetch_rows(out, axis_w_.out, row + layout_.group, layout_.group);
      if (in_place) {
        const int64_t y = std::min(row, rows - layout_.group);
        filter_rows_(filter_, inputs + (y * filter_.output_y_stride), out.from(y, 0).as<T>(),
                     out.row_stride, layout_.columns);
      } else {
        filter_rows_(filter_, inputs + (row * filter_.output_y_stride), results_, layout_.columns,
                     layout_.columns);
        write_back(out.from(row, 0), std::min(layout_.group, rows - row));
      }
    }
  }

 private:
  static constexpr size_t kTall = BandLayout<T>::kTall;

  static Matrix plane_of(TensorView tensor, int64_t outer, int64_t inner) {
    return {tensor.address((outer * tensor.stride(0)) + (inner * tensor.stride(1))), tensor.dtype(),
            tensor.stride(-2), tensor.stride(-1)};
  }
  static bool has_rows(const Matrix& out) {
    return out.dtype == kDTypeOf<T> && out.column_stride == 1;
  }

  static void prefetch_rows(const Matrix& plane, int64_t width, int64_t first, int64_t count) {
    if (plane.row_stride == width && count * width <= 4096)
      prefetch_lines(plane.from(first, 0).data, count * width * item_size(plane.dtype));
  }

  /// Returns where the first window starts.
  const T* stage(const Matrix& plane, int64_t first, int64_t rows) const {
    const int64_t pitch = layout_.pitch;
    const int64_t top = (first * axis_h_.stride) - axis_h_.padding;
    const int64_t height = axis_h_.reach(rows);
    const int64_t begin = std::clamp<int64_t>(-top, 0, height);
    const int64_t end = std::clamp(axis_h_.in - top, begin, height);
    if (layout_.count > 1) {
      std::fill(band_, band_ + (begin * pitch), T{0});
      std::fill(band_ + (end * pitch), band_ + (height * pitch), T{0});
    }
    if (end > begin) {
      stage_block(call_, plane.from(top + begin, 0), end - begin, axis_w_.in,
                  band_ + (begin * pitch) + layout_.margin, pitch);
    }
    const T* start = band_ + layout_.margin - axis_w_.padding;
    if (axis_w_.stride == 1) return start;
    const hn::ScalableTag<T> d;
    T* const even = split_;
    T* const odd = split_ + filter_.odd_columns;
    for (int64_t i = 0; 2 * i < height * pitch; i += kVectorWidth<T>) {
      const auto low = hn::LoadU(d, start + (2 * i));
      const auto high = hn::LoadU(d, start + (2 * i) + kVectorWidth<T>);
      hn::Store(hn::ConcatEven(d, high, low), d, even + i);
      hn::Store(hn::ConcatOdd(d, high, low), d, odd + i);
    }
    return even;
  }

  void write_back(const Matrix& out, int64_t rows) const {
    if (has_rows(out)) {
      return stage_block(call_, {results_, kDTypeOf<T>, layout_.columns, 1}, rows, axis_w_.out,
                         out.as<T>(), out.row_stride);
    }
    for (int64_t i = 0; i < rows; ++i) {
      convert(call_, out.from(i, 0).data, out.dtype, out.column_stride,
              results_ + (i * layout_.columns), kDTypeOf<T>, 1, axis_w_.out);
    }
  }

  ThreadScratch scratch_;
  const Call& call_;
  const Convolution& conv_;
  const ConvolutionAxis& axis_h_;
  const ConvolutionAxis& axis_w_;
  const BandLayout<T>& layout_;
  T* band_;
  T* split_;  ///< with a stride of 2: the band's even columns, then its odd ones
  T* results_;
  T* weights_;
  BandFilter<T> filter_;
  decltype(&filter_band_line<T, kTall>) filter_rows_ = filter_band_line<T, kTall>;
};

template <class T>
void convolve_depthwise(const Call& call, const Convolution& conv) {
  const BandLayout<T> layout(conv);
  const int64_t channels = conv.output.size(1);
  const int64_t cost = 200 + (layout.rows * layout.columns * (conv.kernel_numel() + 8) / 8);
  const auto run_bands = [&](int64_t begin, int64_t end) HWY_ATTR {
    Depthwise<T> depthwise(call, conv, layout);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t plane = item / layout.count;
      depthwise.run(plane / channels, plane % channels, item % layout.count);
    }
  };
  call.parallel_for(conv.output.size(0) * channels * layout.count, grain_for(cost), run_bands);
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif

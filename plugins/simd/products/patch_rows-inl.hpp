// Channels last, a convolution is a matrix with one row of inputs per output pixel, times its
// weights. That matrix is never stored: a product copies each strip from the image as it goes,
// unless it can read the strip in place (patch_places.hpp).
#if defined(OPMUX_SIMD_PRODUCTS_PATCH_ROWS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_PATCH_ROWS
#undef OPMUX_SIMD_PRODUCTS_PATCH_ROWS
#else
#define OPMUX_SIMD_PRODUCTS_PATCH_ROWS
#endif

#include <algorithm>
#include <array>

#include "products/convolution.hpp"
#include "products/gemm-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

/// Both write whole vectors, so up to one past `count`. Runs are written from left to right.
template <class T>
HWY_INLINE void clear_run(T* to, int64_t count) {
  const hn::ScalableTag<T> d;
  for (int64_t i = 0; i < count; i += kVectorWidth<T>) hn::StoreU(hn::Zero(d), d, to + i);
}

template <class S, class T>
HWY_INLINE void copy_run(const S* from, T* to, int64_t count) {
  const hn::ScalableTag<T> d;
  if (count < kVectorWidth<T>) return hn::StoreU(load_widening(d, from, count), d, to);
  const int64_t last = count - kVectorWidth<T>;
  for (int64_t i = 0; i < last; i += kVectorWidth<T>)
    hn::StoreU(load_widening(d, from + i), d, to + i);
  hn::StoreU(load_widening(d, from + last), d, to + last);
}

/// Where the window of an output pixel starts, which may be in the padding.
struct Window {
  int64_t offset;
  std::array<int64_t, 3> start;
};

/// Of `count` pixels from `first` on, counted through all the images. Returns whether they
/// all stay clear of the padding.
inline bool find_windows(const Convolution& conv, int64_t first, int64_t count, Window* windows) {
  const auto axes = conv.axes;
  std::array<int64_t, 3> place;
  int64_t image = first;
  for (size_t dim = 3; dim-- > 0; image /= axes[dim].out) place[dim] = image % axes[dim].out;
  bool are_inside = true;
  for (Window* window = windows; window < windows + count; ++window) {
    window->offset = image * conv.input.stride(0);
    HWY_UNROLL(3)
    for (size_t dim = 0; dim < 3; ++dim) {
      const ConvolutionAxis& axis = axes[dim];
      window->start[dim] = (place[dim] * axis.stride) - axis.padding;
      window->offset += window->start[dim] * axis.input_stride;
      are_inside =
          are_inside && window->start[dim] >= 0 && window->start[dim] + axis.reach(1) <= axis.in;
    }
    size_t dim = 3;
    for (; dim > 0 && ++place[dim - 1] == axes[dim - 1].out; --dim) place[dim - 1] = 0;
    if (dim == 0) ++image;
  }
  return are_inside;
}

/// A Product::GatherRows, whose state is the Convolution and whose `a` is one group's first
/// channel. The input's channels are contiguous. A row goes by kernel position, then by channel.
template <class S, class T = WideOf<S>>
void gather_patch_rows(const Product& product, int64_t first_row, int64_t rows,
                       int64_t first_column, int64_t width, void* strip, int64_t pitch) {
  const Convolution& conv = *static_cast<const Convolution*>(product.gather_state);
  const auto [axis_d, axis_h, axis_w] = conv.axes;
  std::array<Window, kTileRows> windows;
  const bool are_inside = find_windows(conv, first_row, rows, windows.data());
  const S* const image = product.a.as<S>();
  const int64_t channels = conv.group_inputs;
  // A run is the channels at one kernel position, or at a whole row of the kernel if those are
  // adjacent in memory.
  const int64_t run_positions =
      axis_w.kernel_offset(1) == channels && axis_w.dilation == 1 ? axis_w.kernel_size : 1;
  const int64_t run_length = run_positions * channels;
  const int64_t first_pos = first_column / run_length * run_positions;
  int64_t x = first_pos % axis_w.kernel_size;
  int64_t y = first_pos / axis_w.kernel_size % axis_h.kernel_size;
  int64_t z = first_pos / axis_w.kernel_size / axis_h.kernel_size;
  const auto is_inside = [](const ConvolutionAxis& axis, int64_t start, int64_t kernel_pos)
                             HWY_ATTR {
                               const int64_t at = start + (kernel_pos * axis.dilation);
                               return at >= 0 && at < axis.in;
                             };
  for (int64_t done = 0, begin = first_column % run_length; done < width; begin = 0) {
    const int64_t end = std::min(run_length, begin + width - done);
    const int64_t offset =
        axis_d.kernel_offset(z) + axis_h.kernel_offset(y) + axis_w.kernel_offset(x);
    T* to = static_cast<T*>(strip) + done;
    for (const Window* window = windows.data(); window < windows.data() + rows;
         ++window, to += pitch) {
      if (are_inside) {
        copy_run(image + (window->offset + offset + begin), to, end - begin);
        continue;
      }
      const int64_t left = window->start[2] + (x * axis_w.dilation);
      const int64_t low = std::max(-left * channels, begin);
      const int64_t high = std::min((axis_w.in - left) * channels, end);
      if (low >= high || !is_inside(axis_h, window->start[1], y) ||
          !is_inside(axis_d, window->start[0], z)) {
        clear_run(to, end - begin);
        continue;
      }
      clear_run(to, low - begin);
      copy_run(image + (window->offset + offset + low), to + (low - begin), high - low);
      clear_run(to + (high - begin), end - high);
    }
    done += end - begin;
    x += run_positions;
    if (x < axis_w.kernel_size) continue;
    x = 0;
    if (++y < axis_h.kernel_size) continue;
    y = 0;
    ++z;
  }
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif

// Finds the patches of channels-last images, for a product that reads them where they lie.
#pragma once

#include "products/convolution.hpp"

namespace opmux::simd::inline products {

/// A run is the channels at one kernel position. 16-bit floats must be widened, and so are copied.
inline bool suits_scattered_rows(const Convolution& conv) {
  return !kHalves.contains(conv.input.dtype()) && conv.kernel_numel() <= ScatteredRows::kMostRuns &&
         conv.group_inputs >= ScatteredRows::kShortestRun;
}

/// The input's channels are contiguous. The table of rows is in the call's scratch.
inline void locate_patches(const Call& call, const Convolution& conv, ScatteredRows& patches) {
  const auto& [axis_d, axis_h, axis_w] = conv.axes;
  // For each axis and each of its kernel's positions, the runs that are at that position.
  std::array<std::array<std::uint64_t, ScatteredRows::kMostRuns>, 3> runs_at{};
  for (size_t run = 0; std::cmp_less(run, conv.kernel_numel()); ++run) {
    patches.run_offsets[run] = 0;
    auto rest = static_cast<int64_t>(run);
    for (size_t dim = 3; dim-- > 0; rest /= conv.axes[dim].kernel_size) {
      const int64_t kernel_pos = rest % conv.axes[dim].kernel_size;
      patches.run_offsets[run] += conv.axes[dim].kernel_offset(kernel_pos);
      runs_at[dim][static_cast<size_t>(kernel_pos)] |= std::uint64_t{1} << run;
    }
  }
  const auto along = [&](size_t dim, int64_t place) {
    const ConvolutionAxis& axis = conv.axes[dim];
    const int64_t start = (place * axis.stride) - axis.padding;
    ScatteredRows::Row found{start * axis.input_stride, 0};
    for (int64_t kernel_pos = 0; kernel_pos < axis.kernel_size; ++kernel_pos) {
      const int64_t at = start + (kernel_pos * axis.dilation);
      if (at >= 0 && at < axis.in) found.present |= runs_at[dim][static_cast<size_t>(kernel_pos)];
    }
    return found;
  };
  const int64_t width = axis_w.out;
  const int64_t lines = conv.output.size(0) * axis_d.out * axis_h.out;
  auto* const columns = call.scratch<ScatteredRows::Row>((1 + lines) * width);
  auto* const rows = columns + width;
  for (int64_t x = 0; x < width; ++x) columns[x] = along(2, x);
  call.parallel_for(lines, grain_for(4 * width), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t plane = line / axis_h.out;
      const ScatteredRows::Row z = along(0, plane % axis_d.out);
      const ScatteredRows::Row y = along(1, line % axis_h.out);
      const int64_t offset = (plane / axis_d.out * conv.input.stride(0)) + z.offset + y.offset;
      for (int64_t x = 0; x < width; ++x)
        rows[(line * width) + x] = {offset + columns[x].offset,
                                    z.present & y.present & columns[x].present};
    }
  });
  patches.rows = rows;
  patches.run_length = conv.group_inputs;
}

}  // namespace opmux::simd::inline products

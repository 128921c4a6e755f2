// Runs an elementwise kernel along rows of any length.
#if defined(OPMUX_SIMD_ELEMENTWISE_OPERAND_ROWS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_ELEMENTWISE_OPERAND_ROWS
#undef OPMUX_SIMD_ELEMENTWISE_OPERAND_ROWS
#else
#define OPMUX_SIMD_ELEMENTWISE_OPERAND_ROWS
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>

#include "elementwise/plane_copy-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// From this length on, it pays to align the output's vectors.
inline constexpr int64_t kLongRow = 1024;

/// Operands in the kernel's own dtypes, each contiguous along its rows or one value for each.
struct OperandRows {
  const ElementwiseKernel& kernel;
  size_t operands;
  PerOperand<BytePlane> planes;

  OperandRows(const ElementwiseKernel& to_run, size_t count) : kernel(to_run), operands(count) {}
};

/// Room for `Count` blocks of any operands.
template <int64_t Count>
struct alignas(kBytesPerVector) BlockBuffers {
  std::array<std::uint8_t, Count * kMaxBlockBytes> bytes;

  std::uint8_t* block(int64_t index) { return bytes.data() + (index * kMaxBlockBytes); }
};

/// Pads a vector. It is an ordinary number in every dtype: no divisor of zero, and no slow path.
HWY_INLINE ByteVector filler_bytes() { return hn::Set(ByteTag(), std::uint8_t{0x3F}); }

/// Runs fewer elements than a block through a padded buffer. They take the same code as the rest,
/// and so get the same bits.
inline HWY_FLATTEN void run_partial_block(const OperandRows& rows, int64_t row, int64_t start,
                                          int64_t count) {
  const ByteTag d;
  const ElementwiseKernel& kernel = rows.kernel;
  const ByteVector filler = filler_bytes();
  BlockBuffers<kMaxOperands> buffers;
  BlockGrid grid;
  grid.blocks = grid.rows = 1;
  grid.stream = false;
  for (size_t k = 0; k < rows.operands; ++k) {
    grid.first.at[k] = buffers.block(static_cast<int64_t>(k));
    grid.advance[k] = kernel.block_size * rows.planes[k].item;
    grid.pitch[k] = 0;
  }
  for (size_t k = kernel.outputs; k < rows.operands; ++k) {
    const BytePlane& plane = rows.planes[k];
    const std::uint8_t* from = plane.at(row, start);
    if (plane.stride == 0) {
      with_word_of(plane.item, [&]<class T>() HWY_ATTR {
        repeat_word<T>(grid.first.at[k], from, kernel.block_size * plane.item);
      });
      continue;
    }
    const int64_t bytes = count * plane.item;
    int64_t done = 0;
    for (; done < bytes; done += kBytesPerVector) {
      const auto size = static_cast<size_t>(std::min(bytes - done, kBytesPerVector));
      hn::Store(hn::LoadNOr(filler, d, from + done, size), d, grid.first.at[k] + done);
    }
    for (; done < kernel.block_size * plane.item; done += kBytesPerVector)
      hn::Store(filler, d, grid.first.at[k] + done);
  }
  kernel.run(kernel.state, grid);
  for (size_t k = 0; k < kernel.outputs; ++k) {
    const int64_t bytes = count * rows.planes[k].item;
    for (int64_t done = 0; done < bytes; done += kBytesPerVector) {
      const auto size = static_cast<size_t>(std::min(bytes - done, kBytesPerVector));
      hn::StoreN(hn::Load(d, grid.first.at[k] + done), d, rows.planes[k].at(row, start) + done,
                 size);
    }
  }
}

inline bool is_in_place(const OperandRows& rows) {
  for (size_t out = 0; out < rows.kernel.outputs; ++out) {
    for (size_t in = rows.kernel.outputs; in < rows.operands; ++in) {
      if (rows.planes[out].data == rows.planes[in].data) return true;
    }
  }
  return false;
}

/// How many elements from `column` on come before the output's first aligned vector, in every row.
/// It is -1 if rows differ in that.
inline int64_t elements_before_aligned(const BytePlane& out, int64_t height, int64_t column) {
  if (height > 1 && out.pitch % kBytesPerVector != 0) return -1;
  const auto gap = (0 - reinterpret_cast<std::uintptr_t>(out.at(0, column))) % kBytesPerVector;
  return static_cast<int64_t>(gap >> std::countr_zero(static_cast<std::uint64_t>(out.item)));
}

/// Whether the kernel has a loop of its own for rows this long, whose inputs have these strides.
inline bool runs_beside_column(const ElementwiseKernel& kernel, int64_t length, int64_t first,
                               int64_t second) {
  return kernel.run_beside_column != nullptr && (first == 0) != (second == 0) &&
         length * int64_t{sizeof(float)} >= kBytesPerVector;
}

/// Returns false if the kernel has no such loop for these operands.
inline bool run_beside_column(const OperandRows& rows, int64_t height, int64_t begin, int64_t end) {
  if (rows.operands != 3) return false;
  const auto& [out, first, second] = std::tie(rows.planes[0], rows.planes[1], rows.planes[2]);
  if (!runs_beside_column(rows.kernel, end - begin, first.stride, second.stride)) return false;
  const BytePlane& column = first.stride == 0 ? first : second;
  const BytePlane& in = first.stride == 0 ? second : first;
  rows.kernel.run_beside_column(
      rows.kernel.state, {out.at(0, begin), in.at(0, begin), column.data, out.pitch, in.pitch,
                          column.pitch, height, end - begin, first.stride == 0});
  return true;
}

/// The elements [begin, end) of each of `height` rows.
inline void run_rows(const OperandRows& rows, int64_t height, int64_t begin, int64_t end,
                     bool may_stream) {
  // A thread may have only 128 KiB of stack, of which the tiles and a chain's slots take 53.
  constexpr int64_t kBuffered = std::min<int64_t>(128, (32 << 10) / kMaxBlockBytes);
  // Few enough rows that the end of each is still cached when it is run.
  const int64_t batch = rows.operands <= 4 ? kBuffered / 4 : kBuffered / int64_t{kMaxOperands};
  const ElementwiseKernel& kernel = rows.kernel;
  const int64_t length = end - begin;
  const int64_t gap =
      length >= kLongRow ? elements_before_aligned(rows.planes[0], height, begin) : -1;
  if (gap < 0 && run_beside_column(rows, height, begin, end)) return;
  const int64_t first = begin + std::max<int64_t>(gap, 0);
  const int64_t blocks =
      (end - first) >> std::countr_zero(static_cast<std::uint64_t>(kernel.block_size));
  const int64_t last = first + (blocks * kernel.block_size);
  const bool in_place = is_in_place(rows);
  BlockBuffers<kBuffered> buffers;
  BlockGrid grid;
  for (int64_t top = 0; top < height; top += batch) {
    grid.rows = std::min(batch, height - top);
    for (size_t k = 0; k < rows.operands; ++k) {
      const BytePlane& plane = rows.planes[k];
      grid.advance[k] = plane.stride * kernel.block_size;
      grid.pitch[k] = plane.stride == 0 && plane.pitch != 0 ? kMaxBlockBytes : plane.pitch;
      grid.first.at[k] = buffers.block(static_cast<int64_t>(k) * batch);
      if (plane.stride != 0) continue;
      copy_byte_plane({grid.first.at[k], plane.item, plane.item, kMaxBlockBytes},
                      plane.from(top, 0), plane.pitch == 0 ? 1 : grid.rows, kernel.block_size);
    }
    const auto run_blocks = [&](int64_t start, int64_t count, bool stream) {
      for (size_t k = 0; k < rows.operands; ++k) {
        if (rows.planes[k].stride != 0) grid.first.at[k] = rows.planes[k].at(top, start);
      }
      grid.blocks = count;
      grid.stream = stream;
      kernel.run(kernel.state, grid);
    };
    const auto run_part = [&](int64_t start, int64_t count) {
      // Computing some elements twice is quicker than copying, but needs the inputs intact.
      if (!in_place && blocks > 0)
        return run_blocks(std::min(start, end - kernel.block_size), 1, false);
      for (int64_t row = top; row < top + grid.rows; ++row)
        run_partial_block(rows, row, start, count);
    };
    if (first > begin) run_part(begin, first - begin);
    if (blocks > 0) run_blocks(first, blocks, may_stream && !in_place && gap >= 0);
    if (last < end) run_part(last, end - last);
  }
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

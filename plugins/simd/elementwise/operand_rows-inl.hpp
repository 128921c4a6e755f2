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

/// A buffer of `Count` blocks for each operand.
template <size_t Count>
struct alignas(kBytesPerVector) BlockBuffers
    : PerOperand<std::array<std::uint8_t, Count * kMaxBlockBytes>> {};

/// Pads a vector. It is an ordinary number in every dtype: no divisor of zero, and no slow path.
HWY_INLINE ByteVector filler_bytes() { return hn::Set(ByteTag(), std::uint8_t{0x3F}); }

/// Runs fewer elements than a block through a padded buffer. They take the same code as the rest,
/// and so get the same bits.
inline HWY_FLATTEN void run_partial_block(const OperandRows& rows, int64_t row, int64_t start,
                                          int64_t count) {
  const ByteTag d;
  const ElementwiseKernel& kernel = rows.kernel;
  const ByteVector filler = filler_bytes();
  BlockBuffers<1> buffers;
  const BlockGrid grid{
      {{buffers[0].data(), buffers[1].data(), buffers[2].data(), buffers[3].data()}},
      {},
      {},
      1,
      1,
      false};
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

/// The elements [begin, end) of each of `height` rows.
inline void run_rows(const OperandRows& rows, int64_t height, int64_t begin, int64_t end,
                     bool may_stream) {
  // Few enough that a row's end is still cached when it is run.
  constexpr int64_t kBatch = 32;
  const ElementwiseKernel& kernel = rows.kernel;
  const int64_t length = end - begin;
  const int64_t gap =
      length >= kLongRow ? elements_before_aligned(rows.planes[0], height, begin) : -1;
  const int64_t first = begin + std::max<int64_t>(gap, 0);
  const int64_t blocks =
      (end - first) >> std::countr_zero(static_cast<std::uint64_t>(kernel.block_size));
  const int64_t last = first + (blocks * kernel.block_size);
  const bool in_place = is_in_place(rows);
  BlockBuffers<kBatch> buffers;
  BlockGrid grid;
  for (int64_t top = 0; top < height; top += kBatch) {
    grid.rows = std::min(kBatch, height - top);
    for (size_t k = 0; k < rows.operands; ++k) {
      const BytePlane& plane = rows.planes[k];
      grid.advance[k] = plane.stride * kernel.block_size;
      grid.pitch[k] = plane.stride == 0 && plane.pitch != 0 ? kMaxBlockBytes : plane.pitch;
      grid.first.at[k] = buffers[k].data();
      if (plane.stride != 0) continue;
      copy_byte_plane({buffers[k].data(), plane.item, plane.item, kMaxBlockBytes},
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

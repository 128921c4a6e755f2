// aten::_int_mm, in square tiles. A model's calls of it nearly always become quantised linear
// layers, so it does without tensor cores.
#pragma once

#include "conversion.hpp"
#include "staged_tensor.hpp"
#include "thread_groups/thread_group.hpp"

namespace opmux::cuda::quantized {

/// A block computes one tile of the output, and each of its threads a small square of that.
struct MultiplyBytes {
  static constexpr int kThreadsAcross = 16;
  static constexpr int kEach = 4;
  static constexpr int kSide = kThreadsAcross * kEach;
  static constexpr int kDepth = 32;
  /// The sums wrap around.
  using Sums = std::array<std::uint32_t, size_t{kEach} * kEach>;
  using Tile = std::array<std::array<std::int32_t, kDepth + 1>, kSide>;

  /// A factor, with a line for each row or each column of the output.
  struct Lines {
    const std::uint8_t* data;
    int sign;  ///< 0x80 for int8, and 0 for uint8
    int64_t count;
    int64_t stride;
    int64_t depth_stride;
  };

  Lines a;
  Lines b;
  std::int32_t* out;
  int64_t depth;

  OPMUX_DEVICE void operator()(const thread_groups::ThreadGroup& group) const {
    const int64_t across = thread_groups::ceil_div(b.count, kSide);
    const int64_t first_row = group.index() / across * kSide;
    const int64_t first_column = group.index() % across * kSide;
    thread_groups::SharedMemory<std::array<Tile, 2>> tiles;
    Tile& left = (*tiles)[0];
    Tile& right = (*tiles)[1];
    thread_groups::PerThread<Sums> sums(group);
    group.for_each_thread([&](int thread) { sums[thread] = {}; });
    for (int64_t first = 0; first < depth; first += kDepth) {
      group.for_each_thread_then_sync([&](int thread) {
        load_tile(left, a, first_row, first, thread);
        load_tile(right, b, first_column, first, thread);
      });
      group.for_each_thread_then_sync([&](int thread) {
#pragma unroll 1
        for (int k = 0; k < kDepth; ++k) {
#pragma unroll
          for (int i = 0; i < kEach * kEach; ++i) {
            sums[thread][i] += static_cast<std::uint32_t>(left[row_of(thread, i)][k] *
                                                          right[column_of(thread, i)][k]);
          }
        }
      });
    }
    group.for_each_thread([&](int thread) {
#pragma unroll
      for (int i = 0; i < kEach * kEach; ++i) {
        const int64_t row = first_row + row_of(thread, i);
        const int64_t column = first_column + column_of(thread, i);
        if (row < a.count && column < b.count)
          out[(row * b.count) + column] = static_cast<std::int32_t>(sums[thread][i]);
      }
    });
  }

  static OPMUX_DEVICE int row_of(int thread, int i) {
    return (thread / kThreadsAcross) + (i / kEach * kThreadsAcross);
  }
  static OPMUX_DEVICE int column_of(int thread, int i) {
    return (thread % kThreadsAcross) + (i % kEach * kThreadsAcross);
  }

  OPMUX_DEVICE void load_tile(Tile& tile, const Lines& from, int64_t first_line, int64_t first,
                              int thread) const {
    for (int index = thread; index < kSide * kDepth; index += kBlockThreads) {
      const int64_t line = first_line + (index / kDepth);
      const int64_t k = first + (index % kDepth);
      tile[index / kDepth][index % kDepth] =
          line < from.count && k < depth
              ? (from.data[(line * from.stride) + (k * from.depth_stride)] ^ from.sign) - from.sign
              : 0;
    }
  }
};

inline void int_mm(const Call& call, const Queue& queue) {
  using thread_groups::ceil_div;
  const schema::_int_mm args{call};
  const auto lines = [](TensorView factor, int64_t dim) {
    return MultiplyBytes::Lines{factor.data<const std::uint8_t>(),
                                factor.dtype() == DType::Int8 ? 0x80 : 0, factor.size(dim),
                                factor.stride(dim), factor.stride(1 - dim)};
  };
  const StagedTensor out(call, queue, call.output());
  const MultiplyBytes kernel{lines(args.self, 0), lines(args.mat2, 1),
                             out.view().data<std::int32_t>(), args.self.size(1)};
  const int64_t tiles = ceil_div(kernel.a.count, MultiplyBytes::kSide) *
                        ceil_div(kernel.b.count, MultiplyBytes::kSide);
  thread_groups::launch_groups(queue, {tiles, kBlockThreads}, kernel, 1);
  out.write_back();
}

inline void register_integer_product(Kernels& kernels) {
  kernels.add("aten::_int_mm", kBytes, kTakesStrides, int_mm);
}

}  // namespace opmux::cuda::quantized

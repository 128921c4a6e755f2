// The strided loop under every elementwise kernel. It hands a function contiguous blocks of the
// types that the function asks for, whatever the tensors' shapes, strides and dtypes are.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <opmux/sdk/call.hpp>
#include <opmux/sdk/strided_walk.hpp>
#include <utility>

namespace opmux::sdk {

struct BlockOperand {
  TensorView tensor;
  DType dtype;  ///< what the block function reads or writes
};

/// Computes `count` elements. `blocks` has one pointer per operand, outputs first. An output's
/// block may be an input's too.
using BlockFunction = void (*)(const void* state, void* const* blocks, std::int64_t count);

/// Stands in for `Call::convert`, in a plugin that has faster casts of its own.
using Converter = void (*)(const Call& call, void* to, DType to_dtype, std::int64_t to_stride,
                           const void* from, DType from_dtype, std::int64_t from_stride,
                           std::int64_t count);

inline void convert_on_host(const Call& call, void* to, DType to_dtype, std::int64_t to_stride,
                            const void* from, DType from_dtype, std::int64_t from_stride,
                            std::int64_t count) {
  call.convert(to, to_dtype, to_stride, from, from_dtype, from_stride, count);
}

struct BlockKernel {
  BlockFunction run;
  const void* state = nullptr;
  std::size_t outputs = 1;
  std::int64_t grain = kWorkPerThread;  ///< the fewest elements that are worth a thread
  Converter convert = convert_on_host;
};

namespace detail {

/// Small enough for all the operands' buffers to stay in the first-level cache.
inline constexpr std::int64_t kBlockBytes = 4096;

/// One thread's part of a loop. Operands that are not already blocks go through its buffers.
template <std::size_t N>
class BlockRunner {
 public:
  using Offsets = StridedWalk<N>::Offsets;

  BlockRunner(const Call& call, const std::array<BlockOperand, N>& operands,
              const BlockKernel& kernel, const Offsets& strides)
      : call_(call), operands_(operands), kernel_(kernel), strides_(strides) {
    for (std::size_t k = 0; k < N; ++k) {
      buffered_[k] = strides[k] != 1 || operands[k].tensor.dtype() != operands[k].dtype;
      if (buffered_[k]) longest_ = std::min(longest_, kBlockBytes / item_size(operands[k].dtype));
    }
  }

  void run_row(Offsets offsets, std::int64_t length) {
    while (length > 0) {
      const std::int64_t count = std::min(length, longest_);
      std::array<void*, N> blocks;
      for (std::size_t k = 0; k < N; ++k) {
        blocks[k] = buffered_[k] ? buffers_[k].data() : operands_[k].tensor.address(offsets[k]);
        if (buffered_[k] && k >= kernel_.outputs) load(k, offsets[k], count);
      }
      kernel_.run(kernel_.state, blocks.data(), count);
      for (std::size_t k = 0; k < N; ++k) {
        if (buffered_[k] && k < kernel_.outputs) store(k, offsets[k], count);
        offsets[k] += count * strides_[k];
      }
      length -= count;
    }
  }

 private:
  void load(std::size_t k, std::int64_t offset, std::int64_t count) {
    // A broadcast operand often wants the block that its buffer already holds.
    if (offset == loaded_offset_[k] && count <= loaded_count_[k]) return;
    const TensorView from = operands_[k].tensor;
    kernel_.convert(call_, buffers_[k].data(), operands_[k].dtype, 1, from.address(offset),
                    from.dtype(), strides_[k], count);
    loaded_offset_[k] = offset;
    loaded_count_[k] = count;
  }

  void store(std::size_t k, std::int64_t offset, std::int64_t count) {
    const TensorView to = operands_[k].tensor;
    kernel_.convert(call_, to.address(offset), to.dtype(), strides_[k], buffers_[k].data(),
                    operands_[k].dtype, 1, count);
  }

  alignas(64) std::array<std::array<std::byte, kBlockBytes>, N> buffers_;
  const Call& call_;
  const std::array<BlockOperand, N>& operands_;
  const BlockKernel& kernel_;
  Offsets strides_;
  Offsets loaded_offset_{};
  Offsets loaded_count_{};
  std::array<bool, N> buffered_;
  std::int64_t longest_ = INT64_MAX;
};

template <std::size_t N>
[[gnu::noinline]] void for_each_strided_block(const Call& call,
                                              const std::array<BlockOperand, N>& operands,
                                              const BlockKernel& kernel) {
  std::array<TensorView, N> tensors;
  for (std::size_t k = 0; k < N; ++k) tensors[k] = operands[k].tensor;
  const StridedWalk<N> walk = walk_in_memory_order(tensors);
  call.parallel_for(walk.count(), kernel.grain, [&](std::int64_t begin, std::int64_t end) {
    BlockRunner<N> runner(call, operands, kernel, walk.row_strides());
    walk.for_each_row(begin, end, [&](const auto& offsets, std::int64_t length) {
      runner.run_row(offsets, length);
    });
  });
}

inline bool is_block(const BlockOperand& operand, std::int64_t count) {
  const TensorView tensor = operand.tensor;
  return tensor.numel() == count && tensor.dtype() == operand.dtype && tensor.is_contiguous();
}

/// A few elements beside single values, as in `x + 1`, still need no walk.
template <std::size_t N>
[[gnu::noinline]] void for_each_irregular_block(const Call& call,
                                                const std::array<BlockOperand, N>& operands,
                                                const BlockKernel& kernel) {
  constexpr std::int64_t kFew = 16;
  const std::int64_t count = operands[0].tensor.numel();
  if (count == 0 || count > kFew) return for_each_strided_block(call, operands, kernel);
  std::array<void*, N> blocks;
  alignas(16) std::array<std::array<std::byte, kFew * sizeof(std::complex<double>)>, N> repeated;
  for (std::size_t k = 0; k < N; ++k) {
    const auto& [tensor, dtype] = operands[k];
    blocks[k] = tensor.data();
    if (is_block(operands[k], count)) continue;
    if (tensor.numel() != 1 || k < kernel.outputs)
      return for_each_strided_block(call, operands, kernel);
    blocks[k] = repeated[k].data();
    call.convert(blocks[k], dtype, 1, tensor.data(), tensor.dtype(), 0, count);
  }
  kernel.run(kernel.state, blocks.data(), count);
}

}  // namespace detail

/// Runs `kernel` over the shape of the first operand, on the call's threads. The outputs come
/// first, and all have that shape; the inputs broadcast to it.
template <std::size_t N>
[[gnu::always_inline]] inline void for_each_block(const Call& call,
                                                  const std::array<BlockOperand, N>& operands,
                                                  const BlockKernel& kernel) {
  // A small call on contiguous tensors is one block already, and is spared all the set-up.
  const std::int64_t count = operands[0].tensor.numel();
  const bool is_one_block = [&]<std::size_t... K>(std::index_sequence<K...>) {
    return count > 0 && count <= kernel.grain && (detail::is_block(operands[K], count) && ...);
  }(std::make_index_sequence<N>{});
  if (!is_one_block) return detail::for_each_irregular_block(call, operands, kernel);
  std::array<void*, N> blocks;
  for (std::size_t k = 0; k < N; ++k) blocks[k] = operands[k].tensor.data();
  kernel.run(kernel.state, blocks.data(), count);
}

/// Copies `from` into `to`, broadcasting and casting. Equal dtypes are copied bit for bit.
inline void copy(const Call& call, TensorView to, TensorView from,
                 Converter convert = convert_on_host) {
  const auto copy_row = [&](const auto& offsets, const auto& strides, std::int64_t length) {
    convert(call, to.address(offsets[0]), to.dtype(), strides[0], from.address(offsets[1]),
            from.dtype(), strides[1], length);
  };
  if (to.numel() == 0) return;
  if (to.numel() <= kWorkPerThread && to.numel() == from.numel() && to.is_contiguous() &&
      from.is_contiguous()) {
    return copy_row(std::array{0, 0}, std::array{1, 1}, to.numel());
  }
  const StridedWalk<2> walk = walk_in_memory_order<2>({to, from});
  call.parallel_for(walk.count(), kWorkPerThread, [&](std::int64_t begin, std::int64_t end) {
    walk.for_each_row(begin, end, [&](const auto& offsets, std::int64_t length) {
      copy_row(offsets, walk.row_strides(), length);
    });
  });
}

}  // namespace opmux::sdk

// Feeds an elementwise kernel from tensors of any shapes, strides and dtypes.
#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "elementwise/driver.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "elementwise/operand_rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

/// Work is counted in bytes moved through the second-level cache, or in what takes as long.
constexpr int64_t kWorkWorthAThread = 160 << 10;
/// Operands this large leave nothing of the output in any cache.
constexpr int64_t kStreamingBytes = int64_t{96} << 20;

/// The bytes that are moved, and the work that is done, for each element.
struct ElementCost {
  int64_t bytes = 0;
  int64_t work = 0;

  ElementCost(const ElementwiseKernel& kernel, List<BlockOperand> operands, int64_t count) {
    for (const auto& [tensor, dtype] : operands) {
      if (tensor.numel() == count) bytes += item_size(tensor.dtype());
      if (tensor.dtype() != dtype) work += 8;
    }
    work += std::max(bytes, kernel.cost * item_size(operands.back().dtype) / 4);
  }
};

void run_flat(const Call& call, const OperandRows& rows, List<BlockOperand> operands,
              int64_t count) {
  if (count <= kLongRow) return run_rows(rows, 1, 0, count, false);
  const ElementCost per_element(rows.kernel, operands, count);
  const bool stream = count * per_element.bytes >= kStreamingBytes;
  call.parallel_for(count, kWorkWorthAThread / per_element.work, [&](int64_t begin, int64_t end) {
    run_rows(rows, 1, begin, end, stream);
    if (stream) hwy::FlushStream();
  });
}

/// Cuts the two innermost axes into tiles. An operand that the kernel cannot use where it lies is
/// copied to or from a buffer, a tile at a time.
class Tiling {
 public:
  Tiling(const Call& call, const ElementwiseKernel& kernel, List<BlockOperand> operands)
      : call_(call),
        kernel_(kernel),
        operands_(operands),
        count_(static_cast<size_t>(operands.size())) {
    for (size_t k = 0; k < count_; ++k) {
      const auto& [tensor, dtype] = operands.data()[k];
      sources_[k] = {tensor.data<std::uint8_t>(), tensor.dtype(), dtype, false};
      if (k < kernel.outputs || tensor.numel() != 1 || tensor.dtype() == dtype) continue;
      call.convert(&scalars_[k], dtype, 1, tensor.data(), tensor.dtype(), 1, 1);
      sources_[k] = {reinterpret_cast<std::uint8_t*>(&scalars_[k]), dtype, dtype, false};
    }
    find_axes();
    const bool transposed = tile_along_transposed_operand();
    if (axes_[0].size * axes_[1].size < kSmallPlane) tile_along_longest_axis();
    choose_buffers();
    choose_tile(transposed);
  }

  void run() const {
    const int64_t elements = operands_[0].tensor.numel();
    const ElementCost per_element(kernel_, operands_, elements);
    const bool stream = !sources_[0].buffered && elements * per_element.bytes >= kStreamingBytes;
    const int64_t tiles = elements / (axes_[0].size * axes_[1].size) * tile_columns_ * tile_rows_;
    const int64_t grain =
        kWorkWorthAThread / ((per_element.work + copying_work_) * (elements / tiles));
    call_.parallel_for(tiles, std::max<int64_t>(grain, 1), [&](int64_t begin, int64_t end) {
      Buffers buffers;
      for (int64_t tile = begin; tile < end; ++tile) run_tile(tile, buffers, stream);
      if (stream) hwy::FlushStream();
    });
  }

 private:
  /// For all buffers together. Only transposing wants so much.
  static constexpr int64_t kPoolBytes = 33 << 10;
  /// What the others use of it, to stay in the first-level cache.
  static constexpr int64_t kCachedBytes = 16 << 10;
  /// Any buffer holds a row this long.
  static constexpr int64_t kShortRow = 256;
  /// Fewer elements than this do not pay for setting up a tile.
  static constexpr int64_t kSmallPlane = 128;

  struct Axis {
    int64_t size;
    PerOperand<int64_t> strides;
  };

  struct Source {
    std::uint8_t* data;
    DType stored;
    DType wanted;
    bool buffered;
    int64_t slot = 0;  ///< in the pool
  };

  struct Buffers {
    alignas(kBytesPerVector) std::array<std::uint8_t, kPoolBytes> pool;
    /// Which tile each holds, by its offset, width and height. A broadcast operand often wants it
    /// again.
    PerOperand<std::array<int64_t, 3>> held{};
  };

  /// Innermost in the output first. Neighbours that are one run in every operand are merged.
  void find_axes() {
    const TensorView lead = operands_[0].tensor;
    size_t found = 0;
    for (int64_t dim = lead.rank(); dim-- > 0;) {
      if (lead.size(dim) == 1) continue;
      Axis axis{lead.size(dim), {}};
      for (size_t k = 0; k < count_; ++k)
        axis.strides[k] = broadcast_stride(operands_.data()[k].tensor, dim, lead.rank());
      size_t place = found++;
      for (; place > 0 && axes_[place - 1].strides[0] > axis.strides[0]; --place)
        axes_[place] = axes_[place - 1];
      axes_[place] = axis;
    }
    for (size_t next = 0; next < found; ++next) {
      bool merges = rank_ > 0;
      for (size_t k = 0; merges && k < count_; ++k)
        merges = axes_[next].strides[k] == axes_[rank_ - 1].size * axes_[rank_ - 1].strides[k];
      if (merges) {
        axes_[rank_ - 1].size *= axes_[next].size;
      } else {
        axes_[rank_++] = axes_[next];
      }
    }
    if (rank_ == 0) {
      axes_[rank_].size = 1;
      axes_[rank_++].strides.fill(1);
    }
    if (rank_ == 1) axes_[rank_++] = {1, {}};
  }

  /// If an operand is contiguous along an outer axis, makes that the tiles' second.
  bool tile_along_transposed_operand() {
    for (size_t k = 0; k < count_; ++k) {
      for (size_t axis = 1; axis < rank_ && axes_[0].strides[k] > 1; ++axis) {
        if (axes_[axis].strides[k] != 1) continue;
        std::swap(axes_[1], axes_[axis]);
        return true;
      }
    }
    return false;
  }

  void tile_along_longest_axis() {
    for (size_t axis = 2; axis < rank_; ++axis) {
      if (axes_[axis].size > axes_[1].size) std::swap(axes_[1], axes_[axis]);
    }
  }

  bool is_dense(size_t k) const {
    return axes_[0].strides[k] <= 1 && axes_[1].strides[k] == axes_[0].size * axes_[0].strides[k];
  }

  bool should_join_rows() const {
    const int64_t length = axes_[0].size;
    if (axes_[1].size == 1 || length > kShortRow || length % kernel_.block_size == 0) return false;
    const PerOperand<int64_t>& strides = axes_[0].strides;
    if (count_ == 3 && strides[0] == 1 && strides[1] + strides[2] == 1 &&
        runs_beside_column(kernel_, length, strides[1], strides[2]))
      return false;
    // Unless rows are joined, each ends in a partial block. That wastes part of a block, and for an
    // op in place it needs a copy.
    bool ends_cost = length < kernel_.block_size || kernel_.cost >= 16;
    bool copies_only_broadcasts = true;
    for (size_t k = 0; k < count_; ++k) {
      ends_cost = ends_cost || (k > 0 && sources_[k].data == sources_[0].data);
      const bool broadcasts = axes_[0].strides[k] == 0 || axes_[1].strides[k] == 0;
      copies_only_broadcasts = copies_only_broadcasts && (is_dense(k) || broadcasts);
    }
    return ends_cost || copies_only_broadcasts;
  }

  void choose_buffers() {
    joined_ = should_join_rows();
    for (size_t k = 0; k < count_; ++k) {
      Source& source = sources_[k];
      const bool scattered = joined_ ? !is_dense(k) : axes_[0].strides[k] > 1;
      const bool casts = source.stored != source.wanted;
      source.buffered = scattered || casts;
      if (source.buffered) source.slot = slots_++;
      if (casts && uncast_slot_ < 0) uncast_slot_ = slots_++;
      if (scattered && (axes_[1].strides[k] != 0 || axes_[1].size == 1)) copying_work_ += 16;
    }
  }

  void choose_tile(bool transposed) {
    const int64_t length = axes_[0].size;
    const int64_t height = axes_[1].size;
    int64_t capacity =
        std::max(2 * kLongRow, ceil_div(operands_[0].tensor.numel(), int64_t{4} * call_.threads()));
    int64_t widest = 1;
    if (slots_ > 0) {
      for (size_t k = 0; k < count_; ++k) {
        const Source& source = sources_[k];
        if (source.buffered)
          widest = std::max({widest, item_size(source.stored), item_size(source.wanted)});
      }
      slot_bytes_ = kPoolBytes / slots_ / kBytesPerVector * kBytesPerVector;
      const int64_t cached = transposed ? kPoolBytes : kCachedBytes / std::min<int64_t>(slots_, 4);
      capacity = std::min(cached, slot_bytes_ - kBytesPerVector) / widest;
    }
    // A transposed operand wants rows enough to use all of the cache lines that it reads.
    const int64_t rows_wanted = transposed && !joined_ ? std::min(height, 128 / widest) : 1;
    // Without buffers a tile may be a little larger. A last sliver would upset the threads' shares.
    const auto fitting = [&](int64_t size) {
      return slots_ > 0 ? capacity / size : ceil_div(capacity, size);
    };
    const int64_t blocks = std::max<int64_t>(fitting(rows_wanted * kernel_.block_size), 1);
    width_ = std::min(length, blocks * kernel_.block_size);
    height_ = std::min(height, fitting(width_));
    tile_columns_ = (length + width_ - 1) / width_;
    tile_rows_ = (height + height_ - 1) / height_;
  }

  void run_tile(int64_t tile, Buffers& buffers, bool stream) const {
    const int64_t column = (tile % tile_columns_) * width_;
    const int64_t row = (tile / tile_columns_ % tile_rows_) * height_;
    const int64_t width = std::min(width_, axes_[0].size - column);
    const int64_t height = std::min(height_, axes_[1].size - row);
    PerOperand<int64_t> offsets;
    for (size_t k = 0; k < count_; ++k)
      offsets[k] = (column * axes_[0].strides[k]) + (row * axes_[1].strides[k]);
    int64_t outer = rank_ > 2 ? tile / (tile_columns_ * tile_rows_) : 0;
    for (size_t axis = 2; outer > 0; outer /= axes_[axis++].size) {
      for (size_t k = 0; k < count_; ++k)
        offsets[k] += outer % axes_[axis].size * axes_[axis].strides[k];
    }

    OperandRows rows(kernel_, count_);
    PerOperand<BytePlane> stored;
    for (size_t k = 0; k < count_; ++k) {
      const Source& source = sources_[k];
      const int64_t item = item_size(source.stored);
      stored[k] = {source.data + (offsets[k] * item), item, axes_[0].strides[k] * item,
                   axes_[1].strides[k] * item};
      rows.planes[k] =
          source.buffered ? dense(buffers, source.slot, source.wanted, width) : stored[k];
      const std::array wanted{offsets[k], width, height};
      if (!source.buffered || k < kernel_.outputs || buffers.held[k] == wanted) continue;
      buffers.held[k] = wanted;
      transfer(rows.planes[k], source.wanted, stored[k], source.stored, height, width, buffers);
    }
    run_rows(rows, joined_ ? 1 : height, 0, joined_ ? height * width : width, stream);
    for (size_t k = 0; k < kernel_.outputs; ++k) {
      const Source& source = sources_[k];
      if (source.buffered)
        transfer(stored[k], source.stored, rows.planes[k], source.wanted, height, width, buffers);
    }
  }

  BytePlane dense(Buffers& buffers, int64_t slot, DType dtype, int64_t width) const {
    const int64_t item = item_size(dtype);
    return {buffers.pool.data() + (slot * slot_bytes_), item, item, width * item};
  }

  /// One side is a buffer.
  void transfer(const BytePlane& to, DType to_dtype, const BytePlane& from, DType from_dtype,
                int64_t height, int64_t width, Buffers& buffers) const {
    if (to_dtype == from_dtype) return copy_byte_plane(to, from, height, width);
    const auto is_run = [&](const BytePlane& plane) {
      return plane.stride == plane.item && (height == 1 || plane.pitch == width * plane.item);
    };
    const BytePlane source = is_run(from) ? from : dense(buffers, uncast_slot_, from_dtype, width);
    const BytePlane target = is_run(to) ? to : dense(buffers, uncast_slot_, to_dtype, width);
    if (!is_run(from)) copy_byte_plane(source, from, height, width);
    convert(call_, target.data, to_dtype, 1, source.data, from_dtype, 1, height * width);
    if (!is_run(to)) copy_byte_plane(to, target, height, width);
  }

  const Call& call_;
  const ElementwiseKernel& kernel_;
  List<BlockOperand> operands_;
  size_t count_;
  PerOperand<Source> sources_;
  PerOperand<std::uint64_t> scalars_;
  std::array<Axis, kMaxRank> axes_;
  size_t rank_ = 0;
  /// Whether a tile's rows are too short to run one by one, and so run as one.
  bool joined_ = false;
  int64_t slots_ = 0;
  int64_t slot_bytes_ = 0;
  /// Where a strided operand waits for its cast.
  int64_t uncast_slot_ = -1;
  int64_t copying_work_ = 0;
  int64_t width_ = 0;
  int64_t height_ = 0;
  int64_t tile_columns_ = 0;
  int64_t tile_rows_ = 0;
};

HWY_NOINLINE void run_tiled(const Call& call, const ElementwiseKernel& kernel,
                            List<BlockOperand> operands) {
  Tiling(call, kernel, operands).run();
}

// Masked loads and stores are slow on AMD's processors, and exactly 16 bytes need no mask.
constexpr int64_t kFull128Bytes = 16;

HWY_INLINE ByteVector load_bytes(const std::uint8_t* from, int64_t bytes) {
  if (bytes == kFull128Bytes) return hn::LoadDup128(ByteTag(), from);
  return hn::LoadNOr(filler_bytes(), ByteTag(), from, static_cast<size_t>(bytes));
}

HWY_INLINE void store_bytes(ByteVector value, std::uint8_t* to, int64_t bytes) {
  const hn::Full128<std::uint8_t> d_128;
  if (bytes == kFull128Bytes) return hn::StoreU(hn::ResizeBitCast(d_128, value), d_128, to);
  hn::StoreN(value, ByteTag(), to, static_cast<size_t>(bytes));
}

/// Returns false unless every operand is contiguous, or one value, and fits in one vector.
HWY_INLINE bool run_in_one_vector(const Call& call, const ElementwiseKernel& kernel, DType dtype,
                                  size_t inputs) {
  const TensorView out = call.output();
  const int64_t bytes = out.numel() * item_size(dtype);
  const auto is_whole = [&](TensorView tensor) {
    return tensor.numel() == out.numel() && tensor.is_contiguous();
  };
  if (bytes > kBytesPerVector || out.dtype() != dtype || !out.is_contiguous()) return false;
  std::array<ByteVector, 2> vectors{filler_bytes(), filler_bytes()};
  HWY_UNROLL(2)
  for (size_t k = 0; k < vectors.size(); ++k) {
    if (k == inputs) break;
    const TensorView input = call.tensor(static_cast<int64_t>(k));
    if (input.dtype() != dtype) return false;
    if (is_whole(input)) {
      vectors[k] = load_bytes(input.data<std::uint8_t>(), bytes);
    } else if (input.numel() == 1) {
      with_word_of(item_size(dtype), [&]<class T>() HWY_ATTR {
        vectors[k] = repeated_word<T>(input.data<std::uint8_t>());
      });
    } else {
      return false;
    }
  }
  store_bytes(kernel.run_one(kernel.state, vectors[0], vectors[1]), out.data<std::uint8_t>(),
              bytes);
  return true;
}

}  // namespace

HWY_NOINLINE void run_elementwise(const Call& call, const ElementwiseKernel& kernel,
                                  List<BlockOperand> operands) {
  const int64_t count = operands[0].tensor.numel();
  if (count == 0) return;
  OperandRows rows(kernel, static_cast<size_t>(operands.size()));
  for (size_t k = 0; k < rows.operands; ++k) {
    const auto& [tensor, dtype] = operands.data()[k];
    const bool whole = tensor.numel() == count && tensor.is_contiguous();
    if (tensor.dtype() != dtype || (!whole && (tensor.numel() != 1 || k < kernel.outputs)))
      return run_tiled(call, kernel, operands);
    const int64_t item = item_size(dtype);
    rows.planes[k] = {tensor.data<std::uint8_t>(), item, whole ? item : 0, 0};
  }
  if (count < kernel.block_size) return run_partial_block(rows, 0, 0, count);
  run_flat(call, rows, operands, count);
}

HWY_FLATTEN void run_elementwise(const Call& call, const ElementwiseKernel& kernel, DType result,
                                 DType input, size_t inputs) {
  if (kernel.run_one != nullptr && run_in_one_vector(call, kernel, input, inputs)) return;
  PerOperand<BlockOperand> operands;
  operands[0] = {call.output(), result};
  for (size_t k = 0; k < inputs; ++k)
    operands[1 + k] = {call.tensor(static_cast<int64_t>(k)), input};
  run_elementwise(call, kernel, List<BlockOperand>(operands.data(), 1 + inputs));
}

bool has_uniform_inputs(const Call& call, size_t inputs) {
  for (size_t k = 0; k < inputs; ++k) {
    if (call.tensor(static_cast<int64_t>(k)).dtype() != call.dtype()) return false;
  }
  return true;
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

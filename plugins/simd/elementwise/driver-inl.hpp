// The loop that drives the elementwise kernels. A kernel computes only whole blocks, on contiguous
// memory: a block is the few vectors of one iteration of its unrolled loop. Shapes, strides, casts,
// tails and threads are dealt with once, in driver.cpp.
#if defined(OPMUX_SIMD_ELEMENTWISE_DRIVER) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_ELEMENTWISE_DRIVER
#undef OPMUX_SIMD_ELEMENTWISE_DRIVER
#else
#define OPMUX_SIMD_ELEMENTWISE_DRIVER
#endif

#include <array>
#include <cstddef>

#include "common/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

using ByteTag = hn::ScalableTag<std::uint8_t>;
using ByteVector = hn::Vec<ByteTag>;

inline constexpr int64_t kBytesPerVector = hn::MaxLanes(ByteTag());
/// The most that one operand has in one block: a vector of bools, compared from 8-byte numbers.
inline constexpr int64_t kMaxBlockBytes = 8 * kBytesPerVector;
inline constexpr size_t kMaxOperands = 8;

/// Calls `body<T>()` with the unsigned type of `bytes` bytes.
template <class Body>
HWY_INLINE void with_word_of(int64_t bytes, const Body& body) {
  if (bytes == 4) return body.template operator()<std::uint32_t>();
  if (bytes == 2) return body.template operator()<std::uint16_t>();
  if (bytes == 8) return body.template operator()<std::uint64_t>();
  body.template operator()<std::uint8_t>();
}

template <class T>
using PerOperand = std::array<T, kMaxOperands>;

/// Where each operand is, outputs first.
struct BlockCursor {
  PerOperand<std::uint8_t*> at;

  /// The operand's `index`-th vector in this block.
  template <class D>
  HWY_INLINE hn::Vec<D> load(D d, size_t operand, size_t index) const {
    return hn::LoadU(d, reinterpret_cast<const hn::TFromD<D>*>(at[operand]) + (index * Lanes(d)));
  }

  template <class D>
  HWY_INLINE void store(hn::Vec<D> value, D d, size_t operand, size_t index) const {
    hn::StoreU(value, d, reinterpret_cast<hn::TFromD<D>*>(at[operand]) + (index * Lanes(d)));
  }
};

/// The blocks that a kernel is to compute: `rows` rows of `blocks` each. Both are at least 1.
struct BlockGrid {
  BlockCursor first;
  /// Bytes from block to block. It is 0 for an operand that is one value in a row, which is then
  /// repeated to fill a block.
  PerOperand<int64_t> advance;
  /// Bytes from row to row.
  PerOperand<int64_t> pitch;
  int64_t blocks;
  int64_t rows;
  /// Whether the first output is aligned, and is better written past the caches.
  bool stream;

  template <size_t Operands, class Body>
  HWY_INLINE void for_each(const Body& body) const {
    PerOperand<int64_t> by;
    HWY_UNROLL(4)
    for (size_t k = 0; k < Operands; ++k) by[k] = advance[k];
    for (int64_t row = 0; row < rows; ++row) {
      BlockCursor cursor;
      HWY_UNROLL(4)
      for (size_t k = 0; k < Operands; ++k) cursor.at[k] = first.at[k] + (row * pitch[k]);
      int64_t left = blocks;
      do {
        body(cursor);
        HWY_UNROLL(4)
        for (size_t k = 0; k < Operands; ++k) cursor.at[k] += by[k];
      } while (--left != 0);
    }
  }
};

/// Contiguous rows of an output and an input, and a column that has one value for each row.
struct ColumnGrid {
  std::uint8_t* out;
  const std::uint8_t* in;
  const std::uint8_t* column;
  // These are bytes from row to row.
  int64_t out_pitch;
  int64_t in_pitch;
  int64_t column_pitch;
  int64_t rows;
  int64_t length;  ///< at least a vector
  bool column_is_first;
};

struct ElementwiseKernel {
  /// An output may be the same elements as an input.
  void (*run)(const void* state, const BlockGrid& grid);
  const void* state;
  /// Elements in a block: a power of two, and at least a vector of the first output.
  int64_t block_size;
  /// Roughly how many instructions a vector takes, apart from loads and stores.
  int64_t cost = 0;
  size_t outputs = 1;
  /// Optional, where all operands have one dtype: the same on one vector of each of up to two
  /// inputs. It spares the smallest calls a trip through memory.
  ByteVector (*run_one)(const void* state, ByteVector first, ByteVector second) = nullptr;
  /// Optional, for two inputs: the same on whole rows beside a column. Filling a block with each
  /// row's value would cost short rows as much as the op.
  void (*run_beside_column)(const void* state, const ColumnGrid& grid) = nullptr;
};

/// Runs `kernel` over the shape of the first operand. The outputs come first, and all have that
/// shape; the inputs broadcast to it.
void run_elementwise(const Call& call, const ElementwiseKernel& kernel,
                     List<BlockOperand> operands);

/// The same on the op's output, as `result`, and its first `inputs` tensors, as `input`.
void run_elementwise(const Call& call, const ElementwiseKernel& kernel, DType result, DType input,
                     size_t inputs);

/// Whether the op's first `inputs` tensors all have the call's dtype.
bool has_uniform_inputs(const Call& call, size_t inputs);

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

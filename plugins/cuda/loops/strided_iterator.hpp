// The index arithmetic of the strided loop. The host describes a loop with a StridedIterator, and
// splits it into an OffsetCalculator for each launch.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <opmux/sdk/tensor_view.hpp>
#include <vector>

namespace opmux::cuda::loops {

using std::int64_t;
using std::size_t;

/// An iterator keeps several offsets, each of which moves by its own stride along each dim. Most
/// are byte offsets into a tensor, but a kernel can also use one to count a coordinate.
inline constexpr size_t kMaxOffsets = 8;
using Offsets = std::array<int64_t, kMaxOffsets>;

/// The widest access, in bytes.
inline constexpr int64_t kWidestWord = 16;

/// The widest word that an address or an offset is aligned to.
constexpr int64_t alignment_of(std::uint64_t bits) {
  bits |= std::uint64_t{kWidestWord};
  return static_cast<int64_t>(bits & (0 - bits));
}
inline int64_t alignment_of(const void* address) {
  return alignment_of(reinterpret_cast<std::uintptr_t>(address));
}

inline int64_t byte_stride(sdk::TensorView tensor, int64_t dim) {
  return tensor.stride(dim) * item_size(tensor.dtype());
}

/// A shape, with every offset's stride along each dim. Neighbouring threads take neighbouring
/// positions in the innermost dim.
class StridedIterator {
 public:
  struct Dim {
    int64_t size;
    Offsets strides;
    int64_t order;  ///< the dim with the lowest order is the innermost
  };

  explicit StridedIterator(const Offsets& starts = {}) : starts_(starts) {}

  /// Iterates over the first tensor's shape, with a byte offset for each tensor. The other tensors
  /// broadcast to that shape.
  static StridedIterator over(List<sdk::TensorView> tensors);

  /// The dims are sorted by `order`, which by default is the first offset's stride.
  void add_dim(int64_t size, const Offsets& strides) { add_dim(size, strides, strides[0]); }
  void add_dim(int64_t size, const Offsets& strides, int64_t order);

  /// Drops the dims of size 1, and joins neighbours that are contiguous in every offset. At least
  /// one dim remains.
  void merge_dims();

  /// The innermost dim is first.
  const std::vector<Dim>& dims() const { return dims_; }
  const Offsets& starts() const { return starts_; }

  /// Prepares a copy of items whose byte offsets are the first `moved` offsets. Each position
  /// becomes the widest word that the layout and `alignment` allow. Returns the size of that word.
  int coalesce_into_words(int64_t item_size, size_t moved, int64_t alignment);

  /// Whether taking vectors of `width` positions leaves nothing, or only the end of one long row.
  bool divides_into_vectors(int64_t width) const;
  /// Removes the whole vectors from the innermost dim, and returns an iterator over their starts.
  StridedIterator take_vectors(int64_t width);

 private:
  Offsets starts_;
  std::vector<Dim> dims_;
};

/// Maps a linear position to its offsets, for the part of an iterator that one launch covers. The
/// positions fit in 31 bits, so that division is cheap.
struct OffsetCalculator {
#ifdef OPMUX_SIMULATED
  // The limits are small here, so that small tests are split into several launches too.
  static constexpr size_t kMaxDims = 4;
  static constexpr int64_t kMaxPositions = 20000;
#else
  static constexpr size_t kMaxDims = 10;
  static constexpr int64_t kMaxPositions = int64_t{1} << 30U;
#endif

  struct Dim {
    Offsets strides;
    std::uint32_t size;
    /// n / size is (n * multiplier / 2^32 + n) >> shift: Granlund and Montgomery's method.
    std::uint32_t multiplier;
    std::uint32_t shift;
  };

  std::uint32_t count;
  std::uint32_t outermost;  ///< the last of `dims` that is in use
  Offsets starts;
  std::array<Dim, kMaxDims> dims;
};

/// Splits an iterator that has too many dims or positions for one launch. Nearly every iterator
/// takes one launch, and an empty one takes none.
class LaunchSplitter {
 public:
  explicit LaunchSplitter(StridedIterator iter);

  int64_t count() const { return count_; }
  OffsetCalculator operator[](int64_t index) const;

 private:
  StridedIterator iter_;
  /// A launch covers all dims inside this one, a chunk of this one, and one index of the others.
  size_t split_dim_ = 0;
  int64_t chunk_ = 1;
  int64_t chunks_ = 1;
  int64_t count_ = 0;
};

}  // namespace opmux::cuda::loops

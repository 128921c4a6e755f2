// Lays out the tensors of one call in a backend's memory, and afterwards finds the writes that fell
// outside the outputs.
#pragma once

#include <vector>

#include "conformance/runtimes/backend.hpp"

namespace opmux::conformance {

enum class Arrangement : std::uint8_t {
  AsGiven,  ///< the tensor's own strides; for an output, contiguous
  Contiguous,
  Unaligned,  ///< contiguous, one element past an aligned address
  Strided,    ///< no two elements are neighbours
  Sliced,     ///< each row is contiguous, with a gap after it
  Transposed,
  ChannelsLast,
  /// The slices of the outermost dim lie so far apart that their offsets need more than 32 bits.
  /// Only on the CPU, where memory that is never touched costs nothing.
  FarApart,
};

class BufferLayout {
 public:
  explicit BufferLayout(const Backend& backend) : backend_(backend) {}

  /// A copy of `values` that the call must leave alone.
  Tensor input(const Tensor& values, Arrangement arrangement);
  /// A copy that it may overwrite.
  Tensor in_out(const Tensor& values, Arrangement arrangement);
  /// A tensor with the shape and dtype of `like`, full of a value that no kernel should give: NaN
  /// for floats.
  Tensor output(const Tensor& like, Arrangement arrangement);

  /// What was written that should not have been, or nothing. After a decline, any write counts.
  std::string stray_writes(bool declined = false) const;
  void clear() { buffers_.clear(); }

 private:
  struct Buffer {
    Tensor before;  ///< all of the memory, gaps included, as it was
    Tensor memory;
    Tensor view;
    bool is_writable;
  };

  Tensor allocate(const Tensor& like, Arrangement arrangement, bool has_values, bool is_writable);

  const Backend& backend_;
  std::vector<Buffer> buffers_;
};

}  // namespace opmux::conformance

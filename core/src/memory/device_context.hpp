// A runtime's use of the CPU or of one device: where a call's results, copies and scratch live.
#pragma once

#include <memory>
#include <opmux/runtime.hpp>

#include "base/common.hpp"

namespace opmux {

class BlockCache;
class Stream;

struct DeviceContext {
  Device device = kCpu;
  int threads = 1;
  std::shared_ptr<Stream> stream;            ///< null on the CPU
  Allocator allocator;                       ///< the application's, for the CPU
  std::shared_ptr<BlockCache> large_blocks;  ///< on the CPU

  static DeviceContext cpu(int threads, Allocator allocator);
  /// Where the tensor is, for work that has no runtime.
  static DeviceContext of(const Tensor& tensor);

  /// Uninitialised. No strides means contiguous.
  Tensor allocate(IntList sizes, IntList strides, DType dtype) const;
  /// Uninitialised memory, until the last copy of the pointer is gone.
  std::shared_ptr<void> reserve(int64_t bytes, int64_t alignment) const;
  /// Broadcasts and casts. `to` is here, `from` is here or on the CPU, and they do not overlap.
  void copy(TensorView to, TensorView from) const;
  /// The same from anywhere.
  void receive(const Tensor& to, const Tensor& from) const;
};

/// What `out` would be if resized to this shape; `out` itself is not changed. Throws if its kind
/// does not allow it. No strides means contiguous.
Tensor resized(const Tensor& out, IntList sizes, IntList strides);

/// The tensor itself, or a copy on the CPU with its strides.
Tensor on_cpu(const Tensor& tensor);

}  // namespace opmux

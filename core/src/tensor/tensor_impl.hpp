// What a Tensor handle points to.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <opmux/tensor.hpp>
#include <vector>

#include "base/common.hpp"

namespace opmux {

// Core's own bits in opmux_tensor::flags, far from the ABI's.
inline constexpr std::uint64_t kReadOnly = std::uint64_t{1} << 63U;
/// Misaligned or with a negative stride: the ABI promises kernels neither, so they get a copy.
inline constexpr std::uint64_t kIrregular = std::uint64_t{1} << 62U;
/// Of a dtype that is not in kAllTypes, and so only for kernels that registered that dtype.
inline constexpr std::uint64_t kHasNewerDType = std::uint64_t{1} << 61U;

class PreparedStates;

/// All that this layer knows of memory on a device. It is always a DeviceMemory.
struct OnDevice {
  Device device;
};

/// Memory that tensors share.
struct Storage {
  std::atomic<int64_t> references{1};
  std::byte* data = nullptr;
  int64_t bytes = 0;
  bool read_only = false;
  std::shared_ptr<const void> owner;   ///< of memory that does not follow this header
  OnDevice* on_device = nullptr;       ///< the owner keeps it
  PreparedStates* prepared = nullptr;  ///< of a constant; the owner keeps it
};

struct TensorImpl : opmux_tensor {
  static constexpr size_t kInlineRank = 6;

  std::atomic<int64_t> references{1};
  Storage* storage = nullptr;
  int64_t offset_bytes = 0;
  OutKind out_kind = OutKind::Static;
  std::array<int64_t, 2 * kInlineRank> inline_dims;
  std::vector<int64_t> spilled_dims;

  /// `view` must be a Tensor's, as all of a call's arguments are.
  static TensorImpl& of(TensorView view) {
    return *static_cast<TensorImpl*>(const_cast<opmux_tensor*>(view.raw()));
  }
  /// Another handle to the tensor behind `view`, or None.
  static Tensor handle(TensorView view);
  /// Takes over one reference.
  static Tensor adopt(TensorImpl* impl);
};

/// The product of the sizes. Throws if one is negative, or if they would overflow.
int64_t checked_numel(IntList sizes);

/// Uninitialised memory. No strides means contiguous.
Tensor allocate(IntList sizes, IntList strides, DType dtype);

/// The same in two steps, for a caller that may bring the memory.
int64_t bytes_to_allocate(IntList sizes, IntList strides, DType dtype);
Tensor allocate_bytes(int64_t bytes, IntList sizes, IntList strides, DType dtype);

struct Memory {
  void* data;
  int64_t bytes;
  std::shared_ptr<const void> owner;
  OnDevice* on_device;
};
Tensor tensor_in(Memory memory, IntList sizes, IntList strides, DType dtype);

/// Another library's tensor, on the CPU or on a device.
Tensor borrow_memory(const void* data, IntList sizes, IntList strides, DType dtype,
                     std::shared_ptr<const void> owner, bool read_only,
                     OnDevice* on_device = nullptr);

inline bool is_same_device(Device a, Device b) { return a.type == b.type && a.index == b.index; }

/// A read-only view with a storage of its own, which `owner` keeps alive, as it does `prepared`.
Tensor constant_view(const Tensor& tensor, std::shared_ptr<const void> owner,
                     PreparedStates* prepared);

/// A shape without memory, for working out what a call would give.
Tensor placeholder(IntList sizes, IntList strides, DType dtype);

/// A view of `base`'s memory that starts `offset` elements of `dtype` into it.
Tensor view_of(TensorView base, IntList sizes, IntList strides, int64_t offset, DType dtype);

/// The same, `start` bytes into that memory.
Tensor view_at_byte(TensorView base, IntList sizes, IntList strides, int64_t start, DType dtype);

/// How many elements fit between the tensor's start and the end of its memory.
int64_t capacity_of(TensorView tensor);

/// Gives every handle to `tensor` the shape and memory of `replacement`.
void become(const Tensor& tensor, const Tensor& replacement);

}  // namespace opmux

// Exchanges tensors with other libraries, without copying. Include <dlpack/dlpack.h> to look
// inside.
#pragma once

#include <cstdint>
#include <opmux/error.hpp>
#include <opmux/runtime.hpp>
#include <opmux/tensor.hpp>
#include <optional>

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace opmux {

/// Takes ownership, even when it throws. The tensor is a static `out`. One on a device needs a
/// runtime, and its producer must have made it ready for `runtime->stream(device)`.
OPMUX_API Tensor from_dlpack(DLManagedTensorVersioned* managed, const Runtime* runtime = nullptr);
OPMUX_API Tensor from_dlpack(DLManagedTensor* managed, const Runtime* runtime = nullptr);

/// The caller calls the result's deleter. The export keeps its shape if `tensor` is resized. One on
/// a device is made ready for the consumer's `stream`, which must outlive the export; with none,
/// this waits for the device.
OPMUX_API DLManagedTensorVersioned* to_dlpack(const Tensor& tensor,
                                              std::optional<void*> stream = {});
/// For consumers older than DLPack 1.0. Throws for a read-only tensor, which they cannot be told
/// of.
OPMUX_API DLManagedTensor* to_legacy_dlpack(const Tensor& tensor, std::optional<void*> stream = {});

/// As a stream: the consumer orders its own work after the device's, so the export does not wait.
/// It is Python's `stream=-1`.
inline void* no_synchronization() {
  return reinterpret_cast<void*>(std::intptr_t{-1});  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace opmux

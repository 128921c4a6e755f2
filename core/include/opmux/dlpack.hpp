// Exchanges tensors with other libraries, without copying. Include <dlpack/dlpack.h> to look
// inside.
#pragma once

#include <opmux/error.hpp>
#include <opmux/tensor.hpp>

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace opmux {

/// Takes ownership, even when it throws. The tensor is a static `out`.
OPMUX_API Tensor from_dlpack(DLManagedTensorVersioned* managed);
OPMUX_API Tensor from_dlpack(DLManagedTensor* managed);

/// The caller calls the result's deleter. The export keeps its shape if `tensor` is resized.
OPMUX_API DLManagedTensorVersioned* to_dlpack(const Tensor& tensor);
/// For consumers older than DLPack 1.0. Throws for a read-only tensor, which they cannot be told
/// of.
OPMUX_API DLManagedTensor* to_legacy_dlpack(const Tensor& tensor);

}  // namespace opmux

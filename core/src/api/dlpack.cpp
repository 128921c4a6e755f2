#include <dlpack/dlpack.h>

#include <memory>
#include <opmux/dlpack.hpp>

#include "base/common.hpp"
#include "call/runtime_state.hpp"
#include "memory/stream.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

DLDataType to_dlpack_dtype(DType dtype) {
  return {dtype_info(dtype).dlpack_code, static_cast<std::uint8_t>(8 * item_size(dtype)), 1};
}

DType from_dlpack_dtype(DLDataType foreign) {
  for (const DType dtype : kDTypes) {
    const DLDataType own = to_dlpack_dtype(dtype);
    if (own.code == foreign.code && own.bits == foreign.bits && foreign.lanes == 1) return dtype;
  }
  const std::string name = foreign.code == kDLUInt && foreign.lanes == 1
                               ? text("uint", foreign.bits)
                               : text("of code ", foreign.code, " with ", foreign.lanes,
                                      " lanes of ", foreign.bits, " bits");
  raise(ErrorKind::UnsupportedDType, "the dtype ", name, " is not supported; use one of ",
        kEveryDType);
}

template <class Managed>
Tensor import_tensor(Managed* managed, const Runtime* runtime) {
  return with_errors_named("cannot take a DLPack tensor", [&] {
    require(managed != nullptr, "it is null");
    const std::shared_ptr<Managed> owner(managed, [](Managed* done) {
      if (done->deleter != nullptr) done->deleter(done);
    });
    bool read_only = false;
    if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
      require(managed->version.major == DLPACK_MAJOR_VERSION, "it is of DLPack version ",
              managed->version.major, ", not ", DLPACK_MAJOR_VERSION);
      read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
    }
    const DLTensor& tensor = managed->dl_tensor;
    require(tensor.ndim == 0 || (tensor.ndim > 0 && tensor.shape != nullptr), "it has no shape");
    const IntList sizes(tensor.shape, tensor.ndim);
    const IntList strides(tensor.strides, tensor.strides == nullptr ? 0 : tensor.ndim);
    const DType dtype = from_dlpack_dtype(tensor.dtype);
    void* data =
        tensor.data == nullptr ? nullptr : static_cast<char*>(tensor.data) + tensor.byte_offset;
    const Device device{tensor.device.device_type, tensor.device.device_id};
    // Pinned memory is the CPU's too.
    if (device.type == kDLCPU || device.type == kDLCUDAHost)
      return borrow_memory(data, sizes, strides, dtype, owner, read_only);
    if (runtime == nullptr)
      raise(ErrorKind::Usage, "a tensor on ", name_of(device), " needs a runtime");
    require(reinterpret_cast<std::uintptr_t>(data) %
                    static_cast<std::uintptr_t>(item_size(real_dtype(dtype))) ==
                0,
            "on a device, its data must be aligned to its dtype");
    const auto memory =
        std::make_shared<DeviceMemory>(runtime->state().context_for(device).stream, owner);
    return borrow_memory(data, sizes, strides, dtype, memory, read_only, memory.get());
  });
}

template <class Managed>
Managed* export_tensor(const Tensor& tensor, std::optional<void*> consumer) {
  struct Export {
    Managed managed;
    Tensor view;
    std::optional<void*> consumer;
  };
  return with_errors_named("cannot export to DLPack", [&] {
    require(tensor.defined(), "the tensor is None");
    auto exported = std::make_unique<Export>();
    // A view of its own, which no later resize can change.
    exported->view = tensor.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
    const Tensor& view = exported->view;
    DeviceMemory* memory = device_memory_of(view.raw());
    if (memory != nullptr && consumer != no_synchronization()) {
      consumer ? memory->stream()->precede(*consumer) : memory->stream()->synchronize();
      // The deleter may run on any thread.
      if (consumer) exported->consumer = memory->stream()->for_any_thread(*consumer);
    }
    Managed& managed = exported->managed;
    managed.dl_tensor = {view.numel() == 0 ? nullptr : view.data(),
                         {static_cast<DLDeviceType>(view.device().type), view.device().index},
                         static_cast<std::int32_t>(view.rank()),
                         to_dlpack_dtype(view.dtype()),
                         const_cast<int64_t*>(view.sizes().data()),
                         const_cast<int64_t*>(view.strides().data()),
                         0};
    if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
      managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
      managed.flags = view.is_read_only() ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
    } else {
      require(!view.is_read_only(), "the tensor is read-only, which needs DLPack 1.0 or later");
    }
    managed.deleter = [](Managed* done) {
      const std::unique_ptr<Export> own(static_cast<Export*>(done->manager_ctx));
      if (!own->consumer) return;
      // The memory may be reused next, while the consumer's work on it is still queued.
      const std::shared_ptr<Stream> stream = device_memory_of(own->view.raw())->stream();
      stream->deferring_errors([&] { stream->wait_for(*own->consumer); });
    };
    managed.manager_ctx = exported.release();
    return &managed;
  });
}

}  // namespace

Tensor from_dlpack(DLManagedTensorVersioned* managed, const Runtime* runtime) {
  return import_tensor(managed, runtime);
}
Tensor from_dlpack(DLManagedTensor* managed, const Runtime* runtime) {
  return import_tensor(managed, runtime);
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor, std::optional<void*> stream) {
  return export_tensor<DLManagedTensorVersioned>(tensor, stream);
}
DLManagedTensor* to_legacy_dlpack(const Tensor& tensor, std::optional<void*> stream) {
  return export_tensor<DLManagedTensor>(tensor, stream);
}

}  // namespace opmux

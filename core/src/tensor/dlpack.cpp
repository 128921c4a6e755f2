#include <dlpack/dlpack.h>

#include <memory>
#include <opmux/dlpack.hpp>

#include "common.hpp"
#include "names.hpp"

namespace opmux {
namespace {

DLDataType to_dlpack_dtype(DType dtype) {
  DLDataTypeCode code = kDLInt;
  if (dtype == DType::Bool) code = kDLBool;
  if (dtype == DType::UInt8) code = kDLUInt;
  if (is_float(dtype)) code = dtype == DType::BFloat16 ? kDLBfloat : kDLFloat;
  if (is_complex(dtype)) code = kDLComplex;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * item_size(dtype)), 1};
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
        kAllTypes);
}

template <class Managed>
Tensor import_tensor(Managed* managed) {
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
    // Pinned memory is the CPU's too.
    if (tensor.device.device_type != kDLCUDAHost) {
      require_available({tensor.device.device_type, tensor.device.device_id});
    }
    require(tensor.ndim == 0 || (tensor.ndim > 0 && tensor.shape != nullptr), "it has no shape");
    const IntList sizes(tensor.shape, tensor.ndim);
    const IntList strides(tensor.strides, tensor.strides == nullptr ? 0 : tensor.ndim);
    const DType dtype = from_dlpack_dtype(tensor.dtype);
    void* data =
        tensor.data == nullptr ? nullptr : static_cast<char*>(tensor.data) + tensor.byte_offset;
    if (read_only)
      return Tensor::borrow(static_cast<const void*>(data), sizes, dtype, strides, owner);
    return Tensor::borrow(data, sizes, dtype, strides, owner);
  });
}

template <class Managed>
Managed* export_tensor(const Tensor& tensor) {
  struct Export {
    Managed managed;
    Tensor view;
  };
  return with_errors_named("cannot export to DLPack", [&] {
    require(tensor.defined(), "the tensor is None");
    auto exported = std::make_unique<Export>();
    // A view of its own, which no later resize can change.
    exported->view = tensor.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
    const Tensor& view = exported->view;
    Managed& managed = exported->managed;
    managed.dl_tensor = {view.data(),
                         {kDLCPU, 0},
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
    managed.deleter = [](Managed* done) { delete static_cast<Export*>(done->manager_ctx); };
    managed.manager_ctx = exported.release();
    return &managed;
  });
}

}  // namespace

Tensor from_dlpack(DLManagedTensorVersioned* managed) { return import_tensor(managed); }
Tensor from_dlpack(DLManagedTensor* managed) { return import_tensor(managed); }

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) {
  return export_tensor<DLManagedTensorVersioned>(tensor);
}
DLManagedTensor* to_legacy_dlpack(const Tensor& tensor) {
  return export_tensor<DLManagedTensor>(tensor);
}

}  // namespace opmux

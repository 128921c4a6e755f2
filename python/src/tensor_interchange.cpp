// Hands a tensor to other libraries: DLPack, as the array API standard specifies it, and NumPy.
#include <dlpack/dlpack.h>

#include <opmux/dlpack.hpp>
#include <optional>
#include <type_traits>

#include "convert.hpp"
#include "tensor.hpp"

namespace opmux::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

template <class Managed>
constexpr const char* kCapsuleName =
    std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";

template <class Managed>
nb::object capsule_of(Managed* managed) {
  const auto destroy_unless_consumed = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kCapsuleName<Managed>) == 0) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kCapsuleName<Managed>));
    const nb::error_scope pending_error;
    unused->deleter(unused);
  };
  return nb::steal(PyCapsule_New(managed, kCapsuleName<Managed>, destroy_unless_consumed));
}

/// Reads the `copy` keyword: true is always, false never, and None only if a copy is needed.
/// NumPy's bools count too.
std::optional<bool> copy_wish(nb::handle copy) {
  if (copy.is_none()) return std::nullopt;
  if (nb::isinstance<nb::str>(copy)) throw nb::type_error("copy must be True, False or None");
  return static_cast<bool>(nb::bool_(copy));
}

/// Raises TypeError for anything but an integer.
std::int64_t integer_of(nb::handle object) {
  const nb::object index = nb::steal(PyNumber_Index(object.ptr()));
  const std::int64_t value = index.is_valid() ? PyLong_AsLongLong(index.ptr()) : -1;
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

std::pair<std::int64_t, std::int64_t> pair_of(nb::handle object, const char* complaint) {
  if (PySequence_Check(object.ptr()) == 0 || nb::len(object) != 2) throw nb::type_error(complaint);
  return {integer_of(object[0]), integer_of(object[1])};
}

/// None where the consumer names no stream, and so needs the work finished.
std::optional<void*> consumer_stream(nb::handle stream, Device device) {
  // On CUDA, None stands for the default stream.
  if (stream.is_none() && device.type == kDLCUDA) return {static_cast<void*>(nullptr)};
  if (stream.is_none()) return std::nullopt;
  const std::int64_t number = integer_of(stream);
  if (number == -1) return no_synchronization();
  if (device.type == kDLCPU) throw nb::value_error("stream must be None for a tensor on the CPU");
  if (number < 0 || (number == 0 && device.type == kDLCUDA))
    throw nb::value_error("stream must be a stream's handle, or -1; CUDA's default stream is 1");
  return PyLong_AsVoidPtr(nb::int_(number).ptr());
}

nb::object to_capsule(const Tensor& tensor, nb::handle stream, nb::handle max_version,
                      nb::handle dl_device, nb::handle copy) {
  const Device own = tensor.device();
  const auto [type, index] = dl_device.is_none()
                                 ? std::pair<std::int64_t, std::int64_t>(own.type, own.index)
                                 : pair_of(dl_device, "dl_device must be a pair of integers");
  const bool moves = type != own.type || index != own.index;
  const std::optional<bool> wish = copy_wish(copy);
  if (moves && (type != kDLCPU || index != 0 || wish == false))
    throw nb::buffer_error(
        "an opmux tensor can be exported only to its own device, or copied to the CPU");
  const bool is_legacy =
      max_version.is_none() || pair_of(max_version, "max_version must be a pair").first < 1;
  const std::optional<void*> consumer = consumer_stream(stream, moves ? kCpu : own);
  Tensor exported = moves ? on_cpu(tensor) : tensor;
  if (!moves && wish == true) exported = tensor.copy_as(tensor.dtype());
  if (is_legacy && exported.is_read_only())
    throw nb::buffer_error("the tensor is read-only, which only DLPack 1.0 and later can tell");
  if (is_legacy) return capsule_of(to_legacy_dlpack(exported, consumer));
  DLManagedTensorVersioned* managed = to_dlpack(exported, consumer);
  if (moves || wish == true) managed->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  return capsule_of(managed);
}

/// For a kernel that runs on the tensor's own stream. PyTorch has no read-only tensors.
nb::object capsule_for_kernel(const Tensor& tensor) {
  DLManagedTensorVersioned* managed = to_dlpack(tensor, no_synchronization());
  managed->flags = 0;
  return capsule_of(managed);
}

nb::tuple dlpack_device(const Tensor& tensor) {
  const nb::object type = nb::module_::import_("opmux._dlpack").attr("device_type");
  return nb::make_tuple(type(tensor.device().type), tensor.device().index);
}

nb::object to_numpy(const Tensor& tensor, nb::handle dtype, nb::handle copy) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  const std::optional<bool> wish = copy_wish(copy);
  Tensor shared = on_cpu(tensor);
  // NumPy has no bfloat16 or 8-bit floats, and float32 holds them exactly.
  if (dtype_info(shared.dtype()).numpy_code.empty()) shared = shared.copy_as(DType::Float32);
  if (shared.raw() != tensor.raw() && wish == false)
    throw nb::value_error(
        "NumPy needs a copy of a tensor that is on a device, or of a dtype that it lacks");
  if (shared.raw() == tensor.raw() && wish == true) shared = tensor.copy_as(tensor.dtype());
  nb::object array = numpy.attr("from_dlpack")(nb::cast(shared, nb::rv_policy::copy));
  if (dtype.is_none() || array.attr("dtype").equal(dtype)) {
    // A write to a copy that nobody asked for would never reach the tensor.
    if (shared.raw() != tensor.raw() && wish != true) array.attr("setflags")("write"_a = false);
    return array;
  }
  if (wish == false) throw nb::value_error("a cast to another dtype needs a copy");
  return array.attr("astype")(dtype);
}

}  // namespace

void bind_interchange(TensorClass& tensor) {
  tensor
      .def("__dlpack__", to_capsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", dlpack_device)
      .def("_capsule", capsule_for_kernel)
      .def("__array__", to_numpy, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("numpy", [](const Tensor& self) { return to_numpy(self, nb::none(), nb::none()); });
}

}  // namespace opmux::python

// What the generated <opmux/ops.hpp> is made of. Not for direct use.
#pragma once

#include <opmux/abi.h>

#include <atomic>
#include <cstdint>
#include <opmux/runtime.hpp>
#include <optional>
#include <string_view>

namespace opmux {
struct OpDef;
}

namespace opmux::detail {

// Each `borrow` is valid for as long as its argument is.
inline opmux_value borrow(std::nullopt_t /*none*/) { return {OPMUX_VALUE_NONE, {}}; }
inline opmux_value borrow(const Scalar& number) { return number.raw(); }
inline opmux_value borrow(const Tensor& tensor) {
  return {tensor.defined() ? OPMUX_VALUE_TENSOR : OPMUX_VALUE_NONE, {.tensor = tensor.raw()}};
}
inline opmux_value borrow(TensorList list) {
  return {OPMUX_VALUE_TENSOR_LIST, {.list = {list.data(), list.size()}}};
}
inline opmux_value borrow(IntList list) {
  return {OPMUX_VALUE_INT_LIST, {.list = {list.data(), list.size()}}};
}
inline opmux_value borrow(FloatList list) {
  return {OPMUX_VALUE_FLOAT_LIST, {.list = {list.data(), list.size()}}};
}
inline opmux_value borrow(std::string_view text) {
  return {OPMUX_VALUE_STRING, {.list = {text.data(), static_cast<std::int64_t>(text.size())}}};
}
inline opmux_value borrow(DType dtype) {
  return {OPMUX_VALUE_DTYPE, {.integer = static_cast<std::int64_t>(dtype)}};
}
inline opmux_value borrow(MemoryFormat format) { return borrow(static_cast<int>(format)); }
inline opmux_value borrow(Layout layout) { return borrow(static_cast<int>(layout)); }
inline opmux_value borrow(Device device) { return {OPMUX_VALUE_DEVICE, {.device = device}}; }
template <class T>
opmux_value borrow(const std::optional<T>& value) {
  return value ? borrow(*value) : borrow(std::nullopt);
}

OPMUX_API const OpDef& builtin_op(std::string_view name);

/// Looks an op up on first use. Unlike a plain static, it has no lock that a fork could leave held.
class CachedOp {
 public:
  constexpr explicit CachedOp(const char* name) : name_(name) {}

  const OpDef& operator*() {
    if (op_ == nullptr) op_ = &builtin_op(name_);
    return *op_;
  }

 private:
  const char* name_;
  std::atomic<const OpDef*> op_{nullptr};
};

// `args` has one value for each of the schema's arguments, and is overwritten.
OPMUX_API void call(const Runtime& runtime, const OpDef& op, opmux_value* args, Tensor* results);
OPMUX_API Tensors call_for_list(const Runtime& runtime, const OpDef& op, opmux_value* args);
OPMUX_API Scalar call_for_number(const Runtime& runtime, const OpDef& op, opmux_value* args);
OPMUX_API void call_out(const Runtime& runtime, const OpDef& op, opmux_value* args,
                        TensorList outs);
OPMUX_API void call_in_place(const Runtime& runtime, const OpDef& op, opmux_value* args,
                             const Tensor& self);

}  // namespace opmux::detail

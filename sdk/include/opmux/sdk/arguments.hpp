// Reads an op's arguments by their position in its schema. <opmux/sdk/schema.hpp> has them by name.
#pragma once

#include <opmux/abi.h>

#include <cstddef>
#include <cstdint>
#include <opmux/scalar.hpp>
#include <opmux/sdk/tensor_view.hpp>
#include <opmux/sdk/text.hpp>
#include <string_view>

namespace opmux::sdk {

/// Reading an argument as what it is not throws. A list or an optional tensor that is None reads
/// as empty.
class Arguments {
 public:
  Arguments(const opmux_value* values, std::int64_t count) : values_(values), count_(count) {}

  std::int64_t arg_count() const { return count_; }

  const opmux_value& arg(std::int64_t index) const {
    require(index >= 0 && index < count_, "there is no argument ", index);
    return values_[index];
  }

  /// False for None.
  bool has(std::int64_t index) const { return arg(index).kind != OPMUX_VALUE_NONE; }
  bool is_tensor(std::int64_t index) const { return arg(index).kind == OPMUX_VALUE_TENSOR; }

  TensorView tensor(std::int64_t index) const {
    return has(index) ? expect(index, OPMUX_VALUE_TENSOR, "a tensor").as.tensor : nullptr;
  }
  TensorViews tensors(std::int64_t index) const {
    return list<const opmux_tensor*>(index, OPMUX_VALUE_TENSOR_LIST, "a list of tensors");
  }
  IntList ints(std::int64_t index) const {
    return list<std::int64_t>(index, OPMUX_VALUE_INT_LIST, "a list of integers");
  }
  FloatList reals(std::int64_t index) const {
    return list<double>(index, OPMUX_VALUE_FLOAT_LIST, "a list of floats");
  }
  std::string_view string(std::int64_t index) const {
    const List<char> letters = list<char>(index, OPMUX_VALUE_STRING, "a string");
    return {letters.data(), static_cast<std::size_t>(letters.size())};
  }

  Scalar scalar(std::int64_t index) const {
    const opmux_value& value = arg(index);
    require(value.kind >= OPMUX_VALUE_BOOL && value.kind <= OPMUX_VALUE_COMPLEX, "argument ", index,
            " is not a number");
    return Scalar(value);
  }
  std::int64_t integer(std::int64_t index) const {
    return expect(index, OPMUX_VALUE_INT, "an integer").as.integer;
  }
  double real(std::int64_t index) const { return scalar(index).to<double>(); }
  bool flag(std::int64_t index) const {
    return expect(index, OPMUX_VALUE_BOOL, "a bool").as.integer != 0;
  }
  DType dtype_or(std::int64_t index, DType fallback) const {
    if (!has(index)) return fallback;
    return static_cast<DType>(expect(index, OPMUX_VALUE_DTYPE, "a dtype").as.integer);
  }

 private:
  const opmux_value& expect(std::int64_t index, std::int64_t kind, const char* what) const {
    const opmux_value& value = arg(index);
    require(value.kind == kind, "argument ", index, " is not ", what);
    return value;
  }

  template <class T>
  List<T> list(std::int64_t index, std::int64_t kind, const char* what) const {
    if (!has(index)) return {};
    const opmux_list& items = expect(index, kind, what).as.list;
    return List<T>(static_cast<const T*>(items.items), items.size);
  }

  const opmux_value* values_;
  std::int64_t count_;
};

}  // namespace opmux::sdk

// What the generated views in <opmux/sdk/schema.hpp> are made of.
#pragma once

#include <opmux/abi.h>

#include <cstddef>
#include <cstdint>
#include <opmux/sdk/arguments.hpp>
#include <string_view>

namespace opmux::schema {

/// For code that serves many ops: the positions of `self`, and of a binary op's `other`.
inline constexpr int kSelf = 0;
inline constexpr int kOther = 1;

/// An argument that may be None. Unlike std::optional, it costs little to compile, and can be
/// passed to a device.
template <class T>
class Optional {
 public:
  constexpr Optional(bool present, T value) : value_(value), present_(present) {}

  constexpr explicit operator bool() const { return present_; }
  constexpr const T& operator*() const { return value_; }
  constexpr const T* operator->() const { return &value_; }
  constexpr T value_or(T fallback) const { return present_ ? value_ : fallback; }

 private:
  T value_;
  bool present_;
};

/// Reads the first `Count` arguments. The host has checked their kinds, so nothing here throws but
/// the constructor, and the compiler drops the reads of fields that are not used.
template <int Count>
class View {
 public:
  View(const sdk::Arguments& call)
      : values_(Count == 0 ? nullptr : &call.arg(Count - 1) - (Count - 1)) {}

 protected:
  /// None reads as empty, and so does a number that stands for a tensor, which only a rule sees.
  sdk::TensorView read_tensor(int index) const {
    return values_[index].kind == OPMUX_VALUE_TENSOR ? values_[index].as.tensor : nullptr;
  }
  sdk::TensorViews read_tensors(int index) const {
    return read_list<const opmux_tensor*>(index, OPMUX_VALUE_TENSOR_LIST);
  }
  IntList read_ints(int index) const {
    return read_list<std::int64_t>(index, OPMUX_VALUE_INT_LIST);
  }
  FloatList read_floats(int index) const {
    return read_list<double>(index, OPMUX_VALUE_FLOAT_LIST);
  }
  std::string_view read_string(int index) const {
    const List<char> letters = read_list<char>(index, OPMUX_VALUE_STRING);
    return {letters.data(), static_cast<std::size_t>(letters.size())};
  }
  Scalar read_scalar(int index) const { return Scalar(values_[index]); }
  std::int64_t read_int(int index) const { return values_[index].as.integer; }
  double read_float(int index) const { return read_scalar(index).template to<double>(); }
  bool read_bool(int index) const { return read_int(index) != 0; }
  DType read_dtype(int index) const { return static_cast<DType>(read_int(index)); }
  opmux_device read_device(int index) const { return values_[index].as.device; }

  template <class T>
  Optional<T> unless_none(int index, T value) const {
    return {values_[index].kind != OPMUX_VALUE_NONE, value};
  }

 private:
  template <class T>
  List<T> read_list(int index, std::int64_t kind) const {
    if (values_[index].kind != kind) return {};
    return List<T>(static_cast<const T*>(values_[index].as.list.items),
                   values_[index].as.list.size);
  }

  const opmux_value* values_;
};

}  // namespace opmux::schema

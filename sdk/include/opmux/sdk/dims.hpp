// A list of sizes, strides or dims that never allocates.
#pragma once

#include <opmux/abi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <opmux/scalar.hpp>
#include <opmux/sdk/text.hpp>

namespace opmux::sdk {

inline constexpr std::int64_t kMaxRank = OPMUX_MAX_RANK;

class Dims {
 public:
  // Not "= default": then `Dims{}` would clear all the unused room.
  Dims() {}  // NOLINT(modernize-use-equals-default)
  Dims(IntList items) { append(items); }
  Dims(std::initializer_list<std::int64_t> items) { append(items); }
  Dims(const Dims& other) { append(other); }
  Dims& operator=(const Dims& other) {
    if (this != &other) {
      size_ = 0;
      append(other);
    }
    return *this;
  }
  ~Dims() = default;

  static Dims filled(std::int64_t size, std::int64_t value) {
    Dims dims;
    for (std::int64_t i = 0; i < size; ++i) dims.push_back(value);
    return dims;
  }

  std::int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t* data() { return items_.data(); }
  const std::int64_t* data() const { return items_.data(); }
  std::int64_t* begin() { return data(); }
  std::int64_t* end() { return data() + size_; }
  const std::int64_t* begin() const { return data(); }
  const std::int64_t* end() const { return data() + size_; }
  std::int64_t& operator[](std::int64_t index) { return data()[index]; }
  std::int64_t operator[](std::int64_t index) const { return data()[index]; }
  std::int64_t& back() { return data()[size_ - 1]; }
  std::int64_t back() const { return data()[size_ - 1]; }

  void push_back(std::int64_t value) {
    require(size_ < kMaxRank, "a tensor can have at most ", kMaxRank, " dims");
    data()[size_++] = value;
  }
  void pop_back() { --size_; }
  void append(IntList items) {
    for (const std::int64_t item : items) push_back(item);
  }
  void insert(std::int64_t index, std::int64_t value) {
    push_back(value);
    std::copy_backward(begin() + index, end() - 1, end());
    data()[index] = value;
  }
  void erase(std::int64_t index) {
    for (--size_; index < size_; ++index) data()[index] = data()[index + 1];
  }

  friend bool operator==(const Dims& a, const Dims& b) { return IntList(a) == IntList(b); }
  friend bool operator==(const Dims& a, IntList b) { return IntList(a) == b; }

 private:
  std::int64_t size_ = 0;
  std::array<std::int64_t, kMaxRank> items_;
};

/// For sizes that are known not to overflow, such as some of a tensor's.
inline std::int64_t product(IntList sizes) {
  std::int64_t result = 1;
  for (const std::int64_t size : sizes) result *= size;
  return result;
}

}  // namespace opmux::sdk

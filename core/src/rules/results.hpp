// What a call gives back, and where its caller wants it.
#pragma once

#include <array>
#include <opmux/tensor.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "base/common.hpp"

namespace opmux {

/// Tensors, of which some may be None, or one number. A few tensors need no allocation.
class Results {
 public:
  void push_back(Tensor tensor) {
    if (size_ < kInline) {
      few_[static_cast<size_t>(size_)] = std::move(tensor);
    } else {
      if (size_ == kInline) many_.assign(few_.begin(), few_.end());
      many_.push_back(std::move(tensor));
    }
    ++size_;
  }

  [[gnu::noinline]] void clear() { *this = Results(); }

  int64_t size() const { return size_; }
  Tensor* begin() { return size_ > kInline ? many_.data() : few_.data(); }
  Tensor* end() { return begin() + size_; }
  Tensor& operator[](int64_t index) { return begin()[index]; }
  TensorList list() { return TensorList(begin(), size_); }

  std::optional<Scalar> number;

 private:
  static constexpr int64_t kInline = 3;

  std::array<Tensor, kInline> few_;
  std::vector<Tensor> many_;
  int64_t size_ = 0;
};

/// The tensors that the results go into, if the caller gave any.
struct Destination {
  TensorList outs;
  bool given = false;
  bool in_place = false;  ///< the one out is never resized, and the result is cast to its dtype

  static Destination out(TensorList outs) { return {outs, true, false}; }
  static Destination self(const Tensor& tensor) { return {TensorList(&tensor, 1), true, true}; }
};

}  // namespace opmux

// Sees the dims of a tensor as the rows and columns of a matrix.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "products/product.hpp"

namespace opmux::simd::inline products {

/// The stride with which the dims from `first` up to `end` can be flattened into one, if there is
/// one.
inline std::optional<int64_t> flat_stride(TensorView tensor, int64_t first, int64_t end) {
  int64_t stride = 1;
  int64_t count = 1;
  for (int64_t dim = end - 1; dim >= first; count *= tensor.size(dim--)) {
    if (tensor.size(dim) == 1) continue;
    if (count == 1) stride = tensor.stride(dim);
    if (tensor.stride(dim) != stride * count) return std::nullopt;
  }
  return stride;
}

inline std::optional<int64_t> flat_stride(TensorView tensor, int64_t first) {
  return flat_stride(tensor, first, tensor.rank());
}

/// A tensor whose dims from `first` on can be flattened into one. If its strides do not allow that,
/// this is a contiguous copy in scratch. Scratch lasts for the call, so the matrices that it
/// returns may outlive it.
class FlatView {
 public:
  /// Whether the dims before `first` must flatten into one dim too.
  enum class Front : std::uint8_t { Free, OneRun };

  FlatView(const Call& call, TensorView tensor, int64_t first, Front front = Front::Free)
      : call_(call), tensor_(tensor), raw_(*tensor.raw()), first_(first) {
    is_copy_ = tensor.numel() > 0 && (!flat_stride(tensor, first) ||
                                      (front == Front::OneRun && !flat_stride(tensor, 0, first)));
    if (!is_copy_) return;
    strides_ = Dims::filled(tensor.rank(), 1);
    for (int64_t dim = tensor.rank() - 1; dim > 0; --dim)
      strides_[dim - 1] = strides_[dim] * tensor.size(dim);
    raw_.data = call.scratch<std::byte>(tensor.numel() * item_size(tensor.dtype()));
    raw_.strides = strides_.data();
    raw_.flags = OPMUX_TENSOR_CONTIGUOUS;
  }
  FlatView(const FlatView&) = delete;
  FlatView& operator=(const FlatView&) = delete;
  ~FlatView() = default;

  TensorView view() const { return &raw_; }

  /// Fills the copy, if there is one. Call it on an input before it is used.
  void read() const {
    if (is_copy_) copy(call_, view(), tensor_);
  }
  /// As `read`, but the copy is in the vector that is returned. The host keeps scratch for reuse,
  /// which would waste memory on a copy that is made only once.
  std::vector<std::byte> read_into_vector() {
    if (!is_copy_) return {};
    std::vector<std::byte> memory(static_cast<size_t>(raw_.numel * item_size(tensor_.dtype())));
    raw_.data = memory.data();
    read();
    return memory;
  }
  /// As `read`, for the call's argument `index`. If that is constant, it is copied only on the
  /// first call, so it must always be flattened the same way. This changes the data pointer of
  /// `view()`. Keep the result alive while that is used.
  std::shared_ptr<const void> read_once(int64_t index) {
    if (!is_copy_ || !call_.tensor(index).is_constant()) {
      read();
      return nullptr;
    }
    auto kept = prepared(call_, index, {}, [&] { return read_into_vector(); });
    raw_.data = const_cast<std::byte*>(kept->data());
    return kept;
  }
  /// Writes the copy to the tensor, if there is one. Call it on an output after it is computed.
  void write_back() const {
    if (is_copy_) copy(call_, tensor_, view());
  }

  /// A matrix whose columns are the flattened dims, and whose rows are `dim`.
  Matrix rows_along(int64_t dim) const { return with_rows(view().stride(dim)); }
  /// A matrix whose columns are the flattened dims, and whose rows are the dims before `first`.
  Matrix matrix() const { return with_rows(flat_stride(view(), 0, first_).value_or(0)); }

 private:
  Matrix with_rows(int64_t stride) const {
    if (raw_.numel == 0) return {nullptr, view().dtype()};
    return {raw_.data, view().dtype(), stride, flat_stride(view(), first_).value_or(1)};
  }

  const Call& call_;
  TensorView tensor_;
  opmux_tensor raw_;
  Dims strides_;
  int64_t first_;
  bool is_copy_;
};

}  // namespace opmux::simd::inline products

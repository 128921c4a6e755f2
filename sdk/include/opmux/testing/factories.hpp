// Makes tensors and lists of them, to give as inputs, as `out`, or as what is expected.
#pragma once

#include <algorithm>
#include <cstdint>
#include <opmux/sdk/dispatch.hpp>
#include <opmux/value.hpp>
#include <vector>

namespace opmux::testing {

class TensorFactory {
 public:
  explicit TensorFactory(DType dtype) : dtype_(dtype) {}

  /// `elements` are in row-major order, and are cast to the dtype.
  Tensor make(IntList sizes, const std::vector<Scalar>& elements,
              OutKind kind = OutKind::Static) const {
    Tensor tensor = Tensor::empty(sizes, dtype_, kind);
    sdk::require(std::ssize(elements) == tensor.numel(), "the shape ", sizes, " needs ",
                 tensor.numel(), " elements, not ", elements.size());
    sdk::dispatch<kEveryDType>(dtype_, [&]<class T>() {
      std::ranges::transform(elements, tensor.data<T>(),
                             [](const Scalar& element) { return element.to<T>(); });
    });
    return tensor;
  }

  Tensor full(IntList sizes, const Scalar& value, OutKind kind = OutKind::Static) const {
    Tensor tensor = Tensor::empty(sizes, dtype_, kind);
    tensor.copy_from(make({}, {value}));
    return tensor;
  }

  Tensor zeros(IntList sizes, OutKind kind = OutKind::Static) const { return full(sizes, 0, kind); }
  Tensor ones(IntList sizes, OutKind kind = OutKind::Static) const { return full(sizes, 1, kind); }
  /// The shape is `other`'s, and the dtype the factory's.
  Tensor zeros_like(const Tensor& other, OutKind kind = OutKind::Static) const {
    return zeros(other.sizes(), kind);
  }

 private:
  DType dtype_;
};

class TensorListFactory {
 public:
  explicit TensorListFactory(DType dtype) : single_(dtype) {}

  /// One tensor of these sizes for each row of elements.
  Tensors make(IntList sizes, const std::vector<std::vector<Scalar>>& rows,
               OutKind kind = OutKind::Static) const {
    return each(rows, [&](const auto& elements) { return single_.make(sizes, elements, kind); });
  }
  Tensors zeros(const std::vector<Ints>& shapes, OutKind kind = OutKind::Static) const {
    return each(shapes, [&](const Ints& sizes) { return single_.zeros(sizes, kind); });
  }
  Tensors ones(const std::vector<Ints>& shapes, OutKind kind = OutKind::Static) const {
    return each(shapes, [&](const Ints& sizes) { return single_.ones(sizes, kind); });
  }
  Tensors zeros_like(const Tensors& others, OutKind kind = OutKind::Static) const {
    return each(others, [&](const Tensor& other) { return single_.zeros_like(other, kind); });
  }

 private:
  template <class Items, class Make>
  static Tensors each(const Items& items, const Make& make_one) {
    Tensors tensors(items.size());
    std::ranges::transform(items, tensors.begin(), make_one);
    return tensors;
  }

  TensorFactory single_;
};

}  // namespace opmux::testing

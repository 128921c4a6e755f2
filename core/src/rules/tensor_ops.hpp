// Short names for the ops that the bodies of composites call most, so that a formula reads as one.
//
//   const TensorOps t{call};
//   const Tensor x = t.widened(t.input(args.kSelf));
//   call.result(t.cast(t.div(t.add(x, 3), 6), args.self.dtype()));
#pragma once

#include <concepts>

#include "rules/restride.hpp"

namespace opmux {

class TensorOps {
 public:
  /// A tensor or a number. It borrows the tensor.
  struct Operand {
    Operand(const Tensor& tensor) : value(detail::borrow(tensor)) {}
    Operand(TensorView tensor) : value{OPMUX_VALUE_TENSOR, {.tensor = tensor.raw()}} {}
    template <std::convertible_to<Scalar> Number>
    Operand(Number number) : value(Scalar(number).raw()) {}

    opmux_value value;
  };

  explicit TensorOps(const Parts& call) : call_(call) {}

  /// The argument at `index`, whose dtype the op must take. A number becomes a 0-dim tensor.
  Tensor input(int index) const;

  // Those that change a dtype or a layout return `x` itself if it has that already.

  Tensor cast(const Tensor& x, DType dtype) const;
  /// 16-bit floats become float32, so that a formula's result is rounded only once.
  Tensor widened(const Tensor& x) const { return cast(x, compute_dtype(x.dtype())); }
  /// Contiguous if `strides` is empty.
  Tensor laid_out(const Tensor& x, DType dtype, IntList strides = {}) const;
  Tensor contiguous(const Tensor& x) const { return laid_out(x, x.dtype()); }
  /// Always in new memory.
  Tensor copy(const Tensor& x, DType dtype, IntList strides = {}) const;
  /// It keeps even the gaps between the elements, as PyTorch's scatters into a view do.
  Tensor copy_with_same_strides(const Tensor& x) const;

  Tensor reshape(const Tensor& x, IntList sizes) const;
  Tensor expand(const Tensor& x, IntList sizes) const;
  Tensor permute(const Tensor& x, IntList dims) const;
  Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1) const;
  Tensor select(const Tensor& x, int64_t dim, int64_t index) const;
  Tensor squeeze(const Tensor& x, int64_t dim) const;
  Tensor unsqueeze(const Tensor& x, int64_t dim) const;
  Tensor flatten(const Tensor& x) const { return reshape(x, {x.numel()}); }
  Tensor at_least_1d(const Tensor& x) const { return x.rank() == 0 ? unsqueeze(x, 0) : x; }
  /// A view of `vector` that has `rank` dims, all of size 1 but `dim`.
  Tensor along(const Tensor& vector, int64_t dim, int64_t rank) const;

  Tensor arange(int64_t count, DType dtype = DType::Int64) const;
  Tensor full(IntList sizes, const Scalar& value, DType dtype) const;

  Tensor add(Operand a, Operand b) const;
  Tensor sub(Operand a, Operand b) const;
  Tensor mul(Operand a, Operand b) const;
  Tensor div(Operand a, Operand b) const;
  Tensor floor_divide(Operand a, Operand b) const;
  Tensor minimum(Operand a, Operand b) const;
  Tensor maximum(Operand a, Operand b) const;
  Tensor clamp(Operand x, Operand low, Operand high) const;
  Tensor abs(Operand x) const;
  Tensor floor(Operand x) const;
  Tensor exp(Operand x) const;
  Tensor log1p(Operand x) const;

  Tensor eq(Operand a, Operand b) const;
  Tensor ne(Operand a, Operand b) const;
  Tensor lt(Operand a, Operand b) const;
  Tensor le(Operand a, Operand b) const;
  Tensor gt(Operand a, Operand b) const { return lt(b, a); }
  Tensor ge(Operand a, Operand b) const { return le(b, a); }
  Tensor isnan(Operand x) const { return ne(x, x); }
  Tensor logical_and(Operand a, Operand b) const;
  Tensor logical_or(Operand a, Operand b) const;
  Tensor where(Operand condition, Operand a, Operand b) const;

  Tensor sum(const Tensor& x, int64_t dim, bool keepdim = false) const;
  Tensor amax(const Tensor& x, int64_t dim, bool keepdim = false) const;
  Tensor amin(const Tensor& x, int64_t dim, bool keepdim = false) const;
  Tensor gather(const Tensor& x, int64_t dim, const Tensor& index) const;
  Tensor cat(TensorList tensors, int64_t dim) const;

  /// Throws unless every element is true. It reads the data, so a dry run lets anything pass.
  void require_all(const Tensor& condition, std::string_view message) const;

 private:
  const Parts& call_;
};

}  // namespace opmux

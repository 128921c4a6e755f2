// Ops that read or write along one dim at an index for each element, or that replace slices.
#include <algorithm>

#include "rules/restride.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"

namespace opmux {
namespace {

enum Argument : std::uint8_t { Self, Dim, Index, Src, Reduce };

/// A 0-dim tensor counts as one of shape [1]. The dim `except`, or -1 for none, is not compared.
void check_covers_index(const Check& call, int position, int64_t except) {
  const TensorView tensor = call.tensor(position);
  const TensorView index = call.tensor(Index);
  require(std::max<int64_t>(index.rank(), 1) == std::max<int64_t>(tensor.rank(), 1), "index and ",
          call.name(position), " must have as many dims, but have shapes ", index.sizes(), " and ",
          tensor.sizes());
  for (int64_t dim = 0; dim < std::max<int64_t>(index.rank(), 1); ++dim) {
    require(dim == except || index.size(dim) <= tensor.size(dim), "index of shape ", index.sizes(),
            " is larger along dim ", dim, " than ", call.name(position), " of shape ",
            tensor.sizes());
  }
}

/// Kernels get an int64 index, which must not be negative. An empty one may have any shape.
void check_index(Check& call) {
  const int64_t dim = call.normalize_dim(Dim, call.tensor(Self).rank());
  if (call.tensor(Index).numel() > 0) {
    require_index_dtype(call.tensor(Index), "index");
    check_covers_index(call, Self, dim);
    require(call.tensor(Self).size(dim) > 0, "cannot index dim ", dim, " of self, which has shape ",
            call.tensor(Self).sizes());
  }
  call.cast(Index, DType::Int64);
}

void check_gather(Check& call) {
  check_index(call);
  call.output(call.route_as(call.tensor(Self).dtype()), call.tensor(Index).sizes());
}

/// Kernels get a value as a src of the index's shape.
void check_scatter(Check& call) {
  check_index(call);
  const DType dtype = call.route_as(call.tensor(Self).dtype());
  const TensorView index = call.tensor(Index);
  if (call.is_tensor(Src)) {
    call.same_dtype({Self, Src});
    if (index.numel() > 0) check_covers_index(call, Src, -1);
  } else {
    if (index.numel() > 0) call.round_scalar(Src, dtype);
    call.cast(Src, dtype);
    expand_argument(call, Src, index.sizes());
  }
  call.output(dtype, call.tensor(Self).sizes());
}

/// Kernels get "sum", "prod", "mean", "amax" or "amin".
void check_scatter_reduce(Check& call) {
  check_scatter(call);
  const std::string_view reduce = call.string(Reduce);
  if (reduce == "max" || reduce == "min") {
    call.values()[Reduce] = detail::borrow(std::string_view(reduce == "max" ? "amax" : "amin"));
    return;
  }
  require(reduce == "sum" || reduce == "prod" || reduce == "mean" || reduce == "amax" ||
              reduce == "amin",
          "reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', but is '", reduce, "'");
  require(reduce != "mean" || call.dtype() != DType::Bool, "cannot take the mean of bools");
}

void scatter_add(Parts& call) {
  call.forward<"aten::scatter_reduce.two">(call.arg(Self), call.arg(Dim), call.arg(Index),
                                           call.arg(Src), "sum");
}

/// A copy of self that keeps even the gaps between its elements, as PyTorch's does.
Tensor copy_with_same_strides(const Parts& call) {
  const TensorView self = call.tensor(0);
  const bool backwards = std::ranges::any_of(self.strides(), [](int64_t step) { return step < 0; });
  const bool keeps = !backwards && self.numel() > 0 && !overlaps_itself(self);
  Tensor copy =
      call.empty(self.sizes(), self.dtype(), keeps ? Dims(self.strides()) : strides_like(self));
  copy_into(call, copy, call.handle(0));
  return copy;
}

/// Gives `result`, once src is in `part`, which is a view of it.
void replace_part(Parts& call, const Tensor& result, const Tensor& part) {
  require(call.tensor(1).sizes() == part.sizes(), "src must have the slice's shape ", part.sizes(),
          ", but has ", call.tensor(1).sizes());
  copy_into(call, part, call.handle(1));
  call.result(result);
}

void select_scatter(Parts& call) {
  const Tensor result = copy_with_same_strides(call);
  replace_part(call, result, call.call<"aten::select.int">(result, call.arg(2), call.arg(3)));
}

void slice_scatter(Parts& call) {
  const Tensor result = copy_with_same_strides(call);
  replace_part(
      call, result,
      call.call<"aten::slice.Tensor">(result, call.arg(2), call.arg(3), call.arg(4), call.arg(5)));
}

}  // namespace

void define_scatter(OpTable& ops) {
  ops.kernel(
      "aten::gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
      kAllTypes, check_gather);
  ops.kernel("aten::scatter.src(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
             kAllTypes, check_scatter)
      .in_place();
  ops.scalar_form("aten::scatter.value(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
                  "aten::scatter.src")
      .in_place();
  ops.kernel(
         "aten::scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, "
         "bool include_self=True) -> Tensor",
         kReals, check_scatter_reduce)
      .in_place();
  ops.composite("aten::scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
                {"aten::scatter_reduce.two"}, scatter_add)
      .in_place();

  ops.composite("aten::select_scatter(Tensor self, Tensor src, int dim, SymInt index) -> Tensor",
                {"aten::_to_copy"}, select_scatter);
  ops.composite(
      "aten::slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, "
      "SymInt? end=None, SymInt step=1) -> Tensor",
      {"aten::_to_copy"}, slice_scatter);
}

}  // namespace opmux

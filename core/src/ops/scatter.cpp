// Ops that read or write along one dim at an index for each element.
#include <algorithm>

#include "rules/restride.hpp"

namespace opmux {
namespace {

/// Checks that the tensor at `position` is at least as large as the index along every dim but
/// `except`, which may be -1. A 0-dim tensor counts as having shape [1].
void check_covers_index(const Check& call, int position, int64_t except) {
  const schema::gather args{call};
  const TensorView tensor = call.tensor(position);
  require(std::max<int64_t>(args.index.rank(), 1) == std::max<int64_t>(tensor.rank(), 1),
          "index and ", call.name(position), " must have as many dims, but have shapes ",
          args.index.sizes(), " and ", tensor.sizes());
  for (int64_t dim = 0; dim < std::max<int64_t>(args.index.rank(), 1); ++dim) {
    require(dim == except || args.index.size(dim) <= tensor.size(dim), "index of shape ",
            args.index.sizes(), " is larger along dim ", dim, " than ", call.name(position),
            " of shape ", tensor.sizes());
  }
}

/// Checks the first three arguments, which gather and the scatters share.
void check_dim_and_index(Check& call) {
  const schema::gather args{call};
  const int64_t dim = call.normalize_dim(args.kDim, args.self.rank());
  if (args.index.numel() > 0) {
    require_index_dtype(args.index, "index");
    check_covers_index(call, args.kSelf, dim);
    require(args.self.size(dim) > 0, "cannot index dim ", dim, " of self, which has shape ",
            args.self.sizes());
  }
  call.cast(args.kIndex, DType::Int64);
}

constexpr Contract kGatherContract{
    .given =
        "index is cast to int64. It has as many dims as self, and is no larger than self except "
        "along dim; a 0-dim tensor counts as having shape [1]. The output has self's dtype and "
        "index's shape.",
    .must_check = "Every index must be in [0, size) for that dim of self."};

void check_gather(Check& call) {
  const schema::gather args{call};
  check_dim_and_index(call);
  call.output(call.route_as(args.self.dtype()), args.index.sizes());
}

constexpr Contract kScatterContract{
    .given =
        "index is cast to int64. It has as many dims as self, and is no larger than self except "
        "along dim; a 0-dim tensor counts as having shape [1]. src has self's dtype, and is at "
        "least as large as index along every dim. If index is empty, it and src may have any "
        "shape. The output has self's dtype and shape, and the kernel must first copy self to it. "
        "The value of scatter.value comes as a src of index's shape.",
    .must_check = "Every index must be in [0, size) for that dim of self."};

void check_scatter(Check& call) {
  const schema::scatter_src args{call};
  check_dim_and_index(call);
  const DType dtype = call.route_as(args.self.dtype());
  if (call.is_tensor(args.kSrc)) {
    call.same_dtype({args.kSelf, args.kSrc});
    if (args.index.numel() > 0) check_covers_index(call, args.kSrc, -1);
  } else {
    if (args.index.numel() > 0) call.round_scalar(args.kSrc, dtype);
    call.cast(args.kSrc, dtype);
    expand_argument(call, args.kSrc, args.index.sizes());
  }
  call.output(dtype, args.self.sizes());
}

constexpr Contract kScatterReduceContract{
    .given =
        "index is cast to int64. It has as many dims as self, and is no larger than self except "
        "along dim; a 0-dim tensor counts as having shape [1]. src has self's dtype, and is at "
        "least as large as index along every dim. If index is empty, it and src may have any "
        "shape. The output has self's dtype and shape, and the kernel must first copy self to it. "
        "reduce is 'sum', 'prod', 'mean', 'amax' or 'amin', and never 'mean' for bool. A mean of "
        "integers rounds down.",
    .must_check = "Every index must be in [0, size) for that dim of self."};

void check_scatter_reduce(Check& call) {
  const schema::scatter_reduce_two args{call};
  check_scatter(call);
  if (args.reduce == "max" || args.reduce == "min") {
    call.values()[args.kReduce] =
        detail::borrow(std::string_view(args.reduce == "max" ? "amax" : "amin"));
    return;
  }
  require(args.reduce == "sum" || args.reduce == "prod" || args.reduce == "mean" ||
              args.reduce == "amax" || args.reduce == "amin",
          "reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', but is '", args.reduce, "'");
  require(args.reduce != "mean" || call.dtype() != DType::Bool, "cannot take the mean of bools");
}

void scatter_add(Parts& call) {
  const schema::scatter_add args{call};
  call.forward<"aten::scatter_reduce.two">(args.self, args.dim, args.index, args.src, "sum");
}

}  // namespace

void define_scatter(OpTable& ops) {
  ops.kernel(
         "aten::gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
         kAllTypes, check_gather)
      .contract(kGatherContract);
  ops.kernel("aten::scatter.src(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
             kAllTypes, check_scatter)
      .contract(kScatterContract)
      .in_place();
  ops.scalar_form("aten::scatter.value(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
                  "aten::scatter.src")
      .in_place();
  ops.kernel(
         "aten::scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, "
         "bool include_self=True) -> Tensor",
         kReals, check_scatter_reduce)
      .contract(kScatterReduceContract)
      .in_place();
  ops.composite("aten::scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
                {"aten::scatter_reduce.two"}, scatter_add)
      .in_place();
}

}  // namespace opmux

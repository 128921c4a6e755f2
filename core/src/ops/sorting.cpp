// Ordering along one dim.
#include "rules/check.hpp"

namespace opmux {
namespace {

constexpr Contract kSortContract{
    .given =
        "values has self's dtype, and indices is int64. NaN counts as larger than any number, and "
        "-0 as equal to 0. Equal elements keep their order, in a descending sort too. A 0-dim self "
        "comes with a dim of 0."};

void check_sort(Check& call) {
  const schema::sort args{call};
  call.normalize_dim(args.kDim, args.self.rank());
  call.output_like(call.route_as(args.self.dtype()), args.self);
  call.output_again(DType::Int64);
}

constexpr Contract kTopkContract{
    .given =
        "values has self's dtype, and indices is int64. NaN counts as larger than any number, and "
        "-0 as equal to 0. k is at most the size of dim. Which of several equal elements are "
        "picked is unspecified. A 0-dim self comes with a dim of 0 and a k of 1."};

void check_topk(Check& call) {
  const schema::topk args{call};
  const int64_t dim = call.normalize_dim(args.kDim, args.self.rank());
  require(args.k >= 0 && args.k <= args.self.size(dim), "cannot pick k = ", args.k,
          " elements along dim ", dim, " of shape ", args.self.sizes());
  Dims sizes = args.self.sizes();
  if (sizes.empty()) {
    call.set(args.kK, 1);
  } else {
    sizes[dim] = args.k;
  }
  call.output(call.route_as(args.self.dtype()), sizes);
  call.output_again(DType::Int64);
}

}  // namespace

void define_sorting(OpTable& ops) {
  ops.kernel(
         "aten::sort(Tensor self, int dim=-1, bool descending=False) -> "
         "(Tensor values, Tensor indices)",
         kReals, check_sort)
      .contract(kSortContract)
      .out("values");
  ops.kernel(
         "aten::topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) -> "
         "(Tensor values, Tensor indices)",
         kNumbers, check_topk)
      .contract(kTopkContract)
      .out("values");
}

}  // namespace opmux

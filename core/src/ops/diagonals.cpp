// Matrices that are 0 but on a diagonal, or on one side of it.
#include <algorithm>

#include "rules/promotion.hpp"
#include "rules/restride.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

constexpr Contract kEyeContract{
    .given = "Read the shape and the dtype from the output, and ignore the arguments."};

void check_eye(Check& call) {
  const schema::eye args{call};
  call.output(call.route_as(requested_dtype(args, DType::Float32)), {args.n, args.n});
}

void check_rectangular_eye(Check& call) {
  const schema::eye_m args{call};
  call.output(call.route_as(requested_dtype(args, DType::Float32)), {args.n, args.m});
}

void eye(Parts& call) {
  const Tensor result = Operands(call).empty_output();
  call.call_all<"aten::fill_.Scalar">(result, 0);
  call.call_all<"aten::fill_.Scalar">(call.call<"aten::diagonal">(result), 1);
  call.result(result);
}

/// The upper triangle is the lower one of the transpose.
void triu(Parts& call) {
  const schema::triu args{call};
  call.require_rank_at_least(args.kSelf, 2);
  const Tensor result = call.empty(args.self.sizes(), args.self.dtype());
  call.call_into<"aten::tril">(call.call<"aten::mT">(result), call.call<"aten::mT">(args.self),
                               -std::max(args.diagonal, -args.self.size(-2)));
  call.result(result);
}

void diag_embed(Parts& call) {
  const schema::diag_embed args{call};
  require(args.self.rank() > 0, "self must have at least one dim, but is 0-dim");
  const int64_t rows = wrap_dim(args.dim1, args.self.rank() + 1);
  const int64_t columns = wrap_dim(args.dim2, args.self.rank() + 1);
  require(rows != columns, "dim1 and dim2 must differ, but both are dim ", rows);
  const int64_t side =
      checked_add(args.self.size(-1), checked_mul(args.offset, args.offset < 0 ? -1 : 1));
  Dims sizes = args.self.sizes().first(args.self.rank() - 1);
  sizes.insert(std::min(rows, columns), side);
  sizes.insert(std::max(rows, columns), side);
  const Tensor result = call.call<"aten::zeros">(IntList(sizes), args.self.dtype());
  copy_into(call, call.call<"aten::diagonal">(result, args.offset, rows, columns),
            call.handle(args.kSelf));
  call.result(result);
}

void diag(Parts& call) {
  const schema::diag args{call};
  if (args.self.rank() == 1) return call.forward<"aten::diag_embed">(args.self, args.diagonal);
  require(args.self.rank() == 2, "self must have 1 or 2 dims, but has shape ", args.self.sizes());
  call.forward<"aten::diagonal_copy">(args.self, args.diagonal);
}

void diagflat(Parts& call) {
  const schema::diagflat args{call};
  call.forward<"aten::diag_embed">(flattened(call, call.handle(args.kSelf)), args.offset);
}

void block_diag(Parts& call) {
  const schema::block_diag args{call};
  if (args.tensors.empty()) return call.result(call.empty({1, 0}, DType::Float32));
  Tensors blocks;
  Dims sizes{0, 0};
  DType dtype = TensorView(args.tensors[0]).dtype();
  for (const TensorView tensor : args.tensors) {
    require(tensor.rank() <= 2, "a block must have at most 2 dims, but one has shape ",
            tensor.sizes());
    blocks.push_back(call.call<"aten::atleast_2d">(tensor));
    dtype = promote_types(dtype, tensor.dtype());
    for (const int64_t dim : {0, 1})
      sizes[dim] = checked_add(sizes[dim], blocks.back().sizes()[dim]);
  }
  const Tensor result = call.call<"aten::zeros">(IntList(sizes), dtype);
  int64_t row = 0;
  int64_t column = 0;
  for (const Tensor& block : blocks) {
    copy_into(call, view_with(result, block.sizes(), result.strides(), (row * sizes[1]) + column),
              block);
    row += block.sizes()[0];
    column += block.sizes()[1];
  }
  call.result(result);
}

}  // namespace

void define_diagonals(OpTable& ops) {
  ops.composite(
         "aten::eye(SymInt n, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
         "bool? pin_memory=None) -> Tensor",
         {"aten::full"}, eye)
      .checked_by(check_eye, kEveryDType)
      .contract(kEyeContract);
  ops.composite(
         "aten::eye.m(SymInt n, SymInt m, *, ScalarType? dtype=None, Layout? layout=None, Device? "
         "device=None, bool? pin_memory=None) -> Tensor",
         {"aten::full"}, eye)
      .checked_by(check_rectangular_eye, kEveryDType)
      .contract(kEyeContract);
  ops.composite("aten::triu(Tensor self, SymInt diagonal=0) -> Tensor", {"aten::tril"}, triu)
      .in_place();
  ops.composite("aten::diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
                {"aten::_to_copy"}, diag_embed)
      .dtypes = kEveryDType;
  ops.composite("aten::diag(Tensor self, int diagonal=0) -> Tensor", {"aten::_to_copy"}, diag)
      .dtypes = kEveryDType;
  ops.composite("aten::diagflat(Tensor self, int offset=0) -> Tensor", {"aten::_to_copy"}, diagflat)
      .unnamed_out()
      .dtypes = kEveryDType;
  ops.composite("aten::block_diag(Tensor[] tensors) -> Tensor", {"aten::_to_copy"}, block_diag)
      .dtypes = kEveryDType;
}

}  // namespace opmux

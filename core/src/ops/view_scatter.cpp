// Copies of a tensor in which the elements of one view are replaced.
#include <algorithm>

#include "rules/restride.hpp"
#include "rules/terms.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"

namespace opmux {
namespace {

/// Copies src, which every op here has in the same place, into `part`.
void replace_part(const Parts& call, const Tensor& part) {
  const Tensor src = call.handle(schema::select_scatter::kSrc);
  require(src.sizes() == part.sizes(), "src must have the slice's shape ", part.sizes(),
          ", but has ", src.sizes());
  copy_into(call, part, src);
}

void select_scatter(Parts& call) {
  const schema::select_scatter args{call};
  const Term result = Term(call, args.kSelf).copy_with_same_strides();
  replace_part(call, result.slice_at(args.dim, args.index));
  call.result(result);
}

void slice_scatter(Parts& call) {
  const schema::slice_scatter args{call};
  const Term result = Term(call, args.kSelf).copy_with_same_strides();
  replace_part(call, result.apply<"aten::slice.Tensor">(args.dim, call.arg(args.kStart),
                                                        call.arg(args.kEnd), args.step));
  call.result(result);
}

void diagonal_scatter(Parts& call) {
  const schema::diagonal_scatter args{call};
  const Term result = Term(call, args.kSelf).copy_with_same_strides();
  replace_part(call, result.apply<"aten::diagonal">(args.offset, args.dim1, args.dim2));
  call.result(result);
}

/// How many elements of its memory lie before the tensor's end.
int64_t end_of(const Tensor& tensor) {
  int64_t end = tensor.storage_offset() + 1;
  for (int64_t dim = 0; dim < tensor.rank() && tensor.numel() > 0; ++dim)
    end += (tensor.sizes()[dim] - 1) * std::max<int64_t>(tensor.strides()[dim], 0);
  return end;
}

/// The part is placed in self's memory, so the copy keeps self's offset as well as its strides.
void as_strided_scatter(Parts& call) {
  const schema::as_strided_scatter args{call};
  Term self(call, args.kSelf);
  if (overlaps_itself(args.self)) self = self.copy(self->dtype(), strides_like(args.self));
  const Term part =
      self.apply<"aten::as_strided">(args.size, args.stride, call.arg(args.kStorageOffset));
  const Tensor memory = call.empty({std::max(end_of(self), end_of(part))}, self->dtype());
  const auto in_copy = [&](const Term& view) {
    return view_with(memory, view->sizes(), view->strides(), view->storage_offset());
  };
  copy_into(call, in_copy(self), self);
  replace_part(call, in_copy(part));
  call.result(in_copy(self));
}

}  // namespace

void define_view_scatter(OpTable& ops) {
  ops.composite("aten::select_scatter(Tensor self, Tensor src, int dim, SymInt index) -> Tensor",
                {"aten::_to_copy"}, select_scatter)
      .dtypes = kEveryDType;
  ops.composite(
         "aten::slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, "
         "SymInt? end=None, SymInt step=1) -> Tensor",
         {"aten::_to_copy"}, slice_scatter)
      .dtypes = kEveryDType;
  ops.composite(
         "aten::diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1) -> "
         "Tensor",
         {"aten::_to_copy"}, diagonal_scatter)
      .dtypes = kEveryDType;
  ops.composite(
         "aten::as_strided_scatter(Tensor self, Tensor src, SymInt[] size, SymInt[] stride, "
         "SymInt? storage_offset=None) -> Tensor",
         {"aten::_to_copy"}, as_strided_scatter)
      .parts_only()  // a kernel would not see where self lies in its memory
      .dtypes = kEveryDType;
}

}  // namespace opmux

// Contiguous copies of views. The kernel of `_to_copy` does the work of all.
#include <vector>

#include "rules/outputs.hpp"
#include "rules/views.hpp"

namespace opmux {
namespace {

OutputSpec contiguous_spec(IntList sizes, DType dtype) {
  return {sizes, {}, dtype, dtype, OutputSpec::Shape::Known};
}

/// Copies the sources to the caller's outs. Returns false, having done nothing, if an out is self,
/// since writing it would change the sources.
bool copy_to_outs(Parts& call, List<OutputSpec> specs, TensorList sources) {
  Results staged;
  const TensorList targets = fit_outs(call.op(), specs, call.destination(), staged);
  if (!call.is_dry_run()) {
    bool unknown = false;
    if (check_overlap(call, &call.arg(schema::kSelf), targets, unknown)) return false;
    for (int64_t i = 0; i < targets.size(); ++i) {
      views::copy_in_order(call, targets[i], sources[i].raw());
    }
    commit_outs(call.destination(), staged);
  }
  call.mark_delivered();
  return true;
}

/// Each result gets its source's elements, in row-major order.
void copy_to_results(Parts& call, List<OutputSpec> specs, TensorList sources) {
  if (call.destination().given && copy_to_outs(call, specs, sources)) return;
  for (int64_t i = 0; i < specs.size(); ++i) {
    Tensor result = call.empty(specs[i].sizes, specs[i].dtype);
    views::copy_in_order(call, result, sources[i].raw());
    call.result(std::move(result));
  }
}

template <Tensor (*View)(const OpArguments&)>
void copy_of_view(Parts& call) {
  const Tensor view = View(call);
  copy_to_results(call, {contiguous_spec(view.sizes(), view.dtype())}, TensorList(&view, 1));
}

template <Tensors (*Views)(const OpArguments&)>
void copies_of_views(Parts& call) {
  const Tensors views = Views(call);
  std::vector<OutputSpec> specs;
  specs.reserve(views.size());
  for (const Tensor& view : views) specs.push_back(contiguous_spec(view.sizes(), view.dtype()));
  copy_to_results(call, specs, views);
}

/// Unlike `view`, it takes any strides.
void view_copy(Parts& call) {
  const schema::view_copy args{call};
  const Tensor self = call.handle(args.kSelf);
  const Dims sizes = views::infer_shape(args.size, self.numel());
  copy_to_results(call, {contiguous_spec(sizes, self.dtype())}, TensorList(&self, 1));
}

}  // namespace

void define_view_copy(OpTable& ops) {
  const auto define = [&](std::string_view schema, Body body) -> OpDef& {
    OpDef& op = ops.composite(schema, {"aten::_to_copy"}, body);
    op.dtypes = kEveryDType;
    return op;
  };
  define("aten::alias_copy(Tensor self) -> Tensor", copy_of_view<views::alias>);
  define("aten::lift_fresh_copy(Tensor self) -> Tensor", copy_of_view<views::alias>);
  define(
      "aten::as_strided_copy(Tensor self, SymInt[] size, SymInt[] stride, "
      "SymInt? storage_offset=None) -> Tensor",
      copy_of_view<views::as_strided>)
      .parts_only();  // a kernel cannot see the storage
  define("aten::expand_copy(Tensor self, SymInt[] size, *, bool implicit=False) -> Tensor",
         copy_of_view<views::expand>);

  define("aten::permute_copy(Tensor self, int[] dims) -> Tensor", copy_of_view<views::permute>);
  define("aten::t_copy(Tensor self) -> Tensor", copy_of_view<views::t>);
  define("aten::transpose_copy.int(Tensor self, int dim0, int dim1) -> Tensor",
         copy_of_view<views::transpose>);

  define("aten::diagonal_copy(Tensor self, int offset=0, int dim1=0, int dim2=1) -> Tensor",
         copy_of_view<views::diagonal>);
  define("aten::narrow_copy(Tensor self, int dim, SymInt start, SymInt length) -> Tensor",
         copy_of_view<views::narrow>);
  define("aten::select_copy.int(Tensor self, int dim, SymInt index) -> Tensor",
         copy_of_view<views::select>);
  define(
      "aten::slice_copy.Tensor(Tensor self, int dim=0, SymInt? start=None, SymInt? end=None, "
      "SymInt step=1) -> Tensor",
      copy_of_view<views::slice>);
  define("aten::unfold_copy(Tensor self, int dimension, int size, int step) -> Tensor",
         copy_of_view<views::unfold>);

  define("aten::split_copy.Tensor(Tensor self, SymInt split_size, int dim=0) -> Tensor[]",
         copies_of_views<views::split>);
  define("aten::split_with_sizes_copy(Tensor self, SymInt[] split_sizes, int dim=0) -> Tensor[]",
         copies_of_views<views::split_with_sizes>);

  define("aten::squeeze_copy(Tensor self) -> Tensor", copy_of_view<views::squeeze>);
  define("aten::squeeze_copy.dim(Tensor self, int dim) -> Tensor",
         copy_of_view<views::squeeze_dim>);
  define("aten::squeeze_copy.dims(Tensor self, int[] dim) -> Tensor",
         copy_of_view<views::squeeze_dims>);
  define("aten::unsqueeze_copy(Tensor self, int dim) -> Tensor", copy_of_view<views::unsqueeze>);

  define("aten::view_copy(Tensor self, SymInt[] size) -> Tensor", view_copy);
  define("aten::view_as_real_copy(Tensor self) -> Tensor", copy_of_view<views::view_as_real>)
      .dtypes = kComplexes;
}

}  // namespace opmux

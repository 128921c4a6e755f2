// Contiguous copies of views. The kernel of `_to_copy` does the work of all.
#include <vector>

#include "call/outputs.hpp"
#include "rules/views.hpp"

namespace opmux {
namespace {

OutputSpec contiguous_spec(IntList sizes, DType dtype) {
  return {sizes, {}, dtype, dtype, OutputSpec::Shape::Known};
}

/// Returns false, having done nothing, if an out is the input, which writing it would spoil.
bool copy_to_outs(Parts& parts, List<OutputSpec> specs, TensorList sources) {
  Results staged;
  const TensorList targets = fit_outs(parts.op(), specs, parts.destination(), staged);
  if (!parts.is_dry_run()) {
    bool unknown = false;
    if (check_overlap(parts, &parts.arg(0), targets, unknown)) return false;
    for (int64_t i = 0; i < targets.size(); ++i) {
      views::copy_in_order(parts, targets[i], sources[i].raw());
    }
    commit_outs(parts.destination(), staged);
  }
  parts.mark_delivered();
  return true;
}

/// Each result gets its source's elements, in row-major order.
void copy_to_results(Parts& parts, List<OutputSpec> specs, TensorList sources) {
  if (parts.destination().given && copy_to_outs(parts, specs, sources)) return;
  for (int64_t i = 0; i < specs.size(); ++i) {
    Tensor result = parts.empty(specs[i].sizes, specs[i].dtype);
    views::copy_in_order(parts, result, sources[i].raw());
    parts.result(std::move(result));
  }
}

template <Tensor (*View)(const OpArguments&)>
void one(Parts& parts) {
  const Tensor view = View(parts);
  copy_to_results(parts, {contiguous_spec(view.sizes(), view.dtype())}, TensorList(&view, 1));
}

template <Tensors (*Views)(const OpArguments&)>
void several(Parts& parts) {
  const Tensors views = Views(parts);
  std::vector<OutputSpec> specs;
  specs.reserve(views.size());
  for (const Tensor& view : views) specs.push_back(contiguous_spec(view.sizes(), view.dtype()));
  copy_to_results(parts, specs, views);
}

/// Unlike `view`, it takes any strides.
void view_copy(Parts& parts) {
  const Tensor self = parts.handle(0);
  const Dims sizes = views::infer_shape(parts.ints(1), self.numel());
  copy_to_results(parts, {contiguous_spec(sizes, self.dtype())}, TensorList(&self, 1));
}

}  // namespace

void define_view_copy(OpTable& ops) {
  const auto define = [&](std::string_view schema, Body body) -> OpDef& {
    return ops.composite(schema, {"aten::_to_copy"}, body);
  };
  define("aten::alias_copy(Tensor self) -> Tensor", one<views::alias>);
  define("aten::lift_fresh_copy(Tensor self) -> Tensor", one<views::alias>);
  define(
      "aten::as_strided_copy(Tensor self, SymInt[] size, SymInt[] stride, "
      "SymInt? storage_offset=None) -> Tensor",
      one<views::as_strided>)
      .parts_only();  // a kernel cannot see the storage
  define("aten::expand_copy(Tensor self, SymInt[] size, *, bool implicit=False) -> Tensor",
         one<views::expand>);

  define("aten::permute_copy(Tensor self, int[] dims) -> Tensor", one<views::permute>);
  define("aten::t_copy(Tensor self) -> Tensor", one<views::t>);
  define("aten::transpose_copy.int(Tensor self, int dim0, int dim1) -> Tensor",
         one<views::transpose>);

  define("aten::diagonal_copy(Tensor self, int offset=0, int dim1=0, int dim2=1) -> Tensor",
         one<views::diagonal>);
  define("aten::narrow_copy(Tensor self, int dim, SymInt start, SymInt length) -> Tensor",
         one<views::narrow>);
  define("aten::select_copy.int(Tensor self, int dim, SymInt index) -> Tensor", one<views::select>);
  define(
      "aten::slice_copy.Tensor(Tensor self, int dim=0, SymInt? start=None, SymInt? end=None, "
      "SymInt step=1) -> Tensor",
      one<views::slice>);
  define("aten::unfold_copy(Tensor self, int dimension, int size, int step) -> Tensor",
         one<views::unfold>);

  define("aten::split_copy.Tensor(Tensor self, SymInt split_size, int dim=0) -> Tensor[]",
         several<views::split>);
  define("aten::split_with_sizes_copy(Tensor self, SymInt[] split_sizes, int dim=0) -> Tensor[]",
         several<views::split_with_sizes>);

  define("aten::squeeze_copy.dim(Tensor self, int dim) -> Tensor", one<views::squeeze_dim>);
  define("aten::squeeze_copy.dims(Tensor self, int[] dim) -> Tensor", one<views::squeeze_dims>);
  define("aten::unsqueeze_copy(Tensor self, int dim) -> Tensor", one<views::unsqueeze>);

  define("aten::view_copy(Tensor self, SymInt[] size) -> Tensor", view_copy);
  define("aten::view_as_real_copy(Tensor self) -> Tensor", one<views::view_as_real>).dtypes =
      kComplexes;
}

}  // namespace opmux

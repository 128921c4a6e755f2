// The ops on indices that are other forms of gather, scatter and index_put.
#include <algorithm>

#include "rules/restride.hpp"
#include "rules/terms.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

void require_int64(TensorView index) {
  require(index.dtype() == DType::Int64, "the index must be int64, but is ", index.dtype());
}

void require_vector(TensorView index) {
  require(index.rank() <= 1, "index must have 0 or 1 dims, but has shape ", index.sizes());
}

/// Checks the arguments of index_add and index_reduce, and returns the index for each element of
/// the source.
Tensor index_of_each_element(const Parts& call) {
  const schema::index_add args{call};
  const int64_t dim = wrap_dim(args.dim, args.self.rank());
  call.same_dtype({args.kSelf, args.kSource});
  require_index_dtype(args.index, "index");
  require_vector(args.index);
  Dims sizes = args.self.rank() == 0 ? Dims{1} : Dims(args.self.sizes());
  sizes[dim] = args.index.numel();
  require(args.source.rank() == 0 ? args.self.rank() == 0 && sizes[0] == 1
                                  : sizes == args.source.sizes(),
          "source must have shape ", sizes, ", but has ", args.source.sizes());
  Dims strides = Dims::filled(args.source.rank(), 0);
  if (args.source.rank() > 0) strides[dim] = args.index.stride(0);
  return view_with(call.handle(args.kIndex), args.source.sizes(), strides);
}

void index_add(Parts& call) {
  const schema::index_add args{call};
  const Tensor index = index_of_each_element(call);
  if (args.alpha == 1)
    return call.forward<"aten::scatter_add">(args.self, args.dim, index, args.source);
  const DType dtype = args.self.dtype();
  const Term scaled = checked_input(call, args.kSource).widened() *
                      full(call, {}, args.alpha, compute_dtype(dtype));
  call.result(checked_input(call, args.kSelf)
                  .widened()
                  .apply<"aten::scatter_add">(args.dim, index, scaled)
                  .to(dtype));
}

void index_reduce(Parts& call) {
  const schema::index_reduce args{call};
  call.require_supported(args.self.dtype());
  require(args.reduce == "prod" || args.reduce == "mean" || args.reduce == "amax" ||
              args.reduce == "amin",
          "reduce must be 'prod', 'mean', 'amax' or 'amin', but is '", args.reduce, "'");
  call.forward<"aten::scatter_reduce.two">(args.self, args.dim, index_of_each_element(call),
                                           args.source, args.reduce, args.include_self);
}

/// The argument at `index`, which is a number or a 0-dim tensor, as a 0-dim tensor of self's dtype.
Term single_value(const Parts& call, int index) {
  const DType dtype = call.tensor(schema::kSelf).dtype();
  if (!call.is_tensor(index)) return full(call, {}, call.scalar(index), dtype);
  call.require_rank(index, 0);
  return Term(call, index).to(dtype);
}

void index_fill(Parts& call) {
  const schema::index_fill_int_Tensor args{call};
  const Term self = checked_input(call, args.kSelf);
  require_int64(args.index);
  require_vector(args.index);
  Tensors indices(static_cast<size_t>(wrap_dim(args.dim, self->rank())));
  indices.push_back(call.handle(args.kIndex));
  const Term value = single_value(call, args.kValue);
  if (self->rank() > 0) return call.forward<"aten::index_put">(self, TensorList(indices), value);
  call.result(self.unsqueeze(0).apply<"aten::index_put">(TensorList(indices), value).squeeze(0));
}

void take(Parts& call) {
  const schema::take args{call};
  require_int64(args.index);
  const Term taken = checked_input(call, args.kSelf)
                         .flatten()
                         .apply<"aten::index.Tensor">(TensorList{call.handle(args.kIndex)});
  call.result(taken.contiguous());
}

void put(Parts& call) {
  const schema::put args{call};
  require_int64(args.index);
  require(args.source.numel() == args.index.numel(), "source has ", args.source.numel(),
          " elements, but index has ", args.index.numel());
  const Term flat =
      checked_input(call, args.kSelf)
          .flatten()
          .apply<"aten::index_put">(TensorList{Term(call, args.kIndex).flatten()},
                                    Term(call, args.kSource).flatten(), args.accumulate);
  call.result(flat.reshape(args.self.sizes()).laid_out(flat->dtype(), strides_like(args.self)));
}

/// Along a dim, the other dims broadcast, and the indices wrap around.
void take_along_dim(Parts& call) {
  const schema::take_along_dim args{call};
  const Term self = checked_input(call, args.kSelf);
  const Term indices(call, args.kIndices);
  require_int64(args.indices);
  if (!args.dim) return call.forward<"aten::gather">(self.flatten(), 0, indices.flatten());
  require(self->rank() == indices->rank() && self->rank() > 0,
          "self and indices must have as many dims, and at least one, but have shapes ",
          self->sizes(), " and ", indices->sizes());
  const int64_t dim = wrap_dim(*args.dim, self->rank());
  const int64_t length = self->sizes()[dim];
  Dims sizes = indices->sizes();
  sizes[dim] = length;
  const Term rows = self.expand(broadcast_shapes(self->sizes(), sizes));
  sizes = rows->sizes();
  sizes[dim] = indices->sizes()[dim];
  const Term wrapped = length == 0 ? indices : indices.apply<"aten::remainder.Scalar">(length);
  call.forward<"aten::gather">(rows, dim, wrapped.expand(sizes));
}

/// The older names of two of scatter_reduce's reductions.
void scatter_with_reduce(Parts& call) {
  const schema::scatter_reduce args{call};
  require(args.reduce == "add" || args.reduce == "multiply",
          "reduce must be 'add' or 'multiply', but is '", args.reduce, "'");
  const Term source =
      args.src ? Term(call, args.kSrc) : single_value(call, args.kSrc).expand(args.index.sizes());
  call.forward<"aten::scatter_reduce.two">(args.self, args.dim, args.index, source,
                                           args.reduce == "add" ? "sum" : "prod");
}

/// Indices that a mask rules out may be anything, so all are brought into range.
Tensors clamped_indices(const Parts& call) {
  const schema::_unsafe_masked_index args{call};
  require(args.indices.size() <= args.self.rank(), "there are ", args.indices.size(),
          " indices, but self has shape ", args.self.sizes());
  Tensors indices;
  for (const TensorView index : args.indices) {
    const int64_t size = std::max<int64_t>(args.self.size(std::ssize(indices)), 1);
    if (index) require_index_dtype(index, "an index");
    indices.push_back(index ? call.call<"aten::clamp">(index, -size, size - 1) : Tensor());
  }
  return indices;
}

void masked_index(Parts& call) {
  const schema::_unsafe_masked_index args{call};
  const Tensors indices = clamped_indices(call);
  Term self = checked_input(call, args.kSelf);
  if (self->numel() == 0) {
    // Nothing can be read, so every element is the fill value.
    Dims sizes = self->sizes();
    for (int64_t dim = 0; dim < args.indices.size(); ++dim) {
      if (args.indices[dim] != nullptr) sizes[dim] = 1;
    }
    self = full(call, sizes, args.fill, self->dtype());
    return call.result(self.apply<"aten::index.Tensor">(TensorList(indices)).contiguous());
  }
  call.forward<"aten::masked_fill.Scalar">(self.apply<"aten::index.Tensor">(TensorList(indices)),
                                           call.call<"aten::logical_not">(args.mask), args.fill);
}

void masked_index_add(Parts& call) {
  const schema::_unsafe_masked_index_put_accumulate args{call};
  if (args.self.numel() == 0) return call.forward<"aten::clone">(args.self);
  const Tensor values = call.call<"aten::masked_fill.Scalar">(
      args.values, call.call<"aten::logical_not">(args.mask), 0);
  call.forward<"aten::index_put">(args.self, TensorList(clamped_indices(call)), values, true);
}

/// With num_classes = -1, the largest index decides the result's shape.
void one_hot(Parts& call) {
  const schema::one_hot args{call};
  const Term self = checked_input(call, args.kSelf);
  int64_t classes = args.num_classes;
  if (classes == -1 && self->numel() > 0) {
    require(!call.is_dry_run(), "without num_classes, the result's shape depends on the data");
    classes = checked_add(self.apply<"aten::max">()->at(0).to<int64_t>(), 1);
  }
  require(classes > 0, "needs at least one class, and indices that are not negative");
  Dims sizes = self->sizes();
  sizes.push_back(classes);
  call.forward<"aten::scatter.value">(full(call, sizes, 0, DType::Int64), -1, self.unsqueeze(-1),
                                      1);
}

void define_writes(OpTable& ops) {
  ops.composite(
         "aten::index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1) -> "
         "Tensor",
         {"aten::scatter_reduce.two"}, index_add)
      .in_place()
      .dtypes = kReals;
  ops.composite(
         "aten::index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, "
         "bool include_self=True) -> Tensor",
         {"aten::scatter_reduce.two"}, index_reduce)
      .in_place()
      .dtypes = kNumbers;
  for (const char* kind : {"Tensor", "Scalar"}) {
    ops.composite(text("aten::index_fill.int_", kind, "(Tensor self, int dim, Tensor index, ", kind,
                       " value) -> Tensor"),
                  {"aten::index_put"}, index_fill)
        .in_place();
  }
  ops.composite(
         "aten::put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor",
         {"aten::index_put"}, put)
      .in_place();
  for (const char* form : {"reduce(Tensor self, int dim, Tensor index, Tensor src",
                           "value_reduce(Tensor self, int dim, Tensor index, Scalar value"}) {
    ops.composite(text("aten::scatter.", form, ", *, str reduce) -> Tensor"),
                  {"aten::scatter_reduce.two"}, scatter_with_reduce)
        .in_place()
        .dtypes = kReals;
  }
  ops.composite(
         "aten::_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, "
         "Tensor values) -> Tensor",
         {"aten::index_put"}, masked_index_add)
      .unnamed_out();
  ops.composite("aten::one_hot(Tensor self, int num_classes=-1) -> Tensor", {"aten::scatter.src"},
                one_hot)
      .unnamed_out()
      .parts_only()  // its shape may depend on the data
      .dtypes = DType::Int64;
}

/// One tensor of indices for each dim. A 0-dim tensor counts as having one.
void nonzero_by_dim(Parts& call) {
  const Term found = Term(call, schema::kSelf).at_least_1d().apply<"aten::nonzero">();
  for (int64_t dim = 0; dim < found->sizes()[1]; ++dim) call.result(found.slice_at(1, dim));
}

/// Their shapes depend on the data, so no plugin may register them whole.
void define_nonzero_forms(OpTable& ops) {
  const auto define = [&](std::string_view schema, Body body) {
    ops.composite(schema, {"aten::nonzero"}, body).unnamed_out().parts_only();
  };
  define("aten::argwhere(Tensor self) -> Tensor",
         [](Parts& call) { call.forward<"aten::nonzero">(call.tensor(schema::kSelf)); });
  define("aten::nonzero_numpy(Tensor self) -> Tensor[]", nonzero_by_dim);
  define("aten::where(Tensor condition) -> Tensor[]", nonzero_by_dim);
}

}  // namespace

void define_indexing_forms(OpTable& ops) {
  define_nonzero_forms(ops);
  define_writes(ops);
  ops.composite("aten::take(Tensor self, Tensor index) -> Tensor", {"aten::index.Tensor"}, take);
  ops.composite("aten::take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor",
                {"aten::gather"}, take_along_dim);
  ops.composite(
         "aten::_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill) -> "
         "Tensor",
         {"aten::index.Tensor"}, masked_index)
      .unnamed_out();
}

}  // namespace opmux

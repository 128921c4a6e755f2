// The ops on indices that are other forms of gather, scatter and index_put.
#include <algorithm>

#include "rules/tensor_ops.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"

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
  const TensorOps t{call};
  const Tensor index = index_of_each_element(call);
  if (args.alpha == 1)
    return call.forward<"aten::scatter_add">(args.self, args.dim, index, args.source);
  const DType dtype = args.self.dtype();
  const Tensor scaled =
      t.mul(t.widened(t.input(args.kSource)), t.full({}, args.alpha, compute_dtype(dtype)));
  call.result(t.cast(
      call.call<"aten::scatter_add">(t.widened(t.input(args.kSelf)), args.dim, index, scaled),
      dtype));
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
Tensor single_value(const Parts& call, int index) {
  const TensorOps t{call};
  const DType dtype = call.tensor(schema::kSelf).dtype();
  if (!call.is_tensor(index)) return t.full({}, call.scalar(index), dtype);
  call.require_rank(index, 0);
  return t.cast(call.handle(index), dtype);
}

void index_fill(Parts& call) {
  const schema::index_fill_int_Tensor args{call};
  const TensorOps t{call};
  const Tensor self = t.input(args.kSelf);
  require_int64(args.index);
  require_vector(args.index);
  Tensors indices(static_cast<size_t>(wrap_dim(args.dim, self.rank())));
  indices.push_back(call.handle(args.kIndex));
  const Tensor value = single_value(call, args.kValue);
  if (self.rank() > 0) return call.forward<"aten::index_put">(self, TensorList(indices), value);
  call.result(
      t.squeeze(call.call<"aten::index_put">(t.unsqueeze(self, 0), TensorList(indices), value), 0));
}

void take(Parts& call) {
  const schema::take args{call};
  const TensorOps t{call};
  require_int64(args.index);
  const Tensor taken = call.call<"aten::index.Tensor">(t.flatten(t.input(args.kSelf)),
                                                       TensorList{call.handle(args.kIndex)});
  call.result(t.contiguous(taken));
}

void put(Parts& call) {
  const schema::put args{call};
  const TensorOps t{call};
  require_int64(args.index);
  require(args.source.numel() == args.index.numel(), "source has ", args.source.numel(),
          " elements, but index has ", args.index.numel());
  const Tensor flat = call.call<"aten::index_put">(
      t.flatten(t.input(args.kSelf)), TensorList{t.flatten(call.handle(args.kIndex))},
      t.flatten(call.handle(args.kSource)), args.accumulate);
  call.result(
      t.laid_out(t.reshape(flat, args.self.sizes()), flat.dtype(), strides_like(args.self)));
}

/// Along a dim, the other dims broadcast, and the indices wrap around.
void take_along_dim(Parts& call) {
  const schema::take_along_dim args{call};
  const TensorOps t{call};
  const Tensor self = t.input(args.kSelf);
  const Tensor indices = call.handle(args.kIndices);
  require_int64(args.indices);
  if (!args.dim) return call.forward<"aten::gather">(t.flatten(self), 0, t.flatten(indices));
  require(self.rank() == indices.rank() && self.rank() > 0,
          "self and indices must have as many dims, and at least one, but have shapes ",
          self.sizes(), " and ", indices.sizes());
  const int64_t dim = wrap_dim(*args.dim, self.rank());
  const int64_t length = self.sizes()[dim];
  Dims sizes = indices.sizes();
  sizes[dim] = length;
  const Tensor rows = t.expand(self, broadcast_shapes(self.sizes(), sizes));
  sizes = rows.sizes();
  sizes[dim] = indices.sizes()[dim];
  const Tensor wrapped =
      length == 0 ? indices : call.call<"aten::remainder.Scalar">(indices, length);
  call.forward<"aten::gather">(rows, dim, t.expand(wrapped, sizes));
}

/// The older names of two of scatter_reduce's reductions.
void scatter_with_reduce(Parts& call) {
  const schema::scatter_reduce args{call};
  require(args.reduce == "add" || args.reduce == "multiply",
          "reduce must be 'add' or 'multiply', but is '", args.reduce, "'");
  const Tensor source =
      args.src ? call.handle(args.kSrc)
               : TensorOps{call}.expand(single_value(call, args.kSrc), args.index.sizes());
  call.forward<"aten::scatter_reduce.two">(args.self, args.dim, args.index, source,
                                           args.reduce == "add" ? "sum" : "prod");
}

/// How many elements of its memory lie before the tensor's end.
int64_t end_of(const Tensor& tensor) {
  int64_t end = tensor.storage_offset() + 1;
  for (int64_t dim = 0; dim < tensor.rank() && tensor.numel() > 0; ++dim)
    end += (tensor.sizes()[dim] - 1) * std::max<int64_t>(tensor.strides()[dim], 0);
  return end;
}

void replace_part(const Parts& call, const Tensor& part) {
  const schema::diagonal_scatter args{call};
  require(args.src.sizes() == part.sizes(), "src must have the part's shape ", part.sizes(),
          ", but has ", args.src.sizes());
  copy_into(call, part, call.handle(args.kSrc));
}

void diagonal_scatter(Parts& call) {
  const schema::diagonal_scatter args{call};
  const Tensor result = TensorOps{call}.copy_with_same_strides(call.handle(args.kSelf));
  replace_part(call, call.call<"aten::diagonal">(result, args.offset, args.dim1, args.dim2));
  call.result(result);
}

/// The part is placed in self's memory, so the copy keeps self's offset as well as its strides.
void as_strided_scatter(Parts& call) {
  const schema::as_strided_scatter args{call};
  const TensorOps t{call};
  Tensor self = call.handle(args.kSelf);
  if (overlaps_itself(args.self)) self = t.copy(self, self.dtype(), strides_like(args.self));
  const Tensor part =
      call.call<"aten::as_strided">(self, args.size, args.stride, call.arg(args.kStorageOffset));
  const Tensor memory = call.empty({std::max(end_of(self), end_of(part))}, self.dtype());
  const auto in_copy = [&](const Tensor& view) {
    return view_with(memory, view.sizes(), view.strides(), view.storage_offset());
  };
  copy_into(call, in_copy(self), self);
  replace_part(call, in_copy(part));
  call.result(in_copy(self));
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
  const TensorOps t{call};
  const Tensors indices = clamped_indices(call);
  Tensor self = t.input(args.kSelf);
  if (self.numel() == 0) {
    // Nothing can be read, so every element is the fill value.
    Dims sizes = self.sizes();
    for (int64_t dim = 0; dim < args.indices.size(); ++dim) {
      if (args.indices[dim] != nullptr) sizes[dim] = 1;
    }
    self = t.full(sizes, args.fill, self.dtype());
    return call.result(t.contiguous(call.call<"aten::index.Tensor">(self, TensorList(indices))));
  }
  call.forward<"aten::masked_fill.Scalar">(
      call.call<"aten::index.Tensor">(self, TensorList(indices)),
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
  const TensorOps t{call};
  const Tensor self = t.input(args.kSelf);
  int64_t classes = args.num_classes;
  if (classes == -1 && self.numel() > 0) {
    require(!call.is_dry_run(), "without num_classes, the result's shape depends on the data");
    classes = checked_add(call.call<"aten::max">(self).at(0).to<int64_t>(), 1);
  }
  require(classes > 0, "needs at least one class, and indices that are not negative");
  Dims sizes = self.sizes();
  sizes.push_back(classes);
  call.forward<"aten::scatter.value">(t.full(sizes, 0, DType::Int64), -1, t.unsqueeze(self, -1), 1);
}

void embedding_bag(Parts& call, schema::Optional<int64_t> padding) {
  const schema::embedding_bag args{call};
  const int64_t rows = args.weight.size(0);
  require(!padding || (*padding >= -rows && *padding < rows), "padding_idx must be in [", -rows,
          ", ", rows, ")");
  const int64_t wrapped = padding && *padding < 0 ? *padding + rows : padding.value_or(-1);
  call.forward<"aten::_embedding_bag">(args.weight, args.indices, args.offsets,
                                       args.scale_grad_by_freq, args.mode, args.sparse,
                                       args.per_sample_weights, args.include_last_offset, wrapped);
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
  const TensorOps t{call};
  const Tensor found = call.call<"aten::nonzero">(t.at_least_1d(call.handle(schema::kSelf)));
  for (int64_t dim = 0; dim < found.sizes()[1]; ++dim) call.result(t.select(found, 1, dim));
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
  ops.composite(
         "aten::embedding_bag(Tensor weight, Tensor indices, Tensor offsets, "
         "bool scale_grad_by_freq=False, int mode=0, bool sparse=False, "
         "Tensor? per_sample_weights=None, bool include_last_offset=False) -> "
         "(Tensor, Tensor, Tensor, Tensor)",
         {"aten::_embedding_bag"}, [](Parts& call) { embedding_bag(call, {false, 0}); })
      .unnamed_out()
      .dtypes = kFloats;
  ops.composite(
         "aten::embedding_bag.padding_idx(Tensor weight, Tensor indices, Tensor offsets, "
         "bool scale_grad_by_freq, int mode, bool sparse, Tensor? per_sample_weights, "
         "bool include_last_offset, int? padding_idx) -> (Tensor, Tensor, Tensor, Tensor)",
         {"aten::_embedding_bag"},
         [](Parts& call) {
           embedding_bag(call, schema::embedding_bag_padding_idx{call}.padding_idx);
         })
      .unnamed_out()
      .dtypes = kFloats;
}

}  // namespace opmux

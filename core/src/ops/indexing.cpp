// Ops that pick or replace elements by tensors of indices, or by masks.
#include <algorithm>

#include "rules/restride.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

enum Argument : std::uint8_t { Self, Indices, NewValues, Accumulate };

bool is_mask(TensorView index) {
  return index && (index.dtype() == DType::Bool || index.dtype() == DType::UInt8);
}

bool is_present(TensorView index) { return static_cast<bool>(index); }

void check_index_count(const OpArguments& call) {
  require(call.tensors(Indices).size() <= call.tensor(Self).rank(), "there are ",
          call.tensors(Indices).size(), " indices, but self has shape ", call.tensor(Self).sizes());
}

void check_mask(TensorView mask, TensorView self, int64_t first_dim) {
  require(first_dim + mask.rank() <= self.rank() &&
              self.sizes().drop(first_dim).first(mask.rank()) == mask.sizes(),
          "a mask of shape ", mask.sizes(), " does not match self of shape ", self.sizes(),
          " from dim ", first_dim, " on");
}

/// Each mask becomes one index for each of its dims: the columns of what `find` makes of it.
template <class Find>
Tensors without_masks(const Parts& call, const Find& find) {
  check_index_count(call);
  Tensors indices;
  for (const TensorView index : call.tensors(Indices)) {
    if (!is_mask(index)) {
      indices.push_back(TensorImpl::handle(index));
      continue;
    }
    check_mask(index, call.tensor(Self), std::ssize(indices));
    const Tensor found = find(index);
    for (int64_t dim = 0; dim < index.rank(); ++dim) {
      indices.push_back(
          view_with(found, {found.sizes()[0]}, {found.strides()[0]}, dim * found.strides()[1]));
    }
  }
  return indices;
}

void simplify_index(Parts& call) {
  if (std::ranges::none_of(call.tensors(Indices), is_mask)) return;
  const Tensors indices =
      without_masks(call, [&](TensorView mask) { return call.call<"aten::nonzero">(mask); });
  call.forward<"aten::index.Tensor">(call.arg(Self), TensorList(indices));
}

/// `self[mask] = value`. As in PyTorch, the value may then have any dtype and any rank.
void fill_masked(Parts& call) {
  check_index_count(call);
  const TensorView self = call.tensor(Self);
  const TensorViews indices = call.tensors(Indices);
  const int64_t first_dim = std::ranges::find_if(indices, is_mask) - indices.begin();
  require(first_dim < indices.size(), "needs at least one index that is not None");
  const Tensor mask = TensorImpl::handle(indices[first_dim]);
  check_mask(mask.raw(), self, first_dim);
  Dims sizes = mask.sizes();
  Dims strides = mask.strides();
  while (first_dim + sizes.size() < self.rank()) {
    sizes.push_back(1);
    strides.push_back(0);
  }
  const Scalar value = call.is_dry_run() ? Scalar(false) : call.handle(NewValues).at(0);
  const Tensor placed = view_with(mask, sizes, strides);
  if (call.destination().given) {
    return call.forward<"aten::masked_fill.Scalar">(self, placed, value);
  }
  const Tensor result = call.empty(self.sizes(), self.dtype(), strides_like(self));
  call.call_into<"aten::masked_fill.Scalar">(result, self, placed, value);
  call.result(result);
}

void simplify_index_put(Parts& call) {
  const TensorViews given = call.tensors(Indices);
  const int64_t masks = std::ranges::count_if(given, is_mask);
  const bool fills = call.tensor(NewValues).numel() == 1 && !call.flag(Accumulate);
  if (fills && masks <= 1 && masks == std::ranges::count_if(given, is_present)) {
    return fill_masked(call);
  }
  if (masks == 0) return;
  // The result's shape is self's whatever the masks hold, so a dry run takes each to hold one 1.
  const Tensors indices = without_masks(call, [&](TensorView mask) {
    return call.is_dry_run() ? call.empty({1, mask.rank()}, DType::Int64)
                             : call.call<"aten::nonzero">(mask);
  });
  const Tensor values =
      call.is_dry_run() ? call.empty({}, call.tensor(NewValues).dtype()) : call.handle(NewValues);
  call.forward<"aten::index_put">(call.arg(Self), TensorList(indices), values,
                                  call.arg(Accumulate));
}

/// The shape of `self[indices]`: self's dims that have no index, with the indices' shape among
/// them.
struct Selection {
  Dims index_sizes;
  int64_t place = 0;  ///< of the first of the indices' dims
  Dims sizes;
  Dims self_strides;  ///< 0 along the indices' dims
};

/// Kernels get no masks, and one index or None for each dim of self. The indices are int64 and of
/// one shape, and may be negative. Their dims take the place of the dims that they index if those
/// are neighbours, and else come first.
Selection normalize_indices(Check& call) {
  check_index_count(call);
  const TensorView self = call.tensor(Self);
  const TensorViews given = call.tensors(Indices);
  Selection selection;
  Dims indexed;
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    const TensorView index = dim < given.size() ? given[dim] : nullptr;
    if (index) {
      require(index.dtype() == DType::Int64 || index.dtype() == DType::Int32,
              "an index must be int64, int32, bool or uint8, but is ", index.dtype());
      selection.index_sizes = broadcast_shapes(selection.index_sizes, index.sizes());
      indexed.push_back(dim);
    } else {
      selection.sizes.push_back(self.size(dim));
      selection.self_strides.push_back(self.stride(dim));
    }
  }
  require(!indexed.empty() || (self.numel() == 0 && !given.empty()),
          "needs at least one index that is not None or a 0-dim mask");
  const bool neighbours = !indexed.empty() && indexed.back() - indexed[0] < indexed.size();
  if (neighbours) selection.place = indexed[0];
  for (int64_t dim = 0; dim < selection.index_sizes.size(); ++dim) {
    selection.sizes.insert(selection.place + dim, selection.index_sizes[dim]);
    selection.self_strides.insert(selection.place + dim, 0);
  }

  auto* indices = call.arena().make<const opmux_tensor*>(self.rank());
  std::fill_n(indices, self.rank(), nullptr);
  for (const int64_t dim : indexed) {
    indices[dim] = expanded(call, given[dim], selection.index_sizes);
    require(self.size(dim) > 0 || indices[dim]->numel == 0, "cannot index dim ", dim,
            " of self, which has shape ", self.sizes());
  }
  call.values()[Indices].as.list = {static_cast<const void*>(indices), self.rank()};
  call.cast(Indices, DType::Int64);
  return selection;
}

/// An index with dims of size 1 added around its own. Even their strides bear on the result's
/// layout, so they are those that PyTorch's reshape of the int64 index gives.
const opmux_tensor* aligned_with_result(Check& call, TensorView index, const Selection& selection) {
  const Dims own = index.dtype() == DType::Int64 ? Dims(index.strides()) : strides_like(index);
  Dims sizes = Dims::filled(selection.sizes.size(), 1);
  std::ranges::copy(index.sizes(), sizes.begin() + selection.place);
  Dims strides = sizes;
  int64_t extent = own.empty() ? 1 : own.back();
  for (int64_t dim = sizes.size(); dim-- > 0;) {
    strides[dim] = sizes[dim] == 1 ? extent : own[dim - selection.place];
    extent = strides[dim] * sizes[dim];
  }
  return restrided(call, index, sizes, strides);
}

/// The result is laid out as that of an elementwise op on self and the indices would be.
void check_index(Check& call) {
  const TensorView self = call.tensor(Self);
  const DType dtype = call.route_as(self.dtype());
  const Selection selection = normalize_indices(call);
  auto* operands = call.arena().make<const opmux_tensor*>(self.rank() + 1);
  int64_t count = 0;
  operands[count++] = restrided(call, self, selection.sizes, selection.self_strides);
  for (const TensorView index : call.tensors(Indices)) {
    if (index) operands[count++] = aligned_with_result(call, index, selection);
  }
  call.output(dtype, selection.sizes,
              elementwise_strides(selection.sizes, TensorViews(operands, count)));
}

/// Kernels get values with the shape of `self[indices]`.
void check_index_put(Check& call) {
  const DType dtype = call.route_as(call.same_dtype({Self, NewValues}));
  const Dims sizes = normalize_indices(call).sizes;
  require(broadcasts_to(call.tensor(NewValues).sizes(), sizes), "cannot broadcast values of shape ",
          call.tensor(NewValues).sizes(), " to the indexed shape ", sizes);
  expand_argument(call, NewValues, sizes);
  call.output_like(dtype, call.tensor(Self));
}

/// Kernels get an int64 index of 0 or 1 dims, and check it even if the result is empty.
void check_index_select(Check& call) {
  const TensorView self = call.tensor(0);
  const TensorView index = call.tensor(2);
  const int64_t dim = call.normalize_dim(1, self.rank());
  require(index.rank() <= 1, "index must have 0 or 1 dims, but has shape ", index.sizes());
  require_index_dtype(index, "index");
  require(self.rank() > 0 || index.numel() == 1, "a 0-dim self takes one index, not ",
          index.numel());
  Dims sizes = self.sizes();
  if (self.rank() > 0) sizes[dim] = index.numel();
  call.cast(2, DType::Int64);
  call.run_when_empty();
  call.output(call.route_as(self.dtype()), sizes);
}

/// A scatter whose index is the same all over each slice.
void index_copy(Parts& call) {
  const TensorView self = call.tensor(0);
  const TensorView index = call.tensor(2);
  const TensorView source = call.tensor(3);
  const int64_t dim = wrap_dim(call.integer(1), self.rank());
  call.same_dtype({0, 3});
  require(index.rank() <= 1, "index must have 0 or 1 dims, but has shape ", index.sizes());
  require(index.dtype() == DType::Int64, "index must be int64, but is ", index.dtype());
  Dims sizes = self.rank() == 0 ? Dims{1} : Dims(self.sizes());
  sizes[dim] = index.numel();
  require(sizes == (source.rank() == 0 ? Dims{1} : Dims(source.sizes())), "source must have shape ",
          sizes, ", but has ", source.sizes());
  Dims strides = Dims::filled(source.rank(), 0);
  if (source.rank() > 0) strides[dim] = index.stride(0);
  call.forward<"aten::scatter.src">(self, dim, view_with(call.handle(2), source.sizes(), strides),
                                    source);
}

/// Checks the mask, and returns the shape that it and self broadcast to.
Dims masked_shape(const Check& call) {
  const TensorView mask = call.tensor(1);
  require(mask.dtype() == DType::Bool, "mask must be bool, but is ", mask.dtype());
  return broadcast_shapes(call.tensor(0).sizes(), mask.sizes());
}

/// Kernels get self and mask with one shape.
void check_masked_select(Check& call) {
  const Dims sizes = masked_shape(call);
  expand_argument(call, 0, sizes);
  expand_argument(call, 1, sizes);
  call.output_from_data(call.route_as(call.tensor(0).dtype()));
}

/// Kernels get self and mask with the result's shape.
void check_masked_scatter(Check& call) {
  const Dims sizes = masked_shape(call);
  expand_argument(call, 0, sizes);
  expand_argument(call, 1, sizes);
  call.output(call.route_as(call.same_dtype({0, 2})), sizes);
}

void check_nonzero(Check& call) {
  call.route_as(call.tensor(0).dtype());
  call.output_from_data(DType::Int64).column_major = true;
}

/// With an output_size, kernels get their output and check its size. Without, they size it.
void check_repeat_interleave(Check& call) {
  call.require_rank(0, 1);
  const DType dtype = call.route_as(call.tensor(0).dtype());
  if (call.tensor(0).numel() == 0) {
    call.output(dtype, {0});
  } else if (call.has(1)) {
    require(call.integer(1) >= 0, "output_size must not be negative, but is ", call.integer(1));
    call.output(dtype, {call.integer(1)});
    call.run_when_empty();
  } else {
    call.output_from_data(dtype);
  }
}

}  // namespace

void define_indexing(OpTable& ops) {
  ops.kernel("aten::index.Tensor(Tensor self, Tensor?[] indices) -> Tensor", kAllTypes, check_index)
      .simplified_by(simplify_index);
  ops.kernel(
         "aten::index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> "
         "Tensor",
         kAllTypes, check_index_put)
      .simplified_by(simplify_index_put)
      .in_place();
  ops.kernel("aten::index_select(Tensor self, int dim, Tensor index) -> Tensor", kAllTypes,
             check_index_select);
  ops.composite("aten::index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor",
                {"aten::scatter.src"}, index_copy)
      .in_place();

  ops.kernel("aten::masked_select(Tensor self, Tensor mask) -> Tensor", kAllTypes,
             check_masked_select);
  ops.kernel("aten::masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", kAllTypes,
             check_masked_scatter);
  ops.kernel("aten::nonzero(Tensor self) -> Tensor", kAllTypes, check_nonzero);
  ops.kernel(
      "aten::repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None) -> Tensor",
      kIntegers, check_repeat_interleave);
}

}  // namespace opmux

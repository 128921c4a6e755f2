// Ops that pick or replace elements by tensors of indices, or by masks.
#include <algorithm>

#include "rules/restride.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

bool is_mask(TensorView index) {
  return index && (index.dtype() == DType::Bool || index.dtype() == DType::UInt8);
}

bool is_present(TensorView index) { return static_cast<bool>(index); }

void check_index_count(const OpArguments& call) {
  const schema::index_Tensor args{call};
  require(args.indices.size() <= args.self.rank(), "there are ", args.indices.size(),
          " indices, but self has shape ", args.self.sizes());
}

void check_mask(TensorView mask, TensorView self, int64_t first_dim) {
  require(first_dim + mask.rank() <= self.rank() &&
              self.sizes().drop(first_dim).first(mask.rank()) == mask.sizes(),
          "a mask of shape ", mask.sizes(), " does not match self of shape ", self.sizes(),
          " from dim ", first_dim, " on");
}

/// Returns the indices, with each mask replaced by one index for each of its dims. `nonzero(mask)`
/// gives those as the columns of a matrix.
template <class Nonzero>
Tensors without_masks(const Parts& call, const Nonzero& nonzero) {
  const schema::index_Tensor args{call};
  check_index_count(call);
  Tensors indices;
  for (const TensorView index : args.indices) {
    if (!is_mask(index)) {
      indices.push_back(TensorImpl::handle(index));
      continue;
    }
    check_mask(index, args.self, std::ssize(indices));
    const Tensor found = nonzero(index);
    for (int64_t dim = 0; dim < index.rank(); ++dim) {
      indices.push_back(
          view_with(found, {found.sizes()[0]}, {found.strides()[0]}, dim * found.strides()[1]));
    }
  }
  return indices;
}

void simplify_index(Parts& call) {
  const schema::index_Tensor args{call};
  if (std::ranges::none_of(args.indices, is_mask)) return;
  const Tensors indices =
      without_masks(call, [&](TensorView mask) { return call.call<"aten::nonzero">(mask); });
  call.forward<"aten::index.Tensor">(args.self, TensorList(indices));
}

/// `self[mask] = value`. As in PyTorch, the value may then have any dtype and any rank.
void fill_masked(Parts& call) {
  const schema::index_put args{call};
  check_index_count(call);
  const int64_t first_dim = std::ranges::find_if(args.indices, is_mask) - args.indices.begin();
  require(first_dim < args.indices.size(), "needs at least one index that is not None");
  const Tensor mask = TensorImpl::handle(args.indices[first_dim]);
  check_mask(mask.raw(), args.self, first_dim);
  Dims sizes = mask.sizes();
  Dims strides = mask.strides();
  while (first_dim + sizes.size() < args.self.rank()) {
    sizes.push_back(1);
    strides.push_back(0);
  }
  const Scalar value = call.is_dry_run() ? Scalar(false) : call.handle(args.kValues).at(0);
  const Tensor placed = view_with(mask, sizes, strides);
  if (call.destination().given) {
    return call.forward<"aten::masked_fill.Scalar">(args.self, placed, value);
  }
  const Tensor result = call.empty(args.self.sizes(), args.self.dtype(), strides_like(args.self));
  call.call_into<"aten::masked_fill.Scalar">(result, args.self, placed, value);
  call.result(result);
}

void simplify_index_put(Parts& call) {
  const schema::index_put args{call};
  const TensorViews given = args.indices;
  const int64_t masks = std::ranges::count_if(given, is_mask);
  const bool fills = args.values.numel() == 1 && !args.accumulate &&
                     !kFloat8s.contains(args.self.dtype());  // masked_fill does not take them
  if (fills && masks <= 1 && masks == std::ranges::count_if(given, is_present)) {
    return fill_masked(call);
  }
  if (masks == 0) return;
  // The result has self's shape whatever the masks hold, so a dry run pretends that each selects
  // one element.
  const Tensors indices = without_masks(call, [&](TensorView mask) {
    return call.is_dry_run() ? call.empty({1, mask.rank()}, DType::Int64)
                             : call.call<"aten::nonzero">(mask);
  });
  const Tensor values =
      call.is_dry_run() ? call.empty({}, args.values.dtype()) : call.handle(args.kValues);
  call.forward<"aten::index_put">(args.self, TensorList(indices), values, args.accumulate);
}

/// The shape of `self[indices]`: self's dims that have no index, with the indices' shape among
/// them.
struct Selection {
  Dims index_sizes;
  int64_t first_index_dim = 0;  ///< where index_sizes starts in sizes
  Dims sizes;
  Dims self_strides;  ///< 0 along the indices' dims
};

/// Gives kernels one int64 index or None for each dim of self, with the indices expanded to one
/// shape.
Selection normalize_indices(Check& call) {
  const schema::index_Tensor args{call};
  check_index_count(call);
  const TensorViews given = args.indices;
  Selection selection;
  Dims indexed;
  for (int64_t dim = 0; dim < args.self.rank(); ++dim) {
    const TensorView index = dim < given.size() ? given[dim] : nullptr;
    if (index) {
      require(index.dtype() == DType::Int64 || index.dtype() == DType::Int32,
              "an index must be int64, int32, bool or uint8, but is ", index.dtype());
      selection.index_sizes = broadcast_shapes(selection.index_sizes, index.sizes());
      indexed.push_back(dim);
    } else {
      selection.sizes.push_back(args.self.size(dim));
      selection.self_strides.push_back(args.self.stride(dim));
    }
  }
  require(!indexed.empty() || (args.self.numel() == 0 && !given.empty()),
          "needs at least one index that is not None or a 0-dim mask");
  const bool neighbours = !indexed.empty() && indexed.back() - indexed[0] < indexed.size();
  if (neighbours) selection.first_index_dim = indexed[0];
  for (int64_t dim = 0; dim < selection.index_sizes.size(); ++dim) {
    selection.sizes.insert(selection.first_index_dim + dim, selection.index_sizes[dim]);
    selection.self_strides.insert(selection.first_index_dim + dim, 0);
  }

  auto* indices = call.arena().make<const opmux_tensor*>(args.self.rank());
  std::fill_n(indices, args.self.rank(), nullptr);
  for (const int64_t dim : indexed) {
    indices[dim] = expanded(call, given[dim], selection.index_sizes);
    require(args.self.size(dim) > 0 || indices[dim]->numel == 0, "cannot index dim ", dim,
            " of self, which has shape ", args.self.sizes());
  }
  call.values()[args.kIndices].as.list = {static_cast<const void*>(indices), args.self.rank()};
  call.cast(args.kIndices, DType::Int64);
  return selection;
}

/// Returns `index` with dims of size 1 added, up to the result's rank. The strides of those dims
/// affect the result's layout, so they are the ones that PyTorch's reshape of the int64 index
/// gives.
const opmux_tensor* aligned_with_result(Check& call, TensorView index, const Selection& selection) {
  const Dims own = index.dtype() == DType::Int64 ? Dims(index.strides()) : strides_like(index);
  Dims sizes = Dims::filled(selection.sizes.size(), 1);
  std::ranges::copy(index.sizes(), sizes.begin() + selection.first_index_dim);
  Dims strides = sizes;
  int64_t extent = own.empty() ? 1 : own.back();
  for (int64_t dim = sizes.size(); dim-- > 0;) {
    strides[dim] = sizes[dim] == 1 ? extent : own[dim - selection.first_index_dim];
    extent = strides[dim] * sizes[dim];
  }
  return restrided(call, index, sizes, strides);
}

constexpr Contract kIndexContract{
    .given =
        "indices has one tensor or None for each dim of self, and no masks. Its tensors are cast "
        "to int64 and expanded to one shape. In the shape of self[indices], that shape takes the "
        "place of the indexed dims if those are neighbours, and otherwise comes first. The output "
        "has self's dtype.",
    .must_check =
        "Every index must be in [-size, size) for its dim of self; a negative one counts from the "
        "end."};

void check_index(Check& call) {
  const schema::index_Tensor args{call};
  const DType dtype = call.route_as(args.self.dtype());
  const Selection selection = normalize_indices(call);
  // The output is laid out as that of an elementwise op on self and the indices would be.
  auto* operands = call.arena().make<const opmux_tensor*>(args.self.rank() + 1);
  int64_t count = 0;
  operands[count++] = restrided(call, args.self, selection.sizes, selection.self_strides);
  for (const TensorView index : call.tensors(args.kIndices)) {
    if (index) operands[count++] = aligned_with_result(call, index, selection);
  }
  call.output(dtype, selection.sizes,
              elementwise_strides(selection.sizes, TensorViews(operands, count)));
}

constexpr Contract kIndexPutContract{
    .given =
        "indices has one tensor or None for each dim of self, and no masks. Its tensors are cast "
        "to int64 and expanded to one shape. In the shape of self[indices], that shape takes the "
        "place of the indexed dims if those are neighbours, and otherwise comes first. values has "
        "self's dtype, and is expanded to the shape of self[indices]. The output has self's dtype "
        "and shape, and the kernel must first copy self to it. Indices may repeat.",
    .must_check =
        "Every index must be in [-size, size) for its dim of self; a negative one counts from the "
        "end."};

void check_index_put(Check& call) {
  const schema::index_put args{call};
  const DType dtype = call.route_as(call.same_dtype({args.kSelf, args.kValues}));
  const Dims sizes = normalize_indices(call).sizes;
  require(broadcasts_to(args.values.sizes(), sizes), "cannot broadcast values of shape ",
          args.values.sizes(), " to the indexed shape ", sizes);
  expand_argument(call, args.kValues, sizes);
  call.output_like(dtype, args.self);
}

constexpr Contract kIndexSelectContract{
    .given =
        "index is cast to int64, and has 0 or 1 dims. A 0-dim self counts as having shape [1], and "
        "comes with one index. The output has self's dtype. The kernel is called even if the "
        "output is empty.",
    .must_check =
        "Every index must be in [0, size) for that dim of self, even if the output is empty."};

void check_index_select(Check& call) {
  const schema::index_select args{call};
  const int64_t dim = call.normalize_dim(args.kDim, args.self.rank());
  require(args.index.rank() <= 1, "index must have 0 or 1 dims, but has shape ",
          args.index.sizes());
  require_index_dtype(args.index, "index");
  require(args.self.rank() > 0 || args.index.numel() == 1, "a 0-dim self takes one index, not ",
          args.index.numel());
  Dims sizes = args.self.sizes();
  if (args.self.rank() > 0) sizes[dim] = args.index.numel();
  call.cast(args.kIndex, DType::Int64);
  call.run_when_empty();
  call.output(call.route_as(args.self.dtype()), sizes);
}

/// index_copy is a scatter whose index is constant over each slice along dim.
void index_copy(Parts& call) {
  const schema::index_copy args{call};
  const int64_t dim = wrap_dim(args.dim, args.self.rank());
  call.same_dtype({args.kSelf, args.kSource});
  require(args.index.rank() <= 1, "index must have 0 or 1 dims, but has shape ",
          args.index.sizes());
  require(args.index.dtype() == DType::Int64, "index must be int64, but is ", args.index.dtype());
  Dims sizes = args.self.rank() == 0 ? Dims{1} : Dims(args.self.sizes());
  sizes[dim] = args.index.numel();
  require(sizes == (args.source.rank() == 0 ? Dims{1} : Dims(args.source.sizes())),
          "source must have shape ", sizes, ", but has ", args.source.sizes());
  Dims strides = Dims::filled(args.source.rank(), 0);
  if (args.source.rank() > 0) strides[dim] = args.index.stride(0);
  call.forward<"aten::scatter.src">(
      args.self, dim, view_with(call.handle(args.kIndex), args.source.sizes(), strides),
      args.source);
}

/// Checks the mask, and returns the shape that it and self broadcast to.
Dims masked_shape(const Check& call) {
  const schema::masked_select args{call};
  require(args.mask.dtype() == DType::Bool, "mask must be bool, but is ", args.mask.dtype());
  return broadcast_shapes(args.self.sizes(), args.mask.sizes());
}

constexpr Contract kMaskedSelectContract{
    .given =
        "self and mask, which is bool, are expanded to one shape. The output has self's dtype, and "
        "the kernel must size it to [the number of true elements], with size_output. The elements "
        "go in row-major order."};

void check_masked_select(Check& call) {
  const schema::masked_select args{call};
  const Dims sizes = masked_shape(call);
  expand_argument(call, args.kSelf, sizes);
  expand_argument(call, args.kMask, sizes);
  call.output_from_data(call.route_as(args.self.dtype()));
}

constexpr Contract kMaskedScatterContract{
    .given =
        "self and mask, which is bool, are expanded to the output's shape. source has self's dtype "
        "and any shape, and is read in row-major order. The output has self's dtype, and gets "
        "self's elements where mask is false.",
    .must_check = "source must have at least as many elements as mask has true ones."};

void check_masked_scatter(Check& call) {
  using Args = schema::masked_scatter;
  const Dims sizes = masked_shape(call);
  expand_argument(call, Args::kSelf, sizes);
  expand_argument(call, Args::kMask, sizes);
  call.output(call.route_as(call.same_dtype({Args::kSelf, Args::kSource})), sizes);
}

constexpr Contract kNonzeroContract{
    .given =
        "The output is int64, and the kernel must size it to [the number of nonzero elements, "
        "self's rank], with size_output. Its rows are the elements' coordinates, in row-major "
        "order."};

void check_nonzero(Check& call) {
  call.route_as(call.tensor(schema::kSelf).dtype());
  call.output_from_data(DType::Int64).column_major = true;
}

constexpr Contract kRepeatInterleaveContract{
    .given =
        "repeats has 1 dim, and is not empty. The output has its dtype, and holds each position i, "
        "repeats[i] times. If output_size is None, the kernel must size the output, with "
        "size_output. Otherwise it has that size already, and the kernel is called even if that is "
        "0.",
    .must_check =
        "No repeat may be negative. Their sum must not overflow, and must equal output_size if "
        "that is given."};

void check_repeat_interleave(Check& call) {
  const schema::repeat_interleave_Tensor args{call};
  call.require_rank(args.kRepeats, 1);
  const DType dtype = call.route_as(args.repeats.dtype());
  if (args.repeats.numel() == 0) {
    call.output(dtype, {0});
  } else if (args.output_size) {
    require(*args.output_size >= 0, "output_size must not be negative, but is ", *args.output_size);
    call.output(dtype, {*args.output_size});
    call.run_when_empty();
  } else {
    call.output_from_data(dtype);
  }
}

}  // namespace

void define_indexing(OpTable& ops) {
  ops.kernel("aten::index.Tensor(Tensor self, Tensor?[] indices) -> Tensor", kEveryDType,
             check_index)
      .contract(kIndexContract)
      .simplified_by(simplify_index);
  ops.kernel(
         "aten::index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> "
         "Tensor",
         kEveryDType, check_index_put)
      .contract(kIndexPutContract)
      .simplified_by(simplify_index_put)
      .in_place();
  ops.kernel("aten::index_select(Tensor self, int dim, Tensor index) -> Tensor", kEveryDType,
             check_index_select)
      .contract(kIndexSelectContract);
  ops.composite("aten::index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor",
                {"aten::scatter.src"}, index_copy)
      .in_place();

  ops.kernel("aten::masked_select(Tensor self, Tensor mask) -> Tensor", kEveryDType,
             check_masked_select)
      .contract(kMaskedSelectContract);
  ops.kernel("aten::masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", kAllTypes,
             check_masked_scatter)
      .contract(kMaskedScatterContract);
  ops.kernel("aten::nonzero(Tensor self) -> Tensor", kAllTypes, check_nonzero)
      .contract(kNonzeroContract);
  ops.kernel(
         "aten::repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None) -> Tensor",
         kIntegers, check_repeat_interleave)
      .contract(kRepeatInterleaveContract);
}

}  // namespace opmux

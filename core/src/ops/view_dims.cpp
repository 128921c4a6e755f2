// Views that move, add or broadcast dims, in NumPy's words.
#include <algorithm>

#include "rules/operands.hpp"
#include "rules/reduction.hpp"
#include "rules/terms.hpp"
#include "rules/views.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

using schema::kSelf;

/// The conjugate of a complex tensor would be a view in PyTorch, and cannot be one here.
constexpr DTypeSet kOwnConjugates = kEveryDType - kComplexes;

void reverse_dims(Parts& call) {
  Dims order = all_dims(call.tensor(kSelf).rank());
  std::ranges::reverse(order);
  call.forward<"aten::permute">(call.arg(kSelf), IntList(order));
}

void transpose_matrices(Parts& call) {
  const TensorView self = call.tensor(kSelf);
  call.require_supported(self.dtype());
  require(self.rank() != 1, "self must be a matrix or a batch of them, but has shape ",
          self.sizes());
  call.forward<"aten::transpose.int">(self, self.rank() == 0 ? 0 : -2, -1);
}

void transpose_matrix(Parts& call) {
  if (call.tensor(kSelf).rank() > 0) call.require_rank(kSelf, 2);
  transpose_matrices(call);
}

void move_dims(Parts& call, IntList source, IntList destination) {
  const int64_t rank = call.tensor(kSelf).rank();
  require(source.size() == destination.size(), "source = ", source,
          " and destination = ", destination, " must be as long as each other");
  const Dims from = wrap_dims(source, rank);
  const Dims to = wrap_dims(destination, rank);
  Dims order;
  for (int64_t place = 0, unmoved = 0; place < rank; ++place) {
    if (const int64_t* found = std::ranges::find(to, place); found != to.end()) {
      order.push_back(from[found - to.begin()]);
      continue;
    }
    while (IntList(from).contains(unmoved)) ++unmoved;
    order.push_back(unmoved++);
  }
  call.forward<"aten::permute">(call.arg(kSelf), IntList(order));
}

void move_listed_dims(Parts& call) {
  const schema::movedim_intlist args{call};
  move_dims(call, args.source, args.destination);
}

void move_one_dim(Parts& call) {
  const schema::movedim_int args{call};
  move_dims(call, {args.source}, {args.destination});
}

/// A vector becomes a row, and a third dim comes last.
Tensor with_rank(const Parts& call, TensorView tensor, int64_t rank) {
  Tensor result = TensorImpl::handle(tensor);
  while (result.rank() < rank)
    result = call.call<"aten::unsqueeze">(result, result.rank() == 2 ? 2 : 0);
  return result;
}

/// Serves the overload for one tensor, and that for a list.
template <int Rank>
void at_least(Parts& call) {
  for (const TensorView tensor : tensors_in(call.arg(kSelf)))
    call.result(with_rank(call, tensor, Rank));
}

void broadcast_tensors(Parts& call) {
  const schema::broadcast_tensors args{call};
  Dims sizes;
  for (const TensorView tensor : args.tensors) sizes = broadcast_shapes(sizes, tensor.sizes());
  for (const TensorView tensor : args.tensors)
    call.result(sizes == tensor.sizes() ? TensorImpl::handle(tensor)
                                        : views::expanded(tensor, sizes));
}

void grids(Parts& call, std::string_view indexing) {
  const TensorViews tensors = schema::meshgrid{call}.tensors;
  require(!tensors.empty(), "needs at least one tensor");
  require(indexing == "ij" || indexing == "xy", "indexing must be 'ij' or 'xy', not '", indexing,
          "'");
  const bool swaps = indexing == "xy" && tensors.size() > 1;
  const auto dim_of = [&](int64_t i) { return swaps && i < 2 ? 1 - i : i; };
  Dims sizes = Dims::filled(tensors.size(), 1);
  const DType dtype = TensorView(tensors[0]).dtype();
  for (int64_t i = 0; i < tensors.size(); ++i) {
    const TensorView tensor = tensors[i];
    require(tensor.rank() <= 1, "each tensor must have at most 1 dim, but one has shape ",
            tensor.sizes());
    require(tensor.dtype() == dtype, "the tensors must have one dtype, but are ", dtype, " and ",
            tensor.dtype());
    sizes[dim_of(i)] = tensor.numel();
  }
  for (int64_t i = 0; i < tensors.size(); ++i) {
    Dims line = Dims::filled(tensors.size(), 1);
    line[dim_of(i)] = sizes[dim_of(i)];
    call.result(views::expanded(views::try_view(tensors[i], line).raw(), sizes));
  }
}

void ravel(Parts& call) {
  const Tensor dense = call.call<"aten::contiguous">(call.arg(kSelf));
  call.result(views::try_view(dense.raw(), {dense.numel()}));
}

void positive(Parts& call) {
  call.require_supported(call.tensor(kSelf).dtype());
  call.result(call.handle(kSelf));
}

}  // namespace

void define_view_dims(OpTable& ops) {
  ops.view("aten::numpy_T(Tensor(a) self) -> Tensor(a)", reverse_dims);
  ops.view("aten::mT(Tensor(a) self) -> Tensor(a)", transpose_matrices);
  ops.view("aten::mH(Tensor(a) self) -> Tensor(a)", transpose_matrices).dtypes = kOwnConjugates;
  ops.view("aten::adjoint(Tensor(a) self) -> Tensor(a)", transpose_matrices).dtypes =
      kOwnConjugates;
  ops.view("aten::matrix_H(Tensor(a) self) -> Tensor(a)", transpose_matrix).dtypes = kOwnConjugates;
  for (const char* schema : {"aten::swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)",
                             "aten::swapdims(Tensor(a) self, int dim0, int dim1) -> Tensor(a)"})
    ops.view(schema, same_as<"aten::transpose.int", 3>);
  for (const char* schema :
       {"aten::movedim.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
        "aten::moveaxis.int(Tensor(a) self, int source, int destination) -> Tensor(a)"})
    ops.view(schema, move_one_dim);
  for (const char* schema :
       {"aten::movedim.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
        "aten::moveaxis.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)"})
    ops.view(schema, move_listed_dims);

  for (const char* schema : {"aten::atleast_1d(Tensor self) -> Tensor",
                             "aten::atleast_1d.Sequence(Tensor[] tensors) -> Tensor[]"})
    ops.view(schema, at_least<1>).aliases_inputs();
  for (const char* schema : {"aten::atleast_2d(Tensor self) -> Tensor",
                             "aten::atleast_2d.Sequence(Tensor[] tensors) -> Tensor[]"})
    ops.view(schema, at_least<2>).aliases_inputs();
  for (const char* schema : {"aten::atleast_3d(Tensor self) -> Tensor",
                             "aten::atleast_3d.Sequence(Tensor[] tensors) -> Tensor[]"})
    ops.view(schema, at_least<3>).aliases_inputs();
  ops.view("aten::broadcast_to(Tensor(a) self, SymInt[] size) -> Tensor(a)",
           same_as<"aten::expand", 2>);
  ops.view("aten::broadcast_tensors(Tensor[] tensors) -> Tensor[]", broadcast_tensors)
      .aliases_inputs();
  ops.view("aten::meshgrid(Tensor[] tensors) -> Tensor[]", [](Parts& call) { grids(call, "ij"); })
      .aliases_inputs();
  ops.view("aten::meshgrid.indexing(Tensor[] tensors, *, str indexing) -> Tensor[]",
           [](Parts& call) { grids(call, schema::meshgrid_indexing{call}.indexing); })
      .aliases_inputs();

  ops.view("aten::unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)",
           [](Parts& call) { call.result(views::unfold(call)); });
  ops.view("aten::ravel(Tensor(a) self) -> Tensor(a)", ravel);
  ops.view("aten::_unsafe_view(Tensor self, SymInt[] size) -> Tensor", same_as<"aten::view", 2>)
      .aliases_inputs();
  ops.view("aten::positive(Tensor(a) self) -> Tensor(a)", positive).dtypes = kEveryDType - kBool;
}

}  // namespace opmux

// Views that cut a tensor into sections, or at given places.
#include <algorithm>
#include <array>
#include <vector>

#include "rules/terms.hpp"

namespace opmux {
namespace {

using schema::kSelf;

/// In every overload, the count of sections, or the places.
constexpr int kCuts = schema::tensor_split_sections::kSections;
constexpr int kDim = schema::tensor_split_sections::kDim;

/// The first sections are one longer, if the dim does not divide evenly.
void split_in_sections(Parts& call, int64_t count, int64_t given_dim) {
  const int64_t dim = existing_dim(call.tensor(kSelf), given_dim);
  require(count > 0, "the number of sections must be positive, but is ", count);
  check_result_count(count);
  const int64_t size = call.tensor(kSelf).size(dim);
  std::vector<int64_t> lengths(static_cast<size_t>(count), size / count);
  std::fill_n(lengths.begin(), size % count, (size / count) + 1);
  call.forward<"aten::split_with_sizes">(call.arg(kSelf), IntList(lengths), dim);
}

/// The places count as the bounds of Python's slices do, so pieces may be empty, or overlap.
void split_at(Parts& call, IntList places, int64_t given_dim) {
  const int64_t dim = existing_dim(call.tensor(kSelf), given_dim);
  int64_t start = 0;
  for (const int64_t end : places) {
    call.result(call.call<"aten::slice.Tensor">(call.arg(kSelf), dim, start, end));
    start = end;
  }
  call.result(call.call<"aten::slice.Tensor">(call.arg(kSelf), dim, start));
}

/// Reads the int64 tensor at `index`, on which the results' shapes depend.
std::vector<int64_t> integers_in(const Parts& call, int index) {
  const Tensor tensor = call.handle(index);
  require(!call.is_dry_run(), "the result depends on the data");
  std::vector<int64_t> integers(static_cast<size_t>(tensor.numel()));
  for (int64_t i = 0; i < tensor.numel(); ++i)
    integers[static_cast<size_t>(i)] = tensor.at(i).to<int64_t>();
  return integers;
}

void split_by_tensor(Parts& call) {
  const TensorView cuts = call.tensor(kCuts);
  require(cuts.dtype() == DType::Int64 && cuts.rank() <= 1, call.name(kCuts),
          " must be int64 and have at most 1 dim, but is ", cuts.dtype(), " of shape ",
          cuts.sizes());
  const std::vector<int64_t> integers = integers_in(call, kCuts);
  if (cuts.rank() == 0) return split_in_sections(call, integers[0], call.integer(kDim));
  split_at(call, integers, call.integer(kDim));
}

void narrow_from_tensor(Parts& call) {
  const schema::narrow_Tensor args{call};
  call.require_rank(args.kStart, 0);
  require(kIntegers.contains(args.start.dtype()), "start must be an integer, but is ",
          args.start.dtype());
  call.forward<"aten::narrow">(args.self, args.dim, integers_in(call, args.kStart)[0], args.length);
}

/// The body of vsplit, hsplit and dsplit, which cut dim 0, 1 and 2. hsplit also cuts a vector.
template <int64_t Dim>
void split_along(Parts& call) {
  const TensorView self = call.tensor(kSelf);
  constexpr std::array<int64_t, 3> kLeastRank{2, 1, 3};
  call.require_rank_at_least(kSelf, kLeastRank[Dim]);
  const int64_t dim = self.rank() == 1 ? 0 : Dim;
  if (call.arg(kCuts).kind == OPMUX_VALUE_INT_LIST) return split_at(call, call.ints(kCuts), dim);
  const int64_t count = call.integer(kCuts);
  require(count > 0 && self.size(dim) % count == 0, "cannot split dim ", dim, " of size ",
          self.size(dim), " into ", count, " equal sections");
  split_in_sections(call, count, dim);
}

}  // namespace

void define_view_splits(OpTable& ops) {
  ops.view(
      "aten::tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0) -> Tensor(a)[]",
      [](Parts& call) { split_in_sections(call, call.integer(kCuts), call.integer(kDim)); });
  ops.view(
      "aten::tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0) -> Tensor(a)[]",
      [](Parts& call) { split_at(call, call.ints(kCuts), call.integer(kDim)); });
  ops.view(
      "aten::tensor_split.tensor_indices_or_sections(Tensor(a -> *) self, Tensor "
      "tensor_indices_or_sections, int dim=0) -> Tensor(a)[]",
      split_by_tensor);
  for (const char* schema :
       {"aten::vsplit.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]",
        "aten::vsplit.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]"})
    ops.view(schema, split_along<0>);
  for (const char* schema :
       {"aten::hsplit.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]",
        "aten::hsplit.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]"})
    ops.view(schema, split_along<1>);
  for (const char* schema :
       {"aten::dsplit.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]",
        "aten::dsplit.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]"})
    ops.view(schema, split_along<2>);
  ops.view("aten::split.sizes(Tensor(a -> *) self, SymInt[] split_size, int dim=0) -> Tensor(a)[]",
           same_as<"aten::split_with_sizes", 3>);
  ops.view("aten::unsafe_split.Tensor(Tensor self, SymInt split_size, int dim=0) -> Tensor[]",
           same_as<"aten::split.Tensor", 3>)
      .aliases_inputs();
  ops.view("aten::unsafe_chunk(Tensor self, int chunks, int dim=0) -> Tensor[]",
           same_as<"aten::chunk", 3>)
      .aliases_inputs();
  ops.view("aten::narrow.Tensor(Tensor(a) self, int dim, Tensor start, SymInt length) -> Tensor(a)",
           narrow_from_tensor);
}

}  // namespace opmux

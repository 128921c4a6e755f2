// Stacks, tiles, turns and products of sets, in NumPy's words.
#include <algorithm>
#include <vector>

#include "rules/restride.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

using schema::kSelf;

/// Concatenates the tensors along `Dim`, once `AtLeast` has given them enough dims. Vectors are
/// joined end to end.
template <OpName AtLeast, int64_t Dim>
void stack_along(Parts& call) {
  Results pieces = call.call_all<AtLeast>(call.arg(schema::hstack::kTensors));
  require(pieces.size() > 0, "needs at least one tensor");
  call.forward<"aten::cat">(pieces.list(), pieces[0].rank() == 1 ? 0 : Dim);
}

void column_stack(Parts& call) {
  Tensors columns;
  for (const TensorView tensor : schema::column_stack{call}.tensors) {
    columns.push_back(tensor.rank() > 1
                          ? TensorImpl::handle(tensor)
                          : call.call<"aten::reshape">(tensor, IntList{tensor.numel(), 1}));
  }
  call.forward<"aten::cat">(TensorList(columns), 1);
}

void tile(Parts& call) {
  const schema::tile args{call};
  Dims repeats = Dims::filled(args.self.rank() - args.dims.size(), 1);
  repeats.append(args.dims);
  call.forward<"aten::repeat">(args.self, IntList(repeats));
}

template <int64_t Dim>
void flip_along(Parts& call) {
  call.require_rank_at_least(kSelf, Dim + 1);
  call.forward<"aten::flip">(call.arg(kSelf), IntList{Dim});
}

void rot90(Parts& call) {
  const schema::rot90 args{call};
  require(args.dims.size() == 2, "dims must name 2 dims, but is ", args.dims);
  call.require_rank_at_least(args.kSelf, 2);
  const Dims dims = wrap_dims(args.dims, args.self.rank());
  const int64_t turns = ((args.k % 4) + 4) % 4;
  if (turns == 0) return call.forward<"aten::clone">(args.self, MemoryFormat::Contiguous);
  if (turns == 2) return call.forward<"aten::flip">(args.self, IntList(dims));
  const Tensor flipped = call.call<"aten::flip">(args.self, IntList{dims[turns == 1 ? 1 : 0]});
  call.result(call.call<"aten::transpose.int">(flipped, dims[0], dims[1]));
}

void outer(Parts& call) {
  const schema::outer args{call};
  call.require_rank(args.kSelf, 1);
  call.require_rank(args.kVec2, 1);
  call.forward<"aten::mul.Tensor">(call.call<"aten::unsqueeze">(args.self, 1), args.vec2);
}

void cartesian_prod(Parts& call) {
  const schema::cartesian_prod args{call};
  for (const TensorView tensor : args.tensors)
    require(tensor.rank() == 1, "each tensor must have 1 dim, but one has shape ", tensor.sizes());
  if (args.tensors.size() == 1) return call.result(TensorImpl::handle(args.tensors[0]));
  Results grids = call.call_all<"aten::meshgrid">(call.arg(args.kTensors));
  const Tensor rows = call.call<"aten::stack">(grids.list(), -1);
  call.result(call.call<"aten::reshape">(rows, IntList{grids[0].numel(), grids.size()}));
}

/// Builds the rows from their last column to their first. The rows that can follow an element are
/// always the last ones of the shorter table, so no shape depends on the data.
void combinations(Parts& call) {
  const schema::combinations args{call};
  call.require_rank(args.kSelf, 1);
  require(args.r >= 0 && args.r <= kMaxRank, "r must be from 0 to ", kMaxRank, ", but is ", args.r);
  const Tensor self = call.handle(args.kSelf);
  if (args.r == 0) return call.result(call.empty({0}, self.dtype()));
  const int64_t gap = args.with_replacement ? 0 : 1;
  // Each column takes its elements from a window of self that has this many.
  const int64_t window = self.numel() - (gap * (args.r - 1));
  if (window <= 0) return call.result(call.empty({0, args.r}, self.dtype()));
  // For each place in the window, how many rows start there or later.
  std::vector<int64_t> counts(static_cast<size_t>(window), 1);
  Tensor table = call.empty({1, 0}, self.dtype());
  for (int64_t width = 1; width <= args.r; ++width) {
    std::vector<int64_t> longer = counts;
    for (size_t i = longer.size() - 1; i-- > 0;) longer[i] = checked_add(longer[i], longer[i + 1]);
    const Tensor wider = call.empty({longer[0], width}, self.dtype());
    for (size_t i = 0; i < counts.size(); ++i) {
      const Tensor rows = narrowed(wider, 0, longer[0] - longer[i], counts[i]);
      const Tensor element =
          narrowed(self, 0, static_cast<int64_t>(i) + (gap * (args.r - width)), 1);
      call.call_all<"aten::copy_">(narrowed(rows, 1, 0, 1), element);
      copy_into(call, narrowed(rows, 1, 1, width - 1),
                narrowed(table, 0, counts[0] - counts[i], counts[i]));
    }
    table = wider;
    counts = std::move(longer);
  }
  call.result(table);
}

/// Self, flattened if the call names no dim, and the dim to repeat along.
std::pair<Term, int64_t> to_interleave(const Parts& call) {
  constexpr int kDim = schema::repeat_interleave_self_int::kDim;
  const Term self(call, kSelf);
  if (!call.has(kDim)) return {self.apply<"aten::flatten.using_ints">(), 0};
  require(self->rank() > 0, "a 0-dim tensor has no dim ", call.integer(kDim));
  return {self, wrap_dim(call.integer(kDim), self->rank())};
}

void repeat_each(Parts& call) {
  const schema::repeat_interleave_self_int args{call};
  const auto [self, dim] = to_interleave(call);
  require(args.repeats >= 0, "repeats must not be negative, but is ", args.repeats);
  Dims sizes = self->sizes();
  sizes[dim] = checked_mul(sizes[dim], args.repeats);
  require(args.output_size.value_or(sizes[dim]) == sizes[dim], "output_size is ", *args.output_size,
          ", but the repeats add up to ", sizes[dim]);
  const Term result(call, call.empty(sizes, self->dtype()));
  const Term groups =
      result.apply<"aten::unflatten.int">(dim, IntList{self->sizes()[dim], args.repeats});
  call.call_all<"aten::copy_">(groups.tensor(), self.unsqueeze(dim + 1).tensor());
  call.result(result);
}

void repeat_by_counts(Parts& call) {
  const schema::repeat_interleave_self_Tensor args{call};
  const auto [self, dim] = to_interleave(call);
  const int64_t length = self->sizes()[dim];
  require(args.repeats.rank() <= 1 && (args.repeats.numel() == 1 || args.repeats.numel() == length),
          "repeats must hold 1 or ", length, " counts in at most 1 dim, but has shape ",
          args.repeats.sizes());
  const Term counts = Term(call, args.kRepeats).expand({length});
  const Term index = counts.apply<"aten::repeat_interleave.Tensor">(call.arg(args.kOutputSize));
  call.forward<"aten::index_select">(self.tensor(), dim, index.tensor());
}

}  // namespace

void define_stacking(OpTable& ops) {
  const auto define = [&](std::string_view schema, const char* main_part, Body body) -> OpDef& {
    OpDef& op = ops.composite(schema, {main_part}, body);
    op.dtypes = kEveryDType;
    return op;
  };
  define("aten::hstack(Tensor[] tensors) -> Tensor", "aten::cat",
         stack_along<"aten::atleast_1d.Sequence", 1>);
  define("aten::vstack(Tensor[] tensors) -> Tensor", "aten::cat",
         stack_along<"aten::atleast_2d.Sequence", 0>);
  define("aten::row_stack(Tensor[] tensors) -> Tensor", "aten::cat",
         stack_along<"aten::atleast_2d.Sequence", 0>);
  define("aten::dstack(Tensor[] tensors) -> Tensor", "aten::cat",
         stack_along<"aten::atleast_3d.Sequence", 2>);
  define("aten::column_stack(Tensor[] tensors) -> Tensor", "aten::cat", column_stack);

  define("aten::fliplr(Tensor self) -> Tensor", "aten::flip", flip_along<1>).unnamed_out();
  define("aten::flipud(Tensor self) -> Tensor", "aten::flip", flip_along<0>).unnamed_out();
  define("aten::rot90(Tensor self, int k=1, int[] dims=[0, 1]) -> Tensor", "aten::flip", rot90);

  define("aten::tile(Tensor self, SymInt[] dims) -> Tensor", "aten::_to_copy", tile).unnamed_out();
  define(
      "aten::repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, SymInt? "
      "output_size=None) -> Tensor",
      "aten::_to_copy", repeat_each)
      .unnamed_out();
  // A dry run cannot tell a kernel the shape of this one's result.
  define(
      "aten::repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, SymInt? "
      "output_size=None) -> Tensor",
      "aten::index_select", repeat_by_counts)
      .parts_only()
      .unnamed_out();

  define("aten::cartesian_prod(Tensor[] tensors) -> Tensor", "aten::cat", cartesian_prod)
      .aliases_inputs()
      .parts_only()
      .unnamed_out();
  define("aten::combinations(Tensor self, int r=2, bool with_replacement=False) -> Tensor",
         "aten::_to_copy", combinations)
      .unnamed_out();
  ops.composite("aten::outer(Tensor self, Tensor vec2) -> Tensor", {"aten::mul.Tensor"}, outer);
  ops.composite("aten::ger(Tensor self, Tensor vec2) -> Tensor", {"aten::mul.Tensor"}, outer);
}

}  // namespace opmux

// Putting elements into bins: by sorted boundaries, by equal widths, or by their values.
#include <algorithm>
#include <limits>

#include "rules/promotion.hpp"
#include "rules/reduction.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

/// A binary search for all values at once. `sorted` has one dim, or a row for each row of `values`.
/// A NaN is never below a boundary, and so goes last.
Term insertion_points(const Parts& call, const Term& sorted, const Term& values, bool right) {
  const int64_t length = sorted->sizes().back();
  const Term rows = sorted->rank() == 1 ? values.flatten() : values;
  Term start = full(call, rows->sizes(), 0, DType::Int64);
  Term end = full(call, rows->sizes(), length, DType::Int64);
  for (int64_t left = length; left > 0; left /= 2) {
    const Term middle = (start + end).floor_divide(2);
    const Term boundary = sorted.gather(-1, middle.minimum(length - 1));
    const Term goes_left =
        (right ? rows.lt(boundary) : rows.le(boundary)).logical_or(start.eq(end));
    start = goes_left.select(start, middle + 1);
    end = goes_left.select(middle, end);
  }
  return start.reshape(values->sizes());
}

/// The values may be a number.
void search(Parts& call, const Term& sorted, int values_index, bool right, bool out_int32) {
  Promotion promotion;
  promotion.add(detail::borrow(sorted.tensor()));
  promotion.add(call.arg(values_index));
  const DType dtype = promotion.result();
  call.require_supported(dtype);
  const Term values = call.is_tensor(values_index) ? Term(call, values_index)
                                                   : full(call, {}, call.scalar(values_index),
                                                          call.scalar(values_index).dtype());
  const int64_t rank = sorted->rank();
  require(rank == 1 || (rank > 1 && values->rank() == rank &&
                        values->sizes().first(rank - 1) == sorted->sizes().first(rank - 1)),
          "the boundaries must have one dim, or the values' shape but for the last dim; the shapes "
          "are ",
          sorted->sizes(), " and ", values->sizes());
  require(!out_int32 || sorted->sizes().back() < std::numeric_limits<std::int32_t>::max(),
          "int32 cannot count ", sorted->sizes().back(), " boundaries");

  call.result(insertion_points(call, sorted.to(dtype), values.to(dtype), right)
                  .laid_out(out_int32 ? DType::Int32 : DType::Int64));
}

void searchsorted(Parts& call) {
  const schema::searchsorted_Tensor args{call};
  const std::string_view side = args.side.value_or(args.right ? "right" : "left");
  require(side == "right" || side == "left", "side must be 'left' or 'right', not '", side, "'");
  require(side == "right" || !args.right, "side is 'left', but right is true");
  Tensor sorted = call.handle(args.kSortedSequence);
  if (args.sorter) {
    require(args.sorter.dtype() == DType::Int64 && args.sorter.sizes() == sorted.sizes(),
            "sorter must be int64 and have sorted_sequence's shape ", sorted.sizes());
    sorted = call.call<"aten::gather">(sorted, -1, args.sorter);
  }
  search(call, {call, sorted}, args.kSelf, side == "right", args.out_int32);
}

void bucketize(Parts& call) {
  const schema::bucketize_Tensor args{call};
  call.require_rank(args.kBoundaries, 1);
  search(call, Term(call, args.kBoundaries), args.kSelf, args.right, args.out_int32);
}

/// If min equals max, the data's own range is used. An empty range is widened by 1 each way.
std::pair<Term, Term> histogram_range(const Parts& call, const Term& x) {
  const schema::histc args{call};
  const double low = call.real(args.kMin);
  const double high = call.real(args.kMax);
  if (low != high || x->numel() == 0) {
    require(std::isfinite(low) && std::isfinite(high) && low <= high, "[", low, ", ", high,
            "] is not a finite range");
    const double margin = low == high ? 1 : 0;
    return {full(call, {}, low - margin, x->dtype()), full(call, {}, high + margin, x->dtype())};
  }
  require_all(x.abs().lt(std::numeric_limits<double>::infinity()),
              "the range of the data is not finite");
  const Term lowest = x.amin({0});
  const Term highest = x.amax({0});
  const Term margin = lowest.eq(highest).to(x->dtype());
  return {lowest - margin, highest + margin};
}

void histc(Parts& call) {
  const schema::histc args{call};
  require(args.bins > 0, "bins must be positive, but is ", args.bins);
  const Term x = checked_input(call, args.kSelf).flatten();
  const auto [low, high] = histogram_range(call, x);
  const Term place = ((x - low) * full(call, {}, args.bins, x->dtype())) / (high - low);
  const Term is_inside = low.le(x).logical_and(x.le(high));
  // The last bin includes its upper edge.
  const Term wide = place.to(DType::Float64);
  const Term bin = (0 < wide).select(wide.minimum(args.bins - 1), 0).to(DType::Int64);
  const Term counts = full(call, {args.bins}, 0, DType::Int64)
                          .apply<"aten::scatter_add">(0, bin, is_inside.to(DType::Int64));
  call.result(counts.to(x->dtype()));
}

/// The runs of equal slices along dim 0.
struct Runs {
  Term values;
  Term numbers;  ///< of the run that each slice is in
  Tensor lengths;
};

Runs runs_in(const Parts& call, const Term& x) {
  const int64_t count = x->sizes()[0];
  if (count == 0)
    return {
        x.copy(x->dtype()), {call, call.empty({0}, DType::Int64)}, call.empty({0}, DType::Int64)};
  const Term rows = x.reshape({count, x->numel() / count});
  const Term changes =
      narrowed(rows, 0, 0, count - 1).ne(narrowed(rows, 0, 1, count - 1)).apply<"aten::any.dim">(1);
  const Term is_first = cat(full(call, {1}, true, DType::Bool), changes, 0);
  const Term starts = is_first.apply<"aten::nonzero">().flatten();
  const Term ends =
      cat(narrowed(starts, 0, 1, starts->numel() - 1), full(call, {1}, count, DType::Int64), 0);
  return {x.apply<"aten::index_select">(0, starts), is_first.apply<"aten::cumsum">(0) - 1,
          ends - starts};
}

/// A result that is not wanted is empty.
void add_results(Parts& call, const Runs& runs, bool with_numbers, bool with_lengths) {
  call.result(runs.values);
  call.result(with_numbers ? runs.numbers.tensor() : call.empty({0}, DType::Int64));
  call.result(with_lengths ? runs.lengths : call.empty({0}, DType::Int64));
}

void unique(Parts& call) {
  const schema::_unique2 args{call};
  Results sorted = call.call_all<"aten::sort">(checked_input(call, args.kSelf).flatten());
  Runs runs = runs_in(call, {call, sorted[0]});
  if (args.return_inverse) {
    runs.numbers = runs.numbers.apply<"aten::scatter.src">(0, sorted[1], runs.numbers)
                       .reshape(args.self.sizes());
  }
  add_results(call, runs, args.return_inverse, args.return_counts);
}

void unique_consecutive(Parts& call) {
  const schema::unique_consecutive args{call};
  const Term self = checked_input(call, args.kSelf);
  if (!args.dim || (*args.dim == 0 && self->rank() == 1)) {
    Runs runs = runs_in(call, self.flatten());
    runs.numbers = runs.numbers.reshape(self->sizes());
    return add_results(call, runs, args.return_inverse, args.return_counts);
  }
  require(self->rank() > 0, "a 0-dim tensor has no dim ", *args.dim);
  const int64_t dim = wrap_dim(*args.dim, self->rank());
  require(!IntList(reduced_shape(self->sizes(), {dim}, false)).contains(0), "the slices along dim ",
          dim, " of shape ", self->sizes(), " are empty");
  Dims to_front = all_dims(self->rank());
  Dims back = to_front;
  std::rotate(to_front.begin(), to_front.begin() + dim, to_front.begin() + dim + 1);
  std::rotate(back.begin(), back.begin() + 1, back.begin() + dim + 1);
  Runs runs = runs_in(call, self.permute(to_front));
  runs.values = runs.values.permute(back);
  // Along a dim, PyTorch gives all three, wanted or not.
  add_results(call, runs, true, true);
}

}  // namespace

void define_binning(OpTable& ops) {
  for (const char* kind : {"Tensor", "Scalar"}) {
    ops.composite(text("aten::searchsorted.", kind, "(Tensor sorted_sequence, ", kind,
                       " self, *, bool out_int32=False, bool right=False, str? side=None, "
                       "Tensor? sorter=None) -> Tensor"),
                  {"aten::gather"}, searchsorted)
        .dtypes = kNumbers;
    ops.composite(text("aten::bucketize.", kind, "(", kind,
                       " self, Tensor boundaries, *, bool out_int32=False, bool right=False) -> "
                       "Tensor"),
                  {"aten::gather"}, bucketize)
        .dtypes = kNumbers;
  }
  ops.composite("aten::histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor",
                {"aten::scatter_add"}, histc)
      .dtypes = kFloats;
  // A dry run cannot find the shapes of these two, so no plugin may register them whole.
  ops.composite(
         "aten::_unique2(Tensor self, bool sorted=True, bool return_inverse=False, "
         "bool return_counts=False) -> (Tensor, Tensor, Tensor)",
         {"aten::sort"}, unique)
      .parts_only()
      .dtypes = kReals;
  ops.composite(
         "aten::unique_consecutive(Tensor self, bool return_inverse=False, "
         "bool return_counts=False, int? dim=None) -> (Tensor, Tensor, Tensor)",
         {"aten::nonzero"}, unique_consecutive)
      .parts_only()
      .dtypes = kReals;
}

}  // namespace opmux

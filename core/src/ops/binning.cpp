// Putting elements into bins: by sorted boundaries, by equal widths, or by their values.
#include <algorithm>
#include <limits>

#include "rules/promotion.hpp"
#include "rules/reduction.hpp"
#include "rules/tensor_ops.hpp"

namespace opmux {
namespace {

/// A binary search for all values at once. `sorted` has one dim, or a row for each row of `values`.
/// A NaN is never below a boundary, and so goes last.
Tensor insertion_points(const TensorOps& t, const Tensor& sorted, const Tensor& values,
                        bool right) {
  const int64_t length = sorted.sizes().back();
  const Tensor rows = sorted.rank() == 1 ? t.flatten(values) : values;
  Tensor start = t.full(rows.sizes(), 0, DType::Int64);
  Tensor end = t.full(rows.sizes(), length, DType::Int64);
  for (int64_t left = length; left > 0; left /= 2) {
    const Tensor middle = t.floor_divide(t.add(start, end), 2);
    const Tensor boundary = t.gather(sorted, -1, t.minimum(middle, length - 1));
    const Tensor goes_left =
        t.logical_or(right ? t.gt(boundary, rows) : t.ge(boundary, rows), t.eq(start, end));
    start = t.where(goes_left, start, t.add(middle, 1));
    end = t.where(goes_left, middle, end);
  }
  return t.reshape(start, values.sizes());
}

/// The values may be a number.
void search(Parts& call, Tensor sorted, int values_index, bool right, bool out_int32) {
  const TensorOps t{call};
  Promotion promotion;
  promotion.add(detail::borrow(sorted));
  promotion.add(call.arg(values_index));
  const DType dtype = promotion.result();
  call.require_supported(dtype);
  const Tensor values = call.is_tensor(values_index) ? call.handle(values_index)
                                                     : t.full({}, call.scalar(values_index),
                                                              call.scalar(values_index).dtype());
  const int64_t rank = sorted.rank();
  require(rank == 1 || (rank > 1 && values.rank() == rank &&
                        values.sizes().first(rank - 1) == sorted.sizes().first(rank - 1)),
          "the boundaries must have one dim, or the values' shape but for the last dim; the shapes "
          "are ",
          sorted.sizes(), " and ", values.sizes());
  require(!out_int32 || sorted.sizes().back() < std::numeric_limits<std::int32_t>::max(),
          "int32 cannot count ", sorted.sizes().back(), " boundaries");
  sorted = t.cast(sorted, dtype);
  call.result(t.laid_out(insertion_points(t, sorted, t.cast(values, dtype), right),
                         out_int32 ? DType::Int32 : DType::Int64));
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
  search(call, sorted, args.kSelf, side == "right", args.out_int32);
}

void bucketize(Parts& call) {
  const schema::bucketize_Tensor args{call};
  call.require_rank(args.kBoundaries, 1);
  search(call, call.handle(args.kBoundaries), args.kSelf, args.right, args.out_int32);
}

/// If min equals max, the data's own range is used. An empty range is widened by 1 each way.
std::pair<Tensor, Tensor> histogram_range(const Parts& call, const Tensor& x) {
  const schema::histc args{call};
  const TensorOps t{call};
  const double low = call.real(args.kMin);
  const double high = call.real(args.kMax);
  if (low != high || x.numel() == 0) {
    require(std::isfinite(low) && std::isfinite(high) && low <= high, "[", low, ", ", high,
            "] is not a finite range");
    const double margin = low == high ? 1 : 0;
    return {t.full({}, low - margin, x.dtype()), t.full({}, high + margin, x.dtype())};
  }
  t.require_all(t.lt(t.abs(x), std::numeric_limits<double>::infinity()),
                "the range of the data is not finite");
  const Tensor lowest = t.amin(x, 0);
  const Tensor highest = t.amax(x, 0);
  const Tensor margin = t.cast(t.eq(lowest, highest), x.dtype());
  return {t.sub(lowest, margin), t.add(highest, margin)};
}

void histc(Parts& call) {
  const schema::histc args{call};
  const TensorOps t{call};
  require(args.bins > 0, "bins must be positive, but is ", args.bins);
  const Tensor x = t.flatten(t.input(args.kSelf));
  const auto [low, high] = histogram_range(call, x);
  const Tensor place =
      t.div(t.mul(t.sub(x, low), t.full({}, args.bins, x.dtype())), t.sub(high, low));
  const Tensor is_inside = t.logical_and(t.ge(x, low), t.le(x, high));
  // The last bin includes its upper edge.
  const Tensor wide = t.cast(place, DType::Float64);
  const Tensor bin =
      t.cast(t.where(t.gt(wide, 0), t.minimum(wide, args.bins - 1), 0), DType::Int64);
  const Tensor counts = call.call<"aten::scatter_add">(t.full({args.bins}, 0, DType::Int64), 0, bin,
                                                       t.cast(is_inside, DType::Int64));
  call.result(t.cast(counts, x.dtype()));
}

/// The runs of equal slices along dim 0.
struct Runs {
  Tensor values;
  Tensor numbers;  ///< of the run that each slice is in
  Tensor lengths;
};

Runs runs_in(const Parts& call, const Tensor& x) {
  const TensorOps t{call};
  const int64_t count = x.sizes()[0];
  if (count == 0)
    return {t.copy(x, x.dtype()), call.empty({0}, DType::Int64), call.empty({0}, DType::Int64)};
  const Tensor rows = t.reshape(x, {count, x.numel() / count});
  const Tensor changes = call.call<"aten::any.dim">(
      t.ne(narrowed(rows, 0, 0, count - 1), narrowed(rows, 0, 1, count - 1)), 1);
  const Tensor is_first = t.cat({t.full({1}, true, DType::Bool), changes}, 0);
  const Tensor starts = t.flatten(call.call<"aten::nonzero">(is_first));
  const Tensor ends =
      t.cat({narrowed(starts, 0, 1, starts.numel() - 1), t.full({1}, count, DType::Int64)}, 0);
  return {call.call<"aten::index_select">(x, 0, starts),
          t.sub(call.call<"aten::cumsum">(is_first, 0), 1), t.sub(ends, starts)};
}

/// A result that is not wanted is empty.
void give(Parts& call, const Runs& runs, bool with_numbers, bool with_lengths) {
  call.result(runs.values);
  call.result(with_numbers ? runs.numbers : call.empty({0}, DType::Int64));
  call.result(with_lengths ? runs.lengths : call.empty({0}, DType::Int64));
}

void unique(Parts& call) {
  const schema::_unique2 args{call};
  const TensorOps t{call};
  Results sorted = call.call_all<"aten::sort">(t.flatten(t.input(args.kSelf)));
  Runs runs = runs_in(call, sorted[0]);
  if (args.return_inverse) {
    runs.numbers =
        t.reshape(call.call<"aten::scatter.src">(runs.numbers, 0, sorted[1], runs.numbers),
                  args.self.sizes());
  }
  give(call, runs, args.return_inverse, args.return_counts);
}

void unique_consecutive(Parts& call) {
  const schema::unique_consecutive args{call};
  const TensorOps t{call};
  const Tensor self = t.input(args.kSelf);
  if (!args.dim || (*args.dim == 0 && self.rank() == 1)) {
    Runs runs = runs_in(call, t.flatten(self));
    runs.numbers = t.reshape(runs.numbers, self.sizes());
    return give(call, runs, args.return_inverse, args.return_counts);
  }
  require(self.rank() > 0, "a 0-dim tensor has no dim ", *args.dim);
  const int64_t dim = wrap_dim(*args.dim, self.rank());
  require(!IntList(reduced_shape(self.sizes(), {dim}, false)).contains(0), "the slices along dim ",
          dim, " of shape ", self.sizes(), " are empty");
  Dims to_front = all_dims(self.rank());
  Dims back = to_front;
  std::rotate(to_front.begin(), to_front.begin() + dim, to_front.begin() + dim + 1);
  std::rotate(back.begin(), back.begin() + 1, back.begin() + dim + 1);
  Runs runs = runs_in(call, t.permute(self, to_front));
  runs.values = t.permute(runs.values, back);
  // Along a dim, PyTorch gives all three, wanted or not.
  give(call, runs, true, true);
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

// Ops that reduce along dims.
#include <algorithm>
#include <cmath>
#include <opmux/sdk/tensor_view.hpp>

#include "conformance/bounds/moment_errors.hpp"
#include "conformance/cases/orderings.hpp"

namespace opmux::conformance {
namespace {

/// Long enough to be shared among threads, and for a 16-bit running sum to stall.
constexpr int64_t kLong = 50021;

int64_t terms_per_result(const WidenedCall& call) {
  return call.argument("self").tensor().numel() / std::max<int64_t>(call.results[0].numel(), 1);
}

void sum_samples(Samples& s) {
  for (const Ints& dims : std::vector<Ints>{{0}, {1}, {-1}, {0, 2}, {2, 1}, {}}) {
    s.add({s.tensor({3, 5, 37}), dims, dims.size() == 2});
  }
  s.add({s.tensor({}), Ints{0}});
  s.add({s.tensor({4}), kNone});
  s.add({s.tensor({3, 0}), Ints{1}});
  s.add({s.tensor({3, 0}), Ints{0}});
  s.add({s.tensor({3, 1, 4}), Ints{1}});
  // Long enough for threads, and for a 16-bit running sum to stall.
  s.add({s.tensor({100003}, {0, 1}), kNone});
  s.add({s.tensor({3, 30001}, {0, 1}), Ints{1}});
  s.add({s.tensor({2500, 37}, {0, 1}), Ints{0}});
  s.add({s.tensor({35, 2500}, {0, 1}), Ints{0}});
  if (s.dtype() == DType::Float32) {
    s.add({s.whole_numbers({200003}), kNone}).exact_sums();
    s.add({s.whole_numbers({70001, 3}), Ints{0}}).exact_sums();
  }
  if (is_complex(s.dtype())) return;
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Float16}) {
    s.add({s.tensor({5, 37}), Ints{1}}, {{"dtype", dtype}});
  }
  for (const DType dtype : {DType::Bool, DType::Int8}) {
    s.add({s.tensor({5, 37}, {0, 99}), Ints{1}}, {{"dtype", dtype}}).finite_only();
  }
}

/// Whether the call reduces each dim of its input.
std::vector<bool> reduced_dims(const WidenedCall& call, int64_t rank) {
  const Value dim = call.argument("dim");
  Ints dims;
  if (const auto* list = dim.get_if<Ints>()) dims = *list;
  if (const auto* number = dim.get_if<Scalar>()) dims.push_back(number->to<int64_t>());
  std::vector<bool> reduced(static_cast<size_t>(rank), dims.empty());
  for (const int64_t given : dims) {
    if (rank > 0) reduced[static_cast<size_t>((given + rank) % rank)] = true;
  }
  return reduced;
}

/// A tolerance that is a formula of the row of inputs that each result comes from.
Tolerance per_row(double (*formula)(const WidenedCall& call, size_t output,
                                    const ReducedRow& row)) {
  return [formula](const WidenedCall& call, size_t output) {
    const Tensor self = call.argument("self").tensor();
    const std::vector<bool> reduced = reduced_dims(call, self.rank());
    std::vector<ReducedRow> rows(static_cast<size_t>(call.results[0].numel()));
    int64_t position = 0;
    for (const double x : elements_of(self)) {
      int64_t row = 0;
      int64_t stride = 1;
      for (int64_t dim = self.rank(), rest = position++; dim-- > 0; rest /= self.sizes()[dim]) {
        if (reduced[static_cast<size_t>(dim)]) continue;
        row += (rest % self.sizes()[dim]) * stride;
        stride *= self.sizes()[dim];
      }
      rows[static_cast<size_t>(row)].push_back(x);
    }
    std::vector<double> tolerance;
    tolerance.reserve(rows.size());
    for (const ReducedRow& row : rows) tolerance.push_back(formula(call, output, row));
    return tolerance;
  };
}

/// Each factor adds a relative error, and those add up as a sum's do. If some order of the factors
/// overflows or underflows on the way, the result is not compared.
double product_tolerance(const WidenedCall& call, size_t /*output*/, const ReducedRow& row) {
  double large = 1;
  double small = 1;
  for (const double x : row) {
    if (std::isnan(x)) return 0;
    if (x != 0 && !std::isinf(x)) (std::abs(x) > 1 ? large : small) *= std::abs(x);
  }
  const DType computed = compute_dtype(call.dtype);
  if (large > format_of(computed).largest || small < smallest_normal_of(computed)) return kInfinity;
  return std::ranges::count(row, 0) > 0 ? 0 : large * small * sum_growth(std::ssize(row));
}

double variance_tolerance(const WidenedCall& call, size_t output, const ReducedRow& row) {
  const Moments moments = moments_of(row, computing_epsilon(call));
  if (output == 1) return moments.mean_error;
  const auto count = static_cast<double>(row.size());
  const auto correction = call.number("correction", call.number("unbiased", 1)).to<double>();
  // Squares that are subnormal are off by units of the subnormals, not relatively.
  const double error = moments.variance_error + smallest_normal_of(compute_dtype(call.dtype));
  if (correction < count) return error * count / (count - correction);
  // The squares' sum is divided by 0. That gives NaN if it came out as 0, and otherwise infinity.
  // Only the mean of two equal elements is sure to be exact.
  const bool is_surely_zero = row.size() <= 2 && (row.empty() || row.front() == row.back());
  return !is_surely_zero && moments.variance <= error * computing_epsilon(call) ? kInfinity : 0;
}

int64_t length_along_dim(const WidenedCall& call) {
  return sdk::TensorView(call.results[0].raw()).size(call.number("dim", 0).to<int64_t>());
}

/// The axes that an op may be asked to reduce.
enum class Takes : std::uint8_t { AllDims, OneDim, ListOfDims };

/// Adds a call that reduces `dim`, as far as the op lets one say so.
Case& along(Samples& s, Takes takes, const Tensor& self, int64_t dim, Keywords keywords = {}) {
  if (takes == Takes::AllDims) return s.add({self}, std::move(keywords));
  return s.add({self, takes == Takes::OneDim ? Value(dim) : Value(Ints{dim})}, std::move(keywords));
}

/// The shapes that every reduction gets.
void add_shapes(Samples& s, Takes takes, Domain domain) {
  along(s, takes, s.tensor({}, domain), 0);
  along(s, takes, s.tensor({3, 1, 4}, domain), 1);
  along(s, takes, s.tensor({3, 5, 37}, domain), -1);
  along(s, takes, s.tensor({kLong}, domain), 0);
  if (takes == Takes::AllDims) return;
  along(s, takes, s.tensor({0, 3}, domain), 1);
  along(s, takes, s.tensor({3, 5, 37}, domain), 0);
  along(s, takes, s.tensor({1801, 37}, domain), 0);
  if (takes == Takes::OneDim) return;
  for (const Ints& dims : std::vector<Ints>{{0, 2}, {-1, 1}, {}})
    s.add({s.tensor({3, 5, 37}, domain), dims});
}

void add_keepdim(Samples& s, Takes takes) {
  if (takes == Takes::AllDims) return;
  along(s, takes, s.tensor({}), -1, {{"keepdim", true}});
  along(s, takes, s.tensor({3, 5, 37}), 1, {{"keepdim", true}});
}

void add_empty_rows(Samples& s, Takes takes) { along(s, takes, s.tensor({3, 0}), 1); }

void add_bad_dims(Samples& s, Takes takes) {
  if (takes == Takes::AllDims) return;
  along(s, takes, s.tensor({2, 3}), 2);
  along(s, takes, s.tensor({}), -2);
  if (takes == Takes::ListOfDims) s.add({s.tensor({2, 3}), Ints{1, -1}});
}

void whole_sum_samples(Samples& s) {
  add_shapes(s, Takes::AllDims, {0, 1});
  add_empty_rows(s, Takes::AllDims);
  s.add({s.tensor({5, 37})});
  if (!is_complex(s.dtype())) s.add({s.tensor({5, 37})}, {{"dtype", DType::Float64}});
}

void register_mean(OpDatabase& ops, const char* op, Takes takes) {
  ops.add(op, within(2, sum_of_terms(terms_per_result)))
      .dtypes(kFloats)
      .samples([takes](Samples& s) {
        add_shapes(s, takes, {-1, 9});
        add_keepdim(s, takes);
        add_empty_rows(s, takes);
        // The sum overflows float16, and the mean does not.
        along(s, takes, s.tensor({2, 301}, {500, 900}), 1);
        along(s, takes, s.tensor({5, 37}), 1, {{"dtype", DType::Float64}});
        along(s, takes, s.tensor({5, 37}, DType::Int32), 1, {{"dtype", s.dtype()}});
        if (takes == Takes::AllDims) return;
        along(s, takes, Samples::values({3, 2}, {2049, -2048}, DType::Float32), 1,
              {{"dtype", s.dtype()}});
      })
      .errors([takes](Samples& s) {
        add_bad_dims(s, takes);
        along(s, takes, s.tensor({3}, DType::Int64), 0);
        along(s, takes, s.tensor({3}), 0, {{"dtype", DType::Int64}});
      });
}

void register_prod(OpDatabase& ops, const char* op, Takes takes) {
  ops.add(op, within(1, per_row(product_tolerance)))
      .dtypes(kReals)
      .domain({-2, 2, true})
      .samples([takes](Samples& s) {
        // Products of factors that are much nearer to 1 fall just below ties, and so round one way.
        add_shapes(s, takes, {0.99, 1.01});
        add_keepdim(s, takes);
        add_empty_rows(s, takes);
        along(s, takes, s.tensor({2, 19}), 1);
        along(s, takes, s.values({3, 5}, {2, 3, 0, 5, 7, 1, 1}), 1);
        // Odd factors never wrap around to 0.
        if (is_integral(s.dtype())) along(s, takes, s.values({kLong}, {3, 7, 1, 5}), 0);
        for (const DType dtype : {DType::Float64, DType::Int8, DType::Bool})
          along(s, takes, s.tensor({3, 7}, {0, 5}), 1, {{"dtype", dtype}}).finite_only();
      })
      .errors([takes](Samples& s) { add_bad_dims(s, takes); });
}

void register_cumsum(OpDatabase& ops) {
  ops.add("aten::cumsum", within(1, sum_of_terms(length_along_dim)))
      .samples([](Samples& s) {
        add_shapes(s, Takes::OneDim, {0, 1});
        add_empty_rows(s, Takes::OneDim);
        s.add({s.tensor({3, 19, 5}), 1});
        if (s.dtype() == DType::Float32) s.add({s.whole_numbers({200003}), 0}).exact_sums();
        for (const DType dtype : {DType::Float64, DType::Float16})
          s.add({s.tensor({5, 37}), 1}, {{"dtype", dtype}});
        s.add({s.tensor({5, 37}, {0, 99}), 1}, {{"dtype", DType::Int8}}).finite_only();
      })
      .errors([](Samples& s) {
        add_bad_dims(s, Takes::OneDim);
        s.add({s.tensor({3}), 0}, {{"dtype", DType::Bool}});
      });
}

void extreme_samples(Samples& s, Takes takes) {
  add_shapes(s, takes, {-100, 100});
  add_keepdim(s, takes);
  for (const Tensor& self : hard_to_order(s)) {
    along(s, takes, self, 1);
    if (takes != Takes::AllDims) along(s, takes, self, 0);
  }
}

OpTestInfo& register_extreme(OpDatabase& ops, const char* op, Takes takes,
                             const Accuracy& accuracy) {
  return ops.add(op, accuracy)
      .samples([takes](Samples& s) { extreme_samples(s, takes); })
      .errors([takes](Samples& s) {
        add_bad_dims(s, takes);
        add_empty_rows(s, takes);
      });
}

void register_index_of_extreme(OpDatabase& ops, const char* op) {
  ops.add(op, exact())
      .samples([](Samples& s) {
        extreme_samples(s, Takes::OneDim);
        for (const Tensor& self : hard_to_order(s)) s.add({self});
        s.add({s.tensor({})});
        s.add({s.tensor({3, 5, 7}), kNone, true});
      })
      .errors([](Samples& s) {
        add_bad_dims(s, Takes::OneDim);
        add_empty_rows(s, Takes::OneDim);
        add_empty_rows(s, Takes::AllDims);
        s.add({s.mask({3})});
      });
}

/// `usual` is the element that does not decide the result: 0 for any, and 1 for all.
void register_truth(OpDatabase& ops, const char* op, Takes takes, double usual) {
  ops.add(op, exact())
      .dtypes(kReals)
      .samples([takes, usual](Samples& s) {
        add_shapes(s, takes, {usual, usual});
        add_keepdim(s, takes);
        add_empty_rows(s, takes);
        for (const int64_t length : {int64_t{37}, kLong}) {
          Floats row(static_cast<size_t>(length), usual);
          row.back() = 1 - usual;
          along(s, takes, s.values({length}, row), 0);
        }
        // True, though they sum to 0, truncate to 0, or have a low byte of 0.
        along(s, takes, s.values({3, 2}, {64, -64}), 1);
        along(s, takes, s.values({3, 2}, {0.25}), 1);
        along(s, takes, s.values({3, 2}, {256}), 1);
        if (takes != Takes::ListOfDims) return;
        s.add({s.indices({3, 5}, 0, 3, s.dtype()), Ints{}});
        s.add({s.tensor({3, 5}), kNone, true});
      })
      .errors([takes](Samples& s) { add_bad_dims(s, takes); });
}

/// `corrections` are the ways to ask for other than the usual one.
void register_variance(OpDatabase& ops, const char* op, const std::vector<Keywords>& corrections) {
  constexpr Takes kTakes = Takes::ListOfDims;
  ops.add(op, within(2, per_row(variance_tolerance)))
      .dtypes(kFloats)
      .samples([corrections](Samples& s) {
        add_shapes(s, kTakes, {});
        add_keepdim(s, kTakes);
        add_empty_rows(s, kTakes);
        s.add({s.tensor({3, 19}), kNone});
        s.add({s.values({1, 4}, {8190.5, 8191.5, 8192.5, 8193.5}), Ints{1}});
        s.add({s.values({2, 640}, {1.5}), Ints{1}});
        for (const int64_t dim : {0, 1})
          s.add({s.tensor({37, 67}, with_large_mean(s.dtype())), Ints{dim}});
        for (const Keywords& correction : corrections) {
          s.add({s.tensor({5, 19}), Ints{1}}, correction);
          s.add({s.values({2, 2}, {1, 5, 2, 2}), Ints{1}}, correction);
          s.add({s.tensor({3, 0}), Ints{1}}, correction);
        }
      })
      .errors([](Samples& s) {
        add_bad_dims(s, kTakes);
        s.add({s.tensor({3}, DType::Int64), Ints{0}});
      });
}

}  // namespace

void register_reduction(OpDatabase& ops) {
  ops.add("aten::sum.dim_IntList", within(1, sum_of_terms(terms_per_result)))
      .samples(sum_samples)
      .errors([](Samples& s) { add_bad_dims(s, Takes::ListOfDims); });
  ops.add("aten::sum", within(1, sum_of_terms(terms_per_result))).samples(whole_sum_samples);
  register_mean(ops, "aten::mean.dim", Takes::ListOfDims);
  register_mean(ops, "aten::mean", Takes::AllDims);
  register_prod(ops, "aten::prod.dim_int", Takes::OneDim);
  register_prod(ops, "aten::prod", Takes::AllDims);
  register_cumsum(ops);

  // Without an index to go by, either of 0 and -0 is the extreme of the two.
  for (const char* op : {"aten::amax", "aten::amin"})
    register_extreme(ops, op, Takes::ListOfDims, exact().any_zero_sign());
  for (const char* op : {"aten::max", "aten::min"})
    register_extreme(ops, op, Takes::AllDims, exact().any_zero_sign()).dtypes(kReals);
  for (const char* op : {"aten::max.dim", "aten::min.dim"})
    register_extreme(ops, op, Takes::OneDim, exact());
  for (const char* op : {"aten::argmax", "aten::argmin"}) register_index_of_extreme(ops, op);

  register_truth(ops, "aten::any.dims", Takes::ListOfDims, 0);
  register_truth(ops, "aten::any.dim", Takes::OneDim, 0);
  register_truth(ops, "aten::any", Takes::AllDims, 0);
  register_truth(ops, "aten::all", Takes::AllDims, 1);

  std::vector<Keywords> corrections;
  for (const Scalar correction : {Scalar(0), Scalar(0.5), Scalar(-1), Scalar(3)})
    corrections.push_back({{"correction", correction}});
  register_variance(ops, "aten::var_mean.correction", corrections);
  register_variance(ops, "aten::var.correction", corrections);
  register_variance(ops, "aten::var.dim", {Keywords{{"unbiased", false}}});
}

}  // namespace opmux::conformance

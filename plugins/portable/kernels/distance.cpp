// Distances between the rows of matrices.
#include "batch.hpp"

namespace opmux::portable {
namespace {

/// The p-norm of a - b. For p = 0, how many elements differ.
double distance(const double* a, const double* b, int64_t count, double p) {
  const auto sum_of = [&](const auto& term) {
    Sum<double> total;
    for (int64_t k = 0; k < count; ++k) total.add(term(std::abs(a[k] - b[k])));
    return total.value();
  };
  if (p == 0) return sum_of([](double gap) { return gap > 0 ? 1 : gap; });
  if (p == 1) return sum_of([](double gap) { return gap; });
  if (p == 2) return std::sqrt(sum_of([](double gap) { return gap * gap; }));
  if (!std::isinf(p)) return std::pow(sum_of([&](double gap) { return std::pow(gap, p); }), 1 / p);
  double largest = 0;
  for (int64_t k = 0; k < count; ++k) {
    const double gap = std::abs(a[k] - b[k]);
    if (gap > largest || is_nan(gap)) largest = gap;
  }
  return largest;
}

void cdist(const Call& call) {
  const schema::_cdist_forward args{call};
  const TensorView a = args.x1;
  const TensorView b = args.x2;
  const TensorView result = call.output();
  const double p = args.p;
  const IntList batch = batch_of(result);
  const Writer<double> out(result);
  const auto run_rows = [&](int64_t begin, int64_t end) {
    MatrixRows<double> own(call, a);
    MatrixRows<double> others(call, b);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t matrix = row / a.size(-2);
      const int64_t i = row % a.size(-2);
      own.load(matrix_offset(a, batch, matrix) + (i * a.stride(-2)), 1);
      others.load(matrix_offset(b, batch, matrix), b.size(-2));
      const int64_t place = matrix_offset(result, batch, matrix) + (i * result.stride(-2));
      for (int64_t j = 0; j < b.size(-2); ++j) {
        out.set(place + (j * result.stride(-1)), distance(own[0], others[j], a.size(-1), p));
      }
    }
  };
  call.parallel_for(result.numel() / b.size(-2), grain_for(4 * b.size(-2) * b.size(-1)), run_rows);
}

/// The pairs of rows i < j, in row-major order.
void pdist(const Call& call) {
  const schema::_pdist_forward args{call};
  const TensorView result = call.output();
  const int64_t count = args.self.size(0);
  const int64_t length = args.self.size(1);
  const double p = args.p;
  const auto* rows = contiguous_copy_as<double>(call, args.self);
  const Writer<double> out(result);
  call.parallel_for(result.numel(), grain_for(4 * length), [&](int64_t begin, int64_t end) {
    int64_t i = 0;
    int64_t j = begin + 1;
    for (int64_t pair = begin; pair < end; ++pair, ++j) {
      // What lies past the end of row i continues in the next, which starts at j = i + 2.
      for (; j >= count; ++i) j += i + 2 - count;
      out.set(pair * result.stride(0),
              distance(rows + (i * length), rows + (j * length), length, p));
    }
  });
}

}  // namespace

void register_distance(Registry& registry) {
  registry.add("aten::_cdist_forward", kFloats, kTakesStrides, cdist);
  registry.add("aten::_pdist_forward", kFloats - kHalves, kTakesStrides, pdist);
}

}  // namespace opmux::portable

// A plugin full of planted faults, each of a sort that real kernels have had, and each in an op and
// dtype of its own. The option `only` plants just the one of that name.
#pragma once

#include <algorithm>
#include <cmath>
#include <opmux/sdk.hpp>
#include <optional>
#include <string>

namespace opmux::faulty {

using namespace sdk;
using std::int64_t;
using enum DType;

class Planter {
 public:
  explicit Planter(Registry& registry) : registry_(registry), only_(registry.option("only")) {}

  /// The tests read each call's first three arguments out of the source.
  template <class Kernel>
  void plant(const char* name, const char* op, DType dtype, Kernel kernel,
             std::uint32_t takes = 0) {
    if (only_.value_or(name) == name) registry_.add(op, dtype, takes, kernel);
  }

 private:
  Registry& registry_;
  std::optional<std::string> only_;
};

inline int64_t count_of(const Call& call) { return call.output().numel(); }

/// The first `count` elements of a contiguous unary op.
template <class T, class Functor>
void map_first(const Call& call, int64_t count, Functor functor) {
  std::transform(call.tensor(0).data<T>(), call.tensor(0).data<T>() + count,
                 call.output().data<T>(), functor);
}

template <class T, class Functor>
auto unary(Functor functor) {
  return [=](const Call& call) { map_first<T>(call, count_of(call), functor); };
}

template <class T, class Result = T, class Functor>
auto binary(Functor functor) {
  return [=](const Call& call) {
    const T* a = call.tensor(0).data<T>();
    std::transform(a, a + count_of(call), call.tensor(1).data<T>(), call.output().data<Result>(),
                   functor);
  };
}

/// Calls `body(first, length, step, number)` for each row of a contiguous tensor along `dim`.
template <class Body>
void for_each_row(TensorView tensor, int64_t dim, Body body) {
  const int64_t length = tensor.size(dim);
  const int64_t step = tensor.rank() == 0 ? 1 : product(tensor.sizes().drop(dim + 1));
  for (int64_t row = 0; length > 0 && row < tensor.numel() / length; ++row)
    body(((row / step) * length * step) + (row % step), length, step, row);
}

/// Calls `body(number of the result, element)` for each element that a reduction over dims takes.
template <class T, class Body>
void for_each_term(const Call& call, Body body) {
  const TensorView self = call.tensor(0);
  const StridedWalk<1> along = walk_along(self, call.ints(1));
  int64_t number = 0;
  walk_across<1>({self}, call.ints(1)).for_each([&](const auto& row) {
    along.for_each([&](const auto& term) { body(number, self.data<T>()[row[0] + term[0]]); });
    ++number;
  });
}

/// out = a b, summing the first `depth` terms in `Sum`.
template <class T, class Sum>
void multiply(const T* a, const T* b, T* out, int64_t m, int64_t k, int64_t n, int64_t depth) {
  for (int64_t i = 0; i < m * n; ++i) {
    Sum sum{};
    for (int64_t p = 0; p < depth; ++p)
      sum = cast<Sum>(cast<double>(sum) +
                      (cast<double>(a[((i / n) * k) + p]) * cast<double>(b[(p * n) + (i % n)])));
    out[i] = cast<T>(sum);
  }
}

void plant_values(Planter& bed);
void plant_memory(Planter& bed);

}  // namespace opmux::faulty

#include "conformance/cases/value_patterns.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <opmux/sdk/dims.hpp>

#include "conformance/bounds/moment_errors.hpp"

namespace opmux::conformance {
namespace {

/// A row, which comes to a pattern full of noise between -2 and 2.
///
/// The bounds of sums count on rounding errors that are independent, which those of equal terms are
/// not. So a pattern for sums keeps the noise, or has only numbers that add up without rounding.
struct Row {
  Samples& s;
  RowUse use;
  Floats x;

  int64_t size() const { return std::ssize(x); }
  double& operator[](int64_t i) { return x[static_cast<size_t>(i)]; }
  double& anywhere() { return (*this)[s.integer(0, size())]; }
  /// From and to these hundredths of the row.
  void fill(int64_t from, int64_t to, double value) {
    std::fill(x.begin() + (size() * from / 100), x.begin() + (size() * to / 100), value);
  }
  template <class Function>
  void add(Function of_position) {
    for (int64_t i = 0; i < size(); ++i)
      (*this)[i] += of_position(static_cast<double>(i) / static_cast<double>(size()));
  }
};

/// Steep enough to overflow exp, and for few terms of a softmax to lie just below the last digit of
/// its sum, where they would all be rounded away.
constexpr double kTrend = 200;

void rising(Row& row) {
  row.add([](double along) { return kTrend * (along - 0.5); });
}

void falling(Row& row) {
  row.add([](double along) { return kTrend * (0.5 - along); });
}

void clusters(Row& row) {
  constexpr std::array kCentres{0.0, 64.0, -64.0};
  row.add([&](double along) { return kCentres.at(static_cast<size_t>(3 * along)); });
}

void large_mean(Row& row) {
  row.add([mean = with_large_mean(row.s.dtype()).low + 2](double) { return mean; });
}

void far_below_zero(Row& row) {
  large_mean(row);
  for (double& x : row.x) x = -x;
}

void constant(Row& row) { row.fill(0, 100, 3.25); }

/// The others come in pairs that cancel, so that the zeros are the mean. Among scores they are the
/// maximum instead. Either way, the equal terms that they give add up exactly.
void mostly_zeros(Row& row) {
  row.fill(0, 100, 0);
  for (int64_t i = 0; i + 1 < row.size(); i += 2) {
    if (row.s.integer(0, 24) != 0) continue;
    row[i] = -static_cast<double>(row.s.integer(8, 72)) / 8;
    row[i + 1] = row.use == RowUse::Scores ? 0 : -row[i];
  }
}

void highest_first(Row& row) {
  row.x.back() = -kTrend;
  row.x.front() = kTrend;
}

void highest_last(Row& row) {
  row.x.front() = -kTrend;
  row.x.back() = kTrend;
}

void masked_start(Row& row) { row.fill(0, 63, -kInfinity); }
void masked_middle(Row& row) { row.fill(12, 88, -kInfinity); }
void masked_end(Row& row) { row.fill(37, 100, -kInfinity); }

void masked_but_the_last(Row& row) {
  std::fill(row.x.begin(), row.x.end() - std::min<int64_t>(row.size(), 2), -kInfinity);
}

void masked_by_a_finite_number(Row& row) { row.fill(0, 63, -10000); }

void distant_ties(Row& row) {
  for (int i = 0; i < 5; ++i) {
    row.anywhere() = 50;
    row.anywhere() = -50;
  }
}

void distant_nans(Row& row) {
  if (!is_float(row.s.dtype())) return;
  for (const double special : {kInfinity, kNaN, -kNaN}) row.anywhere() = special;
}

void few_values(Row& row) {
  for (double& x : row.x) x = std::round(x / 2);
}

void sorted_runs(Row& row) {
  row.fill(0, 100, 0);
  row.add([](double along) { return std::fmod(along * 700, 100); });
}

void adjacent_floats(Row& row) {
  const double epsilon = epsilon_of(row.s.dtype());
  for (double& x : row.x) x = 1 + (epsilon * static_cast<double>(row.s.integer(0, 100)));
}

void one_zero(Row& row) {
  row.add([](double) { return 4; });
  row.anywhere() = 0;
}

void one_nonzero(Row& row) {
  row.fill(0, 100, 0);
  row.anywhere() = 2;
}

using Pattern = void (*)(Row&);

std::vector<Pattern> patterns_for(RowUse use) {
  std::vector<Pattern> all{rising,   falling,      clusters,      large_mean,
                           constant, mostly_zeros, highest_first, highest_last};
  if (use == RowUse::Sums || use == RowUse::Moments) return all;
  all.insert(all.end(), {far_below_zero, masked_start, masked_middle, masked_end});
  if (use == RowUse::Scores) {
    all.insert(all.end(), {masked_but_the_last, masked_by_a_finite_number});
  } else {
    all.insert(all.end(), {distant_ties, distant_nans, few_values, sorted_runs, adjacent_floats,
                           one_zero, one_nonzero});
  }
  return all;
}

std::uint64_t random_bits(Samples& s, int64_t count) {
  const auto half = [&] { return static_cast<std::uint64_t>(s.integer(0, int64_t{1} << 32)); };
  const std::uint64_t high = half();
  return ((high << 32U) | half()) >> static_cast<unsigned>(64 - count);
}

/// A tensor whose rows along `dims` are the rows of `elements`, one after the other.
template <class T>
Tensor from_rows(const std::vector<T>& elements, IntList sizes, IntList dims, DType dtype) {
  Ints strides(static_cast<size_t>(sizes.size()));
  int64_t stride = 1;
  for (const bool is_along : {true, false}) {
    for (int64_t dim = sizes.size(); dim-- > 0;) {
      if (dims.contains(dim) != is_along) continue;
      strides[static_cast<size_t>(dim)] = stride;
      stride *= sizes[dim];
    }
  }
  return Tensor::borrow(elements.data(), sizes, kDTypeOf<T>, strides).copy_as(dtype);
}

/// A cast of a float outside an integer's range would be unspecified.
void fit_integers(Floats& elements, DType dtype) {
  const double limit = std::ldexp(1.0, static_cast<int>(value_bits(dtype)));
  const double lowest = dtype == DType::Bool || dtype == DType::UInt8 ? 0 : -limit;
  for (double& x : elements) x = std::clamp(std::round(x), lowest, limit - 1);
}

Ints index_row(Samples& s, int64_t length, int64_t size, IndexOrder order, bool distinct) {
  Ints row(static_cast<size_t>(distinct ? size : length));
  const auto at = [&](int64_t i) -> int64_t& { return row[static_cast<size_t>(i)]; };
  if (order == IndexOrder::NearlyConsecutive) {
    // By its ends, it looks like a slice.
    const int64_t start = s.integer(0, std::max<int64_t>(size - length, 0) + 1);
    for (int64_t i = 0; i < length; ++i) at(i) = (start + i) % size;
    if (length > 3) std::swap(at(length / 2), at((length / 2) - 1));
  } else if (distinct) {
    std::iota(row.begin(), row.end(), 0);
    for (int64_t i = 0; i < length; ++i) std::swap(at(i), at(s.integer(i, size)));
  } else {
    for (int64_t i = 0; i < length; ++i) {
      const bool repeats =
          order == IndexOrder::Equal || (order == IndexOrder::Runs && s.integer(0, 20) != 0);
      at(i) = i > 0 && repeats ? at(i - 1) : s.integer(0, size);
    }
  }
  row.resize(static_cast<size_t>(length));
  if (order == IndexOrder::Rising) std::ranges::sort(row);
  if (order == IndexOrder::Falling) std::ranges::sort(row, std::greater<>());
  return row;
}

}  // namespace

int64_t pattern_count(RowUse use) { return std::ssize(patterns_for(use)); }

Tensor structured_rows(Samples& s, IntList sizes, IntList dims, RowUse use, int64_t first,
                       double scale) {
  const std::vector<Pattern> patterns = patterns_for(use);
  Row row{s, use, Floats(1)};
  for (const int64_t dim : dims) row.x.resize(static_cast<size_t>(row.size() * sizes[dim]));
  Floats elements;
  for (auto turn = static_cast<size_t>(first); std::ssize(elements) < sdk::product(sizes); ++turn) {
    for (double& x : row.x) x = (4 * s.uniform()) - 2;
    patterns[turn % patterns.size()](row);
    for (const double x : row.x) elements.push_back(x * scale);
  }
  if (is_integral(s.dtype())) fit_integers(elements, s.dtype());
  return from_rows(elements, sizes, dims, s.dtype());
}

int64_t value_bits(DType integer) {
  if (integer == DType::Bool) return 1;
  return (8 * item_size(integer)) - (integer == DType::UInt8 ? 0 : 1);
}

Ints critical_bits(DType integer) {
  Ints bits{7, 8, 11, 13, 15, 16, 20, 24, 28, 31, 32, 40, 53, 58, 63};
  std::erase_if(bits, [&](int64_t count) { return count > value_bits(integer); });
  return bits;
}

Tensor large_integers(Samples& s, IntList sizes, Magnitude magnitude, DType dtype, bool nonzero) {
  const int64_t width = 8 * item_size(dtype);
  const std::uint64_t held = ~std::uint64_t{0} >> static_cast<unsigned>(64 - width);
  Ints elements(static_cast<size_t>(sdk::product(sizes)));
  for (int64_t& element : elements) {
    const int64_t bits = magnitude.is_mixed ? s.integer(1, magnitude.bits + 1) : magnitude.bits;
    const int64_t kind = s.integer(0, 5);
    std::uint64_t value = 0;
    if (kind < 3 && bits > 2) {
      const int64_t offset = magnitude.stays_below ? s.integer(-7, 0) : s.integer(-3, 4);
      value =
          (std::uint64_t{1} << static_cast<unsigned>(bits)) + static_cast<std::uint64_t>(offset);
    } else {
      value = random_bits(s, kind == 3 ? bits : s.integer(1, bits + 1));
    }
    // Fewer are negative, so that sums grow.
    if (magnitude.has_negatives && s.integer(0, 3) == 0) value = 0 - value;
    element = nonzero && (value & held) == 0 ? 1 : static_cast<int64_t>(value);
  }
  return from_rows(elements, sizes, {}, dtype);
}

int64_t large_odd_integer(Samples& s, Magnitude magnitude, DType dtype) {
  const int64_t bits = magnitude.is_mixed ? s.integer(2, magnitude.bits + 1) : magnitude.bits;
  const auto below = static_cast<int64_t>(~std::uint64_t{0} >> static_cast<unsigned>(64 - bits));
  const int64_t value = magnitude.stays_below || bits == value_bits(dtype) ? below - 2 : below + 2;
  return magnitude.has_negatives && s.integer(0, 2) == 0 ? -value : value;
}

Tensor floats_of_every_size(Samples& s, IntList sizes, int64_t most_bits, bool has_negatives) {
  const int64_t most = std::min<int64_t>(most_bits, exponent_of(format_of(s.dtype()).largest) - 1);
  Floats elements(static_cast<size_t>(sdk::product(sizes)));
  for (double& element : elements) {
    // Half are near 1, where most functions change from one formula to another.
    const int64_t reach = s.integer(0, 2) == 0 ? most : std::min<int64_t>(most, 7);
    const auto exponent = static_cast<int>(s.integer(-reach, reach + 1));
    element = std::ldexp(1 + s.uniform(), exponent);
    if (has_negatives && s.integer(0, 2) == 0) element = -element;
  }
  return from_rows(elements, sizes, {}, s.dtype());
}

Tensor bit_patterns(DType dtype, int64_t first, int64_t count) {
  Tensor values = Tensor::empty({count}, dtype);
  const auto count_from = [&]<class Bits>(Bits start) {
    auto* bits = static_cast<Bits*>(values.data());
    std::iota(bits, bits + count, start);
  };
  if (item_size(dtype) == 1) count_from(static_cast<std::uint8_t>(first));
  if (item_size(dtype) == 2) count_from(static_cast<std::uint16_t>(first));
  if (item_size(dtype) == 4) count_from(static_cast<std::uint32_t>(first));
  return values;
}

int64_t any_size_up_to(Samples& s, int64_t most) {
  // Of two draws the larger counts, since there are so few small sizes.
  const auto digits = static_cast<int64_t>(std::bit_width(static_cast<std::uint64_t>(most)));
  const int64_t first = s.integer(0, digits);
  const int64_t exponent = std::max(first, s.integer(0, digits));
  int64_t size = s.integer(int64_t{1} << exponent, std::min(int64_t{2} << exponent, most + 1));
  if (s.integer(0, 3) == 0) return size;
  const int64_t unit = int64_t{1} << (exponent - s.integer(0, std::min<int64_t>(exponent, 4) + 1));
  size -= size % unit;
  return std::clamp<int64_t>(size + (s.integer(0, 3) == 0 ? s.integer(-1, 2) : 0), 1, most);
}

Tensor ordered_indices(Samples& s, IntList sizes, int64_t dim, int64_t size, IndexOrder order,
                       bool distinct) {
  Ints elements;
  while (std::ssize(elements) < sdk::product(sizes)) {
    const Ints row = index_row(s, sizes.empty() ? 1 : sizes[dim], size, order, distinct);
    elements.insert(elements.end(), row.begin(), row.end());
  }
  return from_rows(elements, sizes, {dim}, DType::Int64);
}

}  // namespace opmux::conformance

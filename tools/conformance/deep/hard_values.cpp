#include "conformance/deep/hard_values.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <opmux/sdk/dims.hpp>

#include "conformance/bounds/precision.hpp"
#include "conformance/cases/value_patterns.hpp"

namespace opmux::conformance {
namespace {

template <class T>
Tensor vector_of(const std::vector<T>& elements, DType dtype) {
  return Tensor::borrow(elements.data(), {std::ssize(elements)}, kDTypeOf<T>).copy_as(dtype);
}

Floats with_both_signs(Floats values) {
  for (size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  return values;
}

/// Each power of two and its neighbours, as far as `reach`. A cast wraps those that are too large.
void add_powers_of_two(Ints& values, IntList exponents, int64_t reach) {
  for (const int64_t exponent : exponents) {
    for (int64_t offset = -reach; offset <= reach; ++offset) {
      const std::uint64_t value = (std::uint64_t{1} << static_cast<unsigned>(exponent)) +
                                  static_cast<std::uint64_t>(offset);
      values.insert(values.end(), {static_cast<int64_t>(value), static_cast<int64_t>(0 - value)});
    }
  }
}

Tensor notable_integers(DType dtype) {
  Ints values{7, -7, 10, -10, 100, -100};
  Ints exponents{0, 2, 4, 5, 6, 7, 8, 15, 16, 24, 31, 32, 53, 63};
  std::erase_if(exponents, [&](int64_t exponent) { return exponent > value_bits(dtype); });
  add_powers_of_two(values, exponents, 1);
  return vector_of(values, dtype);
}

Tensor hard_integers(Samples& s, DType dtype) {
  Ints values(4097);
  std::iota(values.begin(), values.end(), -2048);
  Ints exponents(static_cast<size_t>(value_bits(dtype) + 1));
  std::iota(exponents.begin(), exponents.end(), 0);
  add_powers_of_two(values, exponents, 3);
  // Just beside a tie of a narrower float, a cast that rounds twice goes the wrong way.
  for (int64_t high = 25; high < value_bits(dtype); ++high) {
    for (const int64_t digits : {8, 11, 24}) {
      const int64_t tie = (int64_t{1} << high) + (int64_t{1} << (high - digits));
      values.insert(values.end(), {tie - 1, tie, tie + 1, -tie - 1});
    }
  }
  const Tensor mixed = large_integers(s, {8000}, {value_bits(dtype), true}, DType::Int64);
  values.insert(values.end(), mixed.data<int64_t>(), mixed.data<int64_t>() + mixed.numel());
  return vector_of(values, dtype);
}

/// The parts stay where their products neither overflow nor vanish.
Tensor complex_values(DType dtype) {
  const Floats parts = with_both_signs({0, 0x1p-30, 1, 2.7, 0x1.8p30});
  std::vector<std::complex<double>> values;
  for (const double real : parts) {
    for (const double imaginary : parts) values.emplace_back(real, imaginary);
  }
  return vector_of(values, dtype);
}

class HardFloats {
 public:
  HardFloats(Samples& s, DType dtype) : s_(s), dtype_(dtype), format_(format_of(dtype)) {}

  Tensor tensor() {
    add_exponents();
    add_thresholds();
    for (const double limit : {1.0, 4.0, 16.0, 128.0, 1024.0}) add_steps(0, limit, 2000);
    values_ = with_both_signs(values_);
    // These become NaNs.
    constexpr int kNaNs = 8;
    values_.resize(values_.size() + kNaNs);
    Tensor all = vector_of(values_, dtype_);
    dtype_ == DType::Float32 ? end_with_nans<std::uint32_t>(all)
                             : end_with_nans<std::uint64_t>(all);
    return all;
  }

 private:
  void add_beside(double value) {
    for (const int step : {-2, -1, 0, 1, 2})
      values_.push_back(value + (step * ulp_of(dtype_, value)));
  }

  /// One value at random in each of `count` equal parts of the range.
  void add_steps(double low, double high, int count) {
    for (int i = 0; i < count; ++i)
      values_.push_back(low + ((high - low) * (i + s_.uniform()) / count));
  }

  void add_exponents() {
    const int lowest = min_exponent_of(format_) - format_.fraction_bits;
    for (int exponent = lowest; exponent <= exponent_of(format_.largest); ++exponent) {
      const double power = std::ldexp(1.0, exponent);
      const bool is_far = std::abs(exponent) > 150;
      for (int i = 0; i < (is_far ? 2 : 12); ++i) values_.push_back(power * (1 + s_.uniform()));
      values_.push_back(power);
      if (is_far) continue;
      add_beside(power);
      // The ties of the narrower floats.
      for (const double tie : {0x1p-8, 0x3p-8, 0x1p-11, 0x3p-11, 0x1p-24, 1 - 0x1p-8, 1 - 0x1p-11})
        add_beside(power * (1 + tie));
      if (std::abs(exponent) > format_.fraction_bits + 2) continue;
      for (const double offset : {-1.0, -0.5, 0.5, 1.0, 1.5}) values_.push_back(power + offset);
      values_.insert(values_.end(), {1 + (power * s_.uniform()), 1 - (power * s_.uniform())});
    }
    add_beside(format_.largest);
    values_.push_back(kInfinity);
  }

  void add_thresholds() {
    for (int half = 0; half < 600; ++half) add_beside(half / 2.0);
    for (int k = 1; k < 200; ++k) {
      add_beside(k * std::numbers::pi / 4);
      add_beside(k * std::numbers::ln2 / 2);
      values_.push_back(std::floor(std::exp2(k / 5.0)) * std::numbers::pi / 2);
    }
    for (int exponent = -38; exponent <= 38; ++exponent) add_beside(std::pow(10.0, exponent));
    // Where an exponential or a square leaves the range of some dtype.
    for (const DType range : {DType::Float16, DType::Float32, DType::Float64}) {
      for (const double edge :
           {format_of(range).largest, smallest_normal_of(range), smallest_subnormal_of(range)}) {
        const double logarithm = std::abs(std::log(edge));
        for (const double x : {logarithm, logarithm / 2}) add_steps(x - 1, x + 1, 200);
        add_steps(std::sqrt(edge) / 2, std::sqrt(edge) * 2, 50);
      }
    }
  }

  /// Rounding their bits as a number's, or cutting them off, gives an infinity or a zero.
  template <class Bits>
  void end_with_nans(const Tensor& all) const {
    const Bits sign = Bits{1} << ((8 * sizeof(Bits)) - 1);
    const Bits unit = Bits{1} << static_cast<unsigned>(format_.fraction_bits);
    Bits* next = static_cast<Bits*>(all.data()) + all.numel();
    for (const Bits payload : std::array<Bits, 4>{1, unit / 4, unit / 2, unit - 1}) {
      *--next = sign - unit + payload;
      *--next = sign | (sign - unit + payload);
    }
  }

  Samples& s_;
  DType dtype_;
  const FloatFormat& format_;
  Floats values_;
};

}  // namespace

Tensor notable_values(DType dtype) {
  if (dtype == DType::Bool) return vector_of(Ints{0, 1}, dtype);
  if (is_integral(dtype)) return notable_integers(dtype);
  if (is_complex(dtype)) return complex_values(dtype);
  const double largest = format_of(dtype).largest;
  const double smallest = smallest_normal_of(dtype);
  const double epsilon = epsilon_of(dtype);
  Floats values{0, 0.1, 0.25, 1.0 / 3, 0.5, 1, 1.5, 2, 2.5, 3, 4, 7, 10, 31, 88, 127, 1000, 1e-3};
  values.insert(values.end(), {1 - (epsilon / 2), 1 + epsilon, epsilon / 4, (1 / epsilon) + 1,
                               2 / epsilon, smallest * epsilon, smallest / 3, smallest,
                               std::sqrt(smallest) / 3, std::sqrt(largest) * 3, largest * 0.6,
                               largest, 0x1p31, 0x1p32, 0x1p63, kInfinity, kNaN});
  return vector_of(with_both_signs(values), dtype);
}

Tensor hard_values(Samples& s, DType dtype) {
  if (dtype == DType::Bool || is_complex(dtype)) return notable_values(dtype);
  if (item_size(dtype) <= 2) return bit_patterns(dtype, 0, int64_t{1} << (8 * item_size(dtype)));
  return is_integral(dtype) ? hard_integers(s, dtype) : HardFloats(s, dtype).tensor();
}

Tensor taken_from(const Tensor& values, IntList positions, IntList sizes) {
  Tensor taken = Tensor::empty(sizes, values.dtype());
  const int64_t item = item_size(values.dtype());
  const auto* from = static_cast<const std::byte*>(values.data());
  auto* to = static_cast<std::byte*>(taken.data());
  for (const int64_t position : positions) to = std::copy_n(from + (position * item), item, to);
  return taken;
}

Tensor drawn_from(Samples& s, const Tensor& values, IntList sizes) {
  Ints positions(static_cast<size_t>(sdk::product(sizes)));
  for (int64_t& position : positions) position = s.integer(0, values.numel());
  return taken_from(values, positions, sizes);
}

}  // namespace opmux::conformance

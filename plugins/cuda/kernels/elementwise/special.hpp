// The special functions that CUDA's math library or the host's lacks. Models seldom use them, so
// each is compiled once, in double, and is not vectorized.
#pragma once

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <opmux/sdk/schema.hpp>

#include "loops/compensated_sum.hpp"
#include "loops/functor.hpp"

namespace opmux::cuda::loops {
namespace special {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kPi = std::numbers::pi;
inline constexpr double kSqrtTwoPi = std::numbers::sqrt2 / std::numbers::inv_sqrtpi;

/// Up to 20, it is the mean of cosh(x cos t) over a quarter turn. The integrand is periodic, so 12
/// points of the midpoint rule are enough. Beyond 20, 30 terms of the asymptotic series are.
OPMUX_DEVICE_NOINLINE double bessel_i0(double x) {
  constexpr int kPoints = 12;
  x = std::fabs(x);
  double sum = 0;
  if (x <= 20) {
#pragma unroll 1
    for (int point = kPoints; point-- > 0;)
      sum += std::cosh(x * std::cos((point + 0.5) * (kPi / 2 / kPoints)));
    return sum / kPoints;
  }
#pragma unroll 1
  for (int k = 30; k > 0; --k) sum = (1 + sum) * (k - 0.5) * (k - 0.5) / (2 * k) / x;
  // exp(x) overflows before the result does. An infinite x gives NaN, as in PyTorch.
  const double root = std::exp(x / 2);
  return root / (kSqrtTwoPi * std::sqrt(x)) * (1 + sum) * root;
}

/// The sum of t^-s over t = start + 1/2, start + 3/2, ... is the midpoint rule for the integral
/// from `start` on. This gives the sum less the integral, in units of start^(1 - s). It needs a
/// `start` of at least 11 + 3s.
OPMUX_DEVICE double midpoint_error(double s, double start) {
  // The Taylor coefficients of (t / 2) / sinh(t / 2), from that of t^2 on.
  constexpr std::array kCoefficients{-1.0 / 24,
                                     7.0 / 5760,
                                     -31.0 / 967680,
                                     127.0 / 154828800,
                                     -73.0 / 3503554560,
                                     1414477.0 / 2678117105664000,
                                     -8191.0 / 612141052723200};
  const double inverse_square = 1 / (start * start);
  double factor = s * inverse_square;
  double error = 0;
#pragma unroll
  for (const double coefficient : kCoefficients) {
    error += coefficient * factor;
    factor *= (s + 1) * (s + 2) * inverse_square;
    s += 2;
  }
  return error;
}

/// The sum of (x + k)^-s over k = 0, 1, ..., for x > 0. For s = 1 the sum diverges, and this gives
/// its finite part, which is -digamma(x).
OPMUX_DEVICE_NOINLINE double sum_of_powers(double s, double x) {
  // The limit bounds the loop. It applies only where the powers that are left underflow.
  const double far = std::fmin(12 + (3 * s), 600.0);
  const int near_terms = x < far ? static_cast<int>(far - x) + 1 : 0;
  const double start = x + (near_terms - 0.5);
  const double error = midpoint_error(s, start);
  CompensatedSum sum;
  sum.add(s == 1 ? error - std::log(start) : std::pow(start, 1 - s) * ((1 / (s - 1)) + error));
#pragma unroll 1
  for (int k = 0; k < near_terms; ++k) sum.add(s == 1 ? 1 / (x + k) : std::pow(x + k, -s));
  return sum.value();
}

OPMUX_DEVICE double digamma(double x) {
  if (!(x <= 0)) return -sum_of_powers(1, x);
  if (x == 0) return -1 / x;
  const double from_pole = x - std::nearbyint(x);
  if (from_pole == 0) return kNaN;
  return -sum_of_powers(1, 1 - x) - (kPi / std::tan(kPi * from_pole));
}

/// The nth derivative of digamma, divided by n!, for n > 0.
OPMUX_DEVICE double scaled_polygamma(int64_t n, double x) {
  const double s = static_cast<double>(n) + 1;
  const double sign = n % 2 == 1 ? 1 : -1;
  if (x == kInfinity && n > 1) return kNaN;  // as in PyTorch
  if (!(x <= 0)) return sign * sum_of_powers(s, x);
  if (x == std::nearbyint(x)) return sign * kInfinity;
  // The nearest pole's term, the terms on its right, and those on its left as far as x.
  const double from_pole = x - std::nearbyint(x);
  const double left = sum_of_powers(s, 1 - from_pole) - sum_of_powers(s, 1 - x);
  return (sign * (std::pow(from_pole, -s) + sum_of_powers(s, 1 + from_pole))) + left;
}

/// scale * (e^u - 1 - u), without the cancellation near u = 0.
OPMUX_DEVICE double exp_remainder(double scale, double u) {
  if (std::fabs(u) > 1) return scale * (std::expm1(u) - u);
  double series = 1;
#pragma unroll
  for (int k = 19; k > 2; --k) series = 1 + (series * u * (1.0 / k));
  return scale * u * u * (series / 2);
}

/// The incomplete gamma function changes its methods at this value of a.
inline constexpr double kLargeShape = 30;

/// x^a e^-x / a!. For a large a the three factors overflow, so Stirling's series cancels them.
OPMUX_DEVICE double poisson_term(double a, double x) {
  if (a < kLargeShape) {
    // The rounding of a + 1 would cost a large a several ulps.
    const double factorial = (a < 1 ? 1 : a) * std::tgamma(a < 1 ? a + 1 : a);
    const double decay = std::exp(-x / 2);
    return decay == 0 ? 0 : std::pow(x, a) / factorial * decay * decay;
  }
  const double r = 1 / (a * a);
  const double stirling = (1 - (r * ((1.0 / 30) - (r * ((1.0 / 105) - (r / 140)))))) / 12 / a;
  const double log_ratio = x < a / 2 ? std::log(x / a) : std::log1p((x - a) / a);
  return std::exp(-exp_remainder(a, log_ratio) - stirling) / (kSqrtTwoPi * std::sqrt(a));
}

/// The part below x, divided by the Poisson term. It needs an x that is below 2 or below a.
OPMUX_DEVICE double lower_tail_by_series(double a, double x) {
  CompensatedSum sum;
  double term = 1;
#pragma unroll 1
  for (int k = 1; term > 0x1p-56; ++k) {
    sum.add(term);
    term *= x / (a + k);
  }
  return sum.value();
}

/// The integral of t^(a - 1) e^-t above x, divided by x^a e^-x, for an x of at least 2 and a. This
/// is Legendre's continued fraction, from a depth that is enough for any a below kLargeShape.
OPMUX_DEVICE double upper_tail_by_fraction(double a, double x) {
  double rest = 0;
#pragma unroll 1
  for (int k = 24 + static_cast<int>(64 / x); k > 0; --k)
    rest = k * (a - k) / ((x - a) + ((2 * k) + 1) + rest);
  return 1 / ((x - a) + 1 + rest);
}

/// The same integral, above x or below it, on the side where the integrand falls once t is written
/// as x e^u. A double-exponential rule takes the same number of steps for every a, where a series
/// would take a multiple of sqrt(a).
OPMUX_DEVICE double tail_by_quadrature(double a, double x, bool is_upper) {
  constexpr int kStepsEachWay = 64;
  constexpr double kStep = 4.0 / kStepsEachWay;
  const double slope = std::fabs(x - a);
  const double width = 1 / (slope + std::sqrt(x));
  CompensatedSum sum;
#pragma unroll 1
  for (int step = -kStepsEachWay; step <= kStepsEachWay; ++step) {
    const double squeeze = std::exp(-step * kStep);
    const double distance = std::exp(-squeeze) / squeeze;
    const double u = width * distance;
    sum.add(distance * (1 + squeeze) *
            std::exp(-(slope * u) - exp_remainder(x, is_upper ? u : -u)));
  }
  return sum.value() * kStep * width;
}

/// The regularised incomplete gamma function, above x or below it. One of the two is computed, and
/// the other is the rest of 1, so that its error is a few epsilons even where it is tiny.
OPMUX_DEVICE_NOINLINE double incomplete_gamma(double a, double x, bool wants_upper) {
  // These are PyTorch's limits, most of which hold even if the other argument is NaN.
  const bool is_all_above = x == 0 || a == kInfinity;
  const bool is_all_below = a == 0 || x == kInfinity;
  if (a < 0 || x < 0 || (a == 0 && std::isnan(x)) || (is_all_above && is_all_below)) return kNaN;
  if (is_all_above || is_all_below) return is_all_above == wants_upper ? 1 : 0;
  if (std::isnan(a) || std::isnan(x)) return kNaN;
  const bool is_upper = x >= 2 && x >= a;
  double ratio = 0;
  if (a >= kLargeShape && x >= 2) {
    ratio = a * tail_by_quadrature(a, x, is_upper);
  } else {
    ratio = is_upper ? a * upper_tail_by_fraction(a, x) : lower_tail_by_series(a, x);
  }
  const double part = std::fmin(poisson_term(a, x) * ratio, 1.0);
  return is_upper == wants_upper ? part : 1 - part;
}

}  // namespace special

struct BesselI0 : Functor<1> {
  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    return static_cast<W>(special::bessel_i0(x));
  }
};

struct Polygamma : Functor<1> {
  int64_t n = 0;  ///< 0 for digamma
  double factorial = 1;

  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    return static_cast<W>(n == 0 ? special::digamma(x)
                                 : factorial * special::scaled_polygamma(n, x));
  }
};

struct IncompleteGamma : Functor<2> {
  bool is_upper;

  template <class W>
  OPMUX_DEVICE W operator()(W a, W x) const {
    return static_cast<W>(special::incomplete_gamma(a, x, is_upper));
  }
};

inline void polygamma(const Call& call, const Queue& queue) {
  const schema::polygamma args{call};
  const Polygamma functor{{}, args.n, std::tgamma(static_cast<double>(args.n) + 1)};
  apply<kFloats, DTypeSet{}>(call, queue, functor, {call.arg(args.kSelf)});
}

template <bool Upper>
void incomplete_gamma(const Call& call, const Queue& queue) {
  apply<kFloats, DTypeSet{}>(call, queue, IncompleteGamma{{}, Upper});
}

inline void register_special(Kernels& kernels) {
  add_functor<BesselI0, kFloats, DTypeSet{}>(kernels, "aten::i0");
  add_functor<Polygamma, kFloats, DTypeSet{}>(kernels, "aten::digamma");
  kernels.add("aten::polygamma", kFloats, kTakesOperands, polygamma);
  kernels.add("aten::igamma", kFloats, kTakesOperands, incomplete_gamma<false>);
  kernels.add("aten::igammac", kFloats, kTakesOperands, incomplete_gamma<true>);
}

}  // namespace opmux::cuda::loops

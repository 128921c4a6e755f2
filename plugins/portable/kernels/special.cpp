// Special functions. Each is computed in double, whatever the dtype.
#include <algorithm>
#include <array>
#include <boost/math/special_functions/digamma.hpp>
#include <boost/math/special_functions/erf.hpp>
#include <boost/math/special_functions/gamma.hpp>
#include <limits>
#include <numbers>

#include "portable.hpp"

namespace opmux::portable {
namespace {

namespace policies = boost::math::policies;

/// Gives NaN or an infinity, where Boost would throw.
using Quiet = policies::policy<
    policies::domain_error<policies::ignore_error>, policies::pole_error<policies::ignore_error>,
    policies::overflow_error<policies::ignore_error>,
    policies::evaluation_error<policies::ignore_error>,
    policies::rounding_error<policies::ignore_error>, policies::promote_double<false>>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

bool is_pole(double x) { return x <= 0 && x == std::floor(x); }

/// Not std::lgamma, which writes the sign to a global.
double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

double digamma(double x) {
  if (x == 0) return std::copysign(kInfinity, -x);
  if (is_pole(x)) return kNaN;
  if (!std::isfinite(x)) return x;
  if (x > 0) return boost::math::digamma(x, Quiet());
  // Boost reflects by way of 1 - x, whose rounding moves x by much of its distance from a pole.
  const double angle = std::numbers::pi * std::remainder(x, 1.0);
  return boost::math::digamma(1 - x, Quiet()) - (std::numbers::pi / std::tan(angle));
}

/// The sum of (x + k)^-s over k = 0, 1, ..., for an x above 0. The first terms are added, and the
/// Euler-Maclaurin formula gives the rest.
double hurwitz_zeta(double s, double x) {
  // Each Bernoulli number B(2k), over (2k)!.
  constexpr std::array kWeights{1.0 / 12,         -1.0 / 720,     1.0 / 30240,
                                -1.0 / 1209600,   1.0 / 47900160, -691.0 / 1307674368000,
                                1.0 / 74724249600};
  double total = 0;
  double rest = x;
  // The formula converges once x is well above s. For a large s, the tail vanishes long before.
  while (rest < std::min(12 + s, 100.0)) total += std::pow(rest++, -s);
  total += (std::pow(rest, 1 - s) / (s - 1)) + (std::pow(rest, -s) / 2);
  double derivative = s * std::pow(rest, -s - 1);
  for (const double weight : kWeights) {
    total += weight * derivative;
    derivative *= (s + 1) * (s + 2) / (rest * rest);
    s += 2;
  }
  return total;
}

/// The nth derivative of digamma.
double polygamma(std::int64_t n, double x) {
  if (n == 0) return digamma(x);
  const double s = static_cast<double>(n) + 1;
  const double sign = n % 2 == 1 ? 1 : -1;
  if (is_pole(x)) return sign * kInfinity;
  if (n > 1 && std::isinf(x)) return kNaN;  // as in PyTorch
  const double factor = sign * std::tgamma(s);
  if (!(x < 0)) return factor * hurwitz_zeta(s, x);
  // The terms left of 0 are those of a sum from the other side, less its tail.
  const double left = hurwitz_zeta(s, std::ceil(x) - x) - hurwitz_zeta(s, 1 - x);
  return factor * (hurwitz_zeta(s, x - std::floor(x)) + (sign * left));
}

double inverse_erf(double x) {
  if (std::abs(x) == 1) return x * kInfinity;
  if (x == 0) return x;
  return std::abs(x) < 1 ? boost::math::erf_inv(x, Quiet()) : kNaN;
}

/// Its power series has only positive terms, so nothing cancels.
double bessel_i0(double x) {
  if (std::isinf(x)) return kNaN;  // as in PyTorch
  double total = 1;
  double term = 1;
  for (double k = 1; total + term != total && std::isfinite(total); ++k) {
    term *= (x / (2 * k)) * (x / (2 * k));
    total += term;
  }
  return total;
}

/// The regularised incomplete gamma function: the part above x if `Upper`, else the part below it.
template <bool Upper>
double incomplete_gamma(double a, double x) {
  if (a < 0 || x < 0 || (a == 0 && !(x > 0))) return kNaN;
  // As in PyTorch, most limits hold even if the other argument is NaN.
  if (std::isinf(a) && std::isinf(x)) return kNaN;
  if (x == 0 || std::isinf(a)) return Upper ? 1 : 0;
  if (a == 0 || std::isinf(x)) return Upper ? 0 : 1;
  if (std::isnan(a) || std::isnan(x)) return kNaN;
  // The gamma function of a subnormal overflows, and the result is at its limit long before.
  a = std::max(a, std::numeric_limits<double>::min());
  return Upper ? boost::math::gamma_q(a, x, Quiet()) : boost::math::gamma_p(a, x, Quiet());
}

template <double (*Function)(double)>
void add_unary(Registry& registry, const char* op) {
  registry.elementwise<kFloats>(op, [](double x) { return Function(x); }, kLibmCost);
}

template <double (*Function)(double, double)>
void add_binary(Registry& registry, const char* op) {
  registry.elementwise<kFloats>(op, [](double a, double b) { return Function(a, b); }, kLibmCost);
}

}  // namespace

void register_special(Registry& registry) {
  add_unary<log_gamma>(registry, "aten::lgamma");
  add_unary<digamma>(registry, "aten::digamma");
  add_unary<inverse_erf>(registry, "aten::erfinv");
  add_unary<bessel_i0>(registry, "aten::i0");
  add_binary<incomplete_gamma<false>>(registry, "aten::igamma");
  add_binary<incomplete_gamma<true>>(registry, "aten::igammac");
  registry.elementwise<kFloats>("aten::erfc", [](double x) { return std::erfc(x); }, kLibmCost);
  registry.elementwise<kFloats>(
      "aten::hypot", [](double a, double b) { return std::hypot(a, b); }, kLibmCost);
  registry.add("aten::polygamma", kFloats, kTakesAnything, [](const Call& call) {
    const std::int64_t n = schema::polygamma{call}.n;
    elementwise<kFloats>(
        call, [n](double /*n, rounded*/, double x) { return polygamma(n, x); }, kLibmCost);
  });
}

}  // namespace opmux::portable

// The functions of a math library.
#include <tuple>

#include "portable.hpp"

namespace opmux::portable {
namespace {

template <class Functor>
void add_function(Registry& registry, const char* op, Functor functor) {
  registry.elementwise<kFloats>(op, functor, kLibmCost);
}

/// Registers an op that rounds. Integers are whole already, so it only copies them.
template <class Functor>
void add_rounding(Registry& registry, const char* op, Functor functor) {
  registry.add(op, kNumbers, kTakesAnything, [functor](const Call& call) {
    if (is_float(call.dtype())) return elementwise<kFloats>(call, functor);
    const TensorView self = call.tensor(schema::kSelf);
    if (call.output().data() != self.data()) copy(call, call.output(), self);
  });
}

void logit(const Call& call) {
  const double eps = *schema::logit{call}.eps;
  double high = 0;
  // As in PyTorch, the upper bound is a number of the dtype: for a tiny eps it is 1.
  dispatch<kFloats>(call.dtype(), [&]<class T>() { high = cast<double>(cast<T>(1 - eps)); });
  const auto functor = [eps, high](double x) {
    if (eps >= 0 && (x < eps || x > high)) x = x < eps ? eps : high;
    return std::log(x / (1 - x));
  };
  elementwise<kFloats>(call, functor, kLibmCost);
}

}  // namespace

void register_math(Registry& registry) {
  registry.elementwise<kFloats>("aten::reciprocal", [](auto x) { return 1 / x; });
  registry.elementwise<kFloats>("aten::sqrt", [](auto x) { return std::sqrt(x); });
  registry.elementwise<kFloats>("aten::rsqrt", [](auto x) { return 1 / std::sqrt(x); });

  add_function(registry, "aten::exp", [](auto x) { return std::exp(x); });
  add_function(registry, "aten::expm1", [](auto x) { return std::expm1(x); });
  add_function(registry, "aten::log", [](auto x) { return std::log(x); });
  add_function(registry, "aten::log2", [](auto x) { return std::log2(x); });
  add_function(registry, "aten::log10", [](auto x) { return std::log10(x); });
  add_function(registry, "aten::log1p", [](auto x) { return std::log1p(x); });
  add_function(registry, "aten::sin", [](auto x) { return std::sin(x); });
  add_function(registry, "aten::cos", [](auto x) { return std::cos(x); });
  add_function(registry, "aten::tan", [](auto x) { return std::tan(x); });
  add_function(registry, "aten::asin", [](auto x) { return std::asin(x); });
  add_function(registry, "aten::acos", [](auto x) { return std::acos(x); });
  add_function(registry, "aten::atan", [](auto x) { return std::atan(x); });
  add_function(registry, "aten::sinh", [](auto x) { return std::sinh(x); });
  add_function(registry, "aten::cosh", [](auto x) { return std::cosh(x); });
  add_function(registry, "aten::tanh", [](auto x) { return std::tanh(x); });
  add_function(registry, "aten::asinh", [](auto x) { return std::asinh(x); });
  add_function(registry, "aten::acosh", [](auto x) { return std::acosh(x); });
  add_function(registry, "aten::atanh", [](auto x) { return std::atanh(x); });
  add_function(registry, "aten::erf", [](auto x) { return std::erf(x); });
  add_function(registry, "aten::atan2", [](auto y, auto x) { return std::atan2(y, x); });
  registry.add("aten::logit", kFloats, kTakesAnything, logit);

  add_rounding(registry, "aten::ceil", [](auto x) { return std::ceil(x); });
  add_rounding(registry, "aten::floor", [](auto x) { return std::floor(x); });
  add_rounding(registry, "aten::trunc", [](auto x) { return std::trunc(x); });
  // Halves go to the even neighbour, where std::round takes them away from zero.
  add_rounding(registry, "aten::round", [](auto x) { return std::nearbyint(x); });

  registry.elementwise<kFloats>("aten::frexp.Tensor", [](auto x) {
    int exponent = 0;
    const auto mantissa = std::frexp(x, &exponent);
    // C leaves the exponent of an infinity or a NaN unspecified.
    return std::tuple{mantissa, std::int32_t{std::isfinite(x) ? exponent : 0}};
  });
}

}  // namespace opmux::portable

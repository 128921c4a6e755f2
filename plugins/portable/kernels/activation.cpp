// The activation functions of neural networks.
#include <numbers>

#include "wide.hpp"

namespace opmux::portable {
namespace {

/// Both forms are written so that nothing cancels in the negative tail.
void gelu(const Call& call) {
  if (schema::gelu{call}.approximate == "none") {
    const auto exact = [](double x) { return x * (0.5 * std::erfc(-x / std::numbers::sqrt2)); };
    return elementwise<kFloats>(call, exact, kLibmCost);
  }
  const auto approximate = [](double x) {
    constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return x / (1 + std::exp(-2 * kScale * (x + (0.044715 * x * x * x))));
  };
  elementwise<kFloats>(call, approximate, kLibmCost);
}

/// x * sigmoid(gate).
double gated(double x, double gate) { return x / (1 + std::exp(-gate)); }

/// The second half of the dim gates the first.
void glu(const Call& call) {
  const schema::glu args{call};
  const TensorView self = args.self;
  const TensorView out = call.output();
  const int64_t dim = args.dim;
  const int64_t to_gate = out.size(dim) * self.stride(dim);
  const Reader<double> input(self);
  const Writer<double> output(out);
  const StridedWalk<2> walk(out.sizes(), {out.strides(), self.strides()});
  parallel_for_each(call, walk, kLibmCost, [&](const auto& at) {
    output.set(at[0], gated(input[at[1]], input[at[1] + to_gate]));
  });
}

}  // namespace

void register_activation(Registry& registry) {
  registry.elementwise<kNumbers>("aten::relu", [](auto x) { return std::max(x, decltype(x){0}); });
  registry.add("aten::gelu", kFloats, kTakesAnything, gelu);
  registry.elementwise<kFloats>("aten::sigmoid", [](double x) { return gated(1, x); }, kLibmCost);
  registry.elementwise<kFloats>("aten::silu", [](double x) { return gated(x, x); }, kLibmCost);
  registry.add("aten::glu", kFloats, kTakesStrides, glu);
  registry.elementwise<kFloats>(
      "aten::hardswish", []<class T>(T x) { return x * (std::clamp(x + 3, T{0}, T{6}) / 6); });
  registry.elementwise<kFloats>("aten::leaky_relu",
                                [](auto x, auto slope) { return x > 0 ? x : x * slope; });
  registry.elementwise<kFloats>(
      "aten::elu",
      [](auto x, auto alpha, auto scale, auto input_scale) {
        return x < 0 ? std::expm1(x * input_scale) * (alpha * scale) : x * scale;
      },
      kLibmCost);
}

}  // namespace opmux::portable

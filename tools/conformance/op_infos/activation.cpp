// The activation functions of neural networks.
#include <cmath>
#include <opmux/sdk/schema_view.hpp>

#include "conformance/bounds/activation_tolerance.hpp"
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

void tails(Samples& s) {
  if (!is_float(s.dtype())) return;
  for (const Domain range : {Domain{-110, -10}, Domain{10, 110}, Domain{-750, -700}}) {
    s.add({s.tensor({200}, range)});
  }
}

void integers(Samples& s) { s.add({s.tensor({3}, DType::Int32)}); }

void register_gates(OpDatabase& ops) {
  const auto underflow = [](const Element& e) { return sigmoid_underflow(e.call().dtype); };
  ops.add("aten::sigmoid", within(kExponentialUlps, per_element(underflow))).samples(tails);

  const auto silu_tail = [](const Element& e) {
    return strict_silu_underflow(e.operand(schema::kSelf), e.call().dtype);
  };
  ops.add("aten::silu", within(kExponentialUlps, per_element(silu_tail)))
      .samples(tails)
      .errors(integers);

  ops.add("aten::glu", within(kExponentialUlps))
      .samples([](Samples& s) {
        for (const Ints& shape : std::vector<Ints>{{2}, {70}, {0, 4}, {3, 0}, {5, 38}, {40, 230}}) {
          s.add({s.tensor(shape)});
        }
        for (const int dim : {0, 1, -2, 3}) s.add({s.tensor({2, 6, 4, 10}), dim});
        s.add({s.tensor({2, 35}, {-80, 80}), 0});
      })
      .errors([](Samples& s) {
        s.add({s.tensor({})});
        s.add({s.tensor({4, 3})});
        s.add({s.tensor({4, 2}), 2});
        s.add({s.tensor({4}, DType::Int32)});
      });

  // x / 6 + 0.5 cancels near -3, and x * 6 may overflow before it is divided by 6.
  const auto hardswish_tolerance = [](const Element& e) {
    if (std::isinf(e.term(e.operand(schema::kSelf), 6))) return kInfinity;
    return e.operand(schema::kSelf) <= 3 ? e.operand(schema::kSelf) : 0;
  };
  ops.add("aten::hardswish", within(3, per_element(hardswish_tolerance)))
      .domain({-4, 4})
      .samples([](Samples& s) { s.add({s.values({35}, {-3, 3, 0})}); })
      .errors(integers);
}

void register_rectifiers(OpDatabase& ops) {
  ops.add("aten::leaky_relu", within(1).with_wide_scalars())
      .samples([](Samples& s) {
        // max(x, slope * x) is wrong for a slope above 1, and float16 cannot hold the last.
        for (const double slope : {0.2, 0.0, -0.5, 3.0, 1e5})
          s.add({s.tensor({35}, {-0.5, 0.5}), slope});
      })
      .errors(integers);

  ops.add("aten::prelu", within(1))
      .samples([](Samples& s) {
        s.add({s.tensor({}), s.tensor({})});
        s.add({s.tensor({35}), s.tensor({1})});
        s.add({s.tensor({0, 3}), s.tensor({3})});
        s.add({s.tensor({2, 3, 4, 5}), s.tensor({3})});
      })
      .errors([](Samples& s) {
        s.add({s.tensor({3}), s.tensor({3})});
        s.add({s.tensor({2, 3}), s.tensor({1, 3})});
        s.add({s.tensor({2, 3}), s.mask({3})});
      });

  ops.add("aten::relu6", exact().any_zero_sign()).errors([](Samples& s) { s.add({s.mask({3})}); });

  ops.add("aten::elu", within(kExponentialUlps).with_wide_scalars())
      .samples([](Samples& s) {
        s.elementwise({{"alpha", 1.67}, {"scale", 1.05}, {"input_scale", 0.5}});
        s.add({s.tensor({200}, {-1e-4, 1e-4})});  // where exp(x) - 1 cancels
        s.add({s.tensor({35}), -2, 3});
      })
      .errors(integers);

  ops.add("aten::hardtanh", exact().any_zero_sign())
      .keywords([](DType) -> Keywords { return {{"min_val", 0}, {"max_val", 6}}; })
      .samples([](Samples& s) {
        s.add({s.tensor({35}), 1.7, 4.7});
        s.add({s.tensor({35}), 4, 2});
        if (s.dtype() != DType::UInt8) s.add({s.tensor({35})});
        if (is_float(s.dtype())) s.add({s.tensor({35}), kNaN, 1});
      })
      .errors([](Samples& s) {
        s.add({s.mask({3})});
        if (s.dtype() == DType::UInt8) s.add({s.tensor({3})});
        if (s.dtype() == DType::Int8) s.add({s.tensor({3}), 0, 300});
        if (is_integral(s.dtype())) s.add({s.tensor({3}), 0, kInfinity});
      });
}

}  // namespace

void register_activation(OpDatabase& ops) {
  ops.add("aten::relu", exact().any_zero_sign()).errors([](Samples& s) { s.add({s.mask({3})}); });

  const auto gelu_tail = [](const Element& e) {
    return gelu_cancellation(e.operand(schema::kSelf));
  };
  ops.add("aten::gelu", within(kGeluUlps, per_element(gelu_tail)))
      .samples([](Samples& s) { s.elementwise({{"approximate", "tanh"}}); })
      .errors([](Samples& s) {
        s.add({s.tensor({3})}, {{"approximate", "fast"}});
        integers(s);
      });

  register_gates(ops);
  register_rectifiers(ops);
}

}  // namespace opmux::conformance

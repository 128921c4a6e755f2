// The expressions that the cases of a layer's epilogue have, and the tensors that they read.
#pragma once

#include <array>
#include <opmux/sdk/expression.hpp>
#include <string>
#include <vector>

#include "conformance/cases/choices.hpp"

namespace opmux::conformance {

class EpilogueExpressions {
  struct Written {
    const char* expression;
    /// A letter for each other tensor: w if it has the result's whole shape, c for one value for
    /// each channel, b for one for each channel of each item of a batch, and s for a single value.
    std::string_view others;
  };

  static constexpr auto kWritten = std::to_array<Written>({
      {"t0 = mul(x0, x1); t1 = add(t0, x2)", "cw"},
      {"t0 = hardswish(x0)", ""},
      {"t0 = sigmoid(x0); t1 = mul(x1, t0)", "w"},
      {"t0 = add(x0, x1); t1 = leaky_relu(t0, 0.1)", "w"},
      {"t0 = mul(x1, x0); t1 = sub(x2, t0); t2 = tanh(t1)", "bs"},
      {"t0 = add(x0, 3); t1 = clamp(t0, 0, 6); t2 = mul(x0, t1); t3 = div(t2, 6)", ""},
      {"t0 = gt(x0, 0); t1 = mul(x0, x1); t2 = where(t0, x0, t1)", "c"},
      {"t0 = mul(x6, x5); t1 = sub(x0, t0); t2 = maximum(t1, x4); t3 = mul(t2, x3); "
       "t4 = add(x2, x1); t5 = add(t3, t4)",
       "wcbscw"},
  });

 public:
  static constexpr size_t kCount = kWritten.size();

  /// The last arguments of a call whose result has `shape`, with its channels along `channel_dim`.
  /// It gives the expressions in turn.
  Keywords next(Samples& s, IntList shape, int64_t channel_dim) {
    const Written& written = kWritten[turn_++ % kCount];
    Tensors others;
    for (const char kind : written.others) {
      Ints sizes;
      for (int64_t dim = kind == 'c' ? channel_dim : 0; kind != 's' && dim < shape.size(); ++dim) {
        const bool varies = kind == 'w' || dim == channel_dim || (kind == 'b' && dim == 0);
        sizes.push_back(varies ? shape[dim] : 1);
      }
      others.push_back(s.tensor(sizes));
    }
    return {{"others", others}, {"expression", written.expression}};
  }

  /// An expression for each function that an epilogue may have.
  static std::vector<Keywords> each_function(Samples& s, IntList shape) {
    using sdk::Expression;
    std::vector<Keywords> all;
    for (size_t i = 0; i < Expression::kSignatures.size(); ++i) {
      const auto function = static_cast<Expression::Function>(i);
      if (function == Expression::Function::Cast || function == Expression::Function::Where)
        continue;
      const auto& [name, operands] = Expression::signature_of(function);
      std::string expression = text("t0 = ", name, "(x0");
      if (operands == "ee") expression += ", x1";
      if (operands.starts_with("fn")) expression += operands == "fn" ? ", -0.7" : ", -0.7, 2";
      expression += Expression::is_comparison(function) ? "); t1 = where(t0, x0, 5)" : ")";
      const Tensors others = operands == "ee" ? Tensors{s.tensor(shape)} : Tensors();
      all.push_back({{"others", others}, {"expression", expression}});
    }
    return all;
  }

  static std::vector<Keywords> invalid(Samples& s, IntList shape) {
    const auto sum_with = [](const Tensors& others) {
      return Keywords{{"others", others}, {"expression", "t0 = add(x0, x1)"}};
    };
    const auto alone = [](const char* expression) {
      return Keywords{{"others", Tensors()}, {"expression", expression}};
    };
    return {sum_with({}),
            sum_with({s.mask(shape)}),
            sum_with({s.tensor(joined({2}, shape))}),
            sum_with(Tensors(2, s.tensor(shape))),
            sum_with(Tensors(sdk::Expression::kMaxInputs, s.tensor(shape))),
            alone("relu"),
            alone("t0 = gt(x0, 0)"),
            alone("t0 = float32(x0)")};
  }

  /// For a generated case. It does nothing unless the op takes an expression.
  static void choose(Choices& c, IntList shape) {
    if (!c.takes("expression")) return;
    const int64_t index = c.pick("expression", counting(0, kCount));
    const Written& written = kWritten[static_cast<size_t>(index)];
    Tensors others;
    while (others.size() < written.others.size())
      others.push_back(c.tensor(c.broadcast_from(others.empty() ? "x1" : "later others", shape)));
    c.set({{"others", others}, {"expression", written.expression}});
  }

 private:
  size_t turn_ = 0;
};

}  // namespace opmux::conformance

// Chains of elementwise ops.
#include <opmux/sdk/expression.hpp>
#include <string>
#include <vector>

#include "conformance/bounds/expression_ranges.hpp"
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

using sdk::Expression;

Tensors inputs_of(Samples& s, const std::vector<Ints>& shapes) {
  Tensors inputs;
  for (const Ints& shape : shapes) inputs.push_back(s.tensor(shape));
  return inputs;
}

/// Writes a random expression whose floats have one dtype. Its last steps add up what is unread.
class RandomExpression {
 public:
  RandomExpression(Samples& s, size_t inputs) : s_(s) {
    for (size_t i = 0; i < inputs; ++i) floats_.push_back(text("x", i));
    unread_ = floats_;
  }

  /// `first` is the index of its first function.
  std::string write(size_t first, int64_t length) {
    for (int64_t i = 0; i < length; ++i)
      add_function(Expression::kSignatures[i == 0 ? first : below(Expression::kSignatures.size())]);
    while (unread_.size() > 1) {
      const std::string newest = read(unread_.back());
      keep(add_step("add", text(read(unread_.front()), ", ", newest)));
    }
    return text_;
  }

 private:
  size_t below(size_t count) {
    return static_cast<size_t>(s_.integer(0, static_cast<int64_t>(count)));
  }

  std::string read(std::string name) {
    std::erase(unread_, name);
    return name;
  }
  std::string value() {
    return read(below(2) == 0 ? floats_.back() : floats_[below(floats_.size())]);
  }
  std::string number() {
    const std::vector<std::string> numbers{"0", "0.1", "-0.7", "2", "3", "-1", "5.3"};
    return numbers[below(numbers.size())];
  }

  /// Two operands, of which one may be a number.
  std::string pair() {
    const size_t kind = below(4);
    const std::string first = kind == 0 ? number() : value();
    return text(first, ", ", kind == 1 ? number() : value());
  }

  std::string add_step(std::string_view function, const std::string& operands) {
    std::string name = text("t", count_++);
    text_ += text(text_.empty() ? "" : "; ", name, " = ", function, "(", operands, ")");
    return name;
  }

  void keep(const std::string& name) {
    floats_.push_back(name);
    unread_.push_back(name);
  }

  void add_function(const Expression::Signature& signature) {
    const auto function =
        static_cast<Expression::Function>(&signature - Expression::kSignatures.data());
    const std::string_view dtype = name_of(s_.dtype());
    if (function == Expression::Function::Cast) {
      const char* through = below(2) == 0 ? "bfloat16" : "float16";
      return keep(
          add_step(dtype, add_step(s_.dtype() == DType::Float16 ? "float16" : through, value())));
    }
    if (function == Expression::Function::Where || Expression::is_comparison(function)) {
      const std::string condition =
          add_step(signature.name == "where" ? "gt" : signature.name, pair());
      return keep(below(4) == 0 ? add_step(dtype, condition)
                                : add_step("where", text(condition, ", ", pair())));
    }
    if (signature.operands == "ee") return keep(add_step(signature.name, pair()));
    std::string operands = value();
    for (size_t i = 1; i < signature.operands.size(); ++i) operands += ", " + number();
    keep(add_step(signature.name, operands));
  }

  Samples& s_;
  std::vector<std::string> floats_;
  std::vector<std::string> unread_;
  std::string text_;
  size_t count_ = 0;
};

/// No other cases are derived from these, since the written ones try the sizes and layouts.
void random_expressions(Samples& s) {
  for (size_t first = 0; first < Expression::kSignatures.size(); ++first) {
    const std::vector<Ints> shapes(1 + (first % 3), Ints{7});
    const int64_t length = first % 4 == 0 ? 8 : 2;
    s.add({inputs_of(s, shapes), RandomExpression(s, shapes.size()).write(first, length)});
    s.add({inputs_of(s, {{150}, {150}}), RandomExpression(s, 2).write(first, 1)}).layout_matters();
  }
}

void written_expressions(Samples& s) {
  const std::string gated = "t0 = silu(x0); t1 = mul(t0, x1)";
  const std::string affine = "t0 = mul(x0, x1); t1 = add(t0, x2); t2 = relu(t1)";
  s.add({inputs_of(s, {{3, 35}, {3, 35}}), gated});
  s.add({inputs_of(s, {{5, 19}, {19}, {5, 1}}), affine});
  s.add({inputs_of(s, {{}, {}}), gated});
  s.add({inputs_of(s, {{0, 3}, {3}}), gated});
  s.add({inputs_of(s, {{2, 3, 4, 5}, {3, 1, 1}, {}}), affine});
  s.add({inputs_of(s, {{2100}}),
         "t0 = mul(x0, x0); t1 = tanh(t0); t2 = sub(t0, t1); t3 = div(x0, t2)"});
  s.add(
      {inputs_of(s, {{6, 70}, {6, 1}, {70}, {6, 70}, {}, {6, 1}, {6, 70}}),
       "t0 = mul(x0, x1); t1 = sub(x2, t0); t2 = exp(x3); t3 = mul(x4, x5); t4 = maximum(t1, t2); "
       "t5 = add(t3, x6); t6 = minimum(t5, t4)"});
  s.add(
      {Tensors{s.mask({4, 37}), s.tensor({4, 37})}, "t0 = mul(x1, 0.1); t1 = where(x0, -inf, t0)"});

  // Only a kernel that rounds each step gets these right in 16 bits.
  s.add({inputs_of(s, {{70}}), "t0 = add(x0, 1000); t1 = sub(t0, 1000)"});
  s.add({inputs_of(s, {{70}}), "t0 = mul(x0, 3e4); t1 = mul(t0, 1e-4)"});
  s.add({inputs_of(s, {{70}}), "t0 = add(x0, 4096); t1 = eq(t0, 4096); t2 = where(t1, x0, 100)"});

  if (kHalves.contains(s.dtype())) return;
  const std::string_view dtype = name_of(s.dtype());
  for (const DType narrow : {DType::Float16, DType::BFloat16, DType::Float32}) {
    s.add({Tensors{s.tensor({3, 47}, narrow), s.tensor({47})},
           text("t0 = sigmoid(x0); t1 = ", dtype, "(t0); t2 = mul(t1, x1); t3 = ", narrow,
                "(t2); t4 = add(t3, x0)")});
  }
}

void invalid_expressions(Samples& s) {
  for (const char* expression :
       {"", "t0 = neg(x0);", "t1 = neg(x0)", "t0 = negate(x0)", "t0 = neg(x1)", "t0 = neg(t0)",
        "t0 = neg(x0, x0)", "t0 = add(x0)", "t0 = add(x0, one)", "t0 = clamp(x0, x0, 1)",
        "t0 = gt(x0, 0)", "t0 = where(x0, x0, 1)", "t0 = neg(x0); t1 = abs(x0)",
        "t0 = add(1, 2); t1 = add(t0, x0)"})
    s.add({inputs_of(s, {{3}}), expression});
  const char* sum = "t0 = add(x0, x1)";
  s.add({Tensors{}, sum});
  s.add({inputs_of(s, {{3}, {4}}), sum});
  s.add({inputs_of(s, {{3}, {3}, {3}}), sum});
  s.add({Tensors{s.tensor({3}), s.mask({3})}, sum});
  s.add({Tensors{s.tensor({3}), s.tensor({3}, DType::Int32)}, sum});
}

}  // namespace

void register_expression(OpDatabase& ops) {
  ops.add(std::string(kExpressionOp), within_expression_ranges())
      .domain({-4, 4})
      .samples([](Samples& s) {
        written_expressions(s);
        random_expressions(s);
      })
      .errors(invalid_expressions);
}

}  // namespace opmux::conformance

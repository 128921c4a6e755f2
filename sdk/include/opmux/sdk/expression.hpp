// Reads the expression of opmux::elementwise or of a layer's epilogue, such as
// "t0 = silu(x0); t1 = mul(t0, x1)". docs/plugins.md describes the language.
//
//   const schema::opmux_elementwise args{call};
//   const Expression expression(args.inputs, args.expression);
//   for (const Expression::Step& step : expression.steps()) ...
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <opmux/sdk/tensor_view.hpp>
#include <opmux/sdk/text.hpp>
#include <string_view>

namespace opmux::sdk {

/// A checked expression, with the dtype of each value. The values are numbered: first the inputs,
/// and then the steps' results. Reading allocates nothing.
class Expression {
 public:
  static constexpr std::size_t kMaxInputs = 7;
  static constexpr std::size_t kMaxSteps = 32;
  static constexpr std::size_t kMaxValues = kMaxInputs + kMaxSteps;

  /// A later release may add functions, so decline an expression with one that you do not know.
  enum class Function : std::uint8_t {
    // clang-format off
    Mul, Add, Sub, Div, Cast, Silu, Sigmoid, Tanh, Gelu, GeluTanh, Relu, LeakyRelu, Hardswish,
    Neg, Abs, Maximum, Minimum, Clamp, Where, Eq, Ne, Lt, Le, Gt, Ge,
    Sqrt, Rsqrt, Reciprocal, Pow, Exp, Expm1, Log, Log1p, Erf, Sin, Cos
    // clang-format on
  };

  struct Signature {
    /// That of the ATen op. A cast has none, and is written as its dtype: `float32(x0)`.
    std::string_view name;
    /// A letter for each operand: f for a float value, n for a number, e for either of those, b for
    /// a bool value, and v for any value.
    std::string_view operands;
  };

  /// In the order of `Function`, which has the commonest first.
  static constexpr auto kSignatures = std::to_array<Signature>({
      // clang-format off
      {"mul", "ee"}, {"add", "ee"}, {"sub", "ee"}, {"div", "ee"}, {"", "v"}, {"silu", "f"},
      {"sigmoid", "f"}, {"tanh", "f"}, {"gelu", "f"}, {"gelu_tanh", "f"}, {"relu", "f"},
      {"leaky_relu", "fn"}, {"hardswish", "f"}, {"neg", "f"}, {"abs", "f"}, {"maximum", "ee"},
      {"minimum", "ee"}, {"clamp", "fnn"}, {"where", "bee"}, {"eq", "ee"}, {"ne", "ee"},
      {"lt", "ee"}, {"le", "ee"}, {"gt", "ee"}, {"ge", "ee"}, {"sqrt", "f"}, {"rsqrt", "f"},
      {"reciprocal", "f"}, {"pow", "ee"}, {"exp", "f"}, {"expm1", "f"}, {"log", "f"},
      {"log1p", "f"}, {"erf", "f"}, {"sin", "f"}, {"cos", "f"}  // clang-format on
  });

  static constexpr const Signature& signature_of(Function function) {
    return kSignatures[static_cast<std::size_t>(function)];
  }
  static constexpr bool is_comparison(Function function) {
    return function >= Function::Eq && function <= Function::Ge;
  }

  struct Operand {
    std::size_t value;  ///< kMaxValues for a number
    double number;      ///< rounded as the ATen op would round it

    bool is_number() const { return value == kMaxValues; }
  };

  struct Step {
    Function function;
    DType dtype;  ///< of its result, which is rounded to it
    std::size_t arity;
    std::array<Operand, 3> operands;

    List<Operand> used_operands() const { return List<Operand>(operands.data(), arity); }
  };

  /// Throws if the text is no expression of these inputs. One that a kernel is given always is.
  Expression(TensorViews inputs, std::string_view written)
      : text_(written), input_count_(static_cast<std::size_t>(inputs.size())) {
    require(input_count_ >= 1 && input_count_ <= kMaxInputs, "there must be 1 to ", kMaxInputs,
            " inputs, but there are ", input_count_);
    for (const TensorView input : inputs) {
      require((kFloats | kBool).contains(input.dtype()), "x", value_count_, " is ", input.dtype(),
              ", but an input must be bool or one of ", kFloats);
      add_value(input.dtype());
    }
    read_steps();
  }

  /// For a layer's epilogue: x0 is the layer's result, and `others` follow it. All have `dtype`.
  Expression(DType dtype, TensorViews others, std::string_view written)
      : text_(written), input_count_(1 + static_cast<std::size_t>(others.size())) {
    require(input_count_ <= kMaxInputs, "others may hold at most ", kMaxInputs - 1,
            " tensors, but holds ", others.size());
    while (value_count_ < input_count_) add_value(dtype);
    read_steps();
  }

  std::size_t input_count() const { return input_count_; }
  std::size_t step_count() const { return value_count_ - input_count_; }
  List<Step> steps() const { return List<Step>(steps_.data(), step_count()); }
  DType dtype_of(std::size_t value) const { return dtypes_[value]; }
  DType result_dtype() const { return dtypes_[value_count_ - 1]; }
  /// The index of the last step that reads the value. For the result, it is `step_count()`.
  std::size_t last_use(std::size_t value) const { return last_uses_[value]; }

  /// The routing dtype: the narrowest that holds every float value.
  DType widest_dtype() const {
    if (used_dtypes_.contains(DType::Float64)) return DType::Float64;
    return used_dtypes_ - kBool == result_dtype() ? result_dtype() : DType::Float32;
  }

 private:
  static constexpr std::size_t kUnused = SIZE_MAX;

  void add_value(DType dtype) {
    used_dtypes_ = used_dtypes_ | dtype;
    dtypes_[value_count_] = dtype;
    last_uses_[value_count_++] = kUnused;
  }

  void expect(bool holds, std::string_view wanted) const {
    constexpr std::size_t kShown = 24;
    if (holds) return;
    fail("expected ", wanted, " at position ", next_, " of the expression, but found '",
         text_.substr(next_, kShown), "'");
  }

  char peek() {
    while (next_ < text_.size() && text_[next_] == ' ') ++next_;
    return next_ < text_.size() ? text_[next_] : '\0';
  }

  bool skip(char letter) {
    const bool found = peek() == letter;
    if (found) ++next_;
    return found;
  }

  template <class Number>
  Number read(std::string_view wanted) {
    Number number{};
    const auto [end, error] =
        std::from_chars(text_.data() + next_, text_.data() + text_.size(), number);
    expect(error == std::errc(), wanted);
    next_ = static_cast<std::size_t>(end - text_.data());
    return number;
  }

  /// Sets the step's function, and for a cast its dtype.
  void read_function(Step& step) {
    peek();
    const std::size_t start = next_;
    while (next_ < text_.size() && text_[next_] != '(' && text_[next_] != ' ') ++next_;
    const std::string_view name = text_.substr(start, next_ - start);
    expect(!name.empty(), "a function");
    step.dtype = DType::Bool;
    for (std::size_t i = 0; i < kSignatures.size(); ++i) {
      const std::string_view known = kSignatures[i].name;
      step.function = static_cast<Function>(i);
      if (known.size() == name.size() && known[0] == name[0] && known == name) return;
    }
    step.function = Function::Cast;
    for (const DType dtype : {DType::Float32, DType::BFloat16, DType::Float16, DType::Float64}) {
      step.dtype = dtype;
      if (name_of(dtype) == name) return;
    }
    fail("t", step_count(), " calls '", name, "', which is no function of an expression");
  }

  Operand read_operand() {
    const bool is_input = skip('x');
    if (!is_input && !skip('t')) return {kMaxValues, read<double>("a value or a number")};
    const auto index = read<std::size_t>("an index");
    require(index < (is_input ? input_count_ : step_count()), "t", step_count(), " reads ",
            is_input ? 'x' : 't', index, ", which is no input and no earlier step");
    const std::size_t value = is_input ? index : input_count_ + index;
    last_uses_[value] = step_count();
    return {value, 0};
  }

  void read_steps() {
    do {
      read_step();
    } while (skip(';'));
    expect(next_ == text_.size(), "';' or the end");
    require(result_dtype() != DType::Bool, "the expression's last step must give floats");
    last_uses_[value_count_ - 1] = step_count();
    for (std::size_t value = 0; value < value_count_; ++value) {
      const bool is_input = value < input_count_;
      require(last_uses_[value] != kUnused, "the expression does not use ", is_input ? 'x' : 't',
              is_input ? value : value - input_count_);
    }
  }

  void read_step() {
    require(step_count() < kMaxSteps, "an expression may have at most ", kMaxSteps, " steps");
    expect(skip('t'), "a step such as 't0 = neg(x0)'");
    require(read<std::size_t>("an index") == step_count(), "step ", step_count(),
            " of the expression must be named t", step_count());
    expect(skip('='), "'='");
    Step& step = steps_[step_count()];
    read_function(step);
    expect(skip('('), "'('");
    step.arity = signature_of(step.function).operands.size();
    for (std::size_t i = 0; i < step.arity; ++i) {
      expect(i == 0 || skip(','), "',' and another operand");
      step.operands[i] = read_operand();
    }
    expect(skip(')'), "')'");
    const DType operands = check_operands(step);
    round_numbers(step, operands);
    if (step.function != Function::Cast && !is_comparison(step.function)) step.dtype = operands;
    add_value(step.dtype);
  }

  /// Returns the one dtype of the step's float values, or bool if it has none.
  DType check_operands(const Step& step) const {
    DType common = DType::Bool;
    for (std::size_t i = 0; i < step.arity; ++i) {
      const Operand& operand = step.operands[i];
      const char wanted = signature_of(step.function).operands[i];
      const auto demand = [&](bool holds, const char* what) {
        require(holds, "operand ", i, " of t", step_count(), what);
      };
      if (operand.is_number()) {
        demand(wanted == 'n' || wanted == 'e', " must not be a number");
        continue;
      }
      const DType dtype = dtypes_[operand.value];
      demand(wanted != 'n', " must be a number");
      demand(wanted != 'b' || dtype == DType::Bool, " must be bool");
      if (wanted == 'b' || wanted == 'v') continue;
      demand(dtype != DType::Bool, " is bool; cast it first");
      require(common == DType::Bool || common == dtype, "t", step_count(), " mixes ", common,
              " and ", dtype, "; cast one of them first");
      common = dtype;
    }
    require(common != DType::Bool || step.function == Function::Cast, "t", step_count(),
            " needs a float value among its operands");
    return common;
  }

  /// As in PyTorch, a second factor, a divisor and a slope keep float32's precision in 16 bits.
  static void round_numbers(Step& step, DType dtype) {
    const bool scales = step.function == Function::Mul || step.function == Function::Div ||
                        step.function == Function::LeakyRelu;
    for (std::size_t i = 0; i < step.arity; ++i) {
      if (!step.operands[i].is_number()) continue;
      double& number = step.operands[i].number;
      const DType kept = scales && i == 1 ? compute_dtype(dtype) : dtype;
      if (kept == DType::Float32) number = cast<double>(cast<float>(number));
      if (kept == DType::Float16) number = cast<double>(cast<Half>(number));
      if (kept == DType::BFloat16) number = cast<double>(cast<BFloat16>(number));
    }
  }

  std::string_view text_;
  std::size_t next_ = 0;
  std::size_t input_count_;
  std::size_t value_count_ = 0;
  DTypeSet used_dtypes_;
  std::array<DType, kMaxValues> dtypes_;
  std::array<std::size_t, kMaxValues> last_uses_;
  std::array<Step, kMaxSteps> steps_;
};

}  // namespace opmux::sdk

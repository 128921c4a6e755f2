// opmux::elementwise, as an interpreter that reads each input once and writes only the result. All
// threads run the same steps, so its branches never diverge.
#pragma once

#include <opmux/sdk/expression.hpp>
#include <opmux/sdk/fusion_schema.hpp>

#include "activation.hpp"
#include "comparison.hpp"
#include "loops/float_access.hpp"
#include "math.hpp"

namespace opmux::cuda::loops {

/// An expression whose values have each been given a slot. Input i starts in slot i.
struct ChainProgram {
  static constexpr size_t kSlots = 8;
  static_assert(Expression::kMaxInputs <= kSlots);

  struct Operand {
    std::uint32_t slot = kSlots;  ///< kSlots for a number
    float number = 0;
  };

  struct Step {
    Expression::Function function;
    DType dtype;
    std::uint32_t slot;
    std::array<Operand, 3> operands;
  };

  size_t step_count = 0;
  std::array<Step, Expression::kMaxSteps> steps{};

  /// Empty if too many values are needed at once.
  static std::optional<ChainProgram> of(const Expression& expression) {
    ChainProgram program;
    std::array<std::uint32_t, Expression::kMaxValues> slots{};
    std::uint32_t taken = (1U << expression.input_count()) - 1;
    for (std::uint32_t input = 0; input < expression.input_count(); ++input) slots[input] = input;
    for (const Expression::Step& given : expression.steps()) {
      const size_t index = program.step_count++;
      Step& step = program.steps[index];
      step = {given.function, given.dtype, 0, {}};
      for (size_t i = 0; i < given.arity; ++i) {
        const Expression::Operand& operand = given.operands[i];
        step.operands[i].number = static_cast<float>(operand.number);
        if (operand.is_number()) continue;
        step.operands[i].slot = slots[operand.value];
        if (expression.last_use(operand.value) == index) taken &= ~(1U << slots[operand.value]);
      }
      step.slot = static_cast<std::uint32_t>(std::countr_one(taken));
      if (step.slot == kSlots) return std::nullopt;
      taken |= 1U << step.slot;
      slots[expression.input_count() + index] = step.slot;
    }
    return program;
  }
};

/// The long functions that models seldom use, compiled once rather than for each element.
OPMUX_DEVICE_NOINLINE float rare_function(Expression::Function function, float x, float y) {
  using enum Expression::Function;
  switch (function) {
      // clang-format off
    case Pow: return std::pow(x, y);
    case Expm1: return std::expm1(x);
    case Log: return std::log(x);
    case Log1p: return std::log1p(x);
    case Sin: return std::sin(x);
    default: return std::cos(x);
      // clang-format on
  }
}

template <size_t Width>
struct RunChain {
  static constexpr size_t kInputs = Expression::kMaxInputs;
  using Values = Floats<Width>;
  using Function = Expression::Function;

  FloatAccess output;
  std::array<FloatAccess, kInputs> inputs;
  size_t input_count;
  std::uint32_t broadcast_mask;  ///< bit i is set if input i stays the same along a vector
  ChainProgram program;

  /// A thread's values. Registers cannot be indexed at run time, so they lie in shared memory.
  class Slots {
   public:
    struct alignas(sizeof(Values)) Slot {
      Values values;
    };

#ifdef __CUDACC__
    OPMUX_DEVICE Slot& operator[](size_t slot) {
      __shared__ Slot slots[ChainProgram::kSlots][kBlockThreads];
      return slots[slot][threadIdx.x];
    }
#else
    Slot& operator[](size_t slot) { return slots_.at(slot); }

   private:
    std::array<Slot, ChainProgram::kSlots> slots_;
#endif
  };

  OPMUX_DEVICE void operator()(const OffsetsAt<1 + kInputs>& at) const {
    Slots slots;
    load_inputs(at, slots);
    Values result{};
#pragma unroll 1
    for (size_t index = 0; index < program.step_count; ++index) {
      const ChainProgram::Step& step = program.steps[index];
      result = run(step, slots);
      if (step.dtype == DType::Float16 || step.dtype == DType::BFloat16)
        result = make_floats<Width>([&](size_t i) { return rounded_to(step.dtype, result[i]); });
      slots[step.slot] = {result};
    }
    output.store<Width>(at[0], result);
  }

  /// All loads are issued before any is unpacked, so that they overlap.
  OPMUX_DEVICE void load_inputs(const OffsetsAt<1 + kInputs>& at, Slots& slots) const {
    const auto is_broadcast = [&](size_t k) { return ((broadcast_mask >> k) & 1U) != 0; };
    std::array<RawWords, kInputs> words{};
#pragma unroll
    for (size_t k = 0; k < kInputs; ++k) {
      const int count = is_broadcast(k) ? 1 : int{Width};
      if (k < input_count) words[k] = load_raw(inputs[k].data + at[1 + k], count * inputs[k].item);
    }
#pragma unroll
    for (size_t k = 0; k < kInputs; ++k) {
      if (k >= input_count) continue;
      const Values values = inputs[k].template unpack<Width>(words[k]);
      slots[k] = {is_broadcast(k) ? repeated<float, Width>(values[0]) : values};
    }
  }

  static OPMUX_DEVICE Values fetch(const ChainProgram::Operand& operand, Slots& slots) {
    if (operand.slot == ChainProgram::kSlots) return repeated<float, Width>(operand.number);
    const typename Slots::Slot slot = slots[operand.slot];
    return slot.values;
  }

  static OPMUX_DEVICE Values run(const ChainProgram::Step& step, Slots& slots) {
    const Values a = fetch(step.operands[0], slots);
    const Values b = fetch(step.operands[1], slots);
    const auto unary = [&](const auto& functor) {
      return make_floats<Width>([&](size_t i) { return functor(a[i]); });
    };
    const auto binary = [&](const auto& functor) {
      return make_floats<Width>([&](size_t i) { return static_cast<float>(functor(a[i], b[i])); });
    };
    const auto ternary = [&](const auto& functor) {
      const Values c = fetch(step.operands[2], slots);
      return make_floats<Width>([&](size_t i) { return functor(a[i], b[i], c[i]); });
    };
    switch (step.function) {
        // clang-format off
      case Function::Mul: return binary([](float x, float y) { return x * y; });
      case Function::Add: return binary([](float x, float y) { return x + y; });
      case Function::Sub: return binary([](float x, float y) { return x - y; });
      case Function::Div: return binary([](float x, float y) { return x / y; });
      case Function::Cast: return a;
      case Function::Silu: return unary(Silu{});
      case Function::Sigmoid: return unary([](float x) { return gated(1.0F, x); });
      case Function::Tanh: return unary(Tanh{});
      case Function::Gelu: return unary(Gelu{});
      case Function::GeluTanh: return unary(TanhGelu{});
      case Function::Relu: return unary([](float x) { return min_or_max(x, 0.0F, true); });
      case Function::LeakyRelu: return binary([](float x, float y) { return x > 0 ? x : x * y; });
      case Function::Hardswish: return unary(Hardswish{});
      case Function::Neg: return unary([](float x) { return -x; });
      case Function::Abs: return unary([](float x) { return std::fabs(x); });
      case Function::Maximum: return binary(MinOrMax{{}, true});
      case Function::Minimum: return binary(MinOrMax{{}, false});
      case Function::Clamp: return ternary(Clamp{});
      case Function::Where: return ternary(Where{});
      case Function::Eq: return binary(Compare{{}, kEqual});
      case Function::Ne: return binary(Compare{{}, kBelow | kAbove | kUnordered});
      case Function::Lt: return binary(Compare{{}, kBelow});
      case Function::Le: return binary(Compare{{}, kBelow | kEqual});
      case Function::Gt: return binary(Compare{{}, kAbove});
      case Function::Ge: return binary(Compare{{}, kAbove | kEqual});
      case Function::Sqrt: return unary(Sqrt{});
      case Function::Rsqrt: return unary(Rsqrt{});
      case Function::Reciprocal: return unary(Reciprocal{});
      case Function::Exp: return unary(Exp{});
      case Function::Erf: return unary(Erf{});
      default: return binary([&](float x, float y) { return rare_function(step.function, x, y); });
        // clang-format on
    }
  }
};

inline Status chain(const Call& call, const Queue& queue) {
  static_assert(
      static_cast<size_t>(Expression::Function::Cos) + 1 == Expression::kSignatures.size(),
      "RunChain must learn the new function");
  constexpr size_t kOperands = 1 + Expression::kMaxInputs;
  constexpr size_t kWidth = FloatAccess::kVectorWidth;
  const schema::opmux_elementwise args{call};
  const auto program = ChainProgram::of(Expression(args.inputs, args.expression));
  if (!program) return call.unsupported("it holds at most 8 values at once");

  std::vector<TensorView> tensors{call.output()};
  for (const TensorView input : args.inputs) tensors.push_back(input);
  StridedIterator iter = StridedIterator::over(tensors);
  const FloatAccess output(call.output());
  const size_t count = tensors.size() - 1;
  std::array<FloatAccess, Expression::kMaxInputs> inputs;
  std::vector<LoopOperand> operands{output.operand()};
  std::uint32_t broadcast_mask = 0;
  for (size_t k = 0; k < count; ++k) {
    const bool is_broadcast = iter.dims()[0].strides[1 + k] == 0;
    inputs[k] = FloatAccess(tensors[1 + k]);
    operands.push_back(inputs[k].operand(is_broadcast ? LoopOperand::Kind::Broadcast
                                                      : LoopOperand::Kind::Strided));
    if (is_broadcast) broadcast_mask |= 1U << k;
  }
  if (can_vectorize(iter, operands, kWidth)) {
    for_each_position<kOperands>(queue, iter.take_vectors(kWidth),
                                 RunChain<kWidth>{output, inputs, count, broadcast_mask, *program});
  }
  for_each_position<kOperands>(queue, iter, RunChain<1>{output, inputs, count, 0, *program});
  return Status::Ok;
}

inline void register_chain(Kernels& kernels) {
  kernels.add("opmux::elementwise", kModelFloats, kTakesAnything, chain);
}

}  // namespace opmux::cuda::loops

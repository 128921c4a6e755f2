#include "elementwise/chain_code.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace opmux::simd {
namespace {

using Function = Expression::Function;
using Operand = Expression::Operand;
using Step = Expression::Step;
using Place = ChainCode::Place;

constexpr Operand number(double value) { return {Expression::kMaxValues, value}; }

/// Whether the result is always one of the operands, but for its sign.
bool is_exact(Function function) {
  return function == Function::Relu || (function >= Function::Neg && function <= Function::Ge);
}

/// Keeps each result in the accumulator, and stores it only if it is needed after that is reused.
class Compiler {
 public:
  Compiler(const Expression& expression, ChainCode& code) : expression_(expression), code_(code) {
    places_.fill(kNowhere);
    for (size_t input = 0; input < expression.input_count(); ++input) {
      if (code.in_memory(expression.dtype_of(input)) == code.computed)
        places_[input] = static_cast<Place>(ChainCode::kFirstInput + input);
    }
  }

  void compile() {
    for (const Step& step : expression_.steps()) {
      const bool is_rounded = is_exact(step.function) || widens(step);
      compute(step);
      for (const Operand& operand : step.used_operands()) {
        if (!operand.is_number() && expression_.last_use(operand.value) == now_)
          forget(operand.value);
      }
      if (is_last()) return store_result();
      if (!is_rounded && step.dtype != code_.computed) round(step.dtype);
      ++now_;
    }
  }

 private:
  static constexpr Place kNowhere = UINT8_MAX;
  static constexpr size_t kNothing = SIZE_MAX;

  bool is_last() const { return now_ + 1 == expression_.step_count(); }
  size_t result() const { return expression_.input_count() + now_; }

  bool widens(const Step& step) const {
    return step.function == Function::Cast &&
           item_size(expression_.dtype_of(step.operands[0].value)) < item_size(step.dtype);
  }

  void emit(Opcode opcode, Place first = 0, Place second = 0, Place result = 0) {
    code_.instructions[code_.instruction_count++] = {opcode, first, second, result,
                                                     static_cast<std::uint8_t>(now_)};
  }

  Place new_slot() {
    const auto slot = static_cast<size_t>(std::countr_one(taken_slots_));
    taken_slots_ |= std::uint64_t{1} << slot;
    code_.slot_count = std::max(code_.slot_count, slot + 1);
    return static_cast<Place>(ChainCode::kFirstSlot + slot);
  }

  void forget(size_t value) {
    const Place place = std::exchange(places_[value], kNowhere);
    if (place >= ChainCode::kFirstSlot && place != kNowhere)
      taken_slots_ &= ~(std::uint64_t{1} << (place - ChainCode::kFirstSlot));
  }

  /// Stores the accumulator's value, if a step from `step` on reads it and it is nowhere else.
  void save_for(size_t step) {
    if (held_ == kNothing || places_[held_] != kNowhere || expression_.last_use(held_) < step)
      return;
    places_[held_] = new_slot();
    emit(Opcode::Store, places_[held_]);
  }

  bool is_held(const Operand& operand) const { return operand.value == held_; }
  /// An input that is narrower than the computed dtype has no place until it has been loaded.
  bool is_unloaded(const Operand& operand) const {
    return !operand.is_number() && !is_held(operand) && places_[operand.value] == kNowhere;
  }

  void load(const Operand& operand) {
    if (is_held(operand)) return;
    save_for(now_);
    if (is_unloaded(operand)) {
      const DType dtype = expression_.dtype_of(operand.value);
      const Opcode half = dtype == DType::BFloat16 ? Opcode::LoadBFloat16 : Opcode::LoadFloat16;
      emit(dtype == DType::Bool ? Opcode::LoadBool : half,
           static_cast<Place>(ChainCode::kFirstInput + operand.value));
    } else {
      emit(Opcode::Load, place_of(operand));
    }
    held_ = operand.is_number() ? kNothing : operand.value;
  }

  Place place_of(const Operand& operand) {
    if (operand.is_number()) {
      code_.numbers[code_.number_count] = operand.number;
      return static_cast<Place>(ChainCode::kFirstNumber + code_.number_count++);
    }
    if (places_[operand.value] == kNowhere) {
      load(operand);
      save_for(now_);
    }
    return places_[operand.value];
  }

  /// Begins the step's result as a copy of `operand` in the accumulator.
  void start_from(const Operand& operand) {
    load(operand);
    save_for(now_ + 1);
    held_ = result();
  }

  void unary(Opcode opcode, const Operand& operand) {
    start_from(operand);
    emit(opcode);
  }

  void binary(Opcode opcode, const Operand& a, const Operand& b) {
    const Place other = place_of(b);
    start_from(a);
    emit(opcode, other);
  }

  /// `swapped` gives the same from b and a.
  void in_either_order(Opcode opcode, Opcode swapped, const Step& step) {
    const Operand& a = step.operands[0];
    const Operand& b = step.operands[1];
    if (is_unloaded(b) || (is_held(b) && !is_unloaded(a))) return binary(swapped, b, a);
    binary(opcode, a, b);
  }

  void clamp(const Operand& x, const Operand& low, const Operand& high) {
    start_from(x);
    if (low.number != -HUGE_VAL)
      emit(std::isnan(low.number) ? Opcode::Maximum : Opcode::AtLeast, place_of(low));
    if (high.number != HUGE_VAL)
      emit(std::isnan(high.number) ? Opcode::Minimum : Opcode::AtMost, place_of(high));
  }

  void apply(const Step& step) {
    const Place first = place_of(step.operands[0]);
    const Place second = step.arity > 1 ? place_of(step.operands[1]) : first;
    save_for(now_ + 1);
    held_ = kNothing;
    const bool is_output = is_last() && step.dtype == code_.computed;
    places_[result()] = is_output ? Place{ChainCode::kOutput} : new_slot();
    emit(Opcode::Apply, first, second, places_[result()]);
  }

  /// As the single op does, it takes a square or a cube by products.
  void power(const Step& step) {
    const auto& [base, exponent, unused] = step.operands;
    if (!exponent.is_number() || (exponent.number != 2 && exponent.number != 3)) return apply(step);
    const Place place = place_of(base);
    start_from(base);
    emit(Opcode::Mul, place);
    if (exponent.number == 3) emit(Opcode::Mul, place);
  }

  void compute(const Step& step) {
    const auto& [a, b, c] = step.operands;
    switch (step.function) {
        // clang-format off
      case Function::Add: return in_either_order(Opcode::Add, Opcode::Add, step);
      case Function::Sub: return in_either_order(Opcode::Sub, Opcode::SubFrom, step);
      case Function::Mul: return in_either_order(Opcode::Mul, Opcode::Mul, step);
      case Function::Div: return in_either_order(Opcode::Div, Opcode::DivInto, step);
      case Function::Eq: return in_either_order(Opcode::Eq, Opcode::Eq, step);
      case Function::Ne: return in_either_order(Opcode::Ne, Opcode::Ne, step);
      case Function::Lt: return in_either_order(Opcode::Lt, Opcode::Gt, step);
      case Function::Le: return in_either_order(Opcode::Le, Opcode::Ge, step);
      case Function::Gt: return in_either_order(Opcode::Gt, Opcode::Lt, step);
      case Function::Ge: return in_either_order(Opcode::Ge, Opcode::Le, step);
      // The order of these two's operands decides between 0 and -0.
      case Function::Maximum: return binary(Opcode::Maximum, a, b);
      case Function::Minimum: return binary(Opcode::Minimum, a, b);
      case Function::Relu: return binary(Opcode::AtLeast, a, number(0));
      case Function::LeakyRelu: return binary(Opcode::LeakyRelu, a, b);
      case Function::Reciprocal: return binary(Opcode::DivInto, a, number(1));
      case Function::Neg: return unary(Opcode::Neg, a);
      case Function::Abs: return unary(Opcode::Abs, a);
      case Function::Sqrt: return unary(Opcode::Sqrt, a);
      case Function::Clamp: return clamp(a, b, c);
      case Function::Pow: return power(step);
        // clang-format on
      case Function::Rsqrt:
        unary(Opcode::Sqrt, a);
        return emit(Opcode::DivInto, place_of(number(1)));
      case Function::Cast:
        if (expression_.dtype_of(a.value) != DType::Bool) return start_from(a);
        return binary(Opcode::And, a, number(1));
      case Function::Where: {
        const Place if_true = place_of(b);
        const Place if_false = place_of(c);
        start_from(a);
        return emit(Opcode::Select, if_true, if_false);
      }
      default:
        return apply(step);
    }
  }

  void round(DType dtype) {
    const Operand value{result(), 0};
    if (!code_.direct.contains(dtype)) {
      emit(Opcode::RoundInMemory, place_of(value));
      held_ = kNothing;
      return;
    }
    load(value);
    forget(result());
    emit(dtype == DType::BFloat16 ? Opcode::RoundToBFloat16 : Opcode::RoundToFloat16);
  }

  /// Storing rounds, so the last step needs no rounding of its own.
  void store_result() {
    if (places_[result()] == ChainCode::kOutput) return;
    load({result(), 0});
    const DType dtype = code_.in_memory(expression_.result_dtype());
    const Opcode half = dtype == DType::BFloat16 ? Opcode::StoreBFloat16 : Opcode::StoreFloat16;
    emit(dtype == code_.computed ? Opcode::StoreResult : half, ChainCode::kOutput);
  }

  const Expression& expression_;
  ChainCode& code_;
  size_t now_ = 0;          ///< the step that is being compiled
  size_t held_ = kNothing;  ///< the value in the accumulator
  std::uint64_t taken_slots_ = 0;
  std::array<Place, Expression::kMaxValues> places_;
};

}  // namespace

ChainCode::ChainCode(const Expression& expression, DTypeSet native)
    : computed(compute_dtype(expression.widest_dtype())),
      direct(computed == DType::Float32 ? native | kBool : kBool) {
  Compiler(expression, *this).compile();
}

}  // namespace opmux::simd

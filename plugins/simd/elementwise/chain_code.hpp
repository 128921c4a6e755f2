// An expression as instructions for a machine with one accumulator, which is a block of vectors in
// registers. Its other operands are places in memory.
#pragma once

#include <array>
#include <cstdint>
#include <opmux/sdk/expression.hpp>

#include "simd.hpp"

namespace opmux::simd {

/// A bool is a lane of all ones or all zeros. "Into" and "From" have their operands swapped.
enum class Opcode : std::uint8_t {
  // clang-format off
  Load, LoadBFloat16, LoadFloat16, LoadBool, Store, StoreResult, StoreBFloat16, StoreFloat16,
  RoundToBFloat16, RoundToFloat16, Add, Sub, SubFrom, Mul, Div, DivInto, Maximum, Minimum, AtLeast,
  AtMost, LeakyRelu, Neg, Abs, Sqrt, Eq, Ne, Lt, Le, Gt, Ge, Select, And,
  // These two leave the accumulator undefined. They work from memory to memory, on many blocks.
  Apply, RoundInMemory
  // clang-format on
};

struct ChainCode {
  /// The places are the output, the inputs, the slots for values, and then the numbers.
  using Place = std::uint8_t;
  static constexpr size_t kOutput = 0;
  static constexpr size_t kFirstInput = 1;
  static constexpr size_t kFirstSlot = kFirstInput + Expression::kMaxInputs;
  static constexpr size_t kMaxSlots = Expression::kMaxValues;
  static constexpr size_t kFirstNumber = kFirstSlot + kMaxSlots;
  static constexpr size_t kMaxNumbers = 2 * Expression::kMaxSteps;
  static constexpr size_t kMaxPlaces = kFirstNumber + kMaxNumbers;
  /// A step may load and store three narrow inputs, and then needs at most eight more.
  static constexpr size_t kMaxInstructions = 16 * Expression::kMaxSteps;

  struct Instruction {
    Opcode opcode;
    Place first;
    Place second;
    Place result;       ///< of an Apply
    std::uint8_t step;  ///< the one that it belongs to

    bool works_in_memory() const { return opcode >= Opcode::Apply; }
  };

  /// `native` are the 16-bit floats that the machine loads, rounds to and stores by itself.
  ChainCode(const Expression& expression, DTypeSet native);

  /// The dtype in which the machine wants an input, or gives the result.
  DType in_memory(DType dtype) const { return direct.contains(dtype) ? dtype : computed; }

  DType computed;  ///< float32 or float64
  DTypeSet direct;
  size_t instruction_count = 0;
  size_t slot_count = 0;
  size_t number_count = 0;
  std::array<Instruction, kMaxInstructions> instructions;
  std::array<double, kMaxNumbers> numbers;
};

}  // namespace opmux::simd

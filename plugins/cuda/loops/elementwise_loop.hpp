// The host's side of an elementwise kernel: all of it that does not depend on the functor.
#pragma once

#include <optional>

#include "gpu.hpp"
#include "loops/strided_iterator.hpp"

namespace opmux::cuda::loops {

/// A host number, in each type that a kernel may compute in.
struct Number {
  int64_t as_integer = 0;
  double as_double = 0;
  float as_float = 0;

  Number() = default;
  explicit Number(const Scalar& value)
      : as_integer(value.to<int64_t>()),
        as_double(value.to<double>()),
        as_float(value.to<float>()) {}

  template <class W>
  constexpr W as() const {
    if constexpr (std::is_same_v<W, float>) {
      return as_float;
    } else if constexpr (std::is_same_v<W, double>) {
      return as_double;
    } else {
      return static_cast<W>(as_integer);
    }
  }
};

struct LoopOperand {
  enum class Kind : std::int32_t {
    Strided,
    Broadcast,  ///< it is broadcast along the innermost dim
    Number,
  };

  std::byte* data = nullptr;
  DType dtype = DType::Bool;
  Kind kind = Kind::Strided;
  Number number;
};

/// An uninitialised contiguous tensor in a call's scratch memory.
class ScratchTensor {
 public:
  ScratchTensor(const Call& call, IntList sizes, DType dtype);
  ScratchTensor(const ScratchTensor&) = delete;
  ScratchTensor& operator=(const ScratchTensor&) = delete;
  ~ScratchTensor() = default;

  TensorView view() const { return &raw_; }

 private:
  Dims sizes_;
  Dims strides_;
  opmux_tensor raw_{};
};

/// Whether every operand can be accessed in aligned vectors of `width` elements. Operand k follows
/// offset k of the iterator.
bool can_vectorize(const StridedIterator& iter, List<LoopOperand> operands, int64_t width);

enum class FunctorKind : std::uint8_t {
  Arithmetic,  ///< its first result has the operands' dtype
  Predicate,   ///< its result is a bool
  Select,  ///< it gets a mask, and then the operands' bits as integers, so NaNs stay as they are
};

/// Lays out a call's outputs and `inputs`, which are tensors or numbers. A tensor in a dtype that
/// the compute type does not read or write exactly goes through scratch memory.
class ElementwiseLoop {
 public:
  static constexpr size_t kMaxOperands = 4;
  /// The outputs come first, and then the inputs.
  using Operands = std::array<LoopOperand, kMaxOperands>;

  ElementwiseLoop(const Call& call, const Queue& queue, FunctorKind kind, List<opmux_value> inputs);

  /// The dtype that the functor gets.
  DType dtype() const { return dtype_; }
  const Operands& operands() const { return operands_; }

  /// Takes the positions that can go in vectors of `width` elements of `dtype()`, if there are any.
  std::optional<StridedIterator> take_vectors(int64_t width);
  /// The positions that are left.
  const StridedIterator& rest() const { return iter_; }

  /// Casts the output back if it went through scratch memory. Call it after the kernels are queued.
  void finish() const;

 private:
  void add_output(TensorView tensor, DType wanted);
  void add_input(TensorView tensor, DType wanted);
  void add(TensorView tensor, DType wanted);
  /// The dtype that the functor reads or writes a tensor of `dtype` as.
  DType seen_as(DType dtype) const;

  const Call& call_;
  const Queue& queue_;
  FunctorKind kind_;
  DType dtype_;
  size_t count_ = 0;
  bool has_one_dtype_ = true;
  Operands operands_;
  std::array<TensorView, kMaxOperands> tensors_;
  std::array<std::optional<ScratchTensor>, kMaxOperands> casts_;
  StridedIterator iter_;
};

}  // namespace opmux::cuda::loops

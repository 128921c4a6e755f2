// Elementwise kernels written as a functor on single elements.
#pragma once

#include <cmath>
#include <utility>

#include "loops/access.hpp"
#include "loops/strided_loop.hpp"

namespace opmux::cuda::loops {

/// The base of a functor that has `template <class W> OPMUX_DEVICE Result operator()(W...) const`.
/// W is a compute type, or one of the integer types that the functor is vectorized for.
template <size_t Inputs, FunctorKind Kind = FunctorKind::Arithmetic, size_t Outputs = 1>
struct Functor {
  static constexpr size_t kInputs = Inputs;
  static constexpr FunctorKind kKind = Kind;
  static constexpr size_t kOutputs = Outputs;
};

/// The result of a functor with two outputs.
template <class First, class Second>
struct Pair {
  First first;
  Second second;
};

/// Applies a functor to `Width` elements at each position.
template <class F, class W, class Stored, size_t Width>
struct Apply {
  static constexpr size_t kOperands = F::kOutputs + F::kInputs;

  ElementwiseLoop::Operands operands;
  F functor;

  OPMUX_DEVICE void operator()(const OffsetsAt<kOperands>& at) const {
    read_all(at, std::make_index_sequence<F::kInputs>{});
  }

  template <size_t... Input>
  OPMUX_DEVICE void read_all(const OffsetsAt<kOperands>& at,
                             std::index_sequence<Input...> /*all*/) const {
    compute(at, read_one<Input>(at[F::kOutputs + Input])...);
  }

  template <size_t Input>
  OPMUX_DEVICE std::array<W, Width> read_one(int64_t offset) const {
    constexpr bool kIsMask = F::kKind == FunctorKind::Select && Input == 0;
    using OperandType = std::conditional_t<kIsMask, std::uint8_t, Stored>;
    return read<W, OperandType, Width>(operands[F::kOutputs + Input], offset);
  }

  template <class... Vectors>
  OPMUX_DEVICE void compute(const OffsetsAt<kOperands>& at, const Vectors&... inputs) const {
    using Result = decltype(functor(inputs[0]...));
    if constexpr (F::kOutputs == 1) {
      std::array<Result, Width> results;
#pragma unroll
      for (size_t i = 0; i < Width; ++i) results[i] = functor(inputs[i]...);
      write_one(0, at, results);
    } else {
      std::array<decltype(Result::first), Width> firsts;
      std::array<decltype(Result::second), Width> seconds;
#pragma unroll
      for (size_t i = 0; i < Width; ++i) {
        const Result both = functor(inputs[i]...);
        firsts[i] = both.first;
        seconds[i] = both.second;
      }
      write_one(0, at, firsts);
      write_one(1, at, seconds);
    }
  }

  template <class Result>
  OPMUX_DEVICE void write_one(size_t output, const OffsetsAt<kOperands>& at,
                              const std::array<Result, Width>& results) const {
    using OperandType = std::conditional_t<std::is_same_v<Result, W>, Stored, Result>;
    write<OperandType>(operands[output], at[output], results);
  }
};

template <class W, class Stored, class F>
void apply_vectorized(const Queue& queue, ElementwiseLoop& loop, const F& functor) {
  constexpr size_t kWidth = kWidestWord / sizeof(Stored);
  using Body = Apply<F, W, Stored, kWidth>;
  if (const std::optional<StridedIterator> vectors = loop.take_vectors(kWidth))
    for_each_position<Body::kOperands>(queue, *vectors, Body{loop.operands(), functor});
}

/// Each dtype that is vectorized costs a kernel to build, so most functors have only these.
inline constexpr DTypeSet kModelFloats = kHalves | DType::Float32;
/// Bools are vectorized as uint8, for a functor that then gives only 0 or 1.
inline constexpr DTypeSet kBytes = kBool | DType::UInt8;

/// Fills the call's outputs with `functor` of `inputs`. Aligned runs of a `Vectorized` dtype go in
/// 16-byte accesses, and all else one element at a time.
template <DTypeSet Types, DTypeSet Vectorized, class F>
void apply(const Call& call, const Queue& queue, const F& functor,
           const std::array<opmux_value, F::kInputs>& inputs) {
  ElementwiseLoop loop(call, queue, F::kKind, inputs);
  const DType dtype = loop.dtype();
  if constexpr (!(Vectorized & kHalves).empty()) {
    if (kHalves.contains(dtype)) apply_vectorized<float, AnyHalf>(queue, loop, functor);
  }
  if (constexpr DTypeSet kOthers = Vectorized - kHalves; kOthers.contains(dtype)) {
    dispatch<kOthers - kBool>(dtype == DType::Bool ? DType::UInt8 : dtype,
                              [&]<class T>() { apply_vectorized<T, T>(queue, loop, functor); });
  }
  dispatch_compute_type<Types>(dtype, [&]<class W>() {
    using Body = Apply<F, W, AnyDType, 1>;
    for_each_position<Body::kOperands>(queue, loop.rest(), Body{loop.operands(), functor});
  });
  loop.finish();
}

/// Applies `functor` to the op's first arguments.
template <DTypeSet Types, DTypeSet Vectorized, class F>
void apply(const Call& call, const Queue& queue, const F& functor) {
  std::array<opmux_value, F::kInputs> inputs;
  for (size_t i = 0; i < F::kInputs; ++i) inputs[i] = call.arg(static_cast<int64_t>(i));
  apply<Types, Vectorized>(call, queue, functor, inputs);
}

/// The flags for a kernel that calls `apply`. A Select functor must leave out mixed dtypes.
inline constexpr std::uint32_t kTakesOperands = kTakesAnything | kTakesHostNumbers;

/// Registers a functor that has no state. The DTypeSets have no defaults, which nvcc 13
/// miscompiles.
template <class F, DTypeSet Types, DTypeSet Vectorized>
void add_functor(Kernels& kernels, const char* op) {
  kernels.add(op, Types, kTakesOperands, [](const Call& call, const Queue& queue) {
    apply<Types, Vectorized>(call, queue, F{});
  });
}

template <class F>
void add_float_functor(Kernels& kernels, const char* op) {
  add_functor<F, kFloats, kModelFloats>(kernels, op);
}

}  // namespace opmux::cuda::loops

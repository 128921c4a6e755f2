// Elementwise ops on complex numbers. They share one kernel, since each would cost one to build.
#pragma once

#include <cmath>
#include <complex>
#include <opmux/sdk/schema.hpp>

#include "loops/strided_loop.hpp"
#include "number.hpp"

namespace opmux::cuda::complexes {

enum class Operation : std::uint8_t {
  Add,          ///< a + alpha * b
  ScaleAndAdd,  ///< beta * a + alpha * b, without a term whose factor is 0
  Multiply,
  Divide,
  Negate,
  Conjugate,
  Abs,
  Equal,
  NotEqual,
  Select,  ///< a where the mask is true, and b elsewhere
};

/// The operands broadcast to the output. `a` and `b` have the call's dtype, or are host numbers.
struct Operands {
  TensorView a;
  TensorView b{};
  std::complex<double> alpha{};
  std::complex<double> beta{};
  TensorView mask{};
};

/// Smith's method, which never squares the divisor's parts, since that could overflow.
template <class T>
OPMUX_DEVICE Complex<T> quotient(Complex<T> a, Complex<T> b) {
  if (std::fabs(b.real) < std::fabs(b.imag)) {
    a = a.times_minus_i();
    b = b.times_minus_i();
  }
  if (b.is_zero()) return {a.real / std::fabs(b.real), a.imag / std::fabs(b.real)};
  const T slope = b.imag / b.real;
  const T divisor = b.real + (b.imag * slope);
  return {(a.real + (a.imag * slope)) / divisor, (a.imag - (a.real * slope)) / divisor};
}

template <class T>
struct Input {
  std::byte* data = nullptr;  ///< null for a number
  Complex<T> number{};

  /// An input that is None reads as 0.
  Input(const Call& call, TensorView tensor) {
    if (!tensor) return;
    if (tensor.is_on_cpu()) {
      call.convert(&number, call.dtype(), 1, tensor.data(), tensor.dtype(), 1, 1);
    } else {
      data = tensor.data<std::byte>();
    }
  }

  OPMUX_DEVICE Complex<T> at(int64_t offset) const {
    return data == nullptr ? number : load_complex<T>(data + offset);
  }
};

/// `at` holds the byte offsets into the output, `a`, `b` and the mask.
template <class T>
struct ComputeElement {
  Operation operation;
  std::byte* output;
  Input<T> first;
  Input<T> second;
  const bool* mask;
  Complex<T> alpha;
  Complex<T> beta;

  OPMUX_DEVICE void operator()(const loops::OffsetsAt<4>& at) const {
    const Complex<T> a = first.at(at[1]);
    const Complex<T> b = second.at(at[2]);
    std::byte* const to = output + at[0];
    switch (operation) {
      case Operation::Add:
        return store_complex(to, a + (alpha * b));
      case Operation::ScaleAndAdd:
        return store_complex(to, term(beta, a) + term(alpha, b));
      case Operation::Multiply:
        return store_complex(to, a * b);
      case Operation::Divide:
        return store_complex(to, quotient(a, b));
      case Operation::Negate:
        return store_complex(to, Complex<T>{-a.real, -a.imag});
      case Operation::Conjugate:
        return store_complex(to, a.conjugate());
      case Operation::Select:
        return store_complex(to, mask[at[3]] ? a : b);
      case Operation::Abs:
        loops::item_at<T>(to) = std::hypot(a.real, a.imag);
        return;
      case Operation::Equal:
      case Operation::NotEqual:
        loops::item_at<bool>(to) =
            (a.real == b.real && a.imag == b.imag) == (operation == Operation::Equal);
        return;
    }
  }

  static OPMUX_DEVICE Complex<T> term(Complex<T> factor, Complex<T> x) {
    return factor.is_zero() ? Complex<T>{} : factor * x;
  }
};

/// Fills the call's output.
inline void compute(const Call& call, const Queue& queue, Operation operation,
                    const Operands& operands) {
  static constexpr opmux_tensor kNoStrides{};
  const auto strided = [](TensorView tensor) { return tensor ? tensor : TensorView(&kNoStrides); };
  const auto iter = loops::StridedIterator::over(
      {call.output(), strided(operands.a), strided(operands.b), strided(operands.mask)});
  dispatch_parts(call, [&]<class T>() {
    const auto rounded = [](std::complex<double> x) {
      return Complex<T>{static_cast<T>(x.real()), static_cast<T>(x.imag())};
    };
    loops::for_each_position<4>(
        queue, iter,
        ComputeElement<T>{operation, call.output().data<std::byte>(), Input<T>(call, operands.a),
                          Input<T>(call, operands.b), strided(operands.mask).data<const bool>(),
                          rounded(operands.alpha), rounded(operands.beta)});
  });
}

template <Operation Kind>
void unary(const Call& call, const Queue& queue) {
  compute(call, queue, Kind, {call.tensor(schema::kSelf)});
}

template <Operation Kind>
void binary(const Call& call, const Queue& queue) {
  compute(call, queue, Kind, {call.tensor(schema::kSelf), call.tensor(schema::kOther)});
}

/// Computes `first + alpha * second`, or the difference. First and Second are argument positions.
template <int First, int Second, bool Subtracts>
void scaled_sum(const Call& call, const Queue& queue) {
  const auto alpha = schema::add_Tensor{call}.alpha.to<std::complex<double>>();
  compute(call, queue, Operation::Add,
          {call.tensor(First), call.tensor(Second), Subtracts ? -alpha : alpha});
}

inline void where(const Call& call, const Queue& queue) {
  const schema::where_self args{call};
  compute(call, queue, Operation::Select,
          {.a = args.self, .b = args.other, .mask = args.condition});
}

inline void masked_fill(const Call& call, const Queue& queue) {
  const schema::masked_fill_Scalar args{call};
  const Operand value(call.arg(args.kValue));
  compute(call, queue, Operation::Select, {.a = value.view(), .b = args.self, .mask = args.mask});
}

inline void register_elementwise(Kernels& kernels) {
  using schema::kOther;
  using schema::kSelf;
  constexpr std::uint32_t kTakesTensors = kTakesStrides | kTakesAliasing;
  constexpr std::uint32_t kTakes = kTakesTensors | kTakesHostNumbers;
  kernels.add("aten::add.Tensor", kComplexes, kTakes, scaled_sum<kSelf, kOther, false>);
  kernels.add("aten::sub.Tensor", kComplexes, kTakes, scaled_sum<kSelf, kOther, true>);
  kernels.add("aten::rsub.Tensor", kComplexes, kTakes, scaled_sum<kOther, kSelf, true>);
  kernels.add("aten::mul.Tensor", kComplexes, kTakes, binary<Operation::Multiply>);
  kernels.add("aten::div.Tensor", kComplexes, kTakes, binary<Operation::Divide>);
  // Core lets no rounding mode through for complex numbers.
  kernels.add("aten::div.Tensor_mode", kComplexes, kTakes, binary<Operation::Divide>);
  kernels.add("aten::eq.Tensor", kComplexes, kTakes, binary<Operation::Equal>);
  kernels.add("aten::ne.Tensor", kComplexes, kTakes, binary<Operation::NotEqual>);
  kernels.add("aten::neg", kComplexes, kTakes, unary<Operation::Negate>);
  kernels.add("aten::abs", kComplexes, kTakes, unary<Operation::Abs>);
  kernels.add("aten::_conj_physical", kComplexes, kTakes, unary<Operation::Conjugate>);
  // These take no host numbers, since the mask could then be one too.
  kernels.add("aten::where.self", kComplexes, kTakesTensors, where);
  kernels.add("aten::masked_fill.Scalar", kComplexes, kTakesTensors, masked_fill);
}

}  // namespace opmux::cuda::complexes

// The activation functions of neural networks.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <opmux/sdk/sub_view.hpp>
#include <utility>

#include "products/product.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/activation.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "elementwise/functions-inl.hpp"
#include "elementwise/map-inl.hpp"
#include "math/exponentials-inl.hpp"
#include "products/fusion-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

constexpr MapTuning kExponential{.cost = 24};

template <class D, class V>
HWY_INLINE FastResult<D> over_one_plus_exp(D d, V x, V gate) {
  return {x / (splat(d, 1) + exp_in_normal_range(d, hn::Neg(gate))), has_normal_exp(d, gate)};
}

/// Within 3 ULP.
struct Sigmoid : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    return over_one_plus_exp(d, splat(d, 1), x);
  }
  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    return no_more_than(splat(d, 1), exp_in_any_range(d, x));
  }
};

/// Within 3.5 ULP.
struct Silu : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    return over_one_plus_exp(d, x, x);
  }
  /// exp(x) alone would be subnormal, and lose digits, before the product is. So exp(-32) is
  /// split off.
  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    const V tail = x * exp_in_any_range(d, x + splat(d, 32)) * splat(d, 1.2664165549094176e-14);
    return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), tail, x);
  }
};

/// x sigmoid(gate), within 3.5 ULP.
struct Gated : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x, V gate) {
    return over_one_plus_exp(d, x, gate);
  }
  template <class D, class V, class T = hn::TFromD<D>>
  static HWY_INLINE V slow_path(D d, V x, V gate) {
    const auto in_double = [](double a, double b) {
      return static_cast<T>(a / (1 + std::exp(-b)));
    };
    return lane_by_lane(d, in_double, x, gate);
  }
};

/// The second half of the dim gates the first.
void glu(const Call& call) {
  const schema::glu args{call};
  const TensorView self = args.self;
  const TensorView out = call.output();
  const int64_t dim = args.dim;
  SubView values(self, out.sizes(), self.strides());
  SubView gates(self, out.sizes(), self.strides());
  dispatch_compute<kFloats>(call.dtype(), [&]<class T>() HWY_ATTR {
    constexpr DType kType = kDTypeOf<T>;
    constexpr MapTuning kTuning{.cost = 24, .unroll = 2};
    run_elementwise(
        call, kernel_of_functor<T, kTuning>(Gated{}, std::index_sequence<0, 1>{}),
        {{out, kType}, {values.at(0), kType}, {gates.at(out.size(dim) * self.stride(dim)), kType}});
  });
}

struct Relu {
  template <class D, class V>
  HWY_INLINE V operator()(D d, V x) const {
    return no_less_than(hn::Zero(d), x);
  }
};

struct Hardswish {
  template <class D, class V>
  HWY_INLINE V operator()(D d, V x) const {
    return x * (hn::Clamp(x + splat(d, 3), hn::Zero(d), splat(d, 6)) * splat(d, 1.0 / 6));
  }
};

/// Both forms are within 3 |x| epsilons: the negative tail has only that absolute bound.
struct Gelu {
  template <class D, class V>
  HWY_INLINE V operator()(D d, V x) const {
    return x * normal_cdf(d, x);
  }
};

struct GeluByTanh {
  template <class D, class V>
  HWY_INLINE V operator()(D d, V x) const {
    // (1 + tanh u) / 2 is the logistic function of 2u.
    constexpr double kLinear = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const V power = x * hn::MulAdd(x * x, splat(d, kLinear * 0.044715), splat(d, kLinear));
    const V grown = exp_in_normal_range(d, no_less_than(splat(d, -80), power));
    return x / hn::IfThenElse(hn::Lt(power, splat(d, 87, 708)), splat(d, 1) + grown, hn::Inf(d));
  }
};

void gelu(const Call& call) {
  const schema::gelu args{call};
  if (args.approximate == "none") return map_each<kFloats, 1, kExponential>(call, Gelu{});
  map_each<kFloats, 1, kExponential>(call, GeluByTanh{});
}

void leaky_relu(const Call& call) {
  const schema::leaky_relu args{call};
  dispatch_compute<kFloats>(call.dtype(), [&]<class T>() HWY_ATTR {
    const T given = args.negative_slope.to<T>();
    const T slope = std::isnan(given) ? std::numeric_limits<T>::quiet_NaN() : given;
    map_as<T, 1, kMemoryBound>(call, [slope](auto d, auto x) HWY_ATTR {
      return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), x, x * hn::Set(d, slope));
    });
  });
}

/// expm1's bound, and three roundings.
void elu(const Call& call) {
  const schema::elu args{call};
  dispatch_compute<kFloats>(call.dtype(), [&]<class T>() HWY_ATTR {
    const T scale = args.scale.to<T>();
    const T depth = args.alpha.to<T>() * scale;
    const T input_scale = args.input_scale.to<T>();
    map_as<T, 1, MapTuning{.cost = 28, .unroll = 1}>(call, [=](auto d, auto x) HWY_ATTR {
      const auto negative = hn::Lt(x, hn::Zero(d));
      const auto power = hn::IfThenElseZero(negative, x * hn::Set(d, input_scale));
      const auto curve = fast_or_slow_path(Expm1Function{}, d, power);
      return hn::IfThenElse(negative, curve * hn::Set(d, depth), x * hn::Set(d, scale));
    });
  });
}

/// Sums of a fused op, and its residual or null, in contiguous rows.
template <class T>
struct FusedRows {
  T* sums;
  int64_t pitch;
  const T* residual;
  int64_t residual_pitch;
  int64_t count;
  int64_t width;
};

template <size_t Unroll, class T, class Functor>
HWY_NOINLINE HWY_FLATTEN void activate_rows(const FusedRows<T> rows, Functor functor) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  for (int64_t row = 0; row < rows.count; ++row) {
    T* sums = rows.sums + (row * rows.pitch);
    const T* const end = sums + rows.width;
    const bool adds = rows.residual != nullptr;
    const T* terms = adds ? rows.residual + (row * rows.residual_pitch) : sums;
    for (; end - sums >= kLanes * int64_t{Unroll};
         sums += kLanes * Unroll, terms += kLanes * Unroll) {
      std::array<hn::Vec<decltype(d)>, Unroll> x;
      HWY_UNROLL(4)
      for (size_t i = 0; i < Unroll; ++i) x[i] = hn::LoadU(d, sums + (i * kLanes));
      if (adds) {
        HWY_UNROLL(4)
        for (size_t i = 0; i < Unroll; ++i) x[i] = x[i] + hn::LoadU(d, terms + (i * kLanes));
      }
      HWY_UNROLL(4)
      for (size_t i = 0; i < Unroll; ++i) x[i] = functor(d, x[i]);
      HWY_UNROLL(4)
      for (size_t i = 0; i < Unroll; ++i) hn::StoreU(x[i], d, sums + (i * kLanes));
    }
    for_each_span(d, end - sums, [&](auto span) HWY_ATTR {
      const auto x = span.load(d, sums);
      span.store(functor(d, adds ? x + span.load(d, terms) : x), d, sums);
    });
  }
}

template <class T>
void activate(Activation activation, FusedRows<T> rows) {
  if (rows.pitch == rows.width && (rows.residual == nullptr || rows.residual_pitch == rows.width))
    rows.width *= std::exchange(rows.count, 1);
  constexpr size_t kUnroll = sizeof(T) == 4 ? 4 : 1;
  switch (activation) {
    case Activation::None:
      return activate_rows<kUnroll>(rows, [](auto, auto x) HWY_ATTR { return x; });
    case Activation::Relu:
      return activate_rows<kUnroll>(rows, Relu{});
    case Activation::Relu6:
      return activate_rows<kUnroll>(
          rows, [](auto d, auto x) HWY_ATTR { return no_more_than(splat(d, 6), Relu{}(d, x)); });
    case Activation::Gelu:
      return activate_rows<kUnroll>(rows, Gelu{});
    case Activation::GeluTanh:
      return activate_rows<kUnroll>(rows, GeluByTanh{});
    case Activation::Silu:
      return activate_rows<1>(
          rows, [](auto d, auto x) HWY_ATTR { return fast_or_slow_path(Silu{}, d, x); });
  }
}

template <class T>
void apply_fusion_as(const Call& call, const Fusion& fusion, const Matrix& sums, int64_t rows,
                     int64_t width) {
  const Matrix& residual = fusion.residual;
  if (residual.data == nullptr || (residual.dtype == sums.dtype && residual.column_stride == 1)) {
    return activate<T>(fusion.activation, {sums.as<T>(), sums.row_stride, residual.as<T>(),
                                           residual.row_stride, rows, width});
  }
  constexpr int64_t kPiece = 512;
  std::array<T, kPiece> terms;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < width; column += kPiece) {
      const int64_t count = std::min(kPiece, width - column);
      convert(call, terms.data(), sums.dtype, 1, residual.from(row, column).data, residual.dtype,
              residual.column_stride, count);
      activate<T>(fusion.activation,
                  {sums.from(row, column).as<T>(), 0, terms.data(), 0, 1, count});
    }
  }
}

template <class T>
void activate_block(const void* activation, void* const* blocks, int64_t count) {
  T* const sums = static_cast<T*>(blocks[0]);
  if (blocks[1] != sums) std::copy_n(static_cast<const T*>(blocks[1]), count, sums);
  const auto& [kind, adds] = *static_cast<const std::pair<Activation, bool>*>(activation);
  activate<T>(kind, {sums, 0, adds ? static_cast<const T*>(blocks[2]) : nullptr, 0, 1, count});
}

void register_activation(Registry& registry) {
  add_elementwise<kNumbers, 1, kMemoryBound>(registry, "aten::relu", Relu{});
  add_elementwise<kFloats, 1, kMemoryBound>(registry, "aten::hardswish", Hardswish{});
  add_elementwise<kFloats, 1, kExponential>(registry, "aten::sigmoid", Sigmoid{});
  add_elementwise<kFloats, 1, kExponential>(registry, "aten::silu", Silu{});
  registry.add("aten::glu", kFloats, kTakesStrides, glu);
  registry.add("aten::gelu", kFloats, kTakesAnything, gelu);
  registry.add("aten::leaky_relu", kFloats, kTakesAnything, leaky_relu);
  registry.add("aten::elu", kFloats, kTakesAnything, elu);
}

}  // namespace

ElementwiseKernel activation_kernel(Expression::Function function, DType computed) {
  using Function = Expression::Function;
  if (function == Function::Silu) return float_kernel<1, kExponential, Silu>(computed);
  if (function == Function::Sigmoid) return float_kernel<1, kExponential, Sigmoid>(computed);
  if (function == Function::Gelu) return float_kernel<1, kExponential, Gelu>(computed);
  if (function == Function::GeluTanh) return float_kernel<1, kExponential, GeluByTanh>(computed);
  if (function == Function::Hardswish) return float_kernel<1, kMemoryBound, Hardswish>(computed);
  return {};
}

inline namespace products {

void apply_fusion(const Call& call, const Fusion& fusion, const Matrix& sums, int64_t rows,
                  int64_t width) {
  if (sums.dtype == DType::Float64) return apply_fusion_as<double>(call, fusion, sums, rows, width);
  apply_fusion_as<float>(call, fusion, sums, rows, width);
}

void apply_fusion_to_output(const Call& call, TensorView residual, Activation activation) {
  if (!residual && activation == Activation::None) return;
  const DType computed = compute_dtype(call.dtype());
  const BlockOperand sums{call.output(), computed};
  const std::pair<Activation, bool> state{activation, static_cast<bool>(residual)};
  for_each_block<3>(
      call, {sums, sums, {residual ? residual : call.output(), computed}},
      {.run = computed == DType::Float64 ? activate_block<double> : activate_block<float>,
       .state = &state,
       .convert = convert});
}

}  // namespace products
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(activation)
#endif

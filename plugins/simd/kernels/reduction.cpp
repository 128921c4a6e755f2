// Ops that reduce along dims. Here are those that are one associative operation: sums, products,
// max, min, any and all.
#include <array>

#include "reductions/reducer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduction.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "reductions/argmax-inl.hpp"
#include "reductions/associative-inl.hpp"
#include "reductions/cumsum-inl.hpp"
#include "reductions/sum-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

struct Sum {
  static constexpr bool kRounds = true;
  template <class T>
  using Partial = WideTotal<T>;
  template <class T>
  static constexpr T kIdentity = 0;

  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Add(a, b);
  }
  template <class D>
  static HWY_INLINE auto combine_lanes(D d, hn::Vec<D> v) {
    return hn::ReduceSum(d, v);
  }
};

struct Product {
  static constexpr bool kRounds = true;
  template <class T>
  using Partial = WideTotal<T>;
  template <class T>
  static constexpr T kIdentity = 1;

  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Mul(a, b);
  }
  template <class D>
  static HWY_INLINE auto combine_lanes(D d, hn::Vec<D> v) {
    std::array<hn::TFromD<D>, hn::MaxLanes(D())> factors;
    hn::StoreU(v, d, factors.data());
    WideTotal<hn::TFromD<D>> result = 1;
    for (const auto factor : factors) result *= factor;
    return result;
  }
};

template <bool Largest>
struct Extreme {
  static constexpr bool kRounds = false;
  template <class T>
  using Partial = T;
  template <class T>
  static constexpr T kIdentity = [] {
    using Limits = std::numeric_limits<T>;
    if constexpr (Limits::has_infinity) return Largest ? -Limits::infinity() : Limits::infinity();
    return Largest ? Limits::lowest() : Limits::max();
  }();

  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    const V extreme = Largest ? hn::Max(a, b) : hn::Min(a, b);
    if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
      // A true mask has every bit set, which is a NaN.
      return hn::Or(extreme, hn::VecFromMask(hn::DFromV<V>(), hn::IsEitherNaN(a, b)));
    }
    return extreme;
  }
  /// Saves a third of the tests for NaN.
  template <class V>
    requires(hwy::IsFloat<hn::TFromV<V>>())
  static HWY_INLINE V combine(V a, V b, V c, V e) {
    const V extreme =
        Largest ? hn::Max(hn::Max(a, b), hn::Max(c, e)) : hn::Min(hn::Min(a, b), hn::Min(c, e));
    const auto has_nan = hn::Or(hn::IsEitherNaN(a, b), hn::IsEitherNaN(c, e));
    return hn::Or(extreme, hn::VecFromMask(hn::DFromV<V>(), has_nan));
  }
  template <class D>
  static HWY_INLINE auto combine_lanes(D d, hn::Vec<D> v) {
    using T = hn::TFromD<D>;
    if constexpr (hwy::IsFloat<T>()) {
      if (!hn::AllFalse(d, hn::IsNaN(v))) return std::numeric_limits<T>::quiet_NaN();
    }
    return Largest ? hn::ReduceMax(d, v) : hn::ReduceMin(d, v);
  }
};

template <class Op>
Reducer accumulator_for(DType dtype) {
  if (is_integral(dtype)) return reducer_of<Op, int64_t>();
  return dtype == DType::Float64 ? reducer_of<Op, double>() : reducer_of<Op, float>();
}

/// Among bools, the largest says whether any is true, and the smallest whether all are.
template <bool Largest>
Reducer extreme_for(DType dtype) {
  using Op = Extreme<Largest>;
  switch (dtype) {
    case DType::Bool:
      return reducer_of<Op, std::uint8_t>(DType::Bool);
    case DType::UInt8:
      return reducer_of<Op, std::uint8_t>();
    case DType::Int8:
      return reducer_of<Op, std::int8_t>();
    case DType::Int16:
      return reducer_of<Op, std::int16_t>();
    case DType::Int32:
      return reducer_of<Op, std::int32_t>();
    case DType::Int64:
      return reducer_of<Op, int64_t>();
    case DType::Float64:
      return reducer_of<Op, double>();
    default:
      return reducer_of<Op, float>();
  }
}

void sum(const Call& call) {
  const schema::sum_dim_IntList args{call};
  const TensorView self = args.self;
  const TensorView out = call.output();
  // In a small call, planning the reduction would cost more than the sum.
  if (out.numel() == 1 && self.numel() <= 256 && self.is_contiguous() &&
      self.dtype() == DType::Float32 && out.dtype() == DType::Float32) {
    const hn::ScalableTag<float> d;
    *out.data<float>() = finish_row<Sum>(d, hn::Zero(d), self.data<float>(), self.numel());
    return;
  }
  reduce_dims(call, sum_for(call), args.dim, out);
}

void mean(const Call& call) {
  const schema::mean_dim args{call};
  const auto length = static_cast<double>(row_length(args.self, args.dim));
  reduce_dims(call, sum_for(call), args.dim, call.output(), {}, length);
}

void prod(const Call& call) {
  const schema::prod_dim_int args{call};
  reduce_dims(call, accumulator_for<Product>(call.dtype()), {args.dim}, call.output());
}

template <bool Largest>
void extreme(const Call& call) {
  const schema::amax args{call};
  reduce_dims(call, extreme_for<Largest>(call.dtype()), args.dim, call.output());
}

/// Bytes need not become bools until the end.
DType truth_dtype(const Call& call) {
  return call.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool;
}

void any(const Call& call) {
  const schema::any_dims args{call};
  reduce_dims(call, extreme_for<true>(truth_dtype(call)), args.dim, call.output());
}

void all(const Call& call) {
  reduce_dims(call, extreme_for<false>(truth_dtype(call)), every_dim(call.tensor(schema::kSelf)),
              call.output());
}

void register_reduction(Registry& registry) {
  // An input of another dtype must be rounded to the call's, which only these are computed in.
  constexpr DTypeSet kComputed = DType::Float32 | DType::Float64 | DType::Int64;
  const auto add_accumulation = [&](const char* op, DTypeSet dtypes, void (*kernel)(const Call&)) {
    registry.add(op, dtypes & kComputed, kTakesStrides | kTakesMixedDTypes, kernel);
    registry.add(op, dtypes - kComputed, kTakesStrides, kernel);
  };
  add_accumulation("aten::sum.dim_IntList", kReals, sum);
  add_accumulation("aten::mean.dim", kFloats, mean);
  add_accumulation("aten::prod.dim_int", kReals, prod);
  registry.add("aten::cumsum", kReals, kTakesAliasing, cumsum);
  registry.add("aten::amax", kReals, kTakesStrides, extreme<true>);
  registry.add("aten::amin", kReals, kTakesStrides, extreme<false>);
  registry.add("aten::max.dim", kReals, kTakesStrides, extreme_with_index<true>);
  registry.add("aten::min.dim", kReals, kTakesStrides, extreme_with_index<false>);
  registry.add("aten::argmax", kNumbers, kTakesStrides, index_of_extreme<true>);
  registry.add("aten::argmin", kNumbers, kTakesStrides, index_of_extreme<false>);
  registry.add("aten::any.dims", kReals, kTakesStrides, any);
  registry.add("aten::all", kReals, kTakesStrides, all);
}

}  // namespace

Reducer sum_for(const Call& call) {
  constexpr int64_t kLargerThanCaches = 64 << 20;
  const TensorView self = call.tensor(schema::kSelf);
  const DType stored = call.dtype() == DType::Float32 ? self.dtype() : call.dtype();
  if (stored == DType::Float32 && self.numel() * item_size(stored) >= kLargerThanCaches) {
    Reducer reducer = reducer_of<Sum, float>();
    reducer.rows = reduce_rows_from_memory<Sum, float>;
    return reducer;
  }
  if (stored == DType::BFloat16) return reducer_of<Sum, hwy::bfloat16_t>(DType::BFloat16);
  if constexpr (kHasFloat16Casts) {
    if (stored == DType::Float16) return reducer_of<Sum, hwy::float16_t>(DType::Float16);
  }
  return accumulator_for<Sum>(call.dtype());
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(reduction)
#endif

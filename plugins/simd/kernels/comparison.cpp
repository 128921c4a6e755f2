// Ops that compare their operands, choose among them, or combine their bits.
#include <cmath>
#include <limits>

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/comparison.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "elementwise/map-inl.hpp"
#include "math/extremes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

/// The `index`-th vector of `Narrow` lanes that are all ones or all zeros, from `test(i)`, which
/// gives the mask for the i-th vector of T.
template <class Narrow, class T, class Test>
HWY_INLINE hn::Vec<hn::ScalableTag<Narrow>> narrowed_masks(const Test& test, size_t index) {
  const hn::ScalableTag<Narrow> d;
  if constexpr (sizeof(Narrow) == sizeof(T)) {
    return hn::BitCast(d, hn::VecFromMask(hn::ScalableTag<T>(), test(index)));
  } else {
    const auto low = narrowed_masks<hwy::MakeWide<Narrow>, T>(test, 2 * index);
    const auto high = narrowed_masks<hwy::MakeWide<Narrow>, T>(test, (2 * index) + 1);
    if constexpr (sizeof(Narrow) == 4) {
      return hn::ConcatEven(d, hn::BitCast(d, high), hn::BitCast(d, low));
    } else {
      return hn::OrderedDemote2To(d, low, high);
    }
  }
}

/// Fills a bool output with `relation` of the tensors at the positions `first` and `second`.
template <DTypeSet Types, class Relation>
void relate(const Call& call, DType dtype, int64_t first, int64_t second, Relation relation) {
  dispatch_compute<Types>(dtype, [&]<class T>() HWY_ATTR {
    const auto produce = [relation](const BlockCursor& cursor, size_t index) HWY_ATTR {
      const auto test = [&](size_t i) HWY_ATTR {
        const hn::ScalableTag<T> d;
        return relation(cursor.load(d, 1, i), cursor.load(d, 2, i));
      };
      return hn::And(narrowed_masks<std::int8_t, T>(test, index),
                     hn::Set(hn::ScalableTag<std::int8_t>(), 1));
    };
    const DType operand = compute_dtype(call.dtype());
    run_elementwise(call, kernel_of<bool, 2, sizeof(T) == 1 ? 2 : 1>(produce),
                    {{call.output(), DType::Bool},
                     {call.tensor(first), operand},
                     {call.tensor(second), operand}});
  });
}

DType ordered(DType dtype) { return dtype == DType::Bool ? DType::UInt8 : dtype; }

void less(const Call& call, int64_t first, int64_t second) {
  relate<kNumbers>(call, ordered(call.dtype()), first, second,
                   [](auto a, auto b) HWY_ATTR { return hn::Lt(a, b); });
}

void less_or_equal(const Call& call, int64_t first, int64_t second) {
  relate<kNumbers>(call, ordered(call.dtype()), first, second,
                   [](auto a, auto b) HWY_ATTR { return hn::Le(a, b); });
}

void lt(const Call& call) { less(call, schema::kSelf, schema::kOther); }
void gt(const Call& call) { less(call, schema::kOther, schema::kSelf); }
void le(const Call& call) { less_or_equal(call, schema::kSelf, schema::kOther); }
void ge(const Call& call) { less_or_equal(call, schema::kOther, schema::kSelf); }

void eq(const Call& call) {
  relate<kNumbers - DType::UInt8>(call, signless(call.dtype()), schema::kSelf, schema::kOther,
                                  [](auto a, auto b) HWY_ATTR { return hn::Eq(a, b); });
}

void ne(const Call& call) {
  // Highway's Ne is false for a NaN on some instruction sets.
  relate<kNumbers - DType::UInt8>(call, signless(call.dtype()), schema::kSelf, schema::kOther,
                                  [](auto a, auto b) HWY_ATTR { return hn::Not(hn::Eq(a, b)); });
}

void isinf(const Call& call) {
  relate<kFloats>(call, call.dtype(), schema::kSelf, schema::kSelf,
                  [](auto x, auto) HWY_ATTR { return hn::IsInf(x); });
}

void clamp(const Call& call) {
  const schema::clamp args{call};
  dispatch_compute<kNumbers>(call.dtype(), [&]<class T>() HWY_ATTR {
    const T low = args.min->to<T>();
    const T high = args.max->to<T>();
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(low) || std::isnan(high))
        return map_as<T, 1>(call, [](auto d, auto) HWY_ATTR { return hn::NaN(d); });
    }
    map_as<T, 1, kMemoryBound>(call, [low, high](auto d, auto x) HWY_ATTR {
      return no_more_than(hn::Set(d, high), no_less_than(hn::Set(d, low), x));
    });
  });
}

/// Moves bits, so that even a NaN's payload is kept.
void choose(const Call& call, TensorView condition, TensorView if_true, TensorView if_false) {
  const DType dtype = call.dtype();
  with_word_of(item_size(dtype), [&]<class T>() HWY_ATTR {
    const auto produce = [](const BlockCursor& cursor, size_t i) HWY_ATTR {
      const hn::ScalableTag<T> d;
      const auto truths = cursor.load(hn::Rebind<std::uint8_t, decltype(d)>(), 1, i);
      auto widened = hn::Zero(d);
      if constexpr (sizeof(T) == 1) {
        widened = truths;
      } else {
        widened = hn::PromoteTo(d, truths);
      }
      return hn::IfThenElse(hn::Eq(widened, hn::Zero(d)), cursor.load(d, 3, i),
                            cursor.load(d, 2, i));
    };
    run_elementwise(
        call, kernel_of<T, 3, 4>(produce),
        {{call.output(), dtype}, {condition, DType::Bool}, {if_true, dtype}, {if_false, dtype}});
  });
}

void where(const Call& call) {
  const schema::where_self args{call};
  choose(call, args.condition, args.self, args.other);
}

void masked_fill(const Call& call) {
  const schema::masked_fill_Scalar args{call};
  const Operand value(call.arg(args.kValue));
  choose(call, args.mask, value.view(), args.self);
}

/// Runs a functor on bytes, whatever the width of `dtype`, to which the operands are cast.
template <size_t Inputs, class Functor>
void on_bytes(const Call& call, DType dtype, Functor functor) {
  ElementwiseKernel kernel =
      kernel_of_functor<std::uint8_t, MapTuning{}>(functor, std::make_index_sequence<Inputs>{});
  kernel.block_size /= item_size(dtype);
  run_elementwise(call, kernel, dtype, dtype, Inputs);
}

void invert(const Call& call, DType dtype) {
  const std::uint8_t bits = dtype == DType::Bool ? 1 : 0xFF;
  on_bytes<1>(call, dtype,
              [bits](auto d, auto x) HWY_ATTR { return hn::Xor(x, hn::Set(d, bits)); });
}

/// A logical op is the bitwise one on operands that are cast to bool.
template <class Functor>
void add_connective(Registry& registry, const char* bitwise, const char* logical,
                    Functor /*functor*/) {
  registry.add(
      bitwise, kBool | kIntegers, kTakesAnything,
      +[](const Call& call) { on_bytes<2>(call, call.dtype(), Functor{}); });
  registry.add(
      logical, kReals, kTakesAnything,
      +[](const Call& call) { on_bytes<2>(call, DType::Bool, Functor{}); });
}

/// By counts that are in range. Bytes have no such instruction, and move 4, 2 and 1 bits in turn.
template <bool Left, int Bits = 4, class D, class V>
HWY_INLINE V shifted(D d, V x, V count) {
  if constexpr (sizeof(hn::TFromD<D>) > 1) {
    return Left ? hn::Shl(x, count) : hn::Shr(x, count);
  } else if constexpr (Bits == 0) {
    return x;
  } else {
    const V moved = Left ? hn::ShiftLeft<Bits>(x) : hn::ShiftRight<Bits>(x);
    return shifted<Left, Bits / 2>(
        d, hn::IfThenElse(hn::TestBit(count, hn::Set(d, Bits)), moved, x), count);
  }
}

template <bool Left>
void shift(const Call& call) {
  // Only a shift to the right cares for the sign.
  constexpr DTypeSet kTypes = Left ? kIntegers - DType::UInt8 : kIntegers;
  dispatch<kTypes>(Left ? signless(call.dtype()) : call.dtype(), [&]<class T>() HWY_ATTR {
    map_as<T, 2, MapTuning{.cost = 8, .unroll = 1}>(call, [](auto d, auto x, auto count) HWY_ATTR {
      const auto last = hn::Set(d, T{(8 * sizeof(T)) - 1});
      const auto in_range = hn::Eq(hn::And(count, last), count);
      const auto result = shifted<Left>(d, x, hn::IfThenElse(in_range, count, last));
      return !Left && std::is_signed_v<T> ? result : hn::IfThenElseZero(in_range, result);
    });
  });
}

void register_bitwise(Registry& registry) {
  add_connective(registry, "aten::bitwise_and.Tensor", "aten::logical_and",
                 [](auto, auto a, auto b) HWY_ATTR { return hn::And(a, b); });
  add_connective(registry, "aten::bitwise_or.Tensor", "aten::logical_or",
                 [](auto, auto a, auto b) HWY_ATTR { return hn::Or(a, b); });
  add_connective(registry, "aten::bitwise_xor.Tensor", "aten::logical_xor",
                 [](auto, auto a, auto b) HWY_ATTR { return hn::Xor(a, b); });
  registry.add(
      "aten::bitwise_not", kBool | kIntegers, kTakesAnything,
      +[](const Call& call) { invert(call, call.dtype()); });
  registry.add(
      "aten::logical_not", kReals, kTakesAnything,
      +[](const Call& call) { invert(call, DType::Bool); });
  registry.add("aten::bitwise_left_shift.Tensor", kIntegers, kTakesAnything, shift<true>);
  registry.add("aten::bitwise_right_shift.Tensor", kIntegers, kTakesAnything, shift<false>);
}

void register_comparison(Registry& registry) {
  registry.add("aten::eq.Tensor", kReals, kTakesAnything, eq);
  registry.add("aten::ne.Tensor", kReals, kTakesAnything, ne);
  registry.add("aten::lt.Tensor", kReals, kTakesAnything, lt);
  registry.add("aten::le.Tensor", kReals, kTakesAnything, le);
  registry.add("aten::gt.Tensor", kReals, kTakesAnything, gt);
  registry.add("aten::ge.Tensor", kReals, kTakesAnything, ge);
  registry.add("aten::isinf", kFloats, kTakesAnything, isinf);

  constexpr MapTuning kExtreme{.unroll = 2, .halves = true};
  add_elementwise<kReals, 2, kExtreme>(registry, "aten::maximum",
                                       [](auto, auto a, auto b) HWY_ATTR { return larger(a, b); });
  add_elementwise<kReals, 2, kExtreme>(registry, "aten::minimum",
                                       [](auto, auto a, auto b) HWY_ATTR { return smaller(a, b); });
  registry.add("aten::clamp", kNumbers, kTakesAnything, clamp);
  add_elementwise<kReals, 3, kExtreme>(registry, "aten::clamp.Tensor",
                                       [](auto, auto x, auto low, auto high)
                                           HWY_ATTR { return smaller(larger(x, low), high); });

  registry.add("aten::where.self", kReals, kTakesAnything, where);
  registry.add("aten::masked_fill.Scalar", kReals, kTakesAnything, masked_fill);
  register_bitwise(registry);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(comparison)
#endif

// The instructions of a chain that work in registers. Each is a function that gets the
// accumulator's vectors as its arguments, and ends by calling the next one, which compiles to a
// single jump.
#if defined(OPMUX_SIMD_ELEMENTWISE_ACCUMULATOR) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_ELEMENTWISE_ACCUMULATOR
#undef OPMUX_SIMD_ELEMENTWISE_ACCUMULATOR
#else
#define OPMUX_SIMD_ELEMENTWISE_ACCUMULATOR
#endif

#include <type_traits>

#include "elementwise/chain_code.hpp"
#include "elementwise/driver-inl.hpp"
#include "math/extremes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// Where one place's blocks are in the current row, in bytes.
struct PlaceCursor {
  std::uint8_t* at;
  int64_t advance;
};

template <class D, class V>
HWY_INLINE V rounded_to_bfloat16(D d, V x) {
  const hn::RebindToUnsigned<D> d_bits;
  const auto bits = hn::BitCast(d_bits, x);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(d_bits, 1));
  // The sum could turn a NaN into an infinity or a zero.
  const V rounded = hn::Or(hn::BitCast(d, bits + odd + hn::Set(d_bits, 0x7FFF)),
                           hn::VecFromMask(d, hn::IsNaN(x)));
  return hn::And(rounded, hn::BitCast(d, hn::Set(d_bits, 0xFFFF0000U)));
}

/// `I` numbers the vectors of a block.
template <class T, size_t... I>
class AccumulatorOf {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  template <size_t>
  using Each = V;

 public:
  struct Linked;
  using Handler = void (*)(const Linked*, const PlaceCursor*, int64_t, Each<I>...);

  struct Linked {
    Handler handler;
    std::uint32_t first;
    std::uint32_t second;
  };

  /// Runs the instructions from `first` up to one that works in memory, on one block.
  static HWY_INLINE void run(const Linked* first, const PlaceCursor* places, int64_t block) {
    first->handler(first, places, block, Each<I>(hn::Undefined(D()))...);
  }

  static void stop(const Linked* /*self*/, const PlaceCursor* /*places*/, int64_t /*block*/,
                   Each<I>... /*x*/) {}

  static Handler handler_of(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::Load: return each([](V, At a) HWY_ATTR { return a.load(); });
      case Opcode::LoadBool: return each([](V, At a) HWY_ATTR { return truths(a); });
      case Opcode::Store:
      case Opcode::StoreResult: return each([](V x, At a) HWY_ATTR { a.store(x); return x; });
      case Opcode::Add: return each([](V x, At a) HWY_ATTR { return x + a.load(); });
      case Opcode::Sub: return each([](V x, At a) HWY_ATTR { return x - a.load(); });
      case Opcode::SubFrom: return each([](V x, At a) HWY_ATTR { return a.load() - x; });
      case Opcode::Mul: return each([](V x, At a) HWY_ATTR { return x * a.load(); });
      case Opcode::Div: return each([](V x, At a) HWY_ATTR { return x / a.load(); });
      case Opcode::DivInto: return each([](V x, At a) HWY_ATTR { return a.load() / x; });
      case Opcode::Maximum: return each([](V x, At a) HWY_ATTR { return larger(x, a.load()); });
      case Opcode::Minimum: return each([](V x, At a) HWY_ATTR { return smaller(x, a.load()); });
      case Opcode::AtLeast: return each([](V x, At a) HWY_ATTR { return no_less_than(a.number(), x); });
      case Opcode::AtMost: return each([](V x, At a) HWY_ATTR { return no_more_than(a.number(), x); });
      case Opcode::LeakyRelu: return each([](V x, At a) HWY_ATTR { return leaky(x, a.number()); });
      case Opcode::And: return each([](V x, At a) HWY_ATTR { return hn::And(x, a.number()); });
      case Opcode::Neg: return each([](V x, At) HWY_ATTR { return hn::Neg(x); });
      case Opcode::Abs: return each([](V x, At) HWY_ATTR { return hn::Abs(x); });
      case Opcode::Sqrt: return each([](V x, At) HWY_ATTR { return hn::Sqrt(x); });
      case Opcode::Eq: return each([](V x, At a) HWY_ATTR { return lanes(hn::Eq(x, a.load())); });
      case Opcode::Ne: return each([](V x, At a) HWY_ATTR { return lanes(hn::Not(hn::Eq(x, a.load()))); });
      case Opcode::Lt: return each([](V x, At a) HWY_ATTR { return lanes(hn::Lt(x, a.load())); });
      case Opcode::Le: return each([](V x, At a) HWY_ATTR { return lanes(hn::Le(x, a.load())); });
      case Opcode::Gt: return each([](V x, At a) HWY_ATTR { return lanes(hn::Gt(x, a.load())); });
      case Opcode::Ge: return each([](V x, At a) HWY_ATTR { return lanes(hn::Ge(x, a.load())); });
      case Opcode::Select: return select;
      case Opcode::LoadBFloat16: return widening<hwy::bfloat16_t>();
      case Opcode::LoadFloat16: return widening<hwy::float16_t>();
      case Opcode::StoreBFloat16: return narrowing<hwy::bfloat16_t>();
      case Opcode::StoreFloat16: return narrowing<hwy::float16_t>();
      case Opcode::RoundToBFloat16: return rounding<hwy::bfloat16_t>();
      case Opcode::RoundToFloat16: return rounding<hwy::float16_t>();
      default: return stop;
    }
    // clang-format on
  }

  /// Stands in for StoreResult where the output is to be written past the caches.
  static Handler streaming_store() {
    return each([](V x, At a) HWY_ATTR {
      hn::Stream(x, D(), a.template lanes<T>());
      return x;
    });
  }

 private:
  /// One vector of an operand's block.
  struct At {
    std::uint8_t* block;
    size_t index;

    template <class Stored>
    HWY_INLINE Stored* lanes() const {
      return reinterpret_cast<Stored*>(block) + (index * hn::MaxLanes(D()));
    }
    template <class Stored = T>
    HWY_INLINE auto load() const {
      return hn::LoadU(hn::Rebind<Stored, D>(), lanes<Stored>());
    }
    /// All the vectors of a number's block are the same.
    HWY_INLINE V number() const { return At{block, 0}.load(); }
    template <class Vector>
    HWY_INLINE void store(Vector value) const {
      hn::StoreU(value, hn::DFromV<Vector>(), lanes<hn::TFromV<Vector>>());
    }
  };

  /// The code has instructions on such a type only where this holds.
  template <class Narrow>
  static constexpr bool kIsNative =
      sizeof(T) == 4 && (kHasFloat16Casts || std::is_same_v<Narrow, hwy::bfloat16_t>);

  static HWY_INLINE std::uint8_t* address(const PlaceCursor& place, int64_t block) {
    return place.at + (block * place.advance);
  }

  template <class Functor>
  static HWY_FLATTEN void execute(const Linked* self, const PlaceCursor* places, int64_t block,
                                  Each<I>... x) {
    std::uint8_t* const operand = address(places[self->first], block);
    ((x = Functor{}(x, At{operand, I})), ...);
    self[1].handler(self + 1, places, block, x...);
  }

  /// The handler that replaces each vector x by `functor(x, at)`.
  template <class Functor>
  static Handler each(Functor /*functor*/) {
    return execute<Functor>;
  }

  static HWY_FLATTEN void select(const Linked* self, const PlaceCursor* places, int64_t block,
                                 Each<I>... x) {
    std::uint8_t* const if_true = address(places[self->first], block);
    std::uint8_t* const if_false = address(places[self->second], block);
    ((x = hn::IfVecThenElse(x, At{if_true, I}.load(), At{if_false, I}.load())), ...);
    self[1].handler(self + 1, places, block, x...);
  }

  static HWY_INLINE V lanes(hn::Mask<D> mask) { return hn::VecFromMask(D(), mask); }

  static HWY_INLINE V truths(At bools) {
    const hn::RebindToUnsigned<D> d_bits;
    const auto widened = hn::PromoteTo(d_bits, bools.template load<std::uint8_t>());
    return lanes(hn::RebindMask(D(), hn::Ne(widened, hn::Zero(d_bits))));
  }

  static HWY_INLINE V leaky(V x, V slope) {
    return hn::IfThenElse(hn::Gt(x, hn::Zero(D())), x, x * slope);
  }

  template <class Narrow>
  static Handler widening() {
    if constexpr (kIsNative<Narrow>)
      return each([](V, At a) HWY_ATTR { return hn::PromoteTo(D(), a.template load<Narrow>()); });
    return stop;
  }

  template <class Narrow>
  static Handler narrowing() {
    if constexpr (kIsNative<Narrow>) {
      return each([](V x, At a) HWY_ATTR {
        a.store(hn::DemoteTo(hn::Rebind<Narrow, D>(), x));
        return x;
      });
    }
    return stop;
  }

  template <class Narrow>
  static Handler rounding() {
    if constexpr (kIsNative<Narrow> && std::is_same_v<Narrow, hwy::bfloat16_t>) {
      return each([](V x, At) HWY_ATTR { return rounded_to_bfloat16(D(), x); });
    } else if constexpr (kIsNative<Narrow>) {
      return each([](V x, At) HWY_ATTR {
        return hn::PromoteTo(D(), hn::DemoteTo(hn::Rebind<Narrow, D>(), x));
      });
    }
    return stop;
  }
};

/// Eight vectors are as many as a call passes in registers, and the driver's largest block.
template <class T>
using Accumulator = AccumulatorOf<T, 0, 1, 2, 3, 4, 5, 6, 7>;
static_assert(kMaxBlockBytes == 8 * kBytesPerVector);

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

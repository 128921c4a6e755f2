// Makes an elementwise kernel of a functor on vectors.
#if defined(OPMUX_SIMD_ELEMENTWISE_MAP) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_ELEMENTWISE_MAP
#undef OPMUX_SIMD_ELEMENTWISE_MAP
#else
#define OPMUX_SIMD_ELEMENTWISE_MAP
#endif

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "elementwise/driver-inl.hpp"
#include "math/basics-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

struct MapTuning {
  /// As in ElementwiseKernel.
  int64_t cost = 0;
  /// The vectors in a block. More of them hide a long functor's latency, but take longer to
  /// compile.
  size_t unroll = 4;
  /// Whether 16-bit floats get code of their own, rather than buffers of float32. The functor may
  /// then give no NaN but its operands' and the processor's own.
  bool halves = false;
};

/// For a functor so cheap that memory sets its speed.
inline constexpr MapTuning kMemoryBound{.halves = true};

/// uint8 and bool as int8, for functors that wrap around or only look at bits.
constexpr DType signless(DType dtype) { return item_size(dtype) == 1 ? DType::Int8 : dtype; }

template <class V, size_t Unroll>
HWY_INLINE void store_block(const std::array<V, Unroll>& results, const BlockCursor& cursor,
                            bool stream) {
  const hn::DFromV<V> d;
  if (HWY_UNLIKELY(stream)) {
    HWY_UNROLL(8)
    for (size_t i = 0; i < Unroll; ++i)
      hn::Stream(results[i], d, cursor.at[0] + (i * hn::Lanes(d)));
  } else {
    HWY_UNROLL(8)
    for (size_t i = 0; i < Unroll; ++i) cursor.store(results[i], d, 0, i);
  }
}

template <size_t Inputs, size_t Unroll, class Producer>
HWY_INLINE void produce_each(const BlockGrid& grid, const Producer& produce) {
  grid.for_each<1 + Inputs>([&, stream = grid.stream](const BlockCursor& cursor) HWY_ATTR {
    const hn::Repartition<std::uint8_t, hn::DFromV<decltype(produce(cursor, 0))>> d;
    std::array<hn::Vec<decltype(d)>, Unroll> results;
    HWY_UNROLL(8)
    for (size_t i = 0; i < Unroll; ++i) results[i] = hn::BitCast(d, produce(cursor, i));
    store_block(results, cursor, stream);
  });
}

template <size_t Inputs, size_t Unroll, class Producer>
HWY_FLATTEN void produce_blocks(const void* state, const BlockGrid& grid) {
  const Producer produce = *static_cast<const Producer*>(state);
  produce_each<Inputs, Unroll>(grid, produce);
}

/// `produce(cursor, i)` gives the i-th vector of a block's output, whose elements are `Result`s. It
/// must outlive the kernel.
template <class Result, size_t Inputs, size_t Unroll, class Producer>
HWY_INLINE ElementwiseKernel kernel_of(const Producer& produce, int64_t cost = 0) {
  return {produce_blocks<Inputs, Unroll, Producer>, &produce,
          Unroll * kBytesPerVector / sizeof(Result), cost};
}

/// One test checks the fast path for a whole block, so that the vectors' instructions can
/// interleave.
template <class T, size_t Unroll, class Function, size_t... In>
HWY_FLATTEN void fast_path_blocks(const void* state, const BlockGrid& grid) {
  const Function function = *static_cast<const Function*>(state);
  const hn::ScalableTag<T> d;
  grid.for_each<1 + sizeof...(In)>([&, stream = grid.stream](const BlockCursor& cursor) HWY_ATTR {
    std::array<ByteVector, Unroll> results;
    auto valid = hn::MaskFalse(d);
    HWY_UNROLL(8)
    for (size_t i = 0; i < Unroll; ++i) {
      const auto fast = function.fast_path(d, cursor.load(d, 1 + In, i)...);
      results[i] = hn::BitCast(ByteTag(), fast.value);
      valid = i == 0 ? fast.valid : hn::And(valid, fast.valid);
    }
    if (HWY_LIKELY(hn::AllTrue(d, valid))) return store_block(results, cursor, stream);
    HWY_UNROLL(1)
    for (size_t i = 0; i < Unroll; ++i)
      cursor.store(fast_or_slow_path(function, d, cursor.load(d, 1 + In, i)...), d, 0, i);
  });
}

/// Applies the functor to a vector of each input's bfloat16 numbers. Those in odd lanes already are
/// the upper halves of floats, and a shift makes the even ones so, so nothing is shuffled.
template <class Functor, class... V>
HWY_INLINE auto on_bfloat16(const Functor& functor, V... pairs) {
  const hn::ScalableTag<float> d;
  const hn::ScalableTag<std::uint32_t> d_pairs;
  const hn::ScalableTag<std::uint16_t> d_halves;
  const auto upper = hn::Set(d_pairs, 0xFFFF0000U);
  const auto even = hn::BitCast(d_pairs, functor(d, hn::BitCast(d, hn::ShiftLeft<16>(pairs))...));
  const auto odd = hn::BitCast(d_pairs, functor(d, hn::BitCast(d, hn::And(pairs, upper))...));
  const auto kept =
      hn::OddEven(hn::BitCast(d_halves, odd), hn::BitCast(d_halves, hn::ShiftRight<16>(even)));
  const auto cut =
      hn::OddEven(hn::BitCast(d_halves, hn::ShiftLeft<16>(odd)), hn::BitCast(d_halves, even));
  // The top bit of (cut + 0x7FFF + the last bit kept) / 2 says whether to round up.
  const auto bias = hn::Or(hn::And(kept, hn::Set(d_halves, 1)), hn::Set(d_halves, 0x7FFE));
  return hn::Add(kept, hn::ShiftRight<15>(hn::AverageRound(cut, bias)));
}

/// Returns false if the call is not one on 16-bit floats alone.
template <class Functor, size_t... In>
HWY_INLINE bool map_halves(const Call& call, const Functor& functor, int64_t cost,
                           std::index_sequence<In...> /*inputs*/) {
  constexpr size_t kInputs = sizeof...(In);
  const DType dtype = call.dtype();
  if (!kHalves.contains(dtype) || !has_uniform_inputs(call, kInputs)) return false;
  const auto run = [&](const auto& produce) HWY_ATTR {
    run_elementwise(call, kernel_of<std::uint16_t, kInputs, 2>(produce, (2 * cost) + 16), dtype,
                    dtype, kInputs);
    return true;
  };
  if (dtype == DType::BFloat16) {
    return run([functor](const BlockCursor& cursor, size_t i) HWY_ATTR {
      return on_bfloat16(functor, cursor.load(hn::ScalableTag<std::uint32_t>(), 1 + In, i)...);
    });
  }
  if constexpr (kHasFloat16Casts) {
    return run([functor](const BlockCursor& cursor, size_t i) HWY_ATTR {
      const hn::ScalableTag<float> d;
      const hn::Rebind<hwy::float16_t, decltype(d)> d_half;
      const hn::RebindToUnsigned<decltype(d_half)> d_bits;
      const auto low = functor(d, hn::PromoteTo(d, cursor.load(d_half, 1 + In, 2 * i))...);
      const auto high = functor(d, hn::PromoteTo(d, cursor.load(d_half, 1 + In, (2 * i) + 1))...);
      return hn::Combine(hn::ScalableTag<std::uint16_t>(),
                         hn::BitCast(d_bits, hn::DemoteTo(d_half, high)),
                         hn::BitCast(d_bits, hn::DemoteTo(d_half, low)));
    });
  }
  return false;
}

template <class T, class Functor, size_t... In>
HWY_FLATTEN ByteVector one_vector(const void* state, ByteVector first,
                                  [[maybe_unused]] ByteVector second) {
  const Functor& functor = *static_cast<const Functor*>(state);
  const hn::ScalableTag<T> d;
  if constexpr (std::is_base_of_v<HasSlowPath, Functor>) {
    return hn::BitCast(ByteTag(),
                       fast_or_slow_path(functor, d, hn::BitCast(d, In == 0 ? first : second)...));
  } else {
    return hn::BitCast(ByteTag(), functor(d, hn::BitCast(d, In == 0 ? first : second)...));
  }
}

template <class D, size_t Unroll, class Functor, size_t... In>
HWY_FLATTEN void functor_blocks(const void* state, const BlockGrid& grid) {
  const Functor functor = *static_cast<const Functor*>(state);
  produce_each<sizeof...(In), Unroll>(grid, [&](const BlockCursor& cursor, size_t i) HWY_ATTR {
    return functor(D(), cursor.load(D(), 1 + In, i)...);
  });
}

template <class D, class Functor>
HWY_FLATTEN void rows_beside_column(const void* state, const ColumnGrid& given) {
  using T = hn::TFromD<D>;
  constexpr int64_t kLanes = hn::MaxLanes(D());
  const Functor functor = *static_cast<const Functor*>(state);
  const ColumnGrid grid = given;
  const auto run = [&](const auto& compute) HWY_ATTR {
    const int64_t last = grid.length - kLanes;
    for (int64_t row = 0; row < grid.rows; ++row) {
      T* const out = reinterpret_cast<T*>(grid.out + (row * grid.out_pitch));
      const T* const in = reinterpret_cast<const T*>(grid.in + (row * grid.in_pitch));
      const auto value =
          hn::Set(D(), *reinterpret_cast<const T*>(grid.column + (row * grid.column_pitch)));
      // The last vector may overlap the one before it, so an op in place must read it first.
      const auto end = compute(hn::LoadU(D(), in + last), value);
      HWY_UNROLL(2)
      for (int64_t i = 0; i < last; i += kLanes)
        hn::StoreU(compute(hn::LoadU(D(), in + i), value), D(), out + i);
      hn::StoreU(end, D(), out + last);
    }
  };
  if (grid.column_is_first)
    return run([&](auto x, auto value) HWY_ATTR { return functor(D(), value, x); });
  run([&](auto x, auto value) HWY_ATTR { return functor(D(), x, value); });
}

/// The functor must outlive the kernel.
template <class T, MapTuning Tuning, class Functor, size_t... In>
HWY_INLINE ElementwiseKernel kernel_of_functor(const Functor& functor,
                                               std::index_sequence<In...> /*inputs*/) {
  ElementwiseKernel kernel{nullptr, &functor, Tuning.unroll * kBytesPerVector / sizeof(T),
                           Tuning.cost};
  if constexpr (std::is_base_of_v<HasSlowPath, Functor>) {
    kernel.run = fast_path_blocks<T, Tuning.unroll, Functor, In...>;
  } else {
    // Where memory sets the speed, wider vectors only outrun the prefetcher.
    constexpr int64_t kBytes =
        Tuning.cost == 0 ? std::min<int64_t>(kBytesPerVector, 32) : kBytesPerVector;
    static_assert(Tuning.unroll * kBytes >= kBytesPerVector);
    using D = hn::CappedTag<T, kBytes / sizeof(T)>;
    kernel.run = functor_blocks<D, Tuning.unroll, Functor, In...>;
    if constexpr (std::is_same_v<T, float> && sizeof...(In) == 2 && Tuning.cost == 0 &&
                  Tuning.unroll == 4)
      kernel.run_beside_column = rows_beside_column<D, Functor>;
    kernel.block_size = Tuning.unroll * kBytes / sizeof(T);
  }
  // Only the common ops are worth compiling again.
  if constexpr (Tuning.unroll >= 4 && sizeof...(In) <= 2 && sizeof(T) >= 4)
    kernel.run_one = one_vector<T, Functor, In...>;
  return kernel;
}

/// The kernel of a functor that has no state, for float32 or float64.
template <size_t Inputs, MapTuning Tuning, class Functor>
ElementwiseKernel float_kernel(DType computed) {
  static constexpr Functor kFunctor{};
  constexpr auto kInputs = std::make_index_sequence<Inputs>{};
  return computed == DType::Float64 ? kernel_of_functor<double, Tuning>(kFunctor, kInputs)
                                    : kernel_of_functor<float, Tuning>(kFunctor, kInputs);
}

/// Fills the output with `functor(d, vector...)` of the op's first `Inputs` tensors, as T. If T is
/// as wide as the call's dtype, it gets that dtype's bits.
template <class T, size_t Inputs, MapTuning Tuning = MapTuning{}, class Functor>
HWY_INLINE void map_as(const Call& call, const Functor& functor) {
  constexpr auto kInputs = std::make_index_sequence<Inputs>{};
  if constexpr (Tuning.halves && std::is_same_v<T, float>) {
    if (map_halves(call, functor, Tuning.cost, kInputs)) return;
  }
  const DType dtype = item_size(call.dtype()) == sizeof(T) ? call.dtype() : kDTypeOf<T>;
  run_elementwise(call, kernel_of_functor<T, Tuning>(functor, kInputs), dtype, dtype, Inputs);
}

/// The same in the type that the call computes in.
template <DTypeSet Types, size_t Inputs, MapTuning Tuning = MapTuning{}, class Functor>
HWY_INLINE void map_each(const Call& call, const Functor& functor) {
  const DType dtype = call.dtype() == DType::Bool ? DType::UInt8 : call.dtype();
  dispatch_compute<Types - kBool>(
      dtype, [&]<class T>() HWY_ATTR { map_as<T, Inputs, Tuning>(call, functor); });
}

/// Registers a kernel that is one functor, which has no state.
template <DTypeSet Types, size_t Inputs, MapTuning Tuning = MapTuning{}, class Functor>
void add_elementwise(Registry& registry, const char* op, Functor /*functor*/) {
  void (*const kernel)(const Call&) = [](const Call& call) HWY_ATTR {
    map_each<Types, Inputs, Tuning>(call, Functor{});
  };
  registry.add(op, Types, kTakesAnything, kernel);
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

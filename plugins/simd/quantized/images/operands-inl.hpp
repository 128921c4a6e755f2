// How a quantised convolution multiplies. Each 32-bit lane takes four bytes at a step where the
// instruction set has an exact dot product of bytes, and elsewhere two 16-bit integers.
#if defined(OPMUX_SIMD_QUANTIZED_IMAGES_OPERANDS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_IMAGES_OPERANDS
#undef OPMUX_SIMD_QUANTIZED_IMAGES_OPERANDS
#else
#define OPMUX_SIMD_QUANTIZED_IMAGES_OPERANDS
#endif

#include <cstring>

#include "movement/movement-inl.hpp"
#include "quantized/dot-inl.hpp"
#include "quantized/images/output-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::quantized_images {

#if HWY_TARGET == HWY_AVX3 || defined(__ARM_FEATURE_DOTPROD)
/// An input's element, as the kernels read it.
using Staged = InputByte;
#else
using Staged = std::int16_t;
#endif

using StagedTag = hn::ScalableTag<Staged>;
using StagedVector = hn::Vec<StagedTag>;
using FilterTag = hn::ScalableTag<hwy::MakeSigned<Staged>>;
using FilterVector = hn::Vec<FilterTag>;

/// How many terms a lane adds at a step.
inline constexpr int64_t kStep = 4 / sizeof(Staged);
/// The elements of a StagedVector, and the packed weights of a FilterVector.
inline constexpr int64_t kStepElements = kStep * kLanes;

/// Weights stay bytes in memory on every instruction set.
HWY_INLINE FilterVector load_filters(const std::int8_t* packed) {
  return widened(FilterTag(), hn::LoadU(hn::Rebind<std::int8_t, FilterTag>(), packed));
}

/// The same step of inputs in every lane.
HWY_INLINE StagedVector broadcast_step(const Staged* inputs) {
  return hn::BitCast(StagedTag(), broadcast_quad(reinterpret_cast<const InputByte*>(inputs)));
}

template <class Inputs, class Filters>
HWY_INLINE Ints add_products(Ints sums, Inputs inputs, Filters filters) {
  if constexpr (std::is_same_v<Inputs, InputVector>) {
    return dot_quads(sums, inputs, filters);
  } else {
    Ints total = hn::Add(sums, hn::WidenMulPairwiseAdd(IntTag(), inputs, filters));
#if HWY_ARCH_X86
    // Otherwise GCC computes a tile's products before any of its sums, and spills them.
    asm("" : "+x"(total.raw));
#endif
    return total;
  }
}

/// Turns the bytes of an int8 or uint8 input into Staged elements.
struct Stager {
  Stager(DType dtype, std::int32_t given_zero_point)
      : flip(input_shift(dtype) == 0 ? 0 : 0x80),
        zero_point(int64_t{given_zero_point} + input_shift(dtype)) {}

  bool changes_nothing() const { return flip == 0 && sizeof(Staged) == 1; }
  /// Padding is the zero point, so that must be a value of the input's dtype.
  bool can_pad() const { return std::in_range<InputByte>(zero_point); }
  Staged padding() const { return static_cast<Staged>(zero_point); }

  Staged operator()(std::uint8_t value) const { return static_cast<InputByte>(value ^ flip); }

  HWY_INLINE void copy(Staged* to, const std::uint8_t* from, int64_t count) const {
    const hn::CappedTag<Staged, 16 / sizeof(Staged)> narrow;
    if (count >= kStepElements) return copy_vectors(StagedTag(), to, from, count);
    if (count >= movement::kLanesOf<decltype(narrow)>) return copy_vectors(narrow, to, from, count);
    for (int64_t i = 0; i < count; ++i) to[i] = (*this)(from[i]);
  }

  std::uint8_t flip;
  int64_t zero_point;  ///< of the staged elements

 private:
  template <class D>
  HWY_INLINE void copy_vectors(D d, Staged* to, const std::uint8_t* from, int64_t count) const {
    const hn::Rebind<std::uint8_t, D> d_bytes;
    const auto flips = hn::Set(d_bytes, flip);
    movement::for_each_chunk(count, movement::kLanesOf<D>, [&](int64_t at) HWY_ATTR {
      const auto bytes = hn::Xor(hn::LoadU(d_bytes, from + at), flips);
      hn::StoreU(widened(d, hn::BitCast(hn::Rebind<InputByte, D>(), bytes)), d, to + at);
    });
  }
};

}  // namespace opmux::simd::HWY_NAMESPACE::quantized_images
HWY_AFTER_NAMESPACE();

#endif

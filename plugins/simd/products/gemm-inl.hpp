// Matrix products for other kernels to build on. kernels/matrix.cpp compiles them, once.
#if defined(OPMUX_SIMD_PRODUCTS_GEMM) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_GEMM
#undef OPMUX_SIMD_PRODUCTS_GEMM
#else
#define OPMUX_SIMD_PRODUCTS_GEMM
#endif

#include <hwy/highway.h>

#include <array>
#include <memory>
#include <type_traits>

#include "common/loops-inl.hpp"
#include "common/thread_scratch.hpp"
#include "products/flat.hpp"
#include "products/product.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

template <class T>
inline constexpr int64_t kVectorWidth = hn::MaxLanes(hn::ScalableTag<T>());

/// A tile of sums takes three quarters of the registers: 16 up to AVX2, else 32.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kTileVectors = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 2 : 4;

/// A packed block of `b` is a run of panels, each row-major and this wide. The last one's rows are
/// filled to a whole vector with zeros.
template <class T>
inline constexpr int64_t kPanelWidth = kTileVectors * kVectorWidth<T>;

/// The most rows in a block of `b`. A strip of `a` that long stays in the first-level cache.
inline constexpr int64_t kBlockDepth = 320;

/// The type that elements stored as S are computed in.
template <class S>
using WideOf = std::conditional_t<kIsHalf<S>, float, S>;

template <class D, class S, class V>
HWY_INLINE hn::Vec<D> widen_stored(D d, V stored) {
  if constexpr (!kIsHalf<S>) {
    return stored;
  } else if constexpr (std::is_same_v<S, BFloat16>) {
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::bfloat16_t, D>(), stored));
  } else if constexpr (kHasFloat16Casts) {
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), stored));
  } else {
    // Without F16C, Highway's float16 has no infinity or NaN.
    const auto bits = hn::PromoteTo(hn::RebindToUnsigned<D>(), stored);
    const auto moved = hn::BitCast(d, hn::ShiftRight<4>(hn::ShiftLeft<17>(bits)));
    const auto magnitude = hn::Mul(moved, hn::Set(d, 0x1p112F));
    const auto special = hn::IfThenElseZero(hn::Ge(magnitude, hn::Set(d, 0x1p16F)), hn::Inf(d));
    return hn::CopySignToAbs(hn::Or(magnitude, special), hn::BitCast(d, hn::ShiftLeft<16>(bits)));
  }
}

template <class S>
using StoredLane = std::conditional_t<kIsHalf<S>, std::uint16_t, S>;

template <class D, class S>
HWY_INLINE hn::Vec<D> load_widening(D d, const S* from) {
  const auto* lanes = reinterpret_cast<const StoredLane<S>*>(from);
  return widen_stored<D, S>(d, hn::LoadU(hn::Rebind<StoredLane<S>, D>(), lanes));
}

/// The lanes from `count` on are 0.
template <class D, class S>
HWY_INLINE hn::Vec<D> load_widening(D d, const S* from, int64_t count) {
  const auto* lanes = reinterpret_cast<const StoredLane<S>*>(from);
  return widen_stored<D, S>(
      d, hn::LoadN(hn::Rebind<StoredLane<S>, D>(), lanes, static_cast<size_t>(count)));
}

/// Stores fewer lanes than a vector has, by halves: a masked store is slow on many CPUs.
template <class D>
HWY_INLINE void store_by_halves(hn::Vec<D> value, D /*d*/, hn::TFromD<D>* to, int64_t count) {
  if constexpr (hn::MaxLanes(D()) > 1) {
    const hn::Half<D> half;
    constexpr int64_t kHalf = hn::MaxLanes(half);
    auto rest = hn::LowerHalf(half, value);
    if ((count & kHalf) != 0) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, value);
      to += kHalf;
    }
    store_by_halves(rest, half, to, count);
  }
}

/// Computes `product` on this thread.
void multiply(const Call& call, Product product, ThreadScratch& scratch);

/// Returns what is to be the product's `expression`: null unless its blocks suit the epilogue.
const ExpressionEpilogue* for_blocks_of_product(ExpressionEpilogue* epilogue, const Product& p);

/// How far apart the matrices of a batch are, in elements.
struct BatchDim {
  int64_t size = 1;
  int64_t a = 0;
  int64_t b = 0;
  int64_t out = 0;
  int64_t added = 0;
  int64_t residual = 0;
};

/// Computes `first`, and those like it along two batch dims, on the call's threads.
void multiply_batch(const Call& call, const Product& first, const BatchDim& outer = {},
                    const BatchDim& inner = {});

/// Gives a product its `b` packed once and for all, if that is the call's constant argument
/// `index`. Products of any number of rows read the same copy. Keep this while the product runs.
class PackedWeight {
 public:
  /// If `b` is in `source`, that is read only when it is needed.
  PackedWeight(const Call& call, int64_t index, Product& product, FlatView* source = nullptr);
  PackedWeight(const PackedWeight&) = delete;
  PackedWeight& operator=(const PackedWeight&) = delete;
  ~PackedWeight() = default;

 private:
  static constexpr size_t kMostSlabs = 8;

  template <class T>
  void pack(const Call& call, int64_t index, const Product& product, FlatView* source);

  std::array<Slab, kMostSlabs> slabs_;
  std::array<std::shared_ptr<const void>, kMostSlabs> owners_;
};

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif

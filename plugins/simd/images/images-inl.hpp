// What pooling and resizing share: the two layouts of images, and vectors of their elements.
#if defined(OPMUX_SIMD_IMAGES_IMAGES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_IMAGES_IMAGES
#undef OPMUX_SIMD_IMAGES_IMAGES
#else
#define OPMUX_SIMD_IMAGES_IMAGES
#endif

#include "movement/movement-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::movement {

inline constexpr DTypeSet kVectorFloats = kHasFloat16Casts ? kFloats : kFloats - DType::Float16;

/// Images as planes of pixels. Unless the channels come last, each is a plane of its own.
struct ImageLayout {
  Dims order;  ///< of the dims in memory
  int64_t planes;
  int64_t channels;  ///< the elements of a pixel

  explicit ImageLayout(TensorView input) {
    const int64_t rank = input.rank();
    const int64_t across = input.size(-1) > 1 ? -1 : -2;
    const bool channels_last =
        !input.is_contiguous() && input.stride(-3) == 1 && input.stride(across) > 1;
    if (rank == 4) order.push_back(0);
    if (!channels_last) order.push_back(rank - 3);
    order.append({rank - 2, rank - 1});
    if (channels_last) order.push_back(rank - 3);
    channels = channels_last ? input.size(-3) : 1;
    planes = product(input.sizes().first(rank - (channels_last ? 3 : 2)));
  }
};

/// Loads and stores elements of type T as vectors of the type that they are computed in.
template <class T>
struct Pixels {
  using Wide = std::conditional_t<kIsHalf<T>, float, T>;
  using Index = hwy::MakeSigned<Wide>;
  using D = NarrowTag<Wide>;
  using DI = hn::RebindToSigned<D>;
  using V = hn::Vec<D>;
  static constexpr int64_t kLanes = kLanesOf<D>;

  static HWY_INLINE V load(const T* from) {
    if constexpr (kIsHalf<T>) {
      return hn::PromoteTo(D(), hn::LoadU(DHalf(), reinterpret_cast<const HwyHalf*>(from)));
    } else {
      return hn::LoadU(D(), from);
    }
  }

  /// Plain loads, since gather instructions are several times slower on some processors.
  static HWY_INLINE V gather(const T* from, const Index* offsets) {
    // GCC 12 does not unroll a loop whose condition makes a temporary.
    constexpr size_t kMaxLanes = hn::MaxLanes(D());
    if constexpr (kIsHalf<T>) {
      const hn::Rebind<std::uint16_t, D> d_bits;
      auto bits = hn::Zero(d_bits);
      HWY_UNROLL(8)
      for (size_t i = 0; i < kMaxLanes; ++i) bits = hn::InsertLane(bits, i, from[offsets[i]].bits);
      return hn::PromoteTo(D(), hn::BitCast(DHalf(), bits));
    } else {
      V lanes = hn::Set(D(), from[offsets[0]]);
      HWY_UNROLL(8)
      for (size_t i = 1; i < kMaxLanes; ++i) {
        const auto is_lane = hn::Eq(hn::Iota(DI(), 0), hn::Set(DI(), static_cast<Index>(i)));
        lanes = hn::IfThenElse(hn::RebindMask(D(), is_lane), hn::Set(D(), from[offsets[i]]), lanes);
      }
      return lanes;
    }
  }

  static HWY_INLINE void store(V x, T* to) {
    if constexpr (kIsHalf<T>) {
      hn::StoreU(hn::DemoteTo(DHalf(), x), DHalf(), reinterpret_cast<HwyHalf*>(to));
    } else {
      hn::StoreU(x, D(), to);
    }
  }

  /// Stores at most `capacity` lanes. Masked stores are slow on some processors.
  static HWY_INLINE void store(V x, T* to, int64_t capacity) {
    std::array<T, kLanes> lanes;
    store(x, capacity >= kLanes ? to : lanes.data());
    if (capacity < kLanes) store_first(to, lanes.data(), capacity * int64_t{sizeof(T)});
  }

  static HWY_NOINLINE void store_first(void* to, const void* from, int64_t size) {
    write_short<true>(static_cast<byte*>(to), static_cast<const byte*>(from), size);
  }

 private:
  using HwyHalf = std::conditional_t<std::is_same_v<T, Half>, hwy::float16_t, hwy::bfloat16_t>;
  using DHalf = hn::Rebind<HwyHalf, D>;
};

}  // namespace opmux::simd::HWY_NAMESPACE::movement
HWY_AFTER_NAMESPACE();

#endif

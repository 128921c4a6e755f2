// Where the pixels of a resized image come from.
#if defined(OPMUX_SIMD_IMAGES_RESIZE) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_IMAGES_RESIZE
#undef OPMUX_SIMD_IMAGES_RESIZE
#else
#define OPMUX_SIMD_IMAGES_RESIZE
#endif

#include "images/images-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::movement {

/// The two pixels of the input that one of the output lies between, along one dim.
struct SourcePair {
  int64_t lower;
  int64_t upper;
  double fraction;
};

enum class Placement : std::uint8_t { Nearest, Centres, Corners };

/// One dim of a resize. Coordinates are rounded where PyTorch rounds them.
class ResizedAxis {
 public:
  ResizedAxis(const Call& call, int64_t dim, FloatList scales, Placement placement)
      : from(call.tensor(schema::kSelf).size(dim)),
        to(call.output().size(dim)),
        placement_(placement),
        is_single_(placement == Placement::Nearest || call.dtype() == DType::Float32) {
    if (placement == Placement::Corners) {
      scale_ = to > 1 ? static_cast<double>(from - 1) / static_cast<double>(to - 1) : 0;
    } else if (scales.empty()) {
      scale_ = static_cast<double>(from) / static_cast<double>(to);
    } else {
      scale_ = 1 / scales[dim - 2];
    }
    if (is_single_) scale_ = static_cast<float>(scale_);
  }

  SourcePair at(int64_t index) const {
    if (to == from) return {index, index, 0};
    if (placement_ == Placement::Nearest) {
      const int64_t source = to == 2 * from
                                 ? index / 2
                                 : pixel_at(static_cast<float>(index) * static_cast<float>(scale_));
      return {source, source, 0};
    }
    const double shift = placement_ == Placement::Centres ? 0.5 : 0;
    const double exact = (scale_ * (static_cast<double>(index) + shift)) - shift;
    const auto rounded = static_cast<float>(exact);
    const int64_t lower = pixel_at(rounded);
    const double fraction = (is_single_ ? rounded : exact) - static_cast<double>(lower);
    return {lower, std::min(lower + 1, from - 1), std::clamp(fraction, 0.0, 1.0)};
  }

  int64_t from;
  int64_t to;

 private:
  int64_t pixel_at(float coordinate) const {
    return std::min(static_cast<int64_t>(std::clamp(coordinate, 0.0F, 0x1p62F)), from - 1);
  }

  Placement placement_;
  bool is_single_;
  double scale_;
};

/// A multiple of the small whole factors, and of any vector's lanes.
constexpr int64_t kResizeColumns = 480;
constexpr int64_t kResizeRows = 256;

/// A rectangle of the output, in each of several planes. Its source pixels are computed once for
/// all of them.
struct ResizeTile {
  const byte* input;
  const byte* input_end;
  byte* output;
  int64_t channels;
  int64_t item;
  bool streams;
  ResizedAxis vertical;
  ResizedAxis horizontal;
  int64_t begin = 0;  ///< the rows to write, counted through all planes
  int64_t end = 0;
  int64_t top = 0;
  int64_t left = 0;
  List<SourcePair> rows{};
  List<SourcePair> columns{};

  int64_t input_pitch() const { return horizontal.from * channels * item; }
  int64_t output_pitch() const { return horizontal.to * channels * item; }

  /// Calls `body(the input's plane, the first pixel to write, the pairs of the rows)`.
  template <class Body>
  HWY_INLINE void for_each_plane(const Body& body) const {
    for (int64_t plane = begin / vertical.to; plane * vertical.to < end; ++plane) {
      const int64_t origin = (plane * vertical.to) + top;
      const int64_t first = std::max<int64_t>(begin - origin, 0);
      const int64_t last = std::min(end - origin, rows.size());
      if (first >= last) continue;
      body(input + (plane * vertical.from * input_pitch()),
           output + ((origin + first) * output_pitch()) + (left * channels * item),
           rows.first(last).drop(first));
    }
  }
};

}  // namespace opmux::simd::HWY_NAMESPACE::movement
HWY_AFTER_NAMESPACE();

#endif

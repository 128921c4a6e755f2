// Nearest and bilinear resizing of images, with the channels first or last.
#include <bit>

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/resampling.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "images/resize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

using namespace movement;

/// How many times in a row each source pixel is repeated, or 0 if they are not all repeated
/// equally.
int64_t repeats_of(List<SourcePair> pairs) {
  const int64_t sources = pairs.back().lower - pairs[0].lower + 1;
  const int64_t repeats = pairs.size() / sources;
  if (repeats * sources != pairs.size()) return 0;
  for (int64_t i = 0; i < sources; ++i) {
    const int64_t source = pairs[0].lower + i;
    if (pairs[i * repeats].lower != source || pairs[((i + 1) * repeats) - 1].lower != source)
      return 0;
  }
  return repeats;
}

void pick_pixels(byte* to, const byte* row, List<SourcePair> pairs, int64_t size) {
  if (size > 16 || !std::has_single_bit(static_cast<std::uint64_t>(size))) {
    for (int64_t x = 0; x < pairs.size(); ++x) {
      copy_bytes(to + (x * size), row + (pairs[x].lower * size), size);
    }
    return;
  }
  dispatch_size(size, [=]<size_t Size>() HWY_ATTR {
    const SourcePair* const first = pairs.data();
    const int64_t count = pairs.size();
    HWY_UNROLL(4)
    for (int64_t x = 0; x < count; ++x) {
      std::memcpy(to + (x * int64_t{Size}), row + (first[x].lower * int64_t{Size}), Size);
    }
  });
}

void resize_nearest(const ResizeTile& p) {
  const int64_t pixel = p.channels * p.item;
  const int64_t pitch = p.output_pitch();
  const int64_t repeats = p.channels == 1 ? repeats_of(p.columns) : 0;
  const bool interleaves = can_interleave(repeats, p.item);
  const int64_t sources = interleaves ? p.columns.size() / repeats : 0;
  p.for_each_plane([&](const byte* plane, byte* to, List<SourcePair> rows) HWY_ATTR {
    for (int64_t y = 0; y < rows.size(); ++y, to += pitch) {
      const byte* const row = plane + (rows[y].lower * p.input_pitch());
      if (y > 0 && rows[y].lower == rows[y - 1].lower) {
        copy_bytes(to, to - pitch, p.columns.size() * pixel);
      } else if (interleaves) {
        byte* const first = const_cast<byte*>(row) + (p.columns[0].lower * pixel);
        interleave(to, {first, first, first, first}, repeats, sources, p.item);
      } else {
        pick_pixels(to, row, p.columns, pixel);
      }
    }
  });
}

/// Both pixels always count, so that an infinity with a weight of 0 gives NaN, as in PyTorch.
template <class T>
struct Weights {
  using P = Pixels<T>;
  P::V lower;
  P::V upper;

  static HWY_INLINE Weights of(const SourcePair& pair) {
    return {hn::Set(typename P::D(), static_cast<P::Wide>(1 - pair.fraction)),
            hn::Set(typename P::D(), static_cast<P::Wide>(pair.fraction))};
  }
  HWY_INLINE P::V blend(P::V a, P::V b) const { return hn::MulAdd(upper, b, hn::Mul(lower, a)); }
};

/// For pixels of at least one vector.
template <class T>
HWY_FLATTEN void blend_pixels(const ResizeTile& p) {
  using P = Pixels<T>;
  const int64_t channels = p.channels;
  p.for_each_plane([&](const byte* plane, byte* first, List<SourcePair> rows) HWY_ATTR {
    for (int64_t y = 0; y < rows.size(); ++y) {
      const T* const above = typed<T>(plane + (rows[y].lower * p.input_pitch()));
      const T* const below = typed<T>(plane + (rows[y].upper * p.input_pitch()));
      const auto vertical = Weights<T>::of(rows[y]);
      T* to = typed<T>(first + (y * p.output_pitch()));
      for (const SourcePair& column : p.columns) {
        const auto horizontal = Weights<T>::of(column);
        const int64_t left = column.lower * channels;
        const int64_t right = column.upper * channels;
        for_each_chunk(channels, P::kLanes, [&](int64_t c) HWY_ATTR {
          P::store(vertical.blend(
                       horizontal.blend(P::load(above + left + c), P::load(above + right + c)),
                       horizontal.blend(P::load(below + left + c), P::load(below + right + c))),
                   to + c);
        });
        to += channels;
      }
    }
  });
}

/// Where the lanes of one vector of a resized row come from.
template <class T>
struct Sources {
  using P = Pixels<T>;
  static constexpr int64_t kLanes = P::kLanes;

  /// Those to the left, and those to the right, from their own first element on.
  std::array<std::array<typename P::Index, kLanes>, 2> offsets;
  std::array<std::array<typename P::Wide, kLanes>, 2> weights;
  std::array<int64_t, 2> firsts;
  int64_t reach;  ///< the largest offset

  /// For the row's elements from `start` on. Lanes past its end repeat the last.
  void aim(List<SourcePair> columns, int64_t channels, int64_t start) {
    int64_t x = start / channels;
    int64_t channel = start % channels;
    std::array<std::array<int64_t, kLanes>, 2> places;
    for (size_t lane = 0; lane < places[0].size(); ++lane) {
      places[0][lane] = (columns[x].lower * channels) + channel;
      places[1][lane] = (columns[x].upper * channels) + channel;
      weights[0][lane] = static_cast<P::Wide>(1 - columns[x].fraction);
      weights[1][lane] = static_cast<P::Wide>(columns[x].fraction);
      if (channel + 1 < channels) {
        ++channel;
      } else if (x + 1 < columns.size()) {
        channel = 0;
        ++x;
      }
    }
    reach = 0;
    for (size_t side = 0; side < 2; ++side) {
      firsts[side] = std::ranges::min(places[side]);
      for (size_t lane = 0; lane < places[0].size(); ++lane) {
        offsets[side][lane] = static_cast<P::Index>(places[side][lane] - firsts[side]);
        reach = std::max<int64_t>(reach, offsets[side][lane]);
      }
    }
  }

  /// `Vectors` loads hold all of a side's elements; with 0, they are gathered.
  template <int Vectors>
  HWY_INLINE P::V blend(const T* row) const {
    const typename P::D d;
    const auto pick = [&](size_t side) HWY_ATTR {
      const T* const from = row + firsts[side];
      if constexpr (Vectors == 0) {
        return P::gather(from, offsets[side].data());
      } else if constexpr (Vectors == 1) {
        return hn::TableLookupLanes(P::load(from), hn::SetTableIndices(d, offsets[side].data()));
      } else {
        return hn::TwoTablesLookupLanes(d, P::load(from), P::load(from + kLanes),
                                        hn::SetTableIndices(d, offsets[side].data()));
      }
    };
    return Weights<T>{hn::LoadU(d, weights[0].data()), hn::LoadU(d, weights[1].data())}.blend(
        pick(0), pick(1));
  }
};

/// Loads may run on for two vectors past the row, if `may_overrun`.
template <class T>
HWY_NOINLINE HWY_FLATTEN void resize_row(typename Pixels<T>::Wide* to, const T* row,
                                         List<Sources<T>> vectors, bool may_overrun) {
  using P = Pixels<T>;
  const int64_t near = may_overrun ? P::kLanes : 0;
  for (const Sources<T>& sources : vectors) {
    if (HWY_LIKELY(sources.reach < near)) {
      hn::Store(sources.template blend<1>(row), typename P::D(), to);
    } else if (sources.reach < 2 * near) {
      hn::Store(sources.template blend<2>(row), typename P::D(), to);
    } else {
      hn::Store(sources.template blend<0>(row), typename P::D(), to);
    }
    to += P::kLanes;
  }
}

/// The next rows are `pitch` bytes apart.
HWY_NOINLINE void stream_row(byte* to, const void* from, int64_t size, int64_t pitch) {
  // A line that is shared with a neighbour is read first, which would hold up all later stores.
  byte* const later_end = to + size + (4 * pitch);
  if (distance_to_line(later_end) != kCacheLine) hwy::Prefetch(later_end);
  copy_bytes<true>(to, static_cast<const byte*>(from), size);
}

/// Each row of the input is resized once, and the output's rows are blends of two of those. The
/// tile is at most kResizeColumns elements wide.
template <class T>
HWY_FLATTEN void blend_rows(const ResizeTile& p) {
  using P = Pixels<T>;
  using Wide = P::Wide;
  const int64_t count = p.columns.size() * p.channels;
  alignas(kCacheLine) std::array<Sources<T>, kResizeColumns / P::kLanes> sources;
  const List<Sources<T>> vectors(sources.data(), (count + P::kLanes - 1) / P::kLanes);
  for (int64_t i = 0; i < vectors.size(); ++i) {
    sources[static_cast<size_t>(i)].aim(p.columns, p.channels, i * P::kLanes);
  }
  alignas(kCacheLine) std::array<std::array<Wide, kResizeColumns>, 2> buffers;
  alignas(kCacheLine) std::array<T, kResizeColumns> staged;
  const bool streams = p.streams && count * p.item >= kShortestStream;
  p.for_each_plane([&](const byte* plane, byte* first, List<SourcePair> rows) HWY_ATTR {
    // Neighbouring rows go to different buffers.
    std::array<int64_t, 2> held{-1, -1};
    const auto resized = [&](int64_t y) HWY_ATTR {
      const auto slot = static_cast<size_t>(y) % 2;
      if (std::exchange(held[slot], y) != y) {
        const byte* const row = plane + (y * p.input_pitch());
        resize_row(buffers[slot].data(), typed<T>(row), vectors,
                   p.input_end - row >= p.input_pitch() + (2 * P::kLanes * p.item));
      }
      return buffers[slot].data();
    };
    for (int64_t y = 0; y < rows.size(); ++y) {
      const Wide* const above = resized(rows[y].lower);
      const Wide* const below = resized(rows[y].upper);
      const auto vertical = Weights<T>::of(rows[y]);
      byte* const row = first + (y * p.output_pitch());
      T* const to = streams ? staged.data() : typed<T>(row);
      const auto blend = [&](int64_t at) HWY_ATTR {
        return vertical.blend(Pixels<Wide>::load(above + at), Pixels<Wide>::load(below + at));
      };
      if (count < P::kLanes) {
        P::store(blend(0), to, count);
      } else {
        for_each_chunk(count, P::kLanes,
                       [&](int64_t at) HWY_ATTR { P::store(blend(at), to + at); });
      }
      if (streams) stream_row(row, staged.data(), count * p.item, p.output_pitch());
    }
  });
  if (streams) hwy::FlushStream();
}

/// Tiles are at most `widest` pixels wide.
void resize(const Call& call, const ImageLayout& layout, FloatList scales, Placement placement,
            void (*resize_tile)(const ResizeTile&), int64_t widest) {
  const DenseOperands operands(call, layout.order);
  const int64_t item = item_size(call.dtype());
  const ResizedAxis vertical(call, 2, scales, placement);
  const ResizedAxis horizontal(call, 3, scales, placement);
  const auto resize_rows = [&](int64_t begin, int64_t end) HWY_ATTR {
    ResizeTile p{operands.input(),
                 operands.input() + (call.tensor(schema::kSelf).numel() * item),
                 operands.output(),
                 layout.channels,
                 item,
                 call.output().numel() * item >= kStreamingBytes,
                 vertical,
                 horizontal,
                 begin,
                 end};
    std::array<SourcePair, kResizeRows> rows;
    std::array<SourcePair, kResizeColumns> columns;
    const auto pairs_from = [](int64_t first, int64_t most, const ResizedAxis& axis,
                               SourcePair* pairs) HWY_ATTR {
      const int64_t count = std::min(most, axis.to - first);
      for (int64_t i = 0; i < count; ++i) pairs[i] = axis.at(first + i);
      return List<SourcePair>(pairs, count);
    };
    const bool in_one_plane = (begin % vertical.to) + (end - begin) <= vertical.to;
    const int64_t top = in_one_plane ? begin % vertical.to : 0;
    const int64_t bottom = in_one_plane ? top + (end - begin) : vertical.to;
    for (p.top = top; p.top < bottom; p.top += kResizeRows) {
      p.rows = pairs_from(p.top, kResizeRows, vertical, rows.data());
      for (p.left = 0; p.left < horizontal.to; p.left += widest) {
        p.columns = pairs_from(p.left, widest, horizontal, columns.data());
        resize_tile(p);
      }
    }
  };
  call.parallel_for(layout.planes * vertical.to, grain_for(2 * horizontal.to * layout.channels),
                    resize_rows);
  operands.write_back();
}

void upsample_nearest(const Call& call) {
  const schema::upsample_nearest2d_vec args{call};
  resize(call, ImageLayout(args.input), args.scale_factors, Placement::Nearest, resize_nearest,
         kResizeColumns);
}

Status upsample_bilinear(const Call& call) {
  const schema::upsample_bilinear2d_vec args{call};
  if (args.input.size(3) >= 1 << 28) return call.unsupported("the rows are too long");
  const ImageLayout layout(args.input);
  const Placement placement = args.align_corners ? Placement::Corners : Placement::Centres;
  dispatch<kVectorFloats>(call.dtype(), [&]<class T>() HWY_ATTR {
    const bool is_deep = layout.channels >= Pixels<T>::kLanes;
    resize(call, layout, args.scale_factors, placement, is_deep ? blend_pixels<T> : blend_rows<T>,
           is_deep ? kResizeColumns : kResizeColumns / layout.channels);
  });
  return Status::Ok;
}

void register_resampling(Registry& registry) {
  registry.add("aten::upsample_nearest2d.vec", kFloats | DType::UInt8, kTakesStrides,
               upsample_nearest);
  registry.add("aten::upsample_bilinear2d.vec", kVectorFloats, kTakesStrides, upsample_bilinear);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(resampling)
#endif

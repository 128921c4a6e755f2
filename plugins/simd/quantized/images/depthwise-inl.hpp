// Quantised depthwise convolutions. The input lines under an output line are first interleaved, so
// that a lane holds one channel's elements from several of them, and a dot product takes them all.
#if defined(OPMUX_SIMD_QUANTIZED_IMAGES_DEPTHWISE) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_IMAGES_DEPTHWISE
#undef OPMUX_SIMD_QUANTIZED_IMAGES_DEPTHWISE
#else
#define OPMUX_SIMD_QUANTIZED_IMAGES_DEPTHWISE
#endif

#include "quantized/images/epilogue-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::quantized_images {

using StepLines = std::array<const std::uint8_t*, kStep>;

/// Element i of line k becomes element `i * kStep + k`.
template <class T>
HWY_INLINE void interleave_lines(const Stager stager, T* to, const StepLines lines, int64_t count) {
  const hn::ScalableTag<std::uint8_t> d;
  const hn::ScalableTag<T> d_staged;
  if (count < movement::kLanesOf<decltype(d)>) {
    for (int64_t i = 0; i < count * kStep; ++i)
      to[i] = stager(lines[static_cast<size_t>(i % kStep)][i / kStep]);
    return;
  }
  const auto flips = hn::Set(d, stager.flip);
  movement::for_each_chunk(count, movement::kLanesOf<decltype(d)>, [&](int64_t at) HWY_ATTR {
    const auto load = [&](size_t line)
                          HWY_ATTR { return hn::Xor(hn::LoadU(d, lines[line] + at), flips); };
    const auto store = [&](int64_t place, auto vector) HWY_ATTR {
      hn::StoreU(vector, d_staged, to + (at * kStep) + (place * kStepElements));
    };
    const std::array pairs{hn::InterleaveWholeLower(d, load(0), load(1)),
                           hn::InterleaveWholeUpper(d, load(0), load(1))};
    if constexpr (sizeof(T) == 1) {
      const hn::ScalableTag<std::uint16_t> d_pairs;
      const std::array others{hn::InterleaveWholeLower(d, load(kStep - 2), load(kStep - 1)),
                              hn::InterleaveWholeUpper(d, load(kStep - 2), load(kStep - 1))};
      HWY_UNROLL(2)
      for (size_t half = 0; half < 2; ++half) {
        const auto a = hn::BitCast(d_pairs, pairs[half]);
        const auto b = hn::BitCast(d_pairs, others[half]);
        const auto place = static_cast<int64_t>(2 * half);
        store(place, hn::BitCast(d_staged, hn::InterleaveWholeLower(d_pairs, a, b)));
        store(place + 1, hn::BitCast(d_staged, hn::InterleaveWholeUpper(d_pairs, a, b)));
      }
    } else {
      HWY_UNROLL(2)
      for (size_t half = 0; half < 2; ++half) {
        const auto bytes = hn::BitCast(hn::ScalableTag<InputByte>(), pairs[half]);
        const auto place = static_cast<int64_t>(2 * half);
        store(place, hn::PromoteLowerTo(d_staged, bytes));
        store(place + 1, hn::PromoteUpperTo(d_staged, bytes));
      }
    }
  });
}

/// Some neighbouring pixels of an output line, whose inputs are interleaved.
struct DepthwiseRun {
  const Staged* inputs;
  int64_t pixel_pitch;  ///< from one output pixel's inputs to the next's
  const int64_t* taps;  ///< where each step's inputs are, relative to the pixel's
  int64_t tap_count;
  int64_t channels;
  const std::int8_t* weights;
  const std::int32_t* offsets;
  int64_t first_pixel;
  int64_t count;
  /// Gets the sums, in rows of `channels` rounded up to vectors. If null, they go to the epilogue.
  std::int32_t* sums;
};

/// With a count of `Taps` other than 0, the filters stay in registers.
template <size_t Taps, bool Spills, bool Adds>
HWY_NOINLINE HWY_FLATTEN void multiply_depthwise(const DepthwiseRun run,
                                                 const ByteEpilogue epilogue) {
  const int64_t sums_pitch = round_up(run.channels, kLanes);
  std::array<int64_t, Taps> taps;
  std::copy_n(run.taps, Taps, taps.begin());
  const std::int8_t* weights = run.weights;
  for (int64_t next = 0; next < run.channels;
       next += kLanes, weights += run.tap_count * kStepElements) {
    const int64_t channel = std::min(next, run.channels - kLanes);
    const Ints offset = hn::LoadU(IntTag(), run.offsets + channel);
    const Floats scale = hn::LoadU(FloatTag(), epilogue.scales + channel);
    const Floats bias = hn::LoadU(FloatTag(), epilogue.biases + channel);
    std::array<FilterVector, Taps> filters;
    HWY_UNROLL(8)
    for (size_t tap = 0; tap != Taps; ++tap)
      filters[tap] = load_filters(weights + (tap * kStepElements));
    const Staged* inputs = run.inputs + (channel * kStep);
    for (int64_t x = 0; x < run.count; ++x, inputs += run.pixel_pitch) {
      Ints sum = offset;
      HWY_UNROLL(8)
      for (size_t tap = 0; tap != Taps; ++tap)
        sum = add_products(sum, hn::LoadU(StagedTag(), inputs + taps[tap]), filters[tap]);
      for (int64_t tap = 0; Taps == 0 && tap < run.tap_count; ++tap) {
        sum = add_products(sum, hn::LoadU(StagedTag(), inputs + run.taps[tap]),
                           load_filters(weights + (tap * kStepElements)));
      }
      if constexpr (Spills) {
        hn::StoreU(sum, IntTag(), run.sums + (x * sums_pitch) + channel);
      } else {
        epilogue.store<Adds>(sum, scale, bias, ((run.first_pixel + x) * run.channels) + channel);
      }
    }
  }
}

class DepthwiseConvolution {
 public:
  static bool suits(const ConvolutionJob& job) {
    return job.conv.group_inputs == 1 && job.conv.group_outputs == 1 && job.conv.groups >= kLanes &&
           job.weight_zero_points == nullptr;
  }

  explicit DepthwiseConvolution(const ConvolutionJob& job)
      : job_(job),
        conv_(job.conv),
        channels_(conv_.groups),
        layout_(FilterLayout::depthwise(conv_)),
        planes_(layout_.column_pitch / kStep),
        filters_(packed_filters(job.call, conv_, layout_, false)) {
    const ConvolutionAxis& x = conv_.axes[2];
    const int64_t columns = kInterleavedBytes / (planes_ * channels_ * 4);
    chunk_ = even_chunk(x.out, std::max(((columns - x.reach(1)) / x.stride) + 1, kShortestChunk));
    plane_pitch_ = x.reach(chunk_) * channels_ * kStep;
  }

  void run() const {
    const int64_t width = conv_.axes[2].out;
    const int64_t chunks =
        conv_.output.size(0) * (conv_.pixels() / width) * ceil_div(width, chunk_);
    job_.call.parallel_for(chunks, grain_for(chunk_ * channels_ * ceil_div(layout_.depth, 4)),
                           [&](int64_t begin, int64_t end) HWY_ATTR { run_chunks(begin, end); });
  }

 private:
  /// The interleaved lines stay in the first-level cache, unless that leaves very few pixels.
  static constexpr int64_t kInterleavedBytes = 25 << 10;
  static constexpr int64_t kShortestChunk = 8;
  /// The steps of a 3x3 kernel.
  static constexpr size_t kCommonTaps = 3 * ceil_div(3, kStep);

  template <bool Spills, bool Adds>
  static auto kernel_for(int64_t taps) {
    return taps == int64_t{kCommonTaps} ? multiply_depthwise<kCommonTaps, Spills, Adds>
                                        : multiply_depthwise<0, Spills, Adds>;
  }

  /// Fills `to` with the inputs of `count` pixels of the output's line `line`, from `first` on.
  HWY_INLINE void interleave(Staged* to, const std::uint8_t* padding, int64_t line, int64_t first,
                             int64_t count) const {
    const auto& [z_axis, y_axis, x_axis] = conv_.axes;
    const int64_t start = (first * x_axis.stride) - x_axis.padding;
    const int64_t width = x_axis.reach(count);
    const int64_t left = std::clamp<int64_t>(-start, 0, width);
    const int64_t inside = std::clamp<int64_t>(x_axis.in - start - left, 0, width - left);
    const int64_t image = line / y_axis.out / z_axis.out;
    const int64_t top = (line % y_axis.out * y_axis.stride) - y_axis.padding;
    int64_t z = (line / y_axis.out % z_axis.out * z_axis.stride) - z_axis.padding;
    const int64_t pixel = channels_ * kStep;
    int64_t kernel_y = 0;
    for (int64_t plane = 0; plane < planes_; ++plane, to += plane_pitch_) {
      StepLines lines;
      // A line past the kernel's last has weights of 0, so any values will do.
      int64_t lines_left = FilterLayout::lines_of(conv_) - (plane * kStep);
      for (const std::uint8_t*& from : lines) {
        const int64_t y = top + (kernel_y * y_axis.dilation);
        const bool is_inside =
            lines_left-- > 0 && inside > 0 && y >= 0 && y < y_axis.in && z >= 0 && z < z_axis.in;
        const int64_t source = (((image * z_axis.in) + z) * y_axis.in) + y;
        from =
            is_inside ? job_.input + (((source * x_axis.in) + start + left) * channels_) : padding;
        if (++kernel_y < y_axis.kernel_size) continue;
        kernel_y = 0;
        z += z_axis.dilation;
      }
      std::fill_n(to, left * pixel, job_.stager.padding());
      interleave_lines(job_.stager, to + (left * pixel), lines, inside * channels_);
      std::fill(to + ((left + inside) * pixel), to + (width * pixel), job_.stager.padding());
    }
  }

  HWY_NOINLINE void run_chunks(int64_t begin, int64_t end) const {
    const ConvolutionAxis& x = conv_.axes[2];
    Workspace workspace(job_.call);
    auto* const interleaved = workspace.take<Staged>(planes_ * plane_pitch_);
    auto* const padding = workspace.take<std::uint8_t>(plane_pitch_ / kStep);
    std::fill_n(padding, plane_pitch_ / kStep,
                static_cast<std::uint8_t>(job_.stager.zero_point ^ job_.stager.flip));
    const int64_t tap_count = x.kernel_size * planes_;
    auto* const taps = workspace.take<int64_t>(tap_count);
    for (int64_t tap = 0; tap < tap_count; ++tap)
      taps[tap] = (tap % planes_ * plane_pitch_) + (tap / planes_ * x.dilation * channels_ * kStep);
    const Epilogue epilogue(job_, *filters_, workspace, 0, channels_, true);
    const int64_t sums_pitch = round_up(channels_, kLanes);
    std::int32_t* const sums =
        epilogue.is_in_registers() ? nullptr : workspace.take<std::int32_t>(chunk_ * sums_pitch);
    const ByteEpilogue bytes = epilogue.in_registers();
    auto multiply = kernel_for<true, false>(tap_count);
    if (sums == nullptr) {
      multiply = bytes.residual == nullptr ? kernel_for<false, false>(tap_count)
                                           : kernel_for<false, true>(tap_count);
    }
    const int64_t line_chunks = ceil_div(x.out, chunk_);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t line = item / line_chunks;
      const int64_t first = item % line_chunks * chunk_;
      const int64_t count = std::min(chunk_, x.out - first);
      const int64_t first_pixel = (line * x.out) + first;
      interleave(interleaved, padding, line, first, count);
      multiply({interleaved, x.stride * channels_ * kStep, taps, tap_count, channels_,
                filters_->weights.get(), epilogue.offsets(), first_pixel, count, sums},
               bytes);
      if (sums != nullptr)
        epilogue.write(sums, nullptr, sums_pitch, first_pixel, count, 0, channels_);
    }
  }

  const ConvolutionJob& job_;
  const Convolution& conv_;
  int64_t channels_;
  FilterLayout layout_;
  int64_t planes_;  ///< each interleaves kStep lines
  std::shared_ptr<const PackedFilters> filters_;
  int64_t chunk_ = 0;  ///< how many pixels of a line are computed together
  int64_t plane_pitch_ = 0;
};

}  // namespace opmux::simd::HWY_NAMESPACE::quantized_images
HWY_AFTER_NAMESPACE();

#endif

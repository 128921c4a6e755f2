// The packed weights of a quantised convolution. Their layout does not depend on the image, so one
// copy serves every size.
#if defined(OPMUX_SIMD_QUANTIZED_IMAGES_FILTERS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_IMAGES_FILTERS
#undef OPMUX_SIMD_QUANTIZED_IMAGES_FILTERS
#else
#define OPMUX_SIMD_QUANTIZED_IMAGES_FILTERS
#endif

#include <vector>

#include "products/convolution.hpp"
#include "products/packed_memory.hpp"
#include "quantized/images/operands-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::quantized_images {

/// A tile's sums, a step's filters and one input must fit in the registers.
inline constexpr int64_t kTileVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

/// A few vectors of output channels of one group. Its weights are [step][vector][lane][kStep].
struct Panel {
  int64_t group;
  int64_t vectors;
  int64_t first_channel;
  /// Where the last vector starts. It overlaps the one before it, rather than be partly empty.
  int64_t last_vector_channel;
  int64_t end_channel;
  int64_t offset;  ///< of its weights

  int64_t channel_of(int64_t vector) const {
    return vector + 1 == vectors ? last_vector_channel : first_channel + (vector * kLanes);
  }
};

/// A filter is a row of `depth` weights. Where its parts are rounded up to whole steps, it has
/// zeros.
struct FilterLayout {
  /// Each lane multiplies the same inputs. Groups of few outputs are merged until they fill a
  /// vector, and their filters have zeros for each other's inputs.
  static FilterLayout dense(const Convolution& conv) {
    int64_t merged = std::clamp<int64_t>(kLanes / conv.group_outputs, 1, conv.groups);
    while (conv.groups % merged != 0) --merged;
    const ConvolutionAxis& x = conv.axes[2];
    const int64_t inputs = merged * conv.group_inputs;
    const int64_t column_pitch = x.dilation == 1 ? inputs : round_up(inputs, kStep);
    const int64_t line_pitch = round_up(x.kernel_size * column_pitch, kStep);
    return {.groups = conv.groups / merged,
            .merged = merged,
            .outputs = merged * conv.group_outputs,
            .panel_vectors = kTileVectors,
            .line_pitch = line_pitch,
            .column_pitch = column_pitch,
            .depth = lines_of(conv) * line_pitch};
  }

  /// Each lane multiplies its own channel, and a step goes across the kernel's lines.
  static FilterLayout depthwise(const Convolution& conv) {
    const int64_t column_pitch = round_up(lines_of(conv), kStep);
    return {.groups = 1,
            .merged = 1,
            .outputs = conv.groups,
            .panel_vectors = 1,
            .line_pitch = 1,
            .column_pitch = column_pitch,
            .depth = conv.axes[2].kernel_size * column_pitch};
  }

  static int64_t lines_of(const Convolution& conv) {
    return conv.axes[0].kernel_size * conv.axes[1].kernel_size;
  }

  int64_t group_vectors() const { return ceil_div(outputs, kLanes); }
  int64_t group_panels() const { return ceil_div(group_vectors(), panel_vectors); }
  int64_t panels() const { return groups * group_panels(); }
  int64_t vector_bytes() const { return depth * kLanes; }
  int64_t bytes() const { return groups * group_vectors() * vector_bytes(); }

  /// A group's vectors are shared out evenly, so that no panel is much narrower than the others.
  Panel panel(int64_t index) const {
    const int64_t count = group_panels();
    const int64_t group = index / count;
    const int64_t first = index % count * group_vectors() / count;
    const int64_t end = ((index % count) + 1) * group_vectors() / count;
    const auto channel_of = [&](int64_t vector) HWY_ATTR {
      return (group * outputs) + std::max<int64_t>(std::min(vector * kLanes, outputs - kLanes), 0);
    };
    return {group,
            end - first,
            channel_of(first),
            channel_of(end - 1),
            (group * outputs) + std::min(end * kLanes, outputs),
            ((group * group_vectors()) + first) * vector_bytes()};
  }

  int64_t groups;  ///< after merging
  int64_t merged;
  int64_t outputs;  ///< of each of those
  int64_t panel_vectors;
  int64_t line_pitch;    ///< from one line of the kernel to the next, within a filter
  int64_t column_pitch;  ///< likewise, along a line
  int64_t depth;
};

struct PackedFilters {
  std::unique_ptr<std::int8_t, FreePacked> weights;
  std::vector<std::int32_t> sums;  ///< of each filter's weights
};

/// Puts one filter into the lane at `to`, whose steps are `step_bytes` apart. Returns its sum.
inline std::int32_t pack_filter(const Convolution& conv, const FilterLayout& layout,
                                TensorView weight, int64_t channel, std::int8_t* to,
                                int64_t step_bytes) {
  const auto stride_of = [&](int64_t dim)
                             HWY_ATTR { return weight.rank() + dim >= 2 ? weight.stride(dim) : 0; };
  const std::int8_t* const filter = weight.data<std::int8_t>() + (channel * weight.stride(0));
  const int64_t height = conv.axes[1].kernel_size;
  const int64_t inputs = conv.group_inputs;
  const int64_t input_stride = weight.stride(1);
  const int64_t first = channel / conv.group_outputs % layout.merged * inputs;
  std::int32_t sum = 0;
  for (int64_t line = 0; line < FilterLayout::lines_of(conv); ++line) {
    for (int64_t x = 0; x < conv.axes[2].kernel_size; ++x) {
      const std::int8_t* const from = filter + (line / height * stride_of(-3)) +
                                      (line % height * stride_of(-2)) + (x * stride_of(-1));
      auto at = static_cast<size_t>((line * layout.line_pitch) + (x * layout.column_pitch) + first);
      for (int64_t i = 0; i < inputs; ++i, ++at) {
        const std::int8_t value = from[i * input_stride];
        to[(at / kStep * static_cast<size_t>(step_bytes)) + (at % kStep)] = value;
        sum += value;
      }
    }
  }
  return sum;
}

inline PackedFilters pack_filters(const Call& call, const Convolution& conv,
                                  const FilterLayout& layout, TensorView weight) {
  PackedFilters packed{allocate_packed<std::int8_t>(layout.bytes()),
                       std::vector<std::int32_t>(static_cast<size_t>(weight.size(0)))};
  // A depthwise panel may overlap another thread's, so only its new channels' sums are written.
  const auto pack_panels = [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t index = begin; index < end; ++index) {
      const Panel panel = layout.panel(index);
      const int64_t first_new = index == 0 ? 0 : layout.panel(index - 1).end_channel;
      std::int8_t* const to = packed.weights.get() + panel.offset;
      std::fill_n(to, panel.vectors * layout.vector_bytes(), 0);
      for (int64_t lane = 0; lane < panel.vectors * kLanes; ++lane) {
        const int64_t channel = panel.channel_of(lane / kLanes) + (lane % kLanes);
        if (channel >= panel.end_channel) break;
        const std::int32_t sum = pack_filter(conv, layout, weight, channel, to + (lane * kStep),
                                             panel.vectors * kStepElements);
        if (channel >= first_new) packed.sums[static_cast<size_t>(channel)] = sum;
      }
    }
  };
  call.parallel_for(layout.panels(), grain_for(layout.bytes() / layout.panels()), pack_panels);
  return packed;
}

/// The call's weights; or with `ones`, filters of ones, whose products are the sums of the inputs
/// that a weight's zero point must be multiplied by.
inline std::shared_ptr<const PackedFilters> packed_filters(const Call& call,
                                                           const Convolution& conv,
                                                           const FilterLayout& layout, bool ones) {
  const std::array<int64_t, 7> key{kLanes,
                                   kStep,
                                   layout.groups,
                                   layout.merged,
                                   layout.line_pitch,
                                   layout.column_pitch,
                                   (2 * layout.panel_vectors) + (ones ? 1 : 0)};
  return prepared(call, schema::opmux_quantized_convolution::kWeight, key, [&]() HWY_ATTR {
    if (!ones) return pack_filters(call, conv, layout, conv.weight);
    std::int8_t one = 1;
    const Dims strides = Dims::filled(conv.weight.rank(), 0);
    opmux_tensor repeated = *conv.weight.raw();
    repeated.data = &one;
    repeated.strides = strides.data();
    return pack_filters(call, conv, layout, &repeated);
  });
}

}  // namespace opmux::simd::HWY_NAMESPACE::quantized_images
HWY_AFTER_NAMESPACE();

#endif

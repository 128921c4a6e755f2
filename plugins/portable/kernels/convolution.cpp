// Convolutions in 1 to 3 dims.
#include <array>
#include <vector>

#include "dot.hpp"

namespace opmux::portable {
namespace {

constexpr int64_t kOutside = -1;

/// One spatial dim. Missing ones have size 1, so that every convolution has three.
struct Axis {
  int64_t input_size = 1;
  int64_t input_stride = 0;
  int64_t output_size = 1;
  int64_t output_stride = 0;
  int64_t kernel_size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

/// One element of the kernel, and where the input under it lies.
struct Tap {
  int64_t index = 0;   ///< in row-major order
  int64_t offset = 0;  ///< or kOutside
};

class Geometry {
 public:
  explicit Geometry(const Call& call)
      : rank_(static_cast<size_t>(call.tensor(0).rank() - 2)), transposed_(call.flag(6)) {
    const TensorView input = call.tensor(0);
    const TensorView output = call.output();
    for (int64_t dim = 2; dim < input.rank(); ++dim) {
      axes_.at(static_cast<size_t>(dim - 2)) = {input.size(dim),          input.stride(dim),
                                                output.size(dim),         output.stride(dim),
                                                call.tensor(1).size(dim), call.ints(3)[dim - 2],
                                                call.ints(4)[dim - 2],    call.ints(5)[dim - 2]};
    }
  }

  int64_t pixels() const {
    return axes_[0].output_size * axes_[1].output_size * axes_[2].output_size;
  }

  /// Returns a pixel's offset in the output, and fills `taps` with its terms. Padding counts as
  /// zeros, but the gaps of a transposed convolution are no terms at all.
  int64_t locate(int64_t pixel, std::vector<Tap>& taps) const {
    std::array<int64_t, 3> at{};
    int64_t offset = 0;
    for (size_t dim = 3; dim-- > 0; pixel /= axes_[dim].output_size) {
      at[dim] = pixel % axes_[dim].output_size;
      offset += at[dim] * axes_[dim].output_stride;
    }
    taps.clear();
    add_taps(at, 0, {}, taps);
    return offset;
  }

 private:
  void add_taps(const std::array<int64_t, 3>& at, size_t dim, Tap outer,
                std::vector<Tap>& taps) const {
    if (dim == rank_) return taps.push_back(outer);
    const Axis& axis = axes_[dim];
    for (int64_t k = 0; k < axis.kernel_size; ++k) {
      const int64_t step = source(axis, at[dim], k);
      if (step == kOutside && transposed_) continue;
      const bool outside = step == kOutside || outer.offset == kOutside;
      add_taps(at, dim + 1,
               {(outer.index * axis.kernel_size) + k, outside ? kOutside : outer.offset + step},
               taps);
    }
  }

  int64_t source(const Axis& axis, int64_t position, int64_t tap) const {
    int64_t index = 0;
    if (transposed_) {
      const int64_t spread = position + axis.padding - (tap * axis.dilation);
      if (spread % axis.stride != 0) return kOutside;
      index = spread / axis.stride;
    } else {
      index = (position * axis.stride) - axis.padding + (tap * axis.dilation);
    }
    return index >= 0 && index < axis.input_size ? index * axis.input_stride : kOutside;
  }

  std::array<Axis, 3> axes_{};
  size_t rank_;
  bool transposed_;
};

/// The weights as [group][output channel of the group][tap][input channel of the group].
template <class W>
const W* filters_of(const Call& call) {
  const TensorView weight = call.tensor(1);
  const int64_t groups = call.integer(8);
  const std::array<int64_t, 2> channels{weight.size(0) / groups, weight.size(1)};
  const int64_t output_dim = call.flag(6) ? 1 : 0;
  Dims sizes{groups, IntList(channels)[output_dim]};
  Dims strides{channels[0] * weight.stride(0), weight.stride(output_dim)};
  sizes.append(weight.sizes().drop(2));
  strides.append(weight.strides().drop(2));
  sizes.push_back(IntList(channels)[1 - output_dim]);
  strides.push_back(weight.stride(1 - output_dim));
  return widened<W>(call, SubView(weight, sizes, strides).at(0));
}

/// The same as `dot`, where the patch holds `channels` elements for only some of the filter's taps.
template <class W>
W dot_at_taps(const W* filter, const W* patch, const std::vector<Tap>& taps, int64_t channels) {
  W total{};
  for (const Tap& tap : taps) {
    total += dot(filter + (tap.index * channels), patch, channels);
    patch += channels;
  }
  return total;
}

/// Each output element is the dot product of a filter and the patch of input under it.
template <class W>
void convolve(const Call& call) {
  const TensorView input = call.tensor(0);
  const TensorView bias = call.tensor(2);
  const TensorView result = call.output();
  const int64_t groups = call.integer(8);
  const int64_t group_inputs = input.size(1) / groups;
  const int64_t group_outputs = result.size(1) / groups;
  const int64_t filter_size = call.tensor(1).numel() / result.size(1);
  const Geometry geometry(call);
  const W* filters = filters_of<W>(call);
  const W* biases = bias ? widened<W>(call, bias) : nullptr;
  const Reader<W> x(input);
  const Writer<W> out(result);

  const auto gather = [&](int64_t origin, const std::vector<Tap>& taps, std::vector<W>& patch) {
    patch.clear();
    for (const Tap& tap : taps) {
      for (int64_t c = 0; c < group_inputs; ++c) {
        patch.push_back(tap.offset == kOutside ? W{}
                                               : x[origin + (c * input.stride(1)) + tap.offset]);
      }
    }
  };
  const auto run_pixels = [&](int64_t begin, int64_t end) {
    std::vector<Tap> taps;
    std::vector<W> patch;
    for (int64_t position = begin; position < end; ++position) {
      const int64_t image = position / geometry.pixels();
      const int64_t place =
          (image * result.stride(0)) + geometry.locate(position % geometry.pixels(), taps);
      for (int64_t channel = 0; channel < result.size(1); ++channel) {
        if (channel % group_outputs == 0) {
          const int64_t first_input = channel / group_outputs * group_inputs;
          gather((image * input.stride(0)) + (first_input * input.stride(1)), taps, patch);
        }
        const W* filter = filters + (channel * filter_size);
        const W total = std::ssize(patch) == filter_size
                            ? dot(filter, patch.data(), filter_size)
                            : dot_at_taps(filter, patch.data(), taps, group_inputs);
        out.set(place + (channel * result.stride(1)), bias ? total + biases[channel] : total);
      }
    }
  };
  call.parallel_for(input.size(0) * geometry.pixels(), grain_for(call.tensor(1).numel()),
                    run_pixels);
}

}  // namespace

void register_convolution(Registry& registry) {
  registry.add("aten::convolution", kNumbers, kTakesStrides, [](const Call& call) {
    dispatch_wide<kNumbers>(call.dtype(), [&]<class W>() { convolve<W>(call); });
  });
}

}  // namespace opmux::portable

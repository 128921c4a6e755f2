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

class Geometry {
 public:
  explicit Geometry(const Call& call) : transposed_(call.flag(6)) {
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

  /// Returns a pixel's offset in the output, and fills `taps` with the offset in the input, or
  /// kOutside, for each element of the kernel.
  int64_t locate(int64_t pixel, std::vector<int64_t>& taps) const {
    std::array<int64_t, 3> at{};
    int64_t offset = 0;
    for (size_t dim = 3; dim-- > 0; pixel /= axes_[dim].output_size) {
      at[dim] = pixel % axes_[dim].output_size;
      offset += at[dim] * axes_[dim].output_stride;
    }
    taps.clear();
    for (int64_t i = 0; i < axes_[0].kernel_size; ++i) {
      for (int64_t j = 0; j < axes_[1].kernel_size; ++j) {
        for (int64_t k = 0; k < axes_[2].kernel_size; ++k) {
          const std::array parts{source(axes_[0], at[0], i), source(axes_[1], at[1], j),
                                 source(axes_[2], at[2], k)};
          taps.push_back(IntList(parts).contains(kOutside) ? kOutside
                                                           : parts[0] + parts[1] + parts[2]);
        }
      }
    }
    return offset;
  }

 private:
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
  bool transposed_;
};

/// The weights as [output channel][input channel of its group][tap].
template <class W>
const W* filters_of(const Call& call) {
  const TensorView weight = call.tensor(1);
  if (!call.flag(6)) return widened<W>(call, weight);
  const int64_t groups = call.integer(8);
  const int64_t per_group = weight.size(0) / groups;
  Dims sizes{groups, weight.size(1), per_group};
  Dims strides{per_group * weight.stride(0), weight.stride(1), weight.stride(0)};
  sizes.append(weight.sizes().drop(2));
  strides.append(weight.strides().drop(2));
  return widened<W>(call, SubView(weight, sizes, strides).at(0));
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
  const bool transposed = call.flag(6);
  const Geometry geometry(call);
  const W* filters = filters_of<W>(call);
  const W* biases = bias ? widened<W>(call, bias) : nullptr;
  const Reader<W> x(input);
  const Writer<W> out(result);

  const auto run_pixels = [&](int64_t begin, int64_t end) {
    std::vector<int64_t> taps;
    std::vector<W> patch;
    for (int64_t position = begin; position < end; ++position) {
      const int64_t image = position / geometry.pixels();
      const int64_t place =
          (image * result.stride(0)) + geometry.locate(position % geometry.pixels(), taps);
      for (int64_t channel = 0; channel < result.size(1); ++channel) {
        if (channel % group_outputs == 0) {
          patch.clear();
          for (int64_t c = 0; c < group_inputs; ++c) {
            const int64_t plane =
                (image * input.stride(0)) +
                (((channel / group_outputs * group_inputs) + c) * input.stride(1));
            for (const int64_t tap : taps) patch.push_back(tap == kOutside ? W{} : x[plane + tap]);
          }
        }
        const W* filter = filters + (channel * std::ssize(patch));
        W total = dot(filter, patch.data(), std::ssize(patch));
        if (transposed && is_nan(total)) {
          // Its gaps are not zeros, which would turn an infinite weight into NaN: they are no
          // terms.
          total = 0;
          for (size_t i = 0; i < patch.size(); ++i) {
            if (taps[i % taps.size()] != kOutside) total += filter[i] * patch[i];
          }
        }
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

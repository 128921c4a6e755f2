// The reference convolution, in 1 to 3 spatial dims, with groups, and plain or transposed.
//
// Each output element is the dot product of a filter and the patch of input under it. For one
// output pixel, the kernel lists the filter's taps, gathers each group's patch once, and then takes
// one dot product for each output channel of that group.
//
// Sums are taken in the type `Acc`: int64_t for integers, and double for floats. All strides and
// offsets count elements, not bytes.
#include <array>
#include <vector>

#include "dot.hpp"

namespace opmux::portable {
namespace {

/// Stands for the offset of an element that lies outside the input.
constexpr int64_t kOutside = -1;

/// One spatial dim. Missing ones have size 1, so that every convolution has three.
struct SpatialDim {
  int64_t input_size = 1;
  int64_t input_stride = 0;
  int64_t output_size = 1;
  int64_t output_stride = 0;
  int64_t kernel_size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

/// One spatial position of the filter, and the input element under it.
struct Tap {
  int64_t filter_index = 0;  ///< counts the positions in row-major order
  int64_t input_offset = 0;  ///< within one channel of one image, or kOutside
};

/// Maps each output pixel to the input elements that it depends on.
class Geometry {
 public:
  Geometry(const schema::convolution& args, TensorView output)
      : spatial_rank_(static_cast<size_t>(args.input.rank() - 2)), transposed_(args.transposed) {
    for (int64_t i = 0; i < args.input.rank() - 2; ++i) {
      const int64_t dim = i + 2;  // after the batch and the channels
      dims_.at(static_cast<size_t>(i)) = {.input_size = args.input.size(dim),
                                          .input_stride = args.input.stride(dim),
                                          .output_size = output.size(dim),
                                          .output_stride = output.stride(dim),
                                          .kernel_size = args.weight.size(dim),
                                          .stride = args.stride[i],
                                          .padding = args.padding[i],
                                          .dilation = args.dilation[i]};
    }
  }

  int64_t pixels_per_image() const {
    return dims_[0].output_size * dims_[1].output_size * dims_[2].output_size;
  }

  /// Fills `taps` for the output pixel with this row-major number, and returns the pixel's offset
  /// within one channel of one output image.
  int64_t find_taps(int64_t pixel, std::vector<Tap>& taps) const {
    std::array<int64_t, 3> output_index{};
    int64_t output_offset = 0;
    for (size_t dim = 3; dim-- > 0; pixel /= dims_[dim].output_size) {
      output_index[dim] = pixel % dims_[dim].output_size;
      output_offset += output_index[dim] * dims_[dim].output_stride;
    }
    taps.clear();
    add_taps(output_index, 0, {}, taps);
    return output_offset;
  }

 private:
  /// Loops over the filter along `dim`, and recurses into the later dims. `outer` is the tap so
  /// far. A tap on padding stays, and multiplies a zero, so that an infinite weight gives NaN. A
  /// tap in a gap of a transposed convolution is left out.
  void add_taps(const std::array<int64_t, 3>& output_index, size_t dim, Tap outer,
                std::vector<Tap>& taps) const {
    if (dim == spatial_rank_) return taps.push_back(outer);
    for (int64_t k = 0; k < dims_[dim].kernel_size; ++k) {
      const int64_t offset = input_offset_along(dims_[dim], output_index[dim], k);
      if (offset == kOutside && transposed_) continue;
      const bool outside = offset == kOutside || outer.input_offset == kOutside;
      const Tap tap{.filter_index = (outer.filter_index * dims_[dim].kernel_size) + k,
                    .input_offset = outside ? kOutside : outer.input_offset + offset};
      add_taps(output_index, dim + 1, tap, taps);
    }
  }

  /// The offset along one dim of the input element under the filter's element `k`, or kOutside.
  int64_t input_offset_along(const SpatialDim& dim, int64_t output_index, int64_t k) const {
    int64_t index = 0;
    if (transposed_) {
      // A transposed convolution swaps the roles of the two indices in the equation below.
      const int64_t strided_index = output_index + dim.padding - (k * dim.dilation);
      if (strided_index % dim.stride != 0) return kOutside;
      index = strided_index / dim.stride;
    } else {
      index = (output_index * dim.stride) - dim.padding + (k * dim.dilation);
    }
    return index >= 0 && index < dim.input_size ? index * dim.input_stride : kOutside;
  }

  std::array<SpatialDim, 3> dims_{};
  size_t spatial_rank_;
  bool transposed_;
};

/// Copies the weight as [group][output channel of the group][tap][input channel of the group], so
/// that each filter is contiguous, and in the order of a patch.
template <class Acc>
const Acc* pack_filters(const Call& call, const schema::convolution& args) {
  // The weight is [outputs, inputs / groups, ...], or if transposed [inputs, outputs / groups,
  // ...].
  const TensorView weight = args.weight;
  const int64_t output_dim = args.transposed ? 1 : 0;
  const int64_t input_dim = 1 - output_dim;
  const Dims group_sizes{weight.size(0) / args.groups, weight.size(1)};

  Dims sizes{args.groups, group_sizes[output_dim]};
  Dims strides{group_sizes[0] * weight.stride(0), weight.stride(output_dim)};
  for (int64_t dim = 2; dim < weight.rank(); ++dim) {
    sizes.push_back(weight.size(dim));
    strides.push_back(weight.stride(dim));
  }
  sizes.push_back(group_sizes[input_dim]);
  strides.push_back(weight.stride(input_dim));
  SubView permuted(weight, sizes, strides);  // as_strided
  return contiguous_copy_as<Acc>(call, permuted.at(/*offset=*/0));
}

/// The dot product of a filter and a patch that holds `channels` elements for only some of its
/// taps.
template <class Acc>
Acc dot_at_taps(const Acc* filter, const Acc* patch, const std::vector<Tap>& taps,
                int64_t channels) {
  Acc total{};
  for (const Tap& tap : taps) {
    total += dot(filter + (tap.filter_index * channels), patch, channels);
    patch += channels;
  }
  return total;
}

/// Core has checked the shapes, allocated the output, and given the stride, the padding and the
/// dilation one value for each spatial dim. The output's shape already includes output_padding.
template <class Acc>
void convolve(const Call& call) {
  const schema::convolution args{call};
  const TensorView input = args.input;
  const TensorView output = call.output();
  const int64_t inputs_per_group = input.size(1) / args.groups;
  const int64_t outputs_per_group = output.size(1) / args.groups;
  const int64_t filter_size = args.weight.numel() / output.size(1);
  const Geometry geometry(args, output);
  const Acc* filters = pack_filters<Acc>(call, args);
  const Acc* biases = args.bias ? contiguous_copy_as<Acc>(call, args.bias) : nullptr;
  // These two take an element's offset, and cast between the tensor's dtype and Acc.
  const Reader<Acc> input_elements(input);
  const Writer<Acc> output_elements(output);

  // Fills `patch` as [tap][input channel of the group], from the group that starts at
  // `group_offset`.
  const auto gather_patch = [&](int64_t group_offset, const std::vector<Tap>& taps,
                                std::vector<Acc>& patch) {
    patch.clear();
    for (const Tap& tap : taps) {
      for (int64_t c = 0; c < inputs_per_group; ++c) {
        patch.push_back(
            tap.input_offset == kOutside
                ? Acc{}
                : input_elements[group_offset + (c * input.stride(1)) + tap.input_offset]);
      }
    }
  };

  // Computes all channels of the output pixels [begin, end), which are counted through the batch.
  const auto compute_pixels = [&](int64_t begin, int64_t end) {
    std::vector<Tap> taps;
    std::vector<Acc> patch;
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      const int64_t image = pixel / geometry.pixels_per_image();
      const int64_t pixel_offset = (image * output.stride(0)) +
                                   geometry.find_taps(pixel % geometry.pixels_per_image(), taps);
      for (int64_t channel = 0; channel < output.size(1); ++channel) {
        const bool starts_group = channel % outputs_per_group == 0;
        if (starts_group) {
          const int64_t first_input_channel = channel / outputs_per_group * inputs_per_group;
          gather_patch((image * input.stride(0)) + (first_input_channel * input.stride(1)), taps,
                       patch);
        }
        const Acc* filter = filters + (channel * filter_size);
        const bool has_all_taps = std::ssize(patch) == filter_size;
        const Acc total = has_all_taps ? dot(filter, patch.data(), filter_size)
                                       : dot_at_taps(filter, patch.data(), taps, inputs_per_group);
        output_elements.set(pixel_offset + (channel * output.stride(1)),
                            biases != nullptr ? total + biases[channel] : total);
      }
    }
  };

  // The grain is the fewest pixels that are worth a thread. Each pixel uses every weight once.
  const int64_t grain = grain_for(/*cost=*/args.weight.numel());
  call.parallel_for(input.size(0) * geometry.pixels_per_image(), grain, compute_pixels);
}

void convolution(const Call& call) {
  if (is_integral(call.dtype())) return convolve<int64_t>(call);
  convolve<double>(call);
}

}  // namespace

void register_convolution(Registry& registry) {
  // The kernel takes tensors with any strides, so core makes no contiguous copies for it.
  registry.add("aten::convolution", kIntegers | kFloats, kTakesStrides, convolution);
}

}  // namespace opmux::portable

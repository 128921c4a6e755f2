// Depthwise convolutions, and the pointwise ones that expand their images. The expanded image is
// never whole in memory: each thread makes a few lines at a time, and filters them in its cache.
#include <algorithm>
#include <limits>
#include <numeric>
#include <opmux/sdk/fusion_schema.hpp>
#include <optional>

#include "common/index_range.hpp"
#include "products/channels_last.hpp"
#include "products/convolution.hpp"
#include "products/packed_memory.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/depthwise_block.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "products/depthwise_block-inl.hpp"
#include "products/depthwise_tiles-inl.hpp"
#include "products/fusion-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kLanes = kVectorWidth<float>;
constexpr int64_t kPanel = kPanelWidth<float>;
/// A thread's expanded lines take this much, and leave room for the weights in its cache.
constexpr int64_t kRingBytes = 192 << 10;
/// An expansion of fewer pixels would read its weights for little work.
constexpr int64_t kLeastPixels = 192;
/// How much longer a block and its neighbours take when its threads share out channels.
constexpr double kSlicesPenalty = 1.25;
/// The fewest multiply-adds that are worth a thread.
constexpr double kProductsPerThread = 64 << 10;

void apply_hardswish(const Matrix& values, int64_t rows, int64_t width) {
  const hn::ScalableTag<float> d;
  for (int64_t row = 0; row < rows; ++row) {
    auto* const start = values.from(row, 0).as<float>();
    for_each_span(d, width, [&](auto span) HWY_ATTR {
      const auto x = span.load(d, start);
      const auto gate = hn::Clamp(hn::Add(x, hn::Set(d, 3)), hn::Zero(d), hn::Set(d, 6));
      span.store(hn::Mul(x, hn::Mul(gate, hn::Set(d, 1.0F / 6))), d, start);
    });
  }
}

/// In the order of FilterLine::weights.
auto pack_filters(TensorView weight) {
  const int64_t channels = weight.size(0);
  const int64_t height = weight.rank() > 3 ? weight.size(-2) : 1;
  auto packed = allocate_packed<float>(round_up(channels, kLanes) * height * weight.size(-1));
  float* to = packed.get();
  for (int64_t next = 0; next < channels; next += kLanes) {
    const float* const filters =
        weight.data<float>() + (std::min(next, channels - kLanes) * weight.stride(0));
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < weight.size(-1); ++x) {
        const float* const taps = filters + (y * weight.stride(-2)) + (x * weight.stride(-1));
        for (int64_t lane = 0; lane < kLanes; ++lane) *to++ = taps[lane * weight.stride(0)];
      }
    }
  }
  return packed;
}

/// How each image is cut among the threads: into bands of lines, and slices of channels.
struct Grid {
  int64_t bands = 1;
  int64_t slices = 1;
};

class BlockPlan {
 public:
  BlockPlan(const Call& call, const DepthwiseBlock& block, const float* weights)
      : call_(call),
        block_(block),
        axis_h_(block.axis_h),
        axis_w_(block.axis_w),
        weights_(weights),
        channels_(call.tensor(block.weight_index).size(0)),
        panels_(std::max<int64_t>(channels_ / kPanel, 1)),
        lines_per_expansion_(
            even_chunk(axis_h_.out, ceil_div(kLeastPixels, axis_w_.in * axis_h_.stride))),
        ring_lines_(std::min(axis_h_.in, axis_h_.reach(lines_per_expansion_))) {}

  void run() const {
    const int64_t images = block_.input.size(0);
    const double cost = static_cast<double>(images * channels_) * cost_of(axis_h_.out);
    const auto threads =
        static_cast<int64_t>(std::clamp<double>(cost / kProductsPerThread, 1, call_.threads()));
    // A long batch shares out evenly enough as it is.
    const Grid grid = grid_of(images >= 16 * threads ? 1 : threads / std::gcd(images, threads));
    const int64_t pieces = images * grid.bands * grid.slices;
    const int64_t widest = std::max<int64_t>(
        kRingBytes / int64_t{sizeof(float)} / (ring_lines_ * axis_w_.in) / kPanel, 1);
    const auto run_pieces = [&](int64_t begin, int64_t end) HWY_ATTR {
      ThreadScratch scratch(call_);
      ThreadScratch gemm_scratch(call_);
      for (int64_t piece = begin; piece < end; ++piece) {
        const IndexRange lines =
            IndexRange{0, axis_h_.out}.part(piece / grid.slices % grid.bands, grid.bands);
        const IndexRange panels = IndexRange{0, panels_}.part(piece % grid.slices, grid.slices);
        const int64_t turns = block_.expansion == nullptr ? 1 : ceil_div(panels.size(), widest);
        for (int64_t turn = 0; turn < turns; ++turn) {
          run_piece(piece / grid.slices / grid.bands, lines, channels_of(panels.part(turn, turns)),
                    scratch, gemm_scratch);
        }
      }
    };
    call_.parallel_for(pieces, std::max<int64_t>(pieces / threads, 1), run_pieces);
  }

 private:
  /// In multiply-adds, for so many lines of one channel. The margins stand for the stores.
  double cost_of(int64_t lines) const {
    const int64_t taps = axis_h_.kernel_size * axis_w_.kernel_size;
    const double filtering =
        static_cast<double>(lines * axis_w_.out) * static_cast<double>(taps + 4);
    if (block_.expansion == nullptr) return filtering;
    // Of two bands, each has the padding on one side.
    const int64_t padding = 2 * lines >= axis_h_.out ? axis_h_.padding : 0;
    const int64_t pixels =
        std::clamp<int64_t>(axis_h_.reach(lines) - padding, 1, axis_h_.in) * axis_w_.in;
    return filtering +
           (static_cast<double>(pixels) * static_cast<double>(block_.expansion->depth + 4));
  }

  /// Neighbouring bands both expand the lines between them, which costs much in a small image.
  /// Slices repeat no work, but the layers around this one share out pixels, so with slices most of
  /// an image moves from one core's cache to another's.
  Grid grid_of(int64_t count) const {
    Grid best;
    double least = std::numeric_limits<double>::infinity();
    for (int64_t bands = 1; bands <= std::min(count, axis_h_.out); ++bands) {
      const int64_t slices = std::min(count / bands, panels_);
      const double cost = cost_of(ceil_div(axis_h_.out, bands)) *
                          static_cast<double>(ceil_div(panels_, slices)) *
                          (slices > 1 ? kSlicesPenalty : 1);
      if (cost >= least) continue;
      least = cost;
      best = {bands, slices};
    }
    return best;
  }

  /// The last panel also has the channels that do not fill one.
  IndexRange channels_of(IndexRange panels) const {
    return {panels.begin * kPanel, panels.end == panels_ ? channels_ : panels.end * kPanel};
  }

  /// Writes some lines of the expanded image to the ring, where a line's place is its number modulo
  /// the ring's size.
  void expand(int64_t image, IndexRange lines, IndexRange channels, const Matrix& ring,
              ThreadScratch& scratch) const {
    for (int64_t y = lines.begin; y < lines.end;) {
      const int64_t place = y % ring_lines_;
      const int64_t count = std::min(lines.end - y, ring_lines_ - place);
      Product part = block_.expansion->part(((image * axis_h_.in) + y) * axis_w_.in,
                                            count * axis_w_.in, channels.begin, channels.size());
      part.out = ring.from(place * axis_w_.in, 0);
      multiply(call_, part, scratch);
      if (block_.hardswish_after_expansion) apply_hardswish(part.out, part.rows, part.columns);
      y += count;
    }
  }

  void run_piece(int64_t image, IndexRange lines, IndexRange channels, ThreadScratch& scratch,
                 ThreadScratch& gemm_scratch) const {
    const bool expands = block_.expansion != nullptr;
    // An odd number of cache lines for each pixel spreads a tile over the cache's sets.
    constexpr int64_t kLine = kCacheLine / int64_t{sizeof(float)};
    const int64_t pitch = (ceil_div(channels.size(), kLine) | 1) * kLine;
    auto* const zeros =
        scratch.reserve<float>(pitch * (2 + (expands ? ring_lines_ * axis_w_.in : 0)));
    float* const biases = zeros + pitch;
    const Matrix ring{biases + pitch, DType::Float32, pitch, 1};
    std::fill_n(zeros, 2 * pitch, 0.0F);
    if (const TensorView bias = block_.bias) {
      convert(call_, biases, DType::Float32, 1, bias.address(channels.begin * bias.stride(0)),
              DType::Float32, bias.stride(0), channels.size());
    }
    FilterLine line{
        .height = axis_h_.kernel_size,
        .input_pitch = expands ? pitch : axis_w_.input_stride,
        .input_width = axis_w_.in,
        .padding = axis_w_.padding,
        .zeros = zeros,
        .weights = weights_ + (channels.begin * axis_h_.kernel_size * axis_w_.kernel_size),
        .biases = biases,
        .channels = channels.size(),
        .out_pitch = block_.out.row_stride,
        .out_width = axis_w_.out};
    const Fusion fusion = move_clamp_into(line, block_.fusion);
    const LineFilter filter = line_filter_for(axis_w_);
    const auto input_line = [&](int64_t y) HWY_ATTR -> const float* {
      if (y < 0 || y >= axis_h_.in) return nullptr;
      if (expands) return ring.as<float>() + (y % ring_lines_ * axis_w_.in * pitch);
      return block_.input.data<float>() + (image * block_.input.stride(0)) +
             (y * axis_h_.input_stride) + channels.begin;
    };
    const int64_t first_pixel = ((image * axis_h_.out) + lines.begin) * axis_w_.out;
    FinishedRows finished(block_.expression, block_.out.from(first_pixel, channels.begin),
                          channels.size());
    int64_t expanded = 0;
    for (int64_t y = lines.begin; y < lines.end; ++y) {
      const int64_t top = (y * axis_h_.stride) - axis_h_.padding;
      if (expands && (y - lines.begin) % lines_per_expansion_ == 0) {
        const int64_t bottom = top + axis_h_.reach(std::min(lines_per_expansion_, lines.end - y));
        const IndexRange needed{std::max(expanded, top), std::min(bottom, axis_h_.in)};
        expand(image, needed, channels, ring, gemm_scratch);
        expanded = std::max(expanded, needed.end);
      }
      for (int64_t row = 0; row < line.height; ++row)
        line.inputs[static_cast<size_t>(row)] = input_line(top + row);
      const int64_t pixel = ((image * axis_h_.out) + y) * axis_w_.out;
      const Matrix out = block_.out.from(pixel, channels.begin);
      line.out = out.as<float>();
      line.fresh_rows = expands ? 0 : std::min(axis_h_.stride, line.height);
      filter(line);
      if (!fusion.is_none())
        apply_fusion(call_, fusion.from(pixel, channels.begin), out, axis_w_.out, line.channels);
      if (block_.hardswish) apply_hardswish(out, axis_w_.out, line.channels);
      finished.add(axis_w_.out);
    }
    finished.flush();
  }

  /// Gives the tiles what they can do of `fusion` in their registers, and returns the rest.
  static Fusion move_clamp_into(FilterLine& line, const Fusion& fusion) {
    if (fusion.residual.data != nullptr) return fusion;
    if (fusion.activation == Activation::Relu)
      line.ceiling = std::numeric_limits<float>::infinity();
    if (fusion.activation == Activation::Relu6) line.ceiling = 6;
    return line.ceiling == 0 ? fusion : Fusion();
  }

  const Call& call_;
  const DepthwiseBlock& block_;
  const ConvolutionAxis& axis_h_;
  const ConvolutionAxis& axis_w_;
  const float* weights_;
  int64_t channels_;
  int64_t panels_;
  int64_t lines_per_expansion_;  ///< counts lines of the output
  int64_t ring_lines_;
};

constexpr std::string_view kHardswish = "hardswish";

Fusion fusion_named(std::string_view activation) {
  return {activation == kHardswish ? Activation::None : activation_named(activation)};
}

Status depthwise_block(const Call& call) {
  const schema::opmux_depthwise_block args{call};
  const TensorView result = call.output();
  const int64_t channels = result.size(1);
  const auto axis_of = [&](int64_t dim, int64_t padding, int64_t input_stride) HWY_ATTR {
    return ConvolutionAxis{.in = args.input.size(dim),
                           .out = result.size(dim),
                           .kernel_size = args.weight.size(dim),
                           .stride = result.size(dim) == 1 ? 1 : args.stride[dim - 2],
                           .padding = padding,
                           .input_stride = input_stride};
  };
  // The pads are listed from the last dim on.
  const ConvolutionAxis axis_w = axis_of(3, args.pad[0], args.input.size(1));
  const ConvolutionAxis axis_h = axis_of(2, args.pad[2], axis_w.in * axis_w.input_stride);
  if (!suits_depthwise_block(channels, axis_h, axis_w))
    return call.unsupported("it has no tiles for this filter, or too few channels to fill one");

  const ChannelsLast input(call, args.input);
  const ChannelsLast output(call, result);
  input.read();
  DepthwiseBlock block{.input = input.view(),
                       .hardswish_after_expansion = args.expand_activation == kHardswish,
                       .weight_index = args.kWeight,
                       .bias = args.bias,
                       .axis_h = axis_h,
                       .axis_w = axis_w,
                       .out = output.matrix(),
                       .fusion = fusion_named(args.activation),
                       .hardswish = args.activation == kHardswish};

  Product expansion;
  std::optional<PackedWeight> packed;
  if (const TensorView weight = args.expand_weight) {
    expansion = {.rows = args.input.numel() / weight.size(1),
                 .depth = weight.size(1),
                 .columns = channels,
                 .a = input.matrix(),
                 .b = {weight.data(), DType::Float32, weight.stride(1), weight.stride(0)},
                 .added = args.expand_bias ? Matrix::of(args.expand_bias) : Matrix(),
                 .fusion = fusion_named(args.expand_activation)};
    packed.emplace(call, args.kExpandWeight, expansion);
    block.expansion = &expansion;
  }
  convolve_depthwise_block(call, block);
  output.write_back();
  return Status::Ok;
}

void register_depthwise_block(Registry& registry) {
  registry.add("opmux::depthwise_block", DType::Float32, kTakesStrides, depthwise_block);
}

}  // namespace

inline namespace products {

bool suits_depthwise_block(int64_t channels, const ConvolutionAxis& axis_h,
                           const ConvolutionAxis& axis_w) {
  return channels >= kLanes && axis_h.kernel_size <= int64_t{kTallestFilter} &&
         axis_h.dilation == 1 && axis_h.stride <= int64_t{kTallestFilter} &&
         line_filter_for(axis_w) != nullptr;
}

void convolve_depthwise_block(const Call& call, const DepthwiseBlock& block) {
  const auto weights = prepared(call, block.weight_index, {kLanes}, [&]() HWY_ATTR {
    return pack_filters(call.tensor(block.weight_index));
  });
  BlockPlan(call, block, weights->get()).run();
}

}  // namespace products
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(depthwise_block)
#endif

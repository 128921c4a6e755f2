// Quantised convolutions whose filters read many channels, as products of patches and filters.
#if defined(OPMUX_SIMD_QUANTIZED_IMAGES_DENSE) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_IMAGES_DENSE
#undef OPMUX_SIMD_QUANTIZED_IMAGES_DENSE
#else
#define OPMUX_SIMD_QUANTIZED_IMAGES_DENSE
#endif

#include "quantized/images/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::quantized_images {

/// Whether some patch reaches into the padding.
inline bool reads_padding(const Convolution& conv) {
  return std::ranges::any_of(conv.axes,
                             [](const ConvolutionAxis& axis) { return axis.padding > 0; });
}

/// How the threads share the work: each gets a range of pixels and a range of panels.
struct WorkGrid {
  int64_t pixel_parts = 1;
  int64_t panel_parts = 1;

  /// Picks the grid whose slowest thread takes the fewest cycles, by a rough estimate. Each thread
  /// has to read all of an operand that is not split.
  static WorkGrid choose(int64_t threads, const FilterLayout& layout, int64_t pixels,
                         int64_t input_bytes) {
    constexpr double kBytesPerCycle = 12;
    constexpr double kCyclesToWake = 3000;
    constexpr int64_t kEpilogueSteps = 6;
    const auto share = [](int64_t count, int64_t parts) {
      return static_cast<double>(ceil_div(count, parts)) / static_cast<double>(count);
    };
    const int64_t tiles = ceil_div(pixels, kShortTileRows);
    const double cycles = static_cast<double>(pixels) *
                          static_cast<double>(layout.groups * layout.group_vectors()) *
                          static_cast<double>(ceil_div(layout.depth, kStep) + kEpilogueSteps) / 2;
    WorkGrid best;
    double least = std::numeric_limits<double>::infinity();
    for (int64_t panel_parts = 1; panel_parts <= std::min(threads, layout.panels());
         ++panel_parts) {
      const auto worth_waking = static_cast<int64_t>(std::min(cycles / kCyclesToWake, 1e6));
      const int64_t pixel_parts =
          std::min(std::clamp<int64_t>(worth_waking, 1, threads) / panel_parts, tiles);
      if (pixel_parts == 0) break;
      const double of_pixels = share(tiles, pixel_parts);
      const double of_panels = share(layout.panels(), panel_parts);
      const double cost =
          (cycles * of_pixels * of_panels) + (((static_cast<double>(layout.bytes()) * of_panels) +
                                               (static_cast<double>(input_bytes) * of_pixels)) /
                                              kBytesPerCycle);
      if (cost >= least) continue;
      least = cost;
      best = {pixel_parts, panel_parts};
    }
    return best;
  }
};

class DenseConvolution {
 public:
  explicit DenseConvolution(const ConvolutionJob& job)
      : job_(job),
        conv_(job.conv),
        layout_(FilterLayout::dense(conv_)),
        inputs_(layout_.merged * conv_.group_inputs),
        filters_(packed_filters(job.call, conv_, layout_, false)),
        ones_(job.weight_zero_points == nullptr ? nullptr
                                                : packed_filters(job.call, conv_, layout_, true)) {}

  void run() {
    Workspace workspace(job_.call);
    place_image();
    list_runs(workspace);
    const int64_t pixels = conv_.output.size(0) * conv_.pixels();
    const WorkGrid grid =
        WorkGrid::choose(job_.call.threads(), layout_, pixels, conv_.input.numel());
    const int64_t tiles = ceil_div(pixels, kShortTileRows);
    const auto pixel_at = [&](int64_t part) HWY_ATTR {
      return std::min(part * tiles / grid.pixel_parts * kShortTileRows, pixels);
    };
    const auto panel_at = [&](int64_t part)
                              HWY_ATTR { return part * layout_.panels() / grid.panel_parts; };
    job_.call.parallel_for(
        grid.pixel_parts * grid.panel_parts, 1, [&](int64_t begin, int64_t end) HWY_ATTR {
          for (int64_t part = begin; part < end; ++part) {
            const int64_t row = part / grid.panel_parts;
            const int64_t column = part % grid.panel_parts;
            run_part(pixel_at(row), pixel_at(row + 1), panel_at(column), panel_at(column + 1));
          }
        });
  }

 private:
  /// The pixels that share a pass over the filters.
  static constexpr int64_t kBlockRows = 40 * kTileRows;
  /// A block's staged pixels stay in the second-level cache.
  static constexpr int64_t kStagedBlockBytes = 256 << 10;

  /// Finds the patches in the input itself, or else in a padded and staged copy of it. A pointwise
  /// convolution reads each pixel once, so it stages a block at a time, which saves a pass.
  void place_image() {
    const bool is_plain = layout_.groups == 1 && !reads_padding(conv_);
    const bool is_usable = is_plain && job_.stager.changes_nothing() && inputs_ % kStep == 0;
    stages_blocks_ = is_plain && !is_usable && conv_.kernel_numel() == 1;
    const bool is_copy = !is_usable && !stages_blocks_;
    int64_t extent = inputs_;
    for (size_t dim = 3; dim-- > 0;) {
      const ConvolutionAxis& axis = conv_.axes[dim];
      pitches_[dim] = extent;
      extent *= is_copy ? axis.reach(axis.out) : axis.in;
    }
    image_pitch_ = extent;
    group_pitch_ = extent * conv_.input.size(0);
    if (is_usable) image_ = reinterpret_cast<const Staged*>(job_.input);
    if (is_copy) image_ = padded_image();
  }

  /// As [group][image][z][y][x][channel].
  const Staged* padded_image() const {
    const auto& [z_axis, y_axis, x_axis] = conv_.axes;
    const int64_t size = layout_.groups * group_pitch_;
    auto* const image = job_.call.scratch<Staged>(size + kStep);
    std::fill_n(image + size, kStep, Staged{0});
    const int64_t height = y_axis.reach(y_axis.out);
    const int64_t depth = z_axis.reach(z_axis.out);
    const int64_t channels = conv_.input.size(1);
    const auto stage_lines = [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t line = begin; line < end; ++line) {
        const int64_t y = (line % height) - y_axis.padding;
        const int64_t z = (line / height % depth) - z_axis.padding;
        const int64_t source = (((line / height / depth * z_axis.in) + z) * y_axis.in) + y;
        const bool is_inside = y >= 0 && y < y_axis.in && z >= 0 && z < z_axis.in;
        stage_line(image + (line * pitches_[1]),
                   is_inside ? job_.input + (source * x_axis.in * channels) : nullptr);
      }
    };
    // Copies take a vector at a time, and so cost less than their count of elements.
    job_.call.parallel_for(group_pitch_ / pitches_[1], grain_for(layout_.groups * pitches_[1] / 2),
                           stage_lines);
    return image;
  }

  /// `from` is null for a line of padding.
  void stage_line(Staged* to, const std::uint8_t* from) const {
    const Stager stager = job_.stager;
    const ConvolutionAxis& axis = conv_.axes[2];
    const int64_t width = axis.reach(axis.out);
    const int64_t left = std::min(axis.padding, width);
    const int64_t count = from == nullptr ? 0 : std::min(axis.in, width - left);
    const int64_t inputs = inputs_;
    const int64_t channels = conv_.input.size(1);
    for (int64_t first = 0; first < channels; first += inputs) {
      Staged* const line = to + (first / inputs * group_pitch_);
      std::fill_n(line, left * inputs, stager.padding());
      std::fill(line + ((left + count) * inputs), line + (width * inputs), stager.padding());
      if (inputs == channels) return stager.copy(line + (left * inputs), from, count * inputs);
      for (int64_t x = 0; x < count; ++x)
        stager.copy(line + ((left + x) * inputs), from + (x * channels) + first, inputs);
    }
  }

  /// Without dilation, a whole line of the kernel is one run.
  void list_runs(Workspace& workspace) {
    const auto& [z_axis, y_axis, x_axis] = conv_.axes;
    const int64_t line_runs = x_axis.dilation == 1 ? 1 : x_axis.kernel_size;
    const int64_t count = FilterLayout::lines_of(conv_) * line_runs;
    auto* const starts = workspace.take<int64_t>(count);
    for (int64_t run = 0; run < count; ++run) {
      const int64_t line = run / line_runs;
      starts[run] = (line / y_axis.kernel_size * z_axis.dilation * pitches_[0]) +
                    (line % y_axis.kernel_size * y_axis.dilation * pitches_[1]) +
                    (run % line_runs * x_axis.dilation * pitches_[2]);
    }
    runs_ = {starts, count, layout_.depth / count};
  }

  /// Calls `body(row, offset, count, pitch)` for evenly spaced patches, until `rows` are covered.
  template <class Body>
  HWY_INLINE void for_each_line(int64_t first_pixel, int64_t rows, const Body& body) const {
    const auto& [z_axis, y_axis, x_axis] = conv_.axes;
    if (image_pitch_ == conv_.pixels() * inputs_ && conv_.kernel_numel() == 1 &&
        z_axis.stride * y_axis.stride * x_axis.stride == 1)
      return body(int64_t{0}, first_pixel * inputs_, rows, inputs_);
    int64_t x = first_pixel % x_axis.out;
    for (int64_t row = 0, line = first_pixel / x_axis.out; row < rows; ++line, x = 0) {
      const int64_t plane = line / y_axis.out;
      const int64_t count = std::min(x_axis.out - x, rows - row);
      body(row,
           (plane / z_axis.out * image_pitch_) +
               (plane % z_axis.out * z_axis.stride * pitches_[0]) +
               (line % y_axis.out * y_axis.stride * pitches_[1]) + (x * x_axis.stride * inputs_),
           count, x_axis.stride * inputs_);
      row += count;
    }
  }

  void find_patches(const Staged** patches, int64_t group, int64_t first_pixel, int64_t rows,
                    Staged* block) const {
    const Stager stager = job_.stager;
    const int64_t inputs = inputs_;
    for_each_line(first_pixel, rows,
                  [&](int64_t row, int64_t offset, int64_t count, int64_t pitch) HWY_ATTR {
                    if (block == nullptr) {
                      const Staged* const first = image_ + (group * group_pitch_) + offset;
                      for (int64_t i = 0; i < count; ++i) patches[row + i] = first + (i * pitch);
                      return;
                    }
                    Staged* const to = block + (row * inputs);
                    const std::uint8_t* const from = job_.input + offset;
                    for (int64_t i = 0; i < count; ++i) patches[row + i] = to + (i * inputs);
                    if (pitch == inputs) return stager.copy(to, from, count * inputs);
                    for (int64_t i = 0; i < count; ++i)
                      stager.copy(to + (i * inputs), from + (i * pitch), inputs);
                  });
    if (block != nullptr) std::fill_n(block + (rows * inputs), kStep, Staged{0});
    std::fill_n(patches + rows, kTileRows, patches[rows - 1]);
  }

  HWY_NOINLINE void run_part(int64_t first_pixel, int64_t end_pixel, int64_t first_panel,
                             int64_t end_panel) const {
    Workspace workspace(job_.call);
    const int64_t first_channel = layout_.panel(first_panel).first_channel;
    const int64_t end_channel = layout_.panel(end_panel - 1).end_channel;
    const Epilogue epilogue(job_, *filters_, workspace, first_channel, end_channel,
                            layout_.outputs >= kLanes);
    const int64_t most_rows = std::clamp<int64_t>(
        kStagedBlockBytes / (inputs_ * int64_t{sizeof(Staged)}), 8 * kTileRows, kBlockRows);
    const int64_t block_rows = round_up(even_chunk(end_pixel - first_pixel, most_rows), kTileRows);
    std::array<const Staged*, kBlockRows + kTileRows> patches;
    Staged* const block =
        stages_blocks_ ? workspace.take<Staged>((block_rows * inputs_) + kStep) : nullptr;
    std::int32_t* const sums = epilogue.is_in_registers()
                                   ? nullptr
                                   : workspace.take<std::int32_t>(block_rows * kPanelPitch);
    std::int32_t* input_sums = nullptr;
    std::int32_t* input_offsets = nullptr;
    if (ones_) {
      input_sums = workspace.take<std::int32_t>(block_rows * kPanelPitch);
      input_offsets = workspace.take<std::int32_t>(end_channel + kLanes);
      std::fill_n(input_offsets, end_channel + kLanes,
                  static_cast<std::int32_t>(-job_.stager.zero_point * ones_->sums[0]));
    }
    PanelProduct p{.patches = patches.data(),
                   .rows = 0,
                   .first_pixel = first_pixel,
                   .runs = runs_,
                   .panel = {},
                   .weights = nullptr,
                   .ahead_bytes = 0,
                   .offsets = epilogue.offsets(),
                   .sums = sums,
                   .epilogue = epilogue.in_registers()};
    for (; p.first_pixel < end_pixel; p.first_pixel += block_rows) {
      p.rows = std::min(block_rows, end_pixel - p.first_pixel);
      for (int64_t index = first_panel, group = -1; index < end_panel; ++index) {
        p.panel = layout_.panel(index);
        if (std::exchange(group, p.panel.group) != p.panel.group)
          find_patches(patches.data(), group, p.first_pixel, p.rows, block);
        p.weights = filters_->weights.get() + p.panel.offset;
        p.ahead_bytes = index + 1 < end_panel && p.first_pixel == first_pixel
                            ? layout_.panel(index + 1).vectors * layout_.vector_bytes()
                            : 0;
        multiply_panel(p);
        if (sums == nullptr) continue;
        if (ones_) {
          PanelProduct by_ones = p;
          by_ones.weights = ones_->weights.get() + p.panel.offset;
          by_ones.offsets = input_offsets;
          by_ones.sums = input_sums;
          multiply_panel(by_ones);
        }
        epilogue.write(sums, input_sums, kPanelPitch, p.first_pixel, p.rows, p.panel.first_channel,
                       p.panel.end_channel - p.panel.first_channel);
      }
    }
  }

  const ConvolutionJob& job_;
  const Convolution& conv_;
  FilterLayout layout_;
  int64_t inputs_;  ///< the channels of a merged group
  std::shared_ptr<const PackedFilters> filters_;
  std::shared_ptr<const PackedFilters> ones_;  ///< only for weights with zero points
  bool stages_blocks_ = false;
  const Staged* image_ = nullptr;  ///< null if blocks are staged
  std::array<int64_t, 3> pitches_{};
  int64_t image_pitch_ = 0;
  int64_t group_pitch_ = 0;
  PatchRuns runs_{};
};

}  // namespace opmux::simd::HWY_NAMESPACE::quantized_images
HWY_AFTER_NAMESPACE();

#endif

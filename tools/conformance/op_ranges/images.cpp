// Pooling, resizing, sampling and padding.
#include <algorithm>
#include <utility>

#include "conformance/cases/choices.hpp"

namespace opmux::conformance {
namespace {

/// By the op's name, which has "1d", "2d" or "3d" in it.
int64_t spatial_dims(const Choices& c) {
  const std::string& name = c.op().name;
  return name[name.find_first_of("123")] - '0';
}

/// The batch and the channels. A batch of 0 stands for none.
Ints planes(Choices& c, IntList batches = {1, 2, 0, 3}) {
  const int64_t batch = c.size("batch", batches);
  const int64_t channels = c.size("channels", {1, 3, 2, 8, 19, 67});
  return batch == 0 ? Ints{channels} : Ints{batch, channels};
}

Tensor images(Choices& c, const Ints& front, const Ints& image) {
  const Ints sizes = joined(front, image);
  return c.rows(sizes, counting(std::ssize(front), std::ssize(sizes)));
}

Ints image_sizes(Choices& c, std::string_view range, IntList values) {
  Ints sizes;
  for (int64_t dim = 0; dim < spatial_dims(c); ++dim) sizes.push_back(c.about(range, values));
  return sizes;
}

void pool(Choices& c) {
  const int64_t dims = spatial_dims(c);
  // Kernels have paths of their own for the windows of common models, and for one that holds the
  // whole image. Pairs of values would seldom make these up.
  const std::string_view window = c.pick_word("window", {"any", "usual", "any", "any", "whole"});
  const auto each = [&](std::string_view range, IntList any, IntList usual) {
    if (window == "any") return c.per_dim(range, dims, any);
    return Ints(static_cast<size_t>(dims), c.pick(text("usual ", range), usual));
  };
  const bool is_whole = window == "whole";
  const Ints kernel = is_whole
                          ? image_sizes(c, "size", {7, 4, 1, 14, 33})
                          : each("kernel", {2, 3, 1, 4, 5, 7, 9, 13, 17, 33, 300}, {2, 3, 3, 5});
  const bool has_stride = c.pick("has a stride", {1, 1, 1, 0}) != 0;
  const Ints stride = has_stride ? each("stride", {1, 2, 2, 3, 5, 11}, {2, 1}) : kernel;
  const Ints dilation =
      c.takes("dilation") ? each("dilation", {1, 2, 1, 3, 7}, {1}) : Ints(kernel.size(), 1);
  constexpr int64_t kHalfTheKernel = 1000;
  Ints padding = each("padding", {0, 1, kHalfTheKernel, 0, 2}, {0, is_whole ? 0 : kHalfTheKernel});
  const Ints spare = is_whole ? Ints(kernel.size())
                              : c.per_dim("spare pixels", dims, {3, 4, 1, 0, 7, 10, 14, 18, 37});
  const bool ceil_mode = c.flag("ceil_mode");
  Ints image;
  Ints pooled;
  for (size_t dim = 0; dim < kernel.size(); ++dim) {
    padding[dim] = std::min(padding[dim], kernel[dim] / 2);
    const int64_t margin = ((kernel[dim] - 1) * dilation[dim]) + 1 - (2 * padding[dim]);
    // A dilated window would miss an image that fits between its taps, and then has no index.
    image.push_back(std::max(margin + spare[dim], dilation[dim]));
    int64_t last = (image[dim] - margin + (ceil_mode ? stride[dim] - 1 : 0)) / stride[dim];
    if (last * stride[dim] >= image[dim] + padding[dim]) --last;
    pooled.push_back(last + 1);
  }
  const Ints front = planes(c);
  const Ints result = joined(front, pooled);
  c.costs(result, sdk::product(kernel));
  c.set({{"self", images(c, front, image)},
         {"kernel_size", kernel},
         {"stride", has_stride ? stride : Ints()},
         {"padding", padding},
         {"dilation", dilation},
         {"ceil_mode", ceil_mode}});
  if (c.takes("grad_output")) c.set({{"grad_output", c.tensor(result)}});
  if (!c.takes("indices")) return;
  // Each is the first pixel of its window that is in the image.
  const auto first = [&](size_t dim, int64_t window) {
    const int64_t start = (window * stride[dim]) - padding[dim];
    return start >= 0 ? start : ((start % dilation[dim]) + dilation[dim]) % dilation[dim];
  };
  Floats indices;
  for (int64_t i = 0; i < sdk::product(pooled); ++i) {
    indices.push_back(
        static_cast<double>((first(0, i / pooled[1]) * image[1]) + first(1, i % pooled[1])));
  }
  c.set({{"indices", Samples::values(result, indices, DType::Int64)}});
}

void adaptive_pool(Choices& c) {
  const Ints pooled = image_sizes(c, "output size", {1, 2, 3, 1, 6, 7, 13, 22, 49, 130});
  Ints image = image_sizes(c, "size", {5, 7, 2, 1, 12, 14, 24, 50, 100, 300});
  // Windows of one size may have a path of their own, which must look at every dim.
  const int64_t even_dims = c.pick("dims with equal windows", {0, 0, 1, std::ssize(image)});
  for (size_t dim = 0; std::cmp_less(dim, even_dims); ++dim)
    image[dim] = ((image[dim] / pooled[dim]) + 1) * pooled[dim];
  const Ints front = planes(c);
  c.costs(joined(front, pooled));
  c.set({{"self", images(c, front, image)}, {"output_size", pooled}});
  if (c.takes("grad_output")) c.set({{"grad_output", c.tensor(joined(front, pooled))}});
}

void resize(Choices& c) {
  const Ints image = image_sizes(c, "size", {4, 7, 2, 1, 10, 14, 24, 60, 250});
  const std::string_view given = c.pick_word("given", {"sizes", "factors", "sizes in proportion"});
  const bool by_factors = given != "sizes";
  Ints result = by_factors ? Ints() : image_sizes(c, "output size", {3, 8, 1, 14, 21, 44, 82, 300});
  Floats factors;
  for (size_t dim = 0; by_factors && dim < image.size(); ++dim) {
    const double own = c.pick_real("factor", {2, 0.5, 1.5, 1, 3, 0.3, 1.03, 2.7, 4, 0.11, 8, 16});
    factors.push_back(dim > 0 && c.flag("one factor") ? factors[0] : own);
    result.push_back(static_cast<int64_t>(static_cast<double>(image[dim]) * factors[dim]));
  }
  const Ints front = planes(c, {1, 2, 3});
  c.costs(joined(front, result));
  c.set_input(c.tensor(joined(front, image)));
  if (given == "factors" && c.takes("scale_factors")) {
    c.set({{"scale_factors", factors}});
    return;
  }
  c.set({{"output_size", result}});
  if (given == "factors") c.set({{"scales_h", factors[0]}, {"scales_w", factors[1]}});
}

void sample_grid(Choices& c) {
  constexpr int64_t kNearest = 1;
  const int64_t mode = c.pick("interpolation_mode", {0, kNearest, 2});
  const Ints front = planes(c, {1, 2, 3});
  const Ints image = image_sizes(c, "size", {4, 7, 2, 1, 16, 33, 130});
  const Ints points = image_sizes(c, "points", {3, 1, 8, 21});
  const double reach = c.pick_real("reach", {1, 1.25, 3, 6});
  c.costs(joined(front, points), 64);
  Tensor grid = c.tensor({front[0], points[0], points[1], 2}, {-reach, reach});
  if (mode == kNearest) {
    // Rounding must not decide which pixel is nearest, so the coordinates are exact.
    Floats exact = elements_of(grid);
    for (double& point : exact) point = static_cast<int>(point * 16) / 16.0;
    grid = c.samples().values(grid.sizes(), exact);
  }
  c.set({{"input", c.tensor(joined(front, image))}, {"grid", grid}, {"interpolation_mode", mode}});
}

/// Sets the pads of the last `count` dims.
void pad_last_dims(Choices& c, const Ints& sizes, int64_t count) {
  constexpr int64_t kNearlyAll = 1000;
  const Ints before = c.per_dim("before", count, {1, 0, 2, -1, 3, kNearlyAll, -3, 9, 40});
  const Ints after = c.per_dim("after", count, {1, 0, 2, -1, 3, kNearlyAll, -3, 9, 40});
  Ints pads;
  Ints result = sizes;
  for (size_t i = 0; i < before.size(); ++i) {
    const size_t dim = sizes.size() - 1 - i;
    for (const int64_t pad : {before[i], after[i]}) {
      pads.push_back(pad == kNearlyAll ? sizes[dim] - 1 : pad);
      result[dim] += pads.back();
    }
  }
  c.costs(result);
  c.set({{"self", c.tensor(sizes)}, {"pad", pads}, {"padding", pads}});
}

void pad_edges(Choices& c) {
  const Ints front = planes(c);
  pad_last_dims(c, joined(front, image_sizes(c, "size", {4, 5, 2, 1, 10, 17, 45})),
                spatial_dims(c));
}

void pad_with_constant(Choices& c) {
  const int64_t rank = c.rank();
  const int64_t count = std::min(c.pick("padded dims", {1, 2, 3, 4, 5, 7}), rank);
  pad_last_dims(c, c.sizes(rank, count > 3 ? 100 : 600), count);
}

void shuffle_pixels(Choices& c) {
  const int64_t factor = c.pick("factor", {2, 3, 1, 4, 8});
  const Ints batch = c.sizes(c.pick("batch dims", {1, 0, 2, 5}), 6);
  const Ints low = c.sizes(3, c.size("pixels", {12, 150}));
  const Ints image = c.takes("upscale_factor") ? Ints{low[0] * factor * factor, low[1], low[2]}
                                               : Ints{low[0], low[1] * factor, low[2] * factor};
  c.set({{"self", c.tensor(joined(batch, image))},
         {"upscale_factor", factor},
         {"downscale_factor", factor}});
  c.layout_matters();
}

}  // namespace

void state_images(RangeTable& table) {
  table.add({"avg_pool1d", "avg_pool2d", "avg_pool3d", "avg_pool2d_backward"}, pool)
      .with("divisor_override", {kNone, kNone, 3, 1, -7});
  table
      .add({"max_pool1d", "max_pool2d", "max_pool3d", "max_pool2d_with_indices",
            "max_pool3d_with_indices"},
           pool)
      .rows(RowUse::Compares);
  table.add({"max_pool2d_with_indices_backward"}, pool);
  table.add({"_adaptive_avg_pool2d", "_adaptive_avg_pool3d", "_adaptive_avg_pool2d_backward",
             "adaptive_avg_pool1d", "adaptive_avg_pool2d"},
            adaptive_pool);
  table.add({"adaptive_max_pool2d"}, adaptive_pool).rows(RowUse::Compares);
  table.add({"upsample_nearest2d.vec", "upsample_bilinear2d.vec", "_upsample_bilinear2d_aa"},
            resize);
  table.add({"grid_sampler_2d"}, sample_grid).with("padding_mode", {0, 1, 2});
  for (int dims = 1; dims <= 3; ++dims)
    table.add({text("reflection_pad", dims, "d"), text("replication_pad", dims, "d")}, pad_edges);
  table.add({"constant_pad_nd"}, pad_with_constant);
  table.add({"pixel_shuffle", "pixel_unshuffle"}, shuffle_pixels);
}

}  // namespace opmux::conformance

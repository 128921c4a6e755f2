// Images on another grid of pixels: resizing, sampling at given points, and folding patches.
#include <opmux/sdk/dims.hpp>

#include "conformance/bounds/precision.hpp"
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

struct Resize {
  Ints input;
  Ints output;
};

std::vector<Resize> resizes() {
  return {{{2, 3, 4, 5}, {8, 10}}, {{1, 19, 5, 7}, {9, 4}}, {{1, 4, 13, 37}, {5, 11}},
          {{2, 1, 6, 5}, {6, 17}}, {{1, 2, 3, 4}, {3, 4}},  {{1, 2, 1, 1}, {3, 2}},
          {{1, 3, 7, 6}, {1, 1}},  {{0, 3, 4, 4}, {2, 6}},  {{1, 5, 20, 21}, {61, 60}}};
}

std::vector<Resize> wrong_resizes() {
  return {{{2, 4, 4}, {2, 2}},    {{}, {2, 2}},           {{1, 0, 4, 4}, {2, 2}},
          {{1, 2, 0, 4}, {2, 2}}, {{1, 2, 4, 4}, {0, 2}}, {{1, 2, 4, 4}, {2, 2, 2}}};
}

/// The first two give sizes whose ratio to the input's is not the factor.
std::vector<Floats> scale_factors() { return {{1.7, 0.6}, {0.5, 2.5}, {2, 3}}; }

Tensor image(Samples& s, IntList sizes) {
  return s.dtype() == DType::UInt8 ? s.tensor(sizes, {0, 255}) : s.tensor(sizes);
}

/// An interpolation is a sum of pixels with weights from a coordinate. That is off by a few
/// epsilons of the image's size, and moves the result by as much times the slope, which is at most
/// about twice the largest pixel (three times for cubics). The sum's own error is less.
Tolerance interpolation_tolerance(double epsilons_per_coordinate) {
  return [=](const WidenedCall& call, size_t /*output*/) {
    const Tensor& input = call.first_input();
    const double largest = largest_finite_magnitude(input);
    const auto size = static_cast<double>(input.sizes()[2] + input.sizes()[3]);
    return std::vector<double>(static_cast<size_t>(call.results[0].numel()),
                               3 * largest * (2 + (epsilons_per_coordinate * size)));
  };
}

/// A 16-bit kernel may round one weight of each dim to its dtype, and take the other as the rest
/// of 1, as PyTorch's does. That moves the point by a quarter of an epsilon, in each of two dims.
std::vector<double> bilinear_tolerance(const WidenedCall& call, size_t output) {
  std::vector<double> tolerance = interpolation_tolerance(1)(call, output);
  if (!kHalves.contains(call.dtype)) return tolerance;
  const double moved = largest_finite_magnitude(call.first_input()) * epsilon_of(call.dtype) /
                       epsilon_of(DType::Float32);
  for (double& one : tolerance) one += moved;
  return tolerance;
}

void nearest_samples(Samples& s) {
  for (const Resize& resize : resizes()) s.add({image(s, resize.input), resize.output, kNone});
  for (const Floats& factors : scale_factors()) s.add({image(s, {2, 3, 7, 9}), kNone, factors});
}

// Whether an infinite pixel gets a weight of exactly 0, and so gives NaN, hangs on the rounding of
// coordinates. The filters therefore meet special values only where those are exact.

void bilinear_samples(Samples& s) {
  for (const bool align_corners : {false, true}) {
    for (const Resize& resize : resizes()) {
      s.add({image(s, resize.input), resize.output, align_corners, kNone}).finite_only();
    }
    for (const Floats& factors : scale_factors()) {
      s.add({image(s, {2, 3, 7, 9}), kNone, align_corners, factors}).finite_only();
    }
  }
  s.add({image(s, {1, 9, 8, 6}), Ints{4, 3}, false, kNone});
}

void antialias_samples(Samples& s) {
  for (const bool align_corners : {false, true}) {
    for (const Resize& resize : resizes()) {
      s.add({image(s, resize.input), resize.output, align_corners}).finite_only();
    }
  }
  s.add({image(s, {2, 3, 7, 9}), Ints{11, 5}, false, 1.7, 0.6}).finite_only();
  s.add({image(s, {1, 3, 7, 9}), Ints{3, 5}, false, kNone, -1.0}).finite_only();
  s.add({image(s, {1, 9, 8, 12}), Ints{4, 3}, false});
}

/// `middle` is what the op takes between output_size and scale_factors.
SampleWriter upsample_errors(Values middle) {
  return [middle = std::move(middle)](Samples& s) {
    const auto add = [&](IntList input, const Value& sizes, const Value& factors) {
      Values args{s.tensor(input), sizes, factors};
      args.insert(args.begin() + 2, middle.begin(), middle.end());
      s.add(args);
    };
    for (const Resize& resize : wrong_resizes()) add(resize.input, resize.output, kNone);
    add({1, 2, 4, 4}, kNone, kNone);
    add({1, 2, 4, 4}, Ints{8, 8}, Floats{2, 2});
    for (const Floats& factors :
         std::vector<Floats>{{2}, {2, 0.1}, {-2, 2}, {kNaN, 2}, {1e30, 2}}) {
      add({1, 2, 4, 4}, kNone, factors);
    }
  };
}

/// Multiples of 1/16 from -3 to 3. Their coordinates are exact, and many are ties or on an edge.
Tensor exact_grid(Samples& s, IntList sizes) {
  Floats points(static_cast<size_t>(sdk::product(sizes)));
  for (double& point : points) {
    const int64_t reach = s.integer(0, 4) == 0 ? 48 : 18;
    point = static_cast<double>(s.integer(-reach, reach + 1)) / 16;
  }
  return s.values(sizes, points);
}

void add_grid_samples(Samples& s, int64_t interpolation, int64_t padding, bool align_corners) {
  constexpr int64_t kNearest = 1;
  constexpr int64_t kReflection = 2;
  const auto add = [&](const Tensor& input, const Tensor& grid) {
    s.add({input, grid, interpolation, padding, align_corners}).finite_only();
  };
  add(s.with_specials(s.tensor({2, 3, 4, 5})), exact_grid(s, {2, 5, 7, 2}));
  add(s.tensor({1, 2, 1, 3}), exact_grid(s, {1, 1, 19, 2}));
  if (interpolation != kNearest) add(s.tensor({1, 9, 7, 6}), s.tensor({1, 3, 4, 2}, {-1.5, 1.5}));
  // Far out, rounding decides where a reflection lands. In a flat image that makes no difference.
  add(padding == kReflection ? s.values({1, 1, 3, 4}, {2}) : s.tensor({1, 2, 3, 4}),
      s.values({1, 1, 11, 2},
               {kNaN, 0.25, kInfinity, -0.5, -kInfinity, 0x1p40, 0.125, -0x1p70, 0}));
}

void grid_samples(Samples& s) {
  for (int64_t interpolation = 0; interpolation < 3; ++interpolation) {
    for (int64_t padding = 0; padding < 3; ++padding) {
      for (const bool align_corners : {false, true}) {
        add_grid_samples(s, interpolation, padding, align_corners);
      }
    }
  }
  s.add({s.tensor({0, 3, 4, 4}), s.tensor({0, 2, 2, 2}), 0, 0, false});
  s.add({s.tensor({1, 3, 4, 4}), s.tensor({1, 0, 2, 2}), 0, 0, false});
  s.add({s.tensor({2, 4, 9, 9}), exact_grid(s, {2, 24, 25, 2}), 0, 1, false}).finite_only();
}

void grid_errors(Samples& s) {
  s.add({s.tensor({1, 2, 4, 4}), s.tensor({2, 3, 3, 2}), 0, 0, false});
  s.add({s.tensor({1, 2, 4, 4}), s.tensor({1, 3, 3, 3}), 0, 0, false});
  s.add({s.tensor({1, 2, 4, 4}), s.tensor({1, 3, 2}), 0, 0, false});
  s.add({s.tensor({1, 2, 0, 4}), s.tensor({1, 3, 3, 2}), 0, 0, false});
  s.add({s.tensor({1, 2, 4, 4}), s.tensor({1, 3, 3, 2}, DType::Int64), 0, 0, false});
}

struct Fold {
  Ints input;
  Ints output;
  Ints kernel;
  Ints dilation{1, 1};
  Ints padding{0, 0};
  Ints stride{1, 1};
};

SampleWriter folds(std::vector<Fold> all) {
  return [all = std::move(all)](Samples& s) {
    for (const Fold& f : all) {
      s.add({s.tensor(f.input), f.output, f.kernel, f.dilation, f.padding, f.stride});
    }
  };
}

int64_t patch_area(const WidenedCall& call) {
  return sdk::product(call.argument("kernel_size").get<Ints>());
}

}  // namespace

void register_resampling(OpDatabase& ops) {
  ops.add("aten::upsample_nearest2d.vec", same_bits())
      .samples(nearest_samples)
      .errors(upsample_errors({}));
  ops.add("aten::upsample_bilinear2d.vec", within(1, bilinear_tolerance))
      .derives_finite_only()
      .samples(bilinear_samples)
      .errors(upsample_errors({false}));
  ops.add("aten::_upsample_bilinear2d_aa", within(1, interpolation_tolerance(1)))
      .derives_finite_only()
      .samples(antialias_samples)
      .errors([](Samples& s) {
        for (const Resize& resize : wrong_resizes()) {
          s.add({s.tensor(resize.input), resize.output, false});
        }
      });
  // The points reach beyond the image, and reflecting them rounds again.
  ops.add("aten::grid_sampler_2d", within(1, interpolation_tolerance(3)))
      .grows_up_to(0)
      .samples(grid_samples)
      .errors(grid_errors);
  // Each element of the kernel adds at most one term to a pixel.
  ops.add("aten::col2im", within(1, sum_of_terms(patch_area)))
      .samples(folds({
          {.input = {2, 12, 12}, .output = {4, 5}, .kernel = {2, 2}},
          {.input = {18, 6}, .output = {4, 9}, .kernel = {2, 3}, .stride = {2, 3}},
          {.input = {1, 19, 6}, .output = {5, 6}, .kernel = {1, 1}, .stride = {2, 4}},
          {.input = {0, 4, 4}, .output = {3, 3}, .kernel = {2, 2}},
          {.input = {1, 12, 20},
           .output = {7, 6},
           .kernel = {3, 2},
           .dilation = {2, 3},
           .padding = {2, 1},
           .stride = {2, 1}},
          {.input = {1, 18, 2652}, .output = {51, 52}, .kernel = {3, 3}, .padding = {1, 1}},
      }))
      .errors(folds({
          {.input = {1, 5, 4}, .output = {3, 3}, .kernel = {2, 2}},
          {.input = {1, 4, 5}, .output = {3, 3}, .kernel = {2, 2}},
          {.input = {4}, .output = {3, 3}, .kernel = {2, 2}},
          {.input = {1, 4, 4}, .output = {3, 3}, .kernel = {2}},
          {.input = {1, 4, 4}, .output = {3, 3}, .kernel = {2, 2}, .stride = {0, 1}},
          {.input = {1, 4, 4}, .output = {3, 3}, .kernel = {2, 2}, .dilation = {1, 0}},
          {.input = {1, 16, 1}, .output = {3, 3}, .kernel = {4, 4}},
      }));
}

}  // namespace opmux::conformance

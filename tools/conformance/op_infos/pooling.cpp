// Average, adaptive and max pooling, and their gradients.
#include <algorithm>
#include <opmux/sdk/dims.hpp>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

struct Pool {
  Ints input;
  Ints kernel;
  Ints stride{};
  Ints padding{0};
  Ints dilation{1};
  bool ceil_mode = false;
  bool count_include_pad = true;
  Value divisor{};
  Ints pooled{};  ///< the size of the result's images, for the gradients
};

using Pools = std::vector<Pool>;

Pools plane_pools() {
  return {
      {.input = {2, 3, 6, 8}, .kernel = {2, 2}, .pooled = {3, 4}},
      {.input = {3, 7, 5}, .kernel = {3}, .stride = {1}, .padding = {1}, .pooled = {7, 5}},
      {.input = {0, 3, 4, 4}, .kernel = {2}, .pooled = {2, 2}},
      {.input = {1, 1, 1, 1}, .kernel = {3}, .padding = {1}, .pooled = {1, 1}},
      {.input = {2, 19, 5, 7}, .kernel = {2, 3}, .stride = {1, 2}, .pooled = {4, 3}},
      {.input = {1, 2, 9, 37}, .kernel = {1, 2}, .stride = {4, 3}, .pooled = {3, 12}},
      {.input = {1, 2, 6, 7},
       .kernel = {3},
       .stride = {2},
       .padding = {1},
       .ceil_mode = true,
       .pooled = {4, 4}},
      {.input = {1, 2, 6, 7},
       .kernel = {3, 4},
       .stride = {2},
       .padding = {1, 2},
       .ceil_mode = true,
       .count_include_pad = false,
       .pooled = {4, 5}},
      // Rounding up would add a window that starts in the padding.
      {.input = {2, 5, 3}, .kernel = {2}, .padding = {1}, .ceil_mode = true, .pooled = {3, 2}},
      {.input = {1, 2, 2}, .kernel = {3}, .ceil_mode = true, .pooled = {1, 1}},
      {.input = {2, 5, 6}, .kernel = {3, 2}, .padding = {1}, .divisor = -5, .pooled = {2, 4}},
      {.input = {1, 5, 40, 41}, .kernel = {3}, .stride = {1}, .padding = {1}, .pooled = {40, 41}},
  };
}

Pools volume_pools() {
  return {
      {.input = {2, 3, 4, 6, 5}, .kernel = {2}},
      {.input = {3, 4, 5, 19}, .kernel = {2, 3, 4}, .stride = {1, 2, 3}, .padding = {1, 0, 2}},
      {.input = {0, 2, 3, 3, 3}, .kernel = {2}},
      {.input = {1, 9, 4, 6, 5}, .kernel = {3}, .stride = {2}, .padding = {1}, .ceil_mode = true},
      {.input = {1, 2, 5, 6, 3},
       .kernel = {2, 3, 2},
       .stride = {2},
       .padding = {1},
       .ceil_mode = true,
       .count_include_pad = false},
      {.input = {1, 2, 3, 4, 5}, .kernel = {2}, .divisor = 3},
      {.input = {1, 2, 11, 12, 13}, .kernel = {3}, .stride = {1}, .padding = {1}},
  };
}

/// Wrong in two dims and in three, for an input of this shape.
Pools wrong_pools(const Ints& input) {
  Ints no_channels = input;
  no_channels[1] = 0;
  return {{.input = input, .kernel = {0}},
          {.input = input, .kernel = {2, 2, 2, 2}},
          {.input = input, .kernel = {2}, .stride = {0}},
          {.input = input, .kernel = {2}, .padding = {-1}},
          {.input = input, .kernel = {3}, .padding = {2}},
          {.input = input, .kernel = {9}},
          {.input = input, .kernel = {int64_t{1} << 40}, .padding = {int64_t{1} << 39}},
          {.input = no_channels, .kernel = {2}},
          {.input = {4, 4}, .kernel = {2}},
          {.input = {}, .kernel = {1}}};
}

Values average_of(const Tensor& input, const Pool& p) {
  return {input, p.kernel, p.stride, p.padding, p.ceil_mode, p.count_include_pad, p.divisor};
}

Values maximum_of(const Tensor& input, const Pool& p) {
  return {input, p.kernel, p.stride, p.padding, p.dilation, p.ceil_mode};
}

void add_averages(Samples& s, const Pools& pools) {
  for (const Pool& pool : pools) s.add(average_of(s.tensor(pool.input), pool));
}

void add_maxima(Samples& s, const Pools& pools) {
  for (const Pool& pool : pools) s.add(maximum_of(s.tensor(pool.input), pool));
}

Ints pooled_shape(const Pool& pool) {
  Ints shape = pool.input;
  std::ranges::copy(pool.pooled, shape.end() - 2);
  return shape;
}

void add_average_gradient(Samples& s, const Pool& pool) {
  Values args = average_of(s.tensor(pool.input), pool);
  args.insert(args.begin(), s.tensor(pooled_shape(pool)));
  s.add(args);
}

void add_maximum_gradient(Samples& s, const Pool& pool, const Tensor& indices) {
  Values args = maximum_of(s.tensor(pool.input), pool);
  args.insert(args.begin(), s.tensor(pooled_shape(pool)));
  args.emplace_back(indices);
  s.add(args);
}

/// Indices as pooling could have given them: each is some element of its own window.
Tensor indices_in_windows(Samples& s, const Pool& pool) {
  const Ints shape = pooled_shape(pool);
  const IntList image = IntList(pool.input).last(2);
  const auto pick = [&](int64_t dim, int64_t index) {
    const auto along = [&](IntList values) { return values[values.size() == 1 ? 0 : dim]; };
    const int64_t start =
        (index * along(pool.stride.empty() ? pool.kernel : pool.stride)) - along(pool.padding);
    return std::clamp<int64_t>(start + s.integer(0, along(pool.kernel)), 0, image[dim] - 1);
  };
  Floats indices;
  for (int64_t i = 0; i < sdk::product(shape); ++i) {
    const int64_t row = pick(0, i / pool.pooled[1] % pool.pooled[0]);
    indices.push_back(static_cast<double>((row * image[1]) + pick(1, i % pool.pooled[1])));
  }
  return Samples::values(shape, indices, DType::Int64);
}

void avg_pool1d_samples(Samples& s) {
  s.add({s.tensor({2, 3, 37}), Ints{3}});
  s.add({s.tensor({0, 3, 5}), Ints{2}});
  s.add({s.tensor({19, 8}), Ints{3}, Ints{2}, Ints{1}, true, false});
  s.add({s.values({1, 1, 6}, {1, 2, 3, 4, 5, 6}), Ints{3}, Ints{2}, Ints{1}, true, true});
  s.add({s.values({1, 640}, {1}), Ints{640}});
}

void avg_pool2d_samples(Samples& s) {
  add_averages(s, plane_pools());
  // The last window counts its padding, but not what hangs over that.
  s.add(
      {s.values({1, 1, 1, 6}, {1, 2, 3, 4, 5, 6}), Ints{1, 3}, Ints{1, 2}, Ints{0, 1}, true, true});
  // A running sum in bfloat16 would stick.
  s.add({s.values({1, 3, 20, 32}, {1.5}), Ints{20, 32}});
}

void add_maxima_with_specials(Samples& s, const Ints& input) {
  const Pool pool{.input = input, .kernel = {2}, .stride = {1}, .padding = {1}};
  s.add(maximum_of(s.tensor(input, {0, 1}), pool));
  s.add(maximum_of(s.values(input, {3}), pool));
  s.add(maximum_of(s.tensor(input, {-9, -1}), pool));
  if (!is_float(s.dtype())) return;
  s.add(maximum_of(s.values(input, {-kInfinity}), pool));
  s.add(maximum_of(s.values(input, {kNaN, 1, kNaN, kInfinity, 2, 3, 4}), pool));
}

void max_pool2d_samples(Samples& s) {
  add_maxima(s, plane_pools());
  add_maxima(s, {{.input = {2, 3, 9, 8}, .kernel = {3, 2}, .stride = {1}, .dilation = {2, 3}},
                 {.input = {9, 8, 9},
                  .kernel = {3},
                  .stride = {2},
                  .padding = {1},
                  .dilation = {2},
                  .ceil_mode = true}});
  add_maxima_with_specials(s, {1, 19, 3, 4});
  add_maxima_with_specials(s, {1, 1, 2, 300});
  if (!is_float(s.dtype())) return;
  s.add({s.values({1, 1, 2, 4}, {3, kNaN, 1, 6, 8, 2, 4, 5}), Ints{2, 2}, Ints{2, 2}});
}

void max_pool3d_samples(Samples& s) {
  add_maxima(s, volume_pools());
  add_maxima(s, {{.input = {1, 2, 5, 6, 7},
                  .kernel = {2, 3, 2},
                  .stride = {1},
                  .padding = {1},
                  .dilation = {3, 2, 1}}});
  add_maxima_with_specials(s, {1, 19, 2, 3, 2});
}

SampleWriter average_errors(Ints input) {
  return [input = std::move(input)](Samples& s) {
    add_averages(s, wrong_pools(input));
    add_averages(s, {{.input = input, .kernel = {2}, .divisor = 0}});
  };
}

SampleWriter maximum_errors(Ints input) {
  return [input = std::move(input)](Samples& s) {
    add_maxima(s, wrong_pools(input));
    add_maxima(s, {{.input = input, .kernel = {2}, .dilation = {0}},
                   {.input = input, .kernel = {2}, .dilation = {5}}});
  };
}

void adaptive_pool2d_samples(Samples& s) {
  s.add({s.tensor({2, 3, 6, 8}), Ints{3, 2}});
  s.add({s.tensor({1, 19, 7, 10}), Ints{3, 4}});
  s.add({s.tensor({3, 2, 5}), Ints{5, 7}});
  s.add({s.tensor({2, 17, 7, 7}), Ints{1, 1}});
  s.add({s.tensor({0, 3, 4, 4}), Ints{2, 2}});
  s.add({s.tensor({2, 3, 4, 4}), Ints{0, 2}});
  s.add({s.values({1, 3, 40, 32}, {1.5}), Ints{2, 1}});
  s.add({s.tensor({1, 4, 50, 51}), Ints{47, 48}});
}

void adaptive_pool2d_errors(Samples& s) {
  s.add({s.tensor({4, 4}), Ints{2, 2}});
  s.add({s.tensor({}), Ints{2, 2}});
  s.add({s.tensor({1, 2, 0, 4}), Ints{2, 2}});
  s.add({s.tensor({1, 2, 4, 4}), Ints{2, 2, 2}});
  s.add({s.tensor({1, 2, 4, 4}), Ints{2, -1}});
}

/// At most how many pixels of one tensor meet one pixel of the other: along each dim, as many as
/// the kernel has, or as the ratio of the sizes and a part of one at each end.
int64_t terms_per_result(const WidenedCall& call) {
  const IntList from = call.first_input().sizes();
  const IntList to = call.results[0].sizes();
  const Value kernel = call.argument("kernel_size");
  int64_t terms = 1;
  for (int64_t dim = 0; dim < from.size(); ++dim) {
    if (to[dim] > 0 && from[dim] != to[dim]) terms *= (from[dim] / to[dim]) + 2;
  }
  if (kernel.is_none()) return terms;
  const Ints& sizes = kernel.get<Ints>();
  if (sizes.size() > 1 || call.op.name.ends_with("1d")) return sdk::product(sizes);
  return sizes[0] * sizes[0] * (call.op.name.ends_with("3d") ? sizes[0] : 1);
}

/// A sum in any order, and a division that may be a product with a rounded reciprocal.
Accuracy averaged() { return within(2, sum_of_terms(terms_per_result)); }

void register_averages(OpDatabase& ops) {
  ops.add("aten::avg_pool1d", averaged())
      .dtypes(kFloats | DType::Int64)
      .samples(avg_pool1d_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({5}), Ints{2}});
        s.add({s.tensor({2, 5}), Ints{2, 2}});
        s.add({s.tensor({2, 5}), Ints{6}});
      });
  ops.add("aten::avg_pool2d", averaged())
      .samples(avg_pool2d_samples)
      .errors(average_errors({1, 2, 4, 4}));
  ops.add("aten::avg_pool3d", averaged())
      .samples([](Samples& s) { add_averages(s, volume_pools()); })
      .errors(average_errors({1, 2, 4, 4, 4}));
  ops.add("aten::avg_pool2d_backward", averaged())
      .samples([](Samples& s) {
        for (const Pool& pool : plane_pools()) add_average_gradient(s, pool);
      })
      .errors([](Samples& s) {
        add_average_gradient(s, {.input = {1, 2, 4, 4}, .kernel = {2}, .pooled = {2, 3}});
        add_average_gradient(s,
                             {.input = {2, 4, 4}, .kernel = {2}, .divisor = 0, .pooled = {2, 2}});
      });
}

void register_adaptive_averages(OpDatabase& ops) {
  ops.add("aten::_adaptive_avg_pool2d", averaged())
      .samples(adaptive_pool2d_samples)
      .errors(adaptive_pool2d_errors);
  ops.add("aten::adaptive_avg_pool2d", averaged())
      .dtypes(kFloats)
      .samples([](Samples& s) {
        adaptive_pool2d_samples(s);
        s.add({s.tensor({5, 7}), Ints{1, 1}});
        s.add({s.tensor({2, 3, 0, 4}), Ints{1, 1}});
      })
      .errors(adaptive_pool2d_errors);
  ops.add("aten::adaptive_avg_pool1d", averaged())
      .dtypes(kFloats)
      .samples([](Samples& s) {
        for (const int64_t size : {0, 1, 5, 37, 50}) s.add({s.tensor({2, 3, 37}), Ints{size}});
        s.add({s.tensor({19, 8}), Ints{3}});
        s.add({s.tensor({0, 2, 8}), Ints{3}});
      })
      .errors([](Samples& s) {
        s.add({s.tensor({5}), Ints{2}});
        s.add({s.tensor({2, 5}), Ints{2, 2}});
        s.add({s.tensor({2, 0}), Ints{2}});
      });
  ops.add("aten::_adaptive_avg_pool3d", averaged())
      .samples([](Samples& s) {
        s.add({s.tensor({2, 3, 4, 7, 5}), Ints{2, 3, 8}});
        s.add({s.tensor({19, 3, 4, 5}), Ints{1, 1, 1}});
        s.add({s.tensor({0, 2, 3, 3, 3}), Ints{2, 2, 2}});
        s.add({s.values({2, 10, 8, 8}, {1.5}), Ints{1, 1, 1}});
        s.add({s.tensor({1, 3, 16, 17, 18}), Ints{15, 15, 15}});
      })
      .errors([](Samples& s) {
        s.add({s.tensor({4, 4, 4}), Ints{2, 2, 2}});
        s.add({s.tensor({1, 2, 4, 0, 4}), Ints{2, 2, 2}});
        s.add({s.tensor({1, 2, 4, 4, 4}), Ints{2, -2, 2}});
      });
  ops.add("aten::_adaptive_avg_pool2d_backward", averaged())
      .samples([](Samples& s) {
        s.add({s.tensor({2, 3, 3, 2}), s.tensor({2, 3, 6, 8})});
        s.add({s.tensor({1, 19, 3, 4}), s.tensor({1, 19, 7, 10})});
        s.add({s.tensor({3, 5, 7}), s.tensor({3, 2, 5})});
        s.add({s.tensor({2, 5, 1, 1}), s.tensor({2, 5, 7, 7})});
        s.add({s.tensor({0, 3, 2, 2}), s.tensor({0, 3, 4, 4})});
        s.add({s.tensor({1, 2, 47, 48}), s.tensor({1, 2, 50, 51})});
      })
      .errors([](Samples& s) {
        s.add({s.tensor({2, 2}), s.tensor({4, 4})});
        s.add({s.tensor({1, 2, 0, 2}), s.tensor({1, 2, 4, 4})});
      });
}

void register_maxima(OpDatabase& ops) {
  ops.add("aten::max_pool2d_with_indices", exact())
      .samples(max_pool2d_samples)
      .errors(maximum_errors({1, 2, 4, 4}));
  // With no index to agree with, either of 0 and -0 is the maximum.
  ops.add("aten::max_pool2d", exact().any_zero_sign())
      .samples(max_pool2d_samples)
      .errors(maximum_errors({1, 2, 4, 4}));
  ops.add("aten::max_pool3d_with_indices", exact())
      .samples(max_pool3d_samples)
      .errors(maximum_errors({1, 2, 4, 4, 4}));
  // Each window that holds a pixel may add to its gradient.
  ops.add("aten::max_pool2d_with_indices_backward", within(1, sum_of_terms(terms_per_result)))
      .samples([](Samples& s) {
        for (const Pool& pool : plane_pools()) {
          add_maximum_gradient(s, pool, indices_in_windows(s, pool));
        }
      })
      .errors([](Samples& s) {
        const Pool pool{.input = {2, 4, 4}, .kernel = {2}, .pooled = {2, 2}};
        add_maximum_gradient(s, pool, s.indices({2, 2, 3}, 0, 16));
        add_maximum_gradient(s, pool, s.indices({2, 2, 2}, 0, 16, DType::Int32));
      });
}

}  // namespace

void register_pooling(OpDatabase& ops) {
  register_averages(ops);
  register_adaptive_averages(ops);
  register_maxima(ops);
}

}  // namespace opmux::conformance

// Convolutions in 1 to 3 dims.
#include <algorithm>

#include "conformance/bounds/epilogue_tolerance.hpp"
#include "conformance/bounds/fused_tolerance.hpp"
#include "conformance/cases/epilogue_expressions.hpp"
#include "conformance/cases/epilogues.hpp"
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

struct Convolution {
  Ints input;
  Ints weight;
  Ints stride{1};
  Ints padding{0};
  Ints dilation{1};
  int64_t groups = 1;
  bool transposed = false;
  Ints output_padding{0};
  bool bias = true;

  int64_t channels() const { return transposed ? weight[1] * groups : weight[0]; }
  bool is_dilated() const { return std::ranges::max(dilation) > 1; }

  /// Whether padding or a gap times an infinity is NaN depends on the algorithm, in PyTorch too.
  bool reads_zeros() const { return transposed || std::ranges::max(padding) > 0; }

  Ints output() const {
    Ints sizes{input[0], channels()};
    for (size_t dim = 2; dim < input.size(); ++dim) {
      const auto along = [&](const Ints& list) { return list[list.size() == 1 ? 0 : dim - 2]; };
      const int64_t span = ((weight[dim] - 1) * along(dilation)) + 1 - (2 * along(padding));
      sizes.push_back(transposed ? ((input[dim] - 1) * along(stride)) + span + along(output_padding)
                                 : ((input[dim] - span) / along(stride)) + 1);
    }
    return sizes;
  }
};

std::vector<Convolution> valid_convolutions() {
  return {
      {.input = {2, 3, 11}, .weight = {4, 3, 3}},
      {.input = {2, 4, 12}, .weight = {4, 2, 2}, .stride = {3}, .dilation = {2}, .groups = 2},
      {.input = {1, 2, 5}, .weight = {2, 2, 3}, .padding = {1}, .bias = false},
      {.input = {0, 3, 5}, .weight = {2, 3, 3}},
      {.input = {1, 3, 7, 8}, .weight = {5, 3, 3, 2}, .bias = false},
      {.input = {2, 19, 5, 6}, .weight = {17, 19, 1, 1}},
      {.input = {2, 3, 9, 8}, .weight = {4, 3, 4, 4}, .stride = {4}},
      {.input = {0, 3, 5, 5}, .weight = {2, 3, 3, 3}},
      {.input = {2, 4, 9, 8},
       .weight = {6, 2, 3, 3},
       .stride = {2, 1},
       .padding = {1, 2},
       .groups = 2},
      {.input = {1, 9, 7, 7}, .weight = {9, 1, 3, 3}, .padding = {1}, .groups = 9},
      {.input = {1, 2, 3, 3}, .weight = {2, 2, 2, 2}, .padding = {3}},
      {.input = {1, 2, 1, 2}, .weight = {2, 2, 1, 1}, .stride = {9}, .padding = {2}},
      {.input = {1, 8, 14, 14}, .weight = {12, 8, 3, 3}, .padding = {1}},
      {.input = {2, 2, 9, 10}, .weight = {3, 2, 3, 2}, .dilation = {2, 3}},
      {.input = {1, 2, 4, 5, 6},
       .weight = {3, 2, 2, 3, 2},
       .stride = {1, 2, 3},
       .padding = {1, 0, 1}},
      // One channel, and a depth of 1 under a deeper kernel.
      {.input = {2, 1, 1, 5, 2}, .weight = {4, 1, 2, 2, 3}, .padding = {1, 2, 2}},
      {.input = {2, 2, 4, 3, 5}, .weight = {2, 1, 2, 2, 2}, .dilation = {2, 1, 3}, .groups = 2},
      {.input = {2, 4, 7}, .weight = {4, 3, 3}, .stride = {2}, .groups = 2, .transposed = true},
      {.input = {1, 3, 4, 5},
       .weight = {3, 2, 3, 2},
       .stride = {2, 3},
       .padding = {1, 0},
       .transposed = true,
       .output_padding = {1, 2}},
      {.input = {1, 2, 4, 4},
       .weight = {2, 3, 2, 2},
       .dilation = {3},
       .transposed = true,
       .output_padding = {2}},
      {.input = {2, 8, 6, 6},
       .weight = {8, 4, 4, 4},
       .stride = {2},
       .padding = {1},
       .groups = 2,
       .transposed = true},
      {.input = {0, 2, 3, 3}, .weight = {2, 3, 2, 2}, .transposed = true},
      {.input = {1, 2, 3, 3, 2},
       .weight = {2, 2, 2, 3, 2},
       .stride = {2},
       .transposed = true,
       .bias = false},
  };
}

std::vector<Convolution> invalid_convolutions() {
  return {
      {.input = {1, 3, 5}, .weight = {2, 4, 3}},
      {.input = {1, 3, 2}, .weight = {2, 3, 3}},
      {.input = {1, 3, 5, 5}, .weight = {2, 4, 3, 3}},
      {.input = {1, 3, 2, 5}, .weight = {2, 3, 3, 3}},
      {.input = {1, 3, 5, 5}, .weight = {2, 3, 3}},
      {.input = {1, 3, 5, 0}, .weight = {2, 3, 1, 1}, .padding = {1}},
      {.input = {1, 3, 5, 5}, .weight = {2, 3, 3, 3}, .stride = {0}},
      {.input = {1, 3, 5, 5}, .weight = {2, 3, 3, 3}, .padding = {-1}},
      {.input = {1, 3, 5, 5}, .weight = {2, 3, 3, 3}, .stride = {1, 1, 1}},
      {.input = {1, 4, 5, 5}, .weight = {3, 2, 3, 3}, .groups = 2},
      {.input = {1, 4, 5, 5}, .weight = {3, 4, 3, 3}, .groups = 0},
      {.input = {1, 2, 3, 3}, .weight = {3, 2, 2, 2}, .transposed = true},
      {.input = {1, 2, 3, 3}, .weight = {2, 2, 2, 2}, .padding = {3}, .transposed = true},
      {.input = {1, 2, 3, 3}, .weight = {2, 2, 2, 2}, .transposed = true, .output_padding = {1}},
  };
}

/// PyTorch has dilated and transposed convolutions in no integer narrower than int64.
bool is_available(const Convolution& c, DType dtype) {
  return is_float(dtype) || dtype == DType::Int64 || c.input[0] == 0 ||
         !(c.transposed || c.is_dilated());
}

/// Writes one op's call for a convolution, if the op can express it.
using CallWriter = void (*)(Samples&, const Convolution&);

Tensor bias_of(Samples& s, const Convolution& c) {
  return c.bias ? s.tensor({c.channels()}) : Tensor();
}

void add_general(Samples& s, const Convolution& c) {
  s.add({s.tensor(c.input), s.tensor(c.weight), bias_of(s, c), c.stride, c.padding, c.dilation,
         c.transposed, c.output_padding, c.groups})
      .takes_specials = !c.reads_zeros();
}

/// A batch of one is given without its batch dim.
template <size_t SpatialDims, bool Transposed>
void add_named(Samples& s, const Convolution& c) {
  if (c.weight.size() != SpatialDims + 2 || c.transposed != Transposed) return;
  const IntList input = IntList(c.input).drop(c.input[0] == 1 ? 1 : 0);
  Keywords keywords{{"dilation", c.dilation}, {"groups", c.groups}};
  if (Transposed) keywords.emplace_back("output_padding", c.output_padding);
  s.add({s.tensor(input), s.tensor(c.weight), bias_of(s, c), c.stride, c.padding}, keywords)
      .takes_specials = !c.reads_zeros();
}

/// Each output sums one product per element of its filter, and the bias.
int64_t terms_per_result(const WidenedCall& call) {
  const Tensor weight = call.argument("weight").tensor();
  const IntList result = call.results[0].sizes();
  return 1 + (weight.numel() / std::max<int64_t>(result.last(weight.rank() - 1)[0], 1));
}

void register_forward(OpDatabase& ops, const char* name, CallWriter add) {
  ops.add(name, within(1, sum_of_terms(terms_per_result)))
      .dtypes(kNumbers)
      .samples([add](Samples& s) {
        for (const Convolution& c : valid_convolutions()) {
          if (is_available(c, s.dtype())) add(s, c);
        }
      })
      .errors([add](Samples& s) {
        for (const Convolution& c : invalid_convolutions()) add(s, c);
        for (const Convolution& c : valid_convolutions()) {
          if (!is_available(c, s.dtype())) add(s, c);
        }
      });
}

void register_named_padding(OpDatabase& ops, const char* name, const Ints& image,
                            const Ints& taps) {
  const auto add = [=](Samples& s, const char* padding, int64_t stride, int64_t dilation) {
    Ints input{2, 4};
    Ints weight{6, 2};
    input.insert(input.end(), image.begin(), image.end());
    weight.insert(weight.end(), taps.begin(), taps.end());
    s.add({s.tensor(input), s.tensor(weight), s.tensor({6}), Ints{stride}, padding, Ints{dilation},
           2})
        .finite_only();
  };
  ops.add(name, within(1, sum_of_terms(terms_per_result)))
      .dtypes(kFloats)
      .samples([add](Samples& s) {
        add(s, "valid", 2, 1);
        add(s, "same", 1, 1);
        add(s, "same", 1, 2);
      })
      .errors([add](Samples& s) {
        add(s, "full", 1, 1);
        add(s, "same", 2, 1);
      });
}

void add_fused(Samples& s, const Convolution& c, const Keywords& epilogue) {
  if (c.transposed) return;
  s.add({s.tensor(c.input), s.tensor(c.weight), bias_of(s, c), c.stride, c.padding, c.dilation,
         c.groups},
        epilogue)
      .takes_specials = !c.reads_zeros();
}

void fused_samples(Samples& s) {
  Epilogues epilogues;
  const auto add = [&](const Convolution& c) { add_fused(s, c, epilogues.next(s, c.output())); };
  for (const Convolution& c : valid_convolutions()) add(c);
  // Without padding they get special values, which must pass through every activation.
  for (size_t i = 0; i < Epilogues::kCount; ++i) {
    add({.input = {1, 2, 3, 3}, .weight = {9, 2, 1, 1}});
    add({.input = {1, 9, 4, 4}, .weight = {9, 1, 3, 3}, .groups = 9});
  }
}

void fused_errors(Samples& s) {
  for (const Convolution& c : invalid_convolutions()) add_fused(s, c, {});
  const Convolution valid{.input = {1, 3, 5}, .weight = {2, 3, 3}};
  for (const Keywords& wrong : Epilogues::invalid(s, valid.output())) add_fused(s, valid, wrong);
}

void elementwise_samples(Samples& s) {
  EpilogueExpressions expressions;
  const auto add = [&](const Convolution& c) {
    add_fused(s, c, expressions.next(s, c.output(), 1));
  };
  for (const Convolution& c : valid_convolutions()) add(c);
  // Without padding they get special values, which must pass through every expression.
  const Convolution pointwise{.input = {2, 3, 4, 4}, .weight = {9, 3, 1, 1}};
  const Convolution depthwise{.input = {1, 9, 4, 4}, .weight = {9, 1, 3, 3}, .groups = 9};
  for (const Convolution& c : {pointwise, depthwise}) {
    for (size_t i = 0; i < EpilogueExpressions::kCount; ++i) add(c);
  }
  for (const Keywords& epilogue : EpilogueExpressions::each_function(s, {1, 9, 5})) {
    s.add({s.tensor({1, 2, 5}), s.tensor({9, 2, 1}), s.tensor({9}), Ints{1}, Ints{0}, Ints{1}, 1},
          epilogue)
        .layout_matters();
  }
}

void elementwise_errors(Samples& s) {
  for (const Convolution& c : invalid_convolutions())
    add_fused(s, c, {{"others", Tensors()}, {"expression", "t0 = tanh(x0)"}});
  const Convolution valid{.input = {1, 3, 5}, .weight = {2, 3, 3}};
  for (const Keywords& wrong : EpilogueExpressions::invalid(s, valid.output()))
    add_fused(s, valid, wrong);
}

void add_backward(Samples& s, const Convolution& c, const Ints& gradient, const Ints& wanted) {
  // Every gradient for the input is a padded or transposed convolution.
  s.add({s.tensor(gradient), s.tensor(c.input), s.tensor(c.weight), Ints{c.channels()}, c.stride,
         c.padding, c.dilation, c.transposed, c.output_padding, c.groups, wanted})
      .takes_specials = wanted[0] == 0 && !c.reads_zeros();
}

void backward_samples(Samples& s) {
  for (const Convolution& c : valid_convolutions()) {
    if (is_integral(s.dtype()) && (c.transposed || !c.is_dilated())) continue;
    add_backward(s, c, c.output(), {1, 1, 1});
    if (c.input.size() == 3) add_backward(s, c, c.output(), {1, 0, 0});
    if (!c.reads_zeros()) add_backward(s, c, c.output(), {0, 1, 1});
  }
}

void backward_errors(Samples& s) {
  add_backward(s, {.input = {1, 3, 5}, .weight = {2, 3, 3}}, {1, 2, 4}, {1, 1, 1});
  add_backward(s, {.input = {1, 3, 5}, .weight = {2, 4, 3}}, {1, 2, 3}, {1, 1, 1});
  add_backward(s, {.input = {1, 3, 5}, .weight = {2, 3, 3}, .stride = {0}}, {1, 2, 3}, {1, 1, 1});
}

/// The input's gradient sums over one channel's weights, and the others over one channel's pixels.
std::vector<double> backward_tolerance(const WidenedCall& call, size_t output) {
  const auto terms = [output](const WidenedCall& own) {
    const Tensor summed = own.argument(output == 0 ? "weight" : "grad_output").tensor();
    return summed.numel() / own.argument(output == 0 ? "input" : "grad_output").tensor().sizes()[1];
  };
  return sum_of_terms(terms)(call, output);
}

}  // namespace

void register_convolution(OpDatabase& ops) {
  register_forward(ops, "aten::convolution", add_general);
  register_forward(ops, "aten::conv1d", add_named<1, false>);
  register_forward(ops, "aten::conv2d", add_named<2, false>);
  register_forward(ops, "aten::conv3d", add_named<3, false>);
  register_named_padding(ops, "aten::conv1d.padding", {9}, {4});
  register_named_padding(ops, "aten::conv2d.padding", {5, 7}, {2, 3});
  register_named_padding(ops, "aten::conv3d.padding", {4, 5, 6}, {2, 3, 2});
  register_forward(ops, "aten::conv_transpose3d.input", add_named<3, true>);
  register_forward(ops, "aten::conv_transpose1d", add_named<1, true>);
  register_forward(ops, "aten::conv_transpose2d.input", add_named<2, true>);
  ops.add("opmux::fused_convolution", with_epilogue(terms_per_result))
      .domain(Epilogues::kFactors)
      .samples(fused_samples)
      .errors(fused_errors);
  ops.add("opmux::convolution_elementwise", with_expression_epilogue())
      .domain(Epilogues::kFactors)
      .samples(elementwise_samples)
      .errors(elementwise_errors);
  ops.add("aten::convolution_backward", within(1, backward_tolerance))
      .samples(backward_samples)
      .errors(backward_errors);
}

}  // namespace opmux::conformance

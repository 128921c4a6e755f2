// Convolutions, and folding patches.
#include <algorithm>
#include <cmath>

#include "conformance/cases/choices.hpp"
#include "conformance/cases/epilogue_expressions.hpp"

namespace opmux::conformance {
namespace {

/// How a kernel slides over an image.
struct Sliding {
  Ints kernel;
  Ints stride;
  Ints dilation;
  Ints padding;
  Ints positions{};
  /// An image that gives so many positions. Where the stride allows, some pixels are left over.
  Ints image{};
  Ints left_over{};
};

/// As much padding as keeps the image's size.
constexpr int64_t kSame = -1;

Sliding any_sliding(Choices& c, int64_t dims) {
  return {c.per_dim("kernel", dims, {3, 1, 2, 3, 1, 5, 4, 7, 11, 16, 33}),
          c.per_dim("stride", dims, {1, 2, 1, 2, 3, 4, 7, 16}),
          c.per_dim("dilation", dims, {1, 1, 1, 2, 3, 6, 18}),
          c.per_dim("padding", dims, {0, kSame, 1, 0, 2, 3, 9})};
}

/// Kernels have paths of their own for the layers of common models, which pairs of values would
/// seldom make up. Some are changed in one thing, which the test for such a path may overlook.
Sliding usual_sliding(Choices& c, int64_t dims) {
  const int64_t kernel = c.pick("usual kernel", {3, 1, 3, 3, 1, 5, 7, 2, 4});
  const auto each = [&](int64_t value) { return Ints(static_cast<size_t>(dims), value); };
  const bool is_even = kernel % 2 == 0;
  Sliding all{each(kernel), each(is_even ? 2 : c.pick("usual stride", {1, 1, 2})), each(1),
              each(c.pick("usual padding", {(kernel - 1) / 2, (kernel - 1) / 2, 0}))};
  const std::string_view change =
      c.pick_word("change", {"none", "none", "none", "padding", "stride", "dilation", "kernel"});
  const auto dim = static_cast<size_t>(c.samples().integer(0, dims));
  if (change == "padding") ++all.padding[dim];
  if (change == "stride") ++all.stride[dim];
  if (change == "dilation") ++all.dilation[dim];
  if (change == "kernel") all.kernel[dim] += 2;
  return all;
}

Sliding sliding(Choices& c, int64_t dims, bool is_usual) {
  Sliding all = is_usual ? usual_sliding(c, dims) : any_sliding(c, dims);
  const Ints positions = c.per_dim("positions", dims, {3, 4, 2, 1, 7, 9, 16, 18, 37});
  for (size_t dim = 0; dim < positions.size(); ++dim) {
    const int64_t span = ((all.kernel[dim] - 1) * all.dilation[dim]) + 1;
    if (all.padding[dim] == kSame) all.padding[dim] = span / 2;
    const int64_t margin = span - (2 * all.padding[dim]);
    const int64_t size = ((positions[dim] - 1) * all.stride[dim]) + margin;
    all.image.push_back(std::max<int64_t>(size, 1) + c.samples().integer(0, all.stride[dim]));
    all.positions.push_back(((all.image[dim] - margin) / all.stride[dim]) + 1);
    all.left_over.push_back((all.image[dim] - margin) % all.stride[dim]);
  }
  c.set({{"kernel_size", all.kernel},
         {"stride", all.stride},
         {"dilation", all.dilation},
         {"padding", all.padding}});
  return all;
}

/// The scales keep the results near 1, where the activations bend.
void set_quantized_operands(Choices& c, const Ints& input, const Ints& weight, const Ints& result) {
  constexpr Domain kAnyByte{-128, 255};
  const auto maybe = [&](const char* name, IntList sizes, Domain domain, DType dtype) {
    c.set({{name, c.flag(name) ? c.tensor(sizes, domain, dtype) : Tensor()}});
  };
  const bool is_quantized = is_integral(c.dtype());
  c.set({{"input", c.tensor(input, is_quantized ? kAnyByte : Domain{-2, 2})},
         {"weight", c.tensor(weight, kAnyByte, DType::Int8)}});
  const Ints scales{c.flag("a scale for each channel") ? weight[0] : 1};
  const double scale = 0.03 / std::sqrt(sdk::product(IntList(weight).drop(1)));
  c.set({{"weight_scale", c.tensor(scales, {scale / 2, scale}, DType::Float32)}});
  if (c.pick("asymmetric weight", {0, 0, 1}) != 0)
    c.set({{"weight_zero_point", c.tensor(scales, kAnyByte, DType::Int8)}});
  const DType real = is_quantized ? DType::Float32 : c.dtype();
  maybe("bias", {weight[0]}, {-2, 2}, real);
  maybe("residual", result, {-2, 2}, real);
  if (!is_quantized) return;
  maybe("input_zero_point", {1}, kAnyByte, c.dtype());
  c.set({{"input_scale", c.tensor({1}, {0.01, 0.02}, DType::Float32)}});
  if (c.flag("float output")) {
    c.set({{"out_dtype", DType::Float32}});
  } else {
    c.set({{"output_scale", 0.037}, {"output_zero_point", 21}});
  }
}

/// A transposed convolution goes from the positions back to the image.
void convolve(Choices& c, int64_t dims, bool transposed) {
  const std::string_view layer =
      c.pick_word("layer", {"any", "dense", "depthwise", "any", "dense"});
  const int64_t groups = layer == "dense" ? 1 : c.size("groups", {1, 2, 3, 1, 8, 16, 19, 67});
  const bool is_depthwise = layer == "depthwise";
  const int64_t from = is_depthwise ? 1 : c.size("inputs of a group", {1, 3, 2, 4, 8, 16, 19});
  const int64_t to = is_depthwise ? c.size("multiplier", {1, 1, 2})
                                  : c.size("outputs of a group", {1, 2, 4, 3, 8, 16, 21});
  const int64_t batch = c.size("batch", {1, 2, 3});
  const Sliding slide = sliding(c, dims, layer != "any");
  Ints input = joined({batch, groups * from}, slide.image);
  Ints result = joined({batch, groups * to}, slide.positions);
  const Ints weight = joined({groups * to, from}, slide.kernel);
  c.costs(result, from * sdk::product(slide.kernel));
  if (transposed) {
    c.costs(input);
    std::swap(input, result);
  }
  c.set({{"groups", groups}});
  // Whether padding or a gap times an infinity is NaN depends on the algorithm, in PyTorch too.
  if (transposed || c.takes("grad_output") || std::ranges::max(slide.padding) > 0) c.finite_only();
  if (c.takes("weight_scale")) {
    set_quantized_operands(c, input, weight, result);
    return;
  }
  c.set({{"input", c.rows(input, counting(2, dims + 2))},
         {"weight", c.tensor(weight)},
         {"bias", c.optional("bias", {result[1]})},
         {"residual", c.optional("residual", result)},
         {"transposed", transposed},
         {"output_padding", transposed ? slide.left_over : Ints{0}}});
  EpilogueExpressions::choose(c, result);
  if (c.takes("grad_output"))
    c.set({{"grad_output", c.tensor(result)}, {"bias_sizes", Ints{result[1]}}});
}

void any_convolution(Choices& c) {
  const int64_t dims = c.pick("dims", {2, 1, 2, 3, 2});
  convolve(c, dims, c.takes("transposed") && c.pick("transposed", {0, 0, 0, 1}) != 0);
}

void fold(Choices& c) {
  const Sliding slide = sliding(c, 2, false);
  const int64_t channels = c.size("channels", {1, 2, 5});
  const Ints batch = c.flag("batch") ? Ints{2} : Ints();
  c.costs(joined(batch, joined({channels}, slide.image)));
  const Ints patches{channels * sdk::product(slide.kernel), sdk::product(slide.positions)};
  c.set({{"self", c.tensor(joined(batch, patches))}, {"output_size", slide.image}});
}

}  // namespace

/// The magnitudes stay usual, since Winograd's transforms would take others out of float16's range.
void state_convolution(RangeTable& table) {
  table
      .add({"convolution", "convolution_backward", "opmux::fused_convolution",
            "opmux::convolution_elementwise", "opmux::quantized_convolution"},
           any_convolution)
      .with("activation", {"none", "relu", "relu6", "gelu", "gelu_tanh", "silu"})
      .with("output_mask", {Ints{1, 1, 1}, Ints{1, 0, 0}, Ints{0, 1, 0}, Ints{0, 1, 1}})
      .usual_magnitudes_only();
  for (int64_t dims = 1; dims <= 3; ++dims) {
    table.add({text("conv", dims, "d")}, [dims](Choices& c) { convolve(c, dims, false); })
        .usual_magnitudes_only();
    table
        .add({text("conv_transpose", dims, dims == 1 ? "d" : "d.input")},
             [dims](Choices& c) { convolve(c, dims, true); })
        .usual_magnitudes_only();
  }
  table.add({"col2im"}, fold);
}

}  // namespace opmux::conformance

#include "graphs/layers.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "conformance/cases/case.hpp"

namespace opmux::graphs {
namespace {

using std::int64_t;
using Builder = GraphBuilder;
/// Makes a layer's weight of this shape, with elements up to this magnitude.
using MakeWeight = Tensor (*)(Builder&, IntList, double);

Tensor plain_weight(Builder& b, IntList sizes, double limit) { return b.weight(sizes, limit); }

Tensor quantized_weight(Builder& b, IntList sizes, double limit) {
  const Tensor scales = b.random({sizes[0]}, limit / 256, limit / 128);
  const Tensor zeros = b.random({sizes[0]}, 0, 0, DType::Int64);
  return b.add("quantized_decomposed::dequantize_per_channel",
               {constant(b.random(sizes, -127, 127, DType::Int8)), constant(scales),
                constant(zeros), 0, -127, 127, DType::Int8});
}

/// One that a node of the graph gives, as in weight normalisation.
Tensor computed_weight(Builder& b, IntList sizes, double limit) {
  const Tensor stored = b.input(sizes, limit);
  return b.one_in(2) ? b.add("aten::relu", {stored}) : b.add("aten::add.Tensor", {stored, stored});
}

/// Keeps a sum of `depth` products near the size of its inputs.
double limit_for(int64_t depth) { return 1.5 / std::sqrt(static_cast<double>(depth)); }

Value bias_for(Builder& b, int64_t channels) {
  return b.one_in(4) ? Value() : b.weight({channels}, 1);
}

template <MakeWeight Weight>
Tensor convolution(Builder& b, const Tensor& x) {
  if (x.rank() != 4) return {};
  const int64_t channels = x.sizes()[1];
  int64_t groups = b.one_in(4) ? channels : 1;
  if (groups == 1 && channels % 2 == 0 && b.one_in(6)) groups = 2;
  const int64_t outputs =
      groups > 1 || b.one_in(2) ? channels : b.one_of({1, 4, 8, 16, 24, 40, 72});
  // Now and then the window is dilated, or differs between the height and the width.
  const bool is_square = !b.one_in(4);
  const auto for_both_dims = [&](std::initializer_list<int64_t> choices) {
    const int64_t first = b.one_of(choices);
    return Ints{first, is_square ? first : b.one_of(choices)};
  };
  const Ints size = for_both_dims({1, 1, 3, 3, 3, 5});
  const Ints stride = for_both_dims({1, 1, 1, 2});
  const Ints dilation = for_both_dims({1, 1, 1, 1, 1, 2});
  Ints padding = for_both_dims({0, 1, 1, 1, 1});
  for (const std::size_t dim : {0U, 1U}) padding[dim] *= size[dim] / 2 * dilation[dim];
  const Tensor weight = Weight(b, {outputs, channels / groups, size[0], size[1]},
                               limit_for(channels / groups * size[0] * size[1]));
  return b.add("aten::convolution", {x, weight, bias_for(b, outputs), stride, padding, dilation,
                                     false, Ints{0, 0}, groups});
}

template <MakeWeight Weight>
Tensor linear(Builder& b, const Tensor& x) {
  // Images mostly go to convolutions.
  if (x.rank() > 3 && b.one_in(2)) return {};
  const int64_t depth = x.sizes().back();
  const int64_t outputs = b.one_in(2) ? depth : b.one_of({5, 16, 33, 80});
  const Tensor weight = Weight(b, {outputs, depth}, limit_for(depth));
  return b.add("aten::linear", {x, weight, bias_for(b, outputs)});
}

Tensor product(Builder& b, const Tensor& x) {
  const int64_t depth = x.sizes().back();
  const int64_t outputs = b.one_in(2) ? depth : 7;
  if (x.rank() == 3)
    return b.add("aten::bmm", {x, b.input({x.sizes()[0], depth, outputs}, limit_for(depth))});
  if (x.rank() != 2) return {};
  const Tensor weight = b.weight({depth, outputs}, limit_for(depth));
  return b.one_in(2) ? b.add("aten::mm", {x, weight})
                     : b.add("aten::addmm", {b.weight({outputs}, 1), x, weight});
}

/// What every compiler fuses: a layer, perhaps its residual, and its activation.
Tensor layer_with_epilogue(Builder& b, const Tensor& x) {
  Tensor result = x.rank() == 4 ? convolution<plain_weight>(b, x) : linear<plain_weight>(b, x);
  if (b.one_in(3)) result = b.add("aten::add.Tensor", {result, b.operand_for(result)});
  return b.add(b.one_of({"aten::relu", "aten::relu", "aten::hardtanh", "aten::gelu"}), {result});
}

/// Quantises and dequantises, as a statically quantised model does around each layer.
Tensor requantized(Builder& b, const Tensor& x, DType dtype) {
  const double largest = std::max(std::ranges::max(conformance::magnitudes_of(x)), 0x1p-4);
  // With the smaller scale, some values are clamped.
  const double scale = static_cast<float>(largest / b.one_of({101.0, 163.0}));
  const int64_t low = dtype == DType::Int8 ? -128 : 0;
  const int64_t zero_point = low + 128 + b.one_of({0, -9, 20});
  const Tensor integers = b.add("quantized_decomposed::quantize_per_tensor",
                                {x, scale, zero_point, low, low + 255, dtype});
  return b.add("quantized_decomposed::dequantize_per_tensor",
               {integers, scale, zero_point, low, low + 255, dtype});
}

Tensor quantized_layer(Builder& b, const Tensor& x) {
  if (b.dtype() != DType::Float32) return {};
  DType dtype = b.one_of({DType::Int8, DType::UInt8});
  const Tensor first = requantized(b, x, dtype);
  Tensor result = first;
  // With two layers, the residual is not the last one's input.
  for (int64_t layers = b.one_of({1, 2}); layers-- > 0;) {
    result = x.rank() == 4 ? convolution<quantized_weight>(b, result)
                           : linear<quantized_weight>(b, result);
    if (result.sizes() == x.sizes() && b.one_in(2))
      result =
          b.add("aten::add.Tensor", b.one_in(2) ? Values{result, first} : Values{first, result});
    if (b.one_in(2)) result = b.add("aten::relu", {result});
    if (b.one_in(2)) dtype = b.one_of({DType::Int8, DType::UInt8});
    if (layers > 0 || !b.one_in(4)) result = requantized(b, result, dtype);
  }
  return result;
}

Tensor batch_norm(Builder& b, const Tensor& x) {
  const Ints shape{x.sizes()[1]};
  const auto within = [&](double low, double high) { return constant(b.random(shape, low, high)); };
  return b.add("aten::batch_norm", {x, within(0.5, 2), within(-1, 1), within(-1, 1), within(0.5, 2),
                                    false, 0.1, 1e-5, false});
}

Tensor layer_norm(Builder& b, const Tensor& x) {
  const Ints shape{x.sizes().back()};
  if (shape[0] < 4) return {};
  return b.add("aten::layer_norm", {x, shape, b.weight(shape, 2), b.weight(shape, 1), 1e-5});
}

Tensor pool(Builder& b, const Tensor& x) {
  if (x.rank() != 4) return {};
  if (b.one_in(4)) return b.add("aten::adaptive_avg_pool2d", {x, Ints{1, 1}});
  const int64_t size = b.one_of({2, 3});
  const int64_t stride = b.one_of({1, 2});
  return b.add(b.one_of({"aten::max_pool2d", "aten::max_pool2d", "aten::avg_pool2d"}),
               {x, Ints{size, size}, Ints{stride, stride}, Ints{size - 2, size - 2}});
}

Tensor reduction(Builder& b, const Tensor& x) {
  const char* op = b.one_of({"aten::mean.dim", "aten::sum.dim_IntList", "aten::amax"});
  return x.rank() == 4 ? b.add(op, {x, Ints{2, 3}, b.one_in(2)}) : b.add(op, {x, Ints{-1}, true});
}

Tensor attention(Builder& b, const Tensor& x) {
  if (x.rank() != 4) return {};
  return b.add("aten::scaled_dot_product_attention",
               {x, b.input(x.sizes(), 1), b.input(x.sizes()), Value(), 0.0, b.one_in(2)});
}

Tensor view(Builder& b, const Tensor& x) {
  const int64_t kind = b.below(3);
  if (kind == 0 && x.rank() > 2) return b.add("aten::reshape", {x, Ints{-1, x.sizes().back()}});
  if (kind == 1 && x.sizes()[1] > 2) return b.add("aten::slice.Tensor", {x, 1, 1, -1});
  if (x.sizes().back() == 1 || x.sizes()[x.rank() - 2] == 1) return {};
  return b.add("aten::transpose.int", {x, -2, -1});
}

Tensor cat(Builder& b, const Tensor& x) {
  const Tensor other = b.operand_for(x);
  if (other.sizes() != x.sizes()) return {};
  return b.add("aten::cat", {Tensors{x, other}, 1});
}

Layer unary(int weight, const std::string& op, const Values& others = {}) {
  return {weight, [=](Builder& b, const Tensor& x) {
            Values arguments{x};
            arguments.insert(arguments.end(), others.begin(), others.end());
            return b.add(op, arguments);
          }};
}

Layer binary(int weight, const std::string& op) {
  return {weight, [=](Builder& b, const Tensor& x) {
            const Tensor other = b.operand_for(x);
            return b.one_in(2) ? b.add(op, {x, other}) : b.add(op, {other, x});
          }};
}

/// How many tensors an elementwise op needs, or 0 if it needs anything else.
int64_t operand_count(const OpInfo& op) {
  int64_t count = 0;
  for (const OpInfo::Argument& argument : op.arguments) {
    if (argument.default_value.empty() && argument.type != "Tensor") return 0;
    count += argument.default_value.empty() ? 1 : 0;
  }
  return count;
}

}  // namespace

std::vector<Layer> layers_for(const Runtime& runtime, const std::string& plugin, DType dtype) {
  std::vector<Layer> layers{{32, convolution<plain_weight>},
                            {32, linear<plain_weight>},
                            {4, convolution<computed_weight>},
                            {4, linear<computed_weight>},
                            {16, product},
                            {24, layer_with_epilogue},
                            {24, quantized_layer},
                            {8, batch_norm},
                            {8, layer_norm},
                            {12, pool},
                            {8, reduction},
                            {4, attention},
                            {12, view},
                            {6, cat},
                            unary(24, "aten::relu"),
                            unary(8, "aten::hardtanh", {0, 1.5}),
                            unary(6, "aten::gelu"),
                            unary(6, "aten::softmax.int", {-1}),
                            unary(4, "aten::mul.Tensor", {0.75}),
                            unary(4, "aten::add.Tensor", {-0.5}),
                            binary(24, "aten::add.Tensor"),
                            binary(8, "aten::mul.Tensor")};
  for (const OpInfo& op : runtime.ops()) {
    const auto support = std::ranges::find(op.plugins, plugin, &OpInfo::Support::plugin);
    if (!op.elementwise || op.random || op.registered_as != op.name ||
        support == op.plugins.end() || !support->dtypes.contains(dtype))
      continue;
    if (operand_count(op) == 1) layers.push_back(unary(3, op.name));
    if (operand_count(op) == 2) layers.push_back(binary(3, op.name));
  }
  return layers;
}

}  // namespace opmux::graphs

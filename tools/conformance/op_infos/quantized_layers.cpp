// The fused quantised layers, and ATen's products of 8-bit numbers.
#include <array>
#include <cmath>
#include <opmux/sdk/dims.hpp>

#include "conformance/bounds/quantization.hpp"
#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {
namespace {

/// Each dtype takes the part of it that it holds.
constexpr Domain kAnyByte{-128, 255};
constexpr Domain kInt4{-8, 7};

/// Builds the layers' cases. It takes the kinds of operands and epilogues in turn, each list with a
/// length of its own, so that many pairs of them meet. Scales keep a result near 3, where the
/// activations bend and the output's steps neither saturate nor hide an error.
class Layers {
 public:
  explicit Layers(Samples& samples) : s_(samples), is_quantized_(is_integral(samples.dtype())) {}

  /// The input, its scale and its zero point. `rows` of them may each have their own.
  Values input(const Ints& shape, int64_t rows) {
    ++turn_;
    if (!is_quantized_) return {s_.tensor(shape, {-2, 2}), kNone, kNone};
    const Ints each = rows > 1 && turn_ % 2 == 0 ? Ints{rows, 1} : Ints{1};
    const Tensor zero_point =
        s_.tensor(each, zero_points(s_.dtype()), turn_ % 3 == 0 ? s_.dtype() : DType::Int32);
    const bool is_symmetric = s_.dtype() == DType::Int8 && turn_ % 5 == 0;
    return {s_.tensor(shape, kAnyByte), s_.tensor(each, {0.01, 0.02}, DType::Float32),
            is_symmetric ? Value() : Value(zero_point)};
  }

  /// The weight, its scale and its zero point, for sums of `depth` terms.
  Values weight(const Tensor& values, const Ints& scales, int64_t depth, double largest) {
    constexpr std::array kScaleDTypes{DType::Float32, DType::Float32, DType::BFloat16,
                                      DType::Float32, DType::Float16};
    const double scale = 4 / largest / std::sqrt(static_cast<double>(std::max<int64_t>(depth, 1)));
    const bool has_zero_point = is_integral(values.dtype()) && turn_ % 4 == 1;
    return {
        values, s_.tensor(scales, {scale / 2, scale}, kScaleDTypes[turn_ % kScaleDTypes.size()]),
        has_zero_point ? Value(s_.tensor(scales, {-largest, largest - 1}, DType::Int8)) : Value()};
  }

  Value bias(int64_t size) {
    if (turn_ % 3 == 2) return {};
    return s_.tensor({size}, {-2, 2}, is_quantized_ ? DType::Float32 : s_.dtype());
  }

  /// How the output is stored.
  Keywords output() {
    constexpr std::array kDTypes{DType::Float32, DType::Int8,     DType::UInt8,
                                 DType::Float32, DType::BFloat16, DType::UInt8};
    const size_t kind = ++outputs_ % (kDTypes.size() + 3);
    const DType dtype = kind < kDTypes.size() ? kDTypes[kind] : s_.dtype();
    Keywords keywords;
    if (kind < kDTypes.size()) keywords.emplace_back("out_dtype", dtype);
    if (is_float(dtype)) return keywords;
    keywords.insert(keywords.end(),
                    {{"output_scale", 0.037}, {"output_zero_point", zero_point(dtype)}});
    if (outputs_ % 4 == 0)
      keywords.emplace_back("output_range", Ints{dtype == DType::Int8 ? -100 : 3, 127});
    return keywords;
  }

  Keywords activated_output() {
    constexpr std::array kActivations{"none", "relu", "gelu", "none", "relu6", "gelu_tanh", "silu"};
    Keywords keywords = output();
    keywords.emplace_back("activation", kActivations[outputs_ % kActivations.size()]);
    return keywords;
  }

  Keywords epilogue(const Ints& shape) {
    constexpr std::array kResiduals{DType::Int8, DType::Float32, DType::UInt8};
    Keywords keywords = activated_output();
    if (outputs_ % 2 == 0) return keywords;
    const DType dtype =
        outputs_ % 5 == 1 ? s_.dtype() : kResiduals[outputs_ / 2 % kResiduals.size()];
    keywords.emplace_back("residual",
                          s_.tensor(shape, is_float(dtype) ? Domain{-2, 2} : kAnyByte, dtype));
    if (is_float(dtype)) return keywords;
    keywords.insert(keywords.end(),
                    {{"residual_scale", 0.013}, {"residual_zero_point", zero_point(dtype)}});
    return keywords;
  }

  int64_t zero_point(DType dtype) {
    const Domain domain = zero_points(dtype);
    return s_.integer(static_cast<int64_t>(domain.low), static_cast<int64_t>(domain.high));
  }

  /// Adds a call with these lists of arguments.
  void add(const std::vector<Values>& lists, Keywords keywords) {
    Values args;
    for (const Values& list : lists) args.insert(args.end(), list.begin(), list.end());
    s_.add(args, std::move(keywords)).finite_only();
  }

 private:
  static Domain zero_points(DType dtype) {
    return dtype == DType::Int8 ? Domain{-60, 60} : Domain{70, 190};
  }

  Samples& s_;
  bool is_quantized_;
  size_t turn_ = 0;
  size_t outputs_ = 0;
};

enum class Weight : std::uint8_t { Int8, Int4, PackedInt4, E4m3, E5m2 };

struct Linear {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  /// 0 for one scale in all.
  int64_t groups;
};

Values matrix_weight(Layers& layers, Samples& s, Weight kind, const Linear& shape) {
  const Ints scales{shape.groups == 0 ? 1 : shape.columns, std::max<int64_t>(shape.groups, 1)};
  const Ints sizes{shape.columns, kind == Weight::PackedInt4 ? shape.depth / 2 : shape.depth};
  const auto make = [&](Domain domain, DType dtype, double largest) {
    return layers.weight(s.tensor(sizes, domain, dtype), scales, shape.depth, largest);
  };
  if (kind == Weight::Int8) return make(kAnyByte, DType::Int8, 128);
  if (kind == Weight::Int4) return make(kInt4, DType::Int8, 8);
  if (kind == Weight::PackedInt4) return make(kAnyByte, DType::UInt8, 8);
  // A small range reaches the subnormal numbers.
  const double largest = shape.columns % 2 == 0 ? 448 : 0.25;
  return make({-largest, largest}, kind == Weight::E4m3 ? DType::Float8E4M3FN : DType::Float8E5M2,
              largest);
}

/// Calls `add(kind)` for each kind of weight that rows of this length can have.
void for_each_weight(int64_t depth, const std::function<void(Weight)>& add) {
  for (const Weight kind :
       {Weight::Int8, Weight::Int4, Weight::PackedInt4, Weight::E4m3, Weight::E5m2}) {
    if (kind != Weight::PackedInt4 || depth % 2 == 0) add(kind);
  }
}

/// The lowest or the highest byte, in runs. Two such products saturate a 16-bit sum.
Tensor extremes(const Ints& shape, DType dtype, bool highest) {
  const double high = dtype == DType::UInt8 ? 255 : 127;
  const double low = high - 255;
  Floats pattern(64, highest ? high : low);
  pattern.insert(pattern.end(), 7, highest ? low : high);
  return Samples::values(shape, pattern, dtype);
}

void linear_samples(Samples& s) {
  Layers layers(s);
  const auto add = [&](Ints input, const Linear& shape, Weight kind) {
    const Values operand = layers.input(input, shape.rows);
    input.back() = shape.columns;
    layers.add({operand, matrix_weight(layers, s, kind, shape), {layers.bias(shape.columns)}},
               layers.epilogue(input));
  };
  for (const Linear& shape : std::vector<Linear>{{5, 38, 19, 1},
                                                 {3, 64, 18, 2},
                                                 {1, 1, 1, 0},
                                                 {1, 37, 19, 1},
                                                 {19, 38, 1, 0},
                                                 {1, 256, 70, 8},
                                                 {2, 384, 33, 6},
                                                 {4, 256, 17, 2},
                                                 {7, 48, 20, 3},
                                                 {9, 30, 21, 5},
                                                 {3, 0, 4, 1},
                                                 {0, 4, 3, 1},
                                                 {67, 96, 70, 3},
                                                 {35, 130, 133, 1}}) {
    for_each_weight(shape.depth, [&](Weight kind) { add({shape.rows, shape.depth}, shape, kind); });
  }
  add({38}, {1, 38, 7, 1}, Weight::Int8);
  add({2, 3, 64}, {6, 64, 7, 2}, Weight::Int4);
  add({2, 3, 38}, {6, 38, 7, 1}, Weight::Int8);
  add({1, 4160}, {1, 4160, 130, 65}, Weight::Int4);
  add({1, 4099}, {1, 4099, 131, 1}, Weight::Int8);
  add({70, 1088}, {70, 1088, 75, 17}, Weight::PackedInt4);
  add({70, 1091}, {70, 1091, 75, 1}, Weight::Int8);
  const Values weight = matrix_weight(layers, s, Weight::Int8, {3, 40, 19, 1});
  if (is_float(s.dtype())) {
    // A NaN spoils its own row, through any activation, and no other.
    const Tensor input = s.tensor({3, 40}, {-2, 2});
    set_element(input, 47, kNaN);
    for (int turn = 0; turn < 9; ++turn)
      layers.add({{input, kNone, kNone}, weight}, layers.activated_output());
    return;
  }
  const Keywords as_float{{"out_dtype", DType::Float32}};
  const auto scale = [](double value) { return Samples::values({1, 1}, {value}, DType::Float32); };
  for (const int64_t rows : {1, 19}) {
    for (const bool highest : {false, true}) {
      layers.add(
          {{extremes({rows, 200}, s.dtype(), highest || s.dtype() == DType::UInt8), scale(0.5),
            kNone, extremes({35, 200}, DType::Int8, highest), scale(0.25), kNone}},
          as_float);
    }
  }
  // A zero point is any int32, and a scale is NaN for a row that held one.
  layers.add({{s.tensor({3, 40}, kAnyByte), scale(0.01),
               Samples::values({3}, {-256, 1000, 70000}, DType::Int32)},
              weight},
             as_float);
  layers.add({{s.tensor({3, 40}, kAnyByte),
               Samples::values({3}, {0.01, kNaN, 0.02}, DType::Float32), kNone},
              weight},
             as_float);
}

struct Convolution {
  Ints input;
  Ints weight;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

/// A copy in the layout in which models hold their images.
Tensor channels_last(const Tensor& tensor) {
  const Ints sizes(tensor.sizes().begin(), tensor.sizes().end());
  Ints strides(sizes.size(), 1);
  int64_t stride = sizes[1];
  for (size_t dim = sizes.size() - 1; dim > 1; stride *= sizes[dim--]) strides[dim] = stride;
  strides[0] = stride;
  const Tensor copy = Tensor::empty_strided(sizes, strides, tensor.dtype());
  copy.copy_from(tensor);
  return copy;
}

void convolution_samples(Samples& s) {
  const std::vector<Convolution> shapes{{{2, 6, 9, 8}, {7, 6, 3, 3}, 1, 1},
                                        {{1, 19, 7, 5}, {35, 19, 1, 1}},
                                        {{1, 3, 21, 22}, {18, 3, 7, 7}, 2, 3},
                                        {{1, 3, 12, 13}, {33, 3, 3, 3}, 2, 1},
                                        {{2, 37, 9, 11}, {37, 1, 3, 3}, 1, 1},
                                        {{1, 72, 10, 9}, {72, 1, 3, 3}, 2, 1},
                                        {{1, 20, 11, 12}, {20, 1, 5, 5}, 1, 4, 2},
                                        {{1, 5, 8, 9}, {10, 1, 3, 3}, 1, 1},
                                        {{1, 24, 8, 9}, {36, 8, 3, 2}, 1, 2, 2},
                                        {{1, 68, 9, 8}, {70, 68, 1, 1}, 2},
                                        {{1, 132, 5, 4}, {67, 132, 3, 3}, 1, 1},
                                        {{3, 8, 1, 1}, {9, 8, 3, 3}, 1, 1},
                                        {{1, 4, 3, 5}, {6, 4, 1, 1}, 1, 2},
                                        {{0, 4, 5, 6}, {7, 4, 3, 3}},
                                        {{2, 7, 33}, {18, 7, 4}, 3, 2},
                                        {{1, 5, 4, 6, 7}, {17, 5, 2, 3, 3}, 1, 1}};
  Layers layers(s);
  for (int round = 0; round < (is_float(s.dtype()) ? 1 : 3); ++round) {
    for (const auto& [input, weight, stride, padding, dilation] : shapes) {
      Ints output{input[0], weight[0]};
      for (size_t dim = 2; dim < input.size(); ++dim)
        output.push_back(
            ((input[dim] + (2 * padding) - ((weight[dim] - 1) * dilation) - 1) / stride) + 1);
      Values operand = layers.input(input, 1);
      if (round > 0) operand[0] = channels_last(operand[0].tensor());
      const Ints scales{round == 1 ? 1 : weight[0]};
      layers.add({operand,
                  layers.weight(s.tensor(weight, kAnyByte, DType::Int8), scales,
                                sdk::product(weight) / weight[0], 128),
                  {layers.bias(weight[0]), Ints{stride}, Ints{padding}, Ints{dilation},
                   input[1] / weight[1]}},
                 layers.epilogue(output));
    }
    // Another turn shifts which kinds of operands each shape meets.
    layers.input({1}, 1);
  }
  if (is_float(s.dtype())) return;
  const Tensor scale = Samples::values({1}, {0.25}, DType::Float32);
  for (const Ints& weight : {Ints{20, 72, 3, 3}, Ints{72, 1, 3, 3}}) {
    layers.add({{channels_last(extremes({1, 72, 6, 7}, s.dtype(), s.dtype() == DType::UInt8)),
                 scale, kNone, extremes(weight, DType::Int8, false), scale, kNone, kNone,
                 Ints{2, 1}, Ints{0, 1}, Ints{1, 2}, 72 / weight[1]}},
               {{"out_dtype", DType::Float32}});
  }
}

void embedding_samples(Samples& s) {
  Layers layers(s);
  for (const Linear& shape :
       std::vector<Linear>{{5, 38, 19, 1}, {7, 64, 18, 2}, {1, 37, 3, 0}, {0, 4, 3, 1}}) {
    for_each_weight(shape.depth, [&](Weight kind) {
      layers.input({1}, 1);
      const Tensor indices = kind == Weight::Int4
                                 ? s.indices({2, shape.rows}, 0, shape.columns, DType::Int32)
                                 : s.indices({shape.rows}, 0, shape.columns);
      layers.add({matrix_weight(layers, s, kind, shape), {indices, s.dtype()}}, {});
    });
  }
}

void add_samples(Samples& s) {
  Layers layers(s);
  for (int round = 0; round < 3; ++round) {
    for (const Ints& shape : {Ints{5, 37}, Ints{}, Ints{0, 3}, Ints{2, 19, 5, 7}, Ints{1031}}) {
      const auto operand = [&](double scale) {
        const Tensor values = s.tensor(shape, kAnyByte);
        return Values{shape.size() == 4 && round > 0 ? channels_last(values) : values, scale,
                      layers.zero_point(s.dtype())};
      };
      layers.add({operand(0.021), operand(0.034)}, layers.activated_output());
    }
  }
}

void avg_pool_samples(Samples& s) {
  const std::vector<Values> windows{{Ints{}, Ints{}, Ints{}, false, true},
                                    {Ints{2}, Ints{}, Ints{0}, false, true},
                                    {Ints{3, 2}, Ints{2, 1}, Ints{1}, false, true},
                                    {Ints{3}, Ints{2}, Ints{1}, true, true},
                                    {Ints{3}, Ints{2}, Ints{1}, true, false}};
  Layers layers(s);
  for (const Ints& shape : {Ints{2, 19, 8, 7}, Ints{1, 70, 6, 10}, Ints{0, 3, 4, 5}}) {
    for (const Values& window : windows) {
      const Tensor input = s.tensor(shape, kAnyByte);
      layers.add(
          {{shape[0] == 1 ? channels_last(input) : input, 0.05, layers.zero_point(s.dtype())},
           window},
          layers.output());
    }
  }
  // The sum of so many bytes does not fit in 16 bits.
  layers.add({{channels_last(extremes({1, 5, 40, 41}, s.dtype(), true)), 0.02, 3}, windows[0]},
             layers.output());
}

void int_mm_samples(Samples& s) {
  for (const Linear& shape : std::vector<Linear>{{5, 37, 19, 0},
                                                 {1, 1, 1, 0},
                                                 {3, 0, 4, 0},
                                                 {0, 3, 4, 0},
                                                 {1, 700, 35, 0},
                                                 {67, 130, 70, 0}}) {
    s.add({s.tensor({shape.rows, shape.depth}, kAnyByte),
           s.tensor({shape.depth, shape.columns}, kAnyByte, DType::Int8)});
  }
  // Their sums are past what float32 holds exactly.
  for (const bool highest : {false, true})
    s.add({extremes({3, 4099}, s.dtype(), highest), extremes({4099, 2}, DType::Int8, highest)});
}

}  // namespace

void register_quantized_layers(OpDatabase& ops) {
  const auto add = [&](const char* op, SampleWriter samples, std::vector<std::string> invalid) {
    ops.add(op, within_quantized_ranges())
        .derives_finite_only()
        .samples(std::move(samples))
        .errors(written(std::move(invalid)));
  };
  const std::string input = "int8[3, 4], float32[1]:[1, 2], None, ";
  add("opmux::quantized_linear", linear_samples,
      {input + "int8[2, 5], float32[2, 1], None", input + "int8[2, 4], float32[2, 3], None",
       input + "int8[2, 4], float32[2, 1], int8[1, 1]",
       input + "int8[2, 4], float32[2, 1], None, float32[3]",
       input + "int8[2, 4], float32[2, 1], None, output_scale=0.0",
       input + "int8[2, 4], float32[2, 1], None, output_range=[0, 200]",
       "int8[3, 4], None, None, int8[2, 4], float32[2, 1], None",
       "int8[3, 4], float32[2], None, int8[2, 4], float32[2, 1], None",
       "float32[3, 4], float32[1], None, int8[2, 4], float32[2, 1], None"});
  const std::string image = "int8[1, 4, 5, 5], float32[1]:[1, 2], None, ";
  add("opmux::quantized_convolution", convolution_samples,
      {image + "int8[2, 3, 3, 3], float32[2], None, None, [1], [0], [1], 1",
       image + "int8[2, 4, 3, 3], float32[3], None, None, [1], [0], [1], 1",
       image + "uint8[2, 4, 3, 3], float32[2], None, None, [1], [0], [1], 1",
       image + "int8[2, 4, 3, 3], float32[2], None, None, [1], [0], [1], 1, int8[1, 2, 5, 5]"});
  add("opmux::quantized_embedding", embedding_samples,
      {"int8[5, 4], float32[5, 1], None, int64[3]:[5, 9], T",
       "int8[5, 4], float32[5, 1], None, int64[3]:[-5, -1], T",
       "int8[5, 4], float32[4, 1], None, int64[3]:[0, 3], T"});
  add("opmux::quantized_add", add_samples,
      {"T[3], 0.1, 0, T[4], 0.1, 0", "T[3], 0.1, 300, T[3], 0.1, 0",
       R"(T[3], 0.1, 0, T[3], 0.1, 0, "tanh")"});
  add("opmux::quantized_avg_pool2d", avg_pool_samples,
      {"T[3, 4, 4], 0.1, 0, [], [], [], False, True",
       "T[1, 3, 4, 4], 0.1, 0, [5], [], [], False, True"});
  const std::string scales = "float32[]:[0.5, 2], float32[1]:[0.5, 2], ";
  const std::string row_scales = "float32[35, 1]:[0.5, 2], float32[1, 33]:[0.5, 2], ";
  add("aten::_scaled_mm",
      written_finite({"T[5, 37], T[37, 19], " + scales + "out_dtype=float32",
                      "T[4, 32], float8_e4m3fn[32, 16], " + scales + "out_dtype=bfloat16",
                      "T[5, 3], T[3, 7], " + scales + "float32[7]",
                      "T[3, 0], T[0, 4], " + scales + "out_dtype=float16",
                      "T[35, 70], T[70, 33], " + row_scales + "bfloat16[33], out_dtype=float32"}),
      {"T[3, 4], T[5, 2], " + scales + "None", "T[3, 4], T[4, 2], float32[3], float32[2]",
       "T[3, 4], T[4, 2], " + scales + "float32[3]"});
  ops.add("aten::_int_mm", exact())
      .samples(int_mm_samples)
      .errors(written({"T[3, 4], int8[5, 2]", "T[3, 4], uint8[4, 2]", "T[4], int8[4, 2]"}));
}

}  // namespace opmux::conformance

// Quantising, dequantising, and choosing a scale and a zero point.
#include "conformance/bounds/quantization.hpp"

#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {
namespace {

using Texts = std::vector<std::string>;

/// As `written`, but a special value goes only into the input: a scale is always an ordinary
/// number.
SampleWriter with_ordinary_scales(Texts cases) {
  return [cases = std::move(cases)](Samples& s) {
    for (const std::string& one : cases) {
      Case call = add_written_case(one, s).finite_only();
      if (!is_float(s.dtype())) continue;
      call.args[0] = s.with_specials(call.args[0].tensor());
      s.add(call.args, call.keywords).finite_only();
    }
  };
}

/// Halves of a step, which must round to even, and values past both ends.
Tensor ties(const Samples& s) {
  Floats values;
  for (int half = -600; half <= 600; ++half) values.push_back(half / 8.0);
  return s.values({std::ssize(values)}, values);
}

OpTestInfo& add(OpDatabase& ops, const std::string& op, Texts valid, Texts invalid) {
  return ops
      .add(op.starts_with("torchao") ? op : "quantized_decomposed::" + op,
           within_quantized_ranges())
      .brief()
      .derives_finite_only()
      .samples(with_ordinary_scales(std::move(valid)))
      .errors(written(std::move(invalid)));
}

/// Adds a case to the op's samples.
void also(OpTestInfo& info, const SampleWriter& more) {
  info.samples([first = info.sample_writer, more](Samples& s) {
    first(s);
    more(s);
  });
}

void register_quantize(OpDatabase& ops) {
  const std::string scale = "float64[1]:[0.02, 0.1], int64[1]:[-20, 20], ";
  also(add(ops, "quantize_per_tensor",
           {"T[5, 37], 0.05, 3, -128, 127, int8", "T[2, 3, 4, 5], 0.07, 130, 0, 255, uint8",
            "T[], 0.1, 0, -127, 127, int8", "T[0, 3], 0.1, 0, -8, 7, int8",
            "T[67], 0.9, -1, -8, 7, int8", "T[67], 0.01, 5, 0, 127, uint8",
            "T[33], 0.001, 100, -30000, 30000, int16", "T[33], 1e-5, 0, -1000000, 1000000, int32"},
           {"T[3], 0.1, 0, -129, 127, int8", "T[3], 0.1, 0, 0, 256, uint8",
            "T[3], 0.0, 0, 0, 255, uint8", "T[3], 0.1, 0, 0, 255, float32"}),
       [](Samples& s) {
         s.add({ties(s), 0.25, 3, -128, 127, DType::Int8}).finite_only();
         s.add({ties(s), 0.25, 128, 0, 255, DType::UInt8}).finite_only();
       });
  also(add(ops, "quantize_per_tensor.tensor",
           {"T[5, 37], " + scale + "-128, 127, int8", "T[], " + scale + "-8, 7, int8",
            "T[2, 67], float32[]:[0.02, 0.1], int32[]:[100, 150], 0, 255, uint8"},
           {"T[3], float64[3]:[1, 2], int64[1], -128, 127, int8",
            "T[3], " + scale + "-1, 255, uint8"}),
       [](Samples& s) {
         s.add({ties(s), Samples::values({1}, {0.25}, DType::Float64), s.indices({1}, 3, 4), -128,
                127, DType::Int8})
             .finite_only();
       });
  add(ops, "quantize_per_tensor.tensor2",
      {"T[5, 37], " + scale + "int64[]:[-128, -90], int64[1]:[90, 127], int8"},
      {"T[3], " + scale + "int64[2], int64[1], int8"});
  add(ops, "quantize_per_channel",
      {"T[5, 37], float32[5]:[0.02, 0.1], int64[5], 0, -128, 127, int8",
       "T[2, 19, 3, 4], float64[19]:[0.02, 0.1], int32[19]:[100, 150], 1, 0, 255, uint8",
       "T[3, 35], float32[35]:[0.5, 2], int64[35]:[0, 0], -1, -8, 7, int8"},
      {"T[5, 3], float32[4]:[1, 2], int64[4], 0, -128, 127, int8",
       "T[5, 3], float32[5]:[1, 2], int64[5], 2, -128, 127, int8"});
  add(ops, "quantize_per_token",
      {"T[2, 3, 37], float32[2, 3, 1]:[0.02, 0.1], int64[2, 3, 1], -128, 127, int8",
       "T[5, 19], T[5, 1]:[0.5, 2], T[5, 1]:[0, 0], -8, 7, int8"},
      {"T[2, 3], float32[3, 1]:[1, 2], int64[3, 1], -128, 127, int8"});
  ops.add("quantized_decomposed::quantize_per_channel_group", within_quantized_ranges())
      .brief()
      .derives_finite_only()
      .samples(
          written_finite({"T[3, 64], float32[3, 2]:[0.5, 2], int64[3, 2]:[-2, 2], -8, 7, int8, 32",
                          "T[3, 20], float32[3, 1]:[0.02, 0.1], int64[3, 1], -128, 127, int8, 32"}))
      .errors(written({"T[3, 50], float32[3, 2]:[1, 2], int64[3, 2], -8, 7, int8, 32"}));
  also(add(ops, "torchao::quantize_affine",
           {"T[5, 37], [1, 37], float32[5, 1]:[0.02, 0.1], int8[5, 1], int8",
            "T[2, 3, 70], [1, 1, 70], float32[2, 3]:[0.02, 0.1], int32[2, 3]:[100, 150], uint8",
            "T[3, 64], [1, 32], T[3, 2]:[0.5, 2], int8[3, 2]:[-2, 2], int8, -8, 7",
            "T[6, 8], [2, 4], float32[6]:[0.02, 0.1], float32[6]:[0, 0], int8, -127, 127",
            "T[4, 19], [4, 19], float32[]:[0.02, 0.1], int32[], int8",
            "T[4, 19], [-1, 1], float32[19]:[0.02, 0.1], int32[19], int8"},
           {"T[3, 50], [1, 32], float32[3]:[1, 2], int8[3], int8",
            "T[3, 4], [4], float32[3]:[1, 2], int8[3], int8",
            "T[3, 4], [1, 4], float32[4]:[1, 2], int8[4], int8",
            "T[3, 4], [1, 4], float32[3]:[1, 2], None, int8"}),
       [](Samples& s) {
         s.add({ties(s), Ints{-1}, Samples::values({1}, {0.25}, DType::Float32),
                s.indices({1}, 3, 4, DType::Int8), DType::Int8})
             .finite_only();
       });
}

void register_dequantize(OpDatabase& ops) {
  // Each dtype takes the part of this domain that it holds.
  const auto input = [](const char* sizes) { return text("T[", sizes, "]:[-300, 300], "); };
  const std::string scale = "float64[1]:[0.02, 0.1], int64[1]:[0, 100], ";
  add(ops, "dequantize_per_tensor",
      {input("5, 37") + "0.05, 3, 0, 127, T", input("2, 3, 4, 5") + "0.07, 127, 0, 127, T",
       input("") + "0.1, 0, 0, 127, T", input("0, 3") + "0.1, 0, 0, 127, T",
       input("67") + "0.3, 5, 0, 127, T, out_dtype=bfloat16",
       input("67") + "0.3, 5, 0, 127, T, out_dtype=float16"},
      {"T[3], 0.1, 0, 0, 127, int64"});
  add(ops, "dequantize_per_tensor.tensor",
      {input("5, 37") + scale + "0, 127, T", input("") + scale + "0, 127, T, out_dtype=bfloat16",
       input("67") + "float32[]:[0.02, 0.1], int32[]:[0, 100], 0, 127, T, out_dtype=bfloat16"},
      {"T[3], float64[3]:[1, 2], int64[1], 0, 127, T"});
  add(ops, "dequantize_per_tensor.tensor2",
      {input("5, 37") + scale + "int64[]:[0, 0], int64[]:[127, 127], T"},
      {"T[3], float64[1]:[1, 2], int64[2], int64[], int64[], T"});
  add(ops, "dequantize_per_channel",
      {input("5, 37") + "float32[5]:[0.02, 0.1], int64[5], 0, 0, 127, T",
       input("2, 19, 3, 4") + "float64[19]:[0.02, 0.1], None, 1, 0, 127, T",
       input("3, 35") + "float32[35]:[0.5, 2], int32[35], -1, 0, 127, T, out_dtype=float16"},
      {"T[5, 3], float32[4]:[1, 2], None, 0, 0, 127, T"});
  add(ops, "dequantize_per_token",
      {input("2, 3, 37") + "float32[2, 3, 1]:[0.02, 0.1], int64[2, 3, 1], 0, 127, T, float32",
       input("5, 19") + "float64[5, 1]:[0.5, 2], int64[5, 1], 0, 127, T, bfloat16"},
      {"T[2, 4], float32[3, 1], int64[3, 1], 0, 127, T, float32"});
  add(ops, "dequantize_per_channel_group",
      {input("3, 64") + "float32[3, 2]:[0.5, 2], int64[3, 2], 0, 127, T, 32, float32",
       input("3, 20") + "float32[3, 1]:[0.02, 0.1], None, 0, 127, T, 32, bfloat16"},
      {"T[3, 50], float32[3, 2], None, 0, 127, T, 32, float32"});
  add(ops, "torchao::dequantize_affine",
      {input("5, 37") + "[1, 37], float32[5, 1]:[0.02, 0.1], int8[5, 1]:[-128, 127], T",
       input("2, 3, 70") + "[1, 1, 70], float32[2, 3]:[0.02, 0.1], int32[2, 3], T",
       input("3, 64") + "[1, 32], bfloat16[3, 2]:[0.5, 2], int8[3, 2], T, 0, 7, bfloat16",
       input("6, 8") + "[2, 4], float32[6]:[0.02, 0.1], None, T, None, None, float16",
       input("4, 19") + "[4, 19], float32[]:[0.02, 0.1], int32[], T"},
      {"T[3, 50], [1, 32], float32[3], None, T", "T[3, 4], [1, 4], float32[4], None, T",
       "T[3, 4], [1, 4], float32[3], None, int64",
       "T[3, 4], [1, 4], float32[3], None, T, None, None, int8"});
}

void register_choose(OpDatabase& ops) {
  for (const char* op : {"choose_qparams.tensor", "choose_qparams_symmetric.tensor"}) {
    add(ops, op,
        {"T[5, 37], -128, 127, 1e-7, int8", "T[2, 67]:[-1, 9], 0, 255, 1e-7, uint8",
         "T[], -8, 7, 1e-7, int8", "T[19]:[2, 9], -127, 127, 1e-7, int8",
         "T[19]:[-9, -2], 0, 127, 1e-7, uint8", "T[19]:[0, 0], -128, 127, 0.000244140625, int8"},
        {"T[0], -128, 127, 1e-7, int8", "T[3], 1, 127, 1e-7, int8"});
  }
  const Texts tokens{"T[2, 3, 37], int8", "T[5, 19]:[1, 9], int8", "T[19]:[-9, -1], int8"};
  add(ops, "choose_qparams_per_token", tokens, {"T[3], uint8", "T[3, 0], int8"});
  add(ops, "choose_qparams_per_token_asymmetric", tokens, {"T[3, 0], int8"});
  add(ops, "_choose_qparams_per_token_asymmetric_impl", tokens, {"T[3, 0], int8"});
  Texts affine;
  for (const char* mapping : {"ASYMMETRIC", "SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR"}) {
    const std::string named = text(", \"", mapping, "\", ");
    affine.insert(affine.end(), {"T[5, 37]" + named + "[1, 37], int8",
                                 "T[2, 3, 70]:[-2, 9]" + named +
                                     "[1, 1, 70], int8, -128, 127, 1e-7, float32, int8, True",
                                 "T[3, 64]" + named + "[1, 32], int8, -8, 7",
                                 "T[6, 8]:[-9, -1]" + named + "[2, 4], int8, keepdim=True",
                                 "T[4, 19]:[1, 9]" + named + "[4, 19], int8, -127, 127",
                                 "T[2, 19]:[0, 0]" + named + "[1, 19], int8, eps=0.001",
                                 "T[0, 19]" + named + "[1, 19], int8"});
  }
  affine.insert(affine.end(), {R"(T[5, 37], "ASYMMETRIC", [1, -1], uint8)",
                               R"(T[5, 37], "SYMMETRIC", [1, 37], uint8)"});
  add(ops, "torchao::choose_qparams_affine", affine,
      {R"(T[3, 4], "LINEAR", [1, 4], int8)", R"(T[3, 50], "SYMMETRIC", [1, 32], int8)",
       R"(T[3, 0], "SYMMETRIC", [1, 0], int8)", R"(T[3, 4], "SYMMETRIC", [1, 4], int8, -200, 7)"});
}

}  // namespace

void register_quantization(OpDatabase& ops) {
  register_quantize(ops);
  register_dequantize(ops);
  register_choose(ops);
}

}  // namespace opmux::conformance

// Large cases of the quantised layers, and of quantising and dequantising.
#include <cmath>

#include "conformance/large/large_case.hpp"

namespace opmux::conformance {
namespace {

/// Each dtype takes the part of it that it holds.
constexpr const char* kAnyByte = ":[-128, 255]";
constexpr const char* kQuantizedOutput = ", output_scale=0.037, output_zero_point=70";

/// Scales under which sums of `depth` products stay near 3, so that an 8-bit output hides no error.
std::string weight_scales(const std::string& sizes, int64_t depth, double largest_weight) {
  const double scale = 4 / largest_weight / std::sqrt(static_cast<double>(depth));
  return text("float32[", sizes, "]:[", scale / 2, ", ", scale, "]");
}

/// Adds the layer for a float input, and for an 8-bit one. `rest` follows the input's zero point.
void add_layer(LargeCaseTable& table, const char* op, const std::string& sizes, const char* layout,
               const std::string& rest, const std::string& bias, const std::string& last,
               bool requantizes) {
  table.add({op}, {text("T[", sizes, "]:[-2, 2]", layout, ", None, None, ", rest, "T", bias, last),
                   Filling::Random, kFloats});
  table.add({op}, {text("T[", sizes, "]", kAnyByte, layout,
                        ", float32[1]:[0.01, 0.02], int32[1]:[40, 90], ", rest, "float32", bias,
                        last, requantizes ? kQuantizedOutput : ", out_dtype=float32"),
                   Filling::Random, kIntegers});
}

void list_linear_layers(LargeCaseTable& table) {
  struct Linear {
    const char* rows;
    int64_t depth;
    const char* columns;
    int64_t groups;  ///< more than one means 4-bit weights
  };
  int turn = 0;
  for (const auto& [rows, depth, columns, groups] :
       {Linear{"128/13", 512, "384/11", 1}, Linear{"257/13", 515, "263/11", 1},
        Linear{"131/13", 768, "523/11", 24}, Linear{"1031/13", 131, "1033/11", 1},
        Linear{"67/13", 4103, "71/11", 1}, Linear{"35/13", 8192, "67/11", 64},
        Linear{"1", 4096, "1033/11", 128}, Linear{"1", 1033, "4099/11", 1},
        Linear{"4", 768, "3072/11", 12}, Linear{"2", 32, "131101/11", 1},
        Linear{"70001/13", 19, "23/11", 1}}) {
    const std::string weight =
        text(++turn % 3 == 0 ? "" : "const ", "int8[", columns, ", ", depth, "]",
             groups > 1 ? ":[-8, 7], " : ":[-128, 127], ",
             weight_scales(text(columns, ", ", groups), depth, groups > 1 ? 8 : 128), ", None, ");
    add_layer(table, "opmux::quantized_linear", text(rows, ", ", depth), "", weight,
              text("[", columns, "]:[-2, 2]"), "", turn % 2 == 0);
    const std::string left = text("T[", rows, ", ", depth, "]");
    const std::string right = text("[", depth, ", ", columns, "]");
    table.add({"_int_mm"},
              text(left, kAnyByte, ", int8", right, kAnyByte, turn % 2 == 0 ? "@10" : ""));
    table.add({"_scaled_mm"}, text(left, ", T", right, "@10, float32[1]:[0.5, 2], ",
                                   "float32[1]:[0.5, 2], out_dtype=float32"));
  }
}

void list_convolution_layers(LargeCaseTable& table) {
  struct Convolution {
    const char* input;
    const char* filters;
    int64_t depth;  ///< the input channels of a group
    int64_t kernel;
    int64_t stride;
    const char* groups;
  };
  int turn = 0;
  for (const auto& [input, filters, depth, kernel, stride, groups] :
       {Convolution{"1, 64, 28, 28", "64/7", 64, 3, 1, "1"},
        Convolution{"1, 259, 9, 10", "261/7", 259, 3, 1, "1"},
        Convolution{"2, 2051, 7, 7", "67/7", 2051, 1, 1, "1"},
        Convolution{"1, 67, 14, 15", "2051/7", 67, 1, 2, "1"},
        Convolution{"1, 3, 227, 231", "32/7", 3, 7, 2, "1"},
        Convolution{"1, 2, 300, 301", "5", 2, 3, 1, "1"},
        Convolution{"17/3, 16, 66, 67", "8/7", 16, 3, 1, "1"},
        Convolution{"65543/7, 2, 3, 3", "3", 2, 3, 1, "1"},
        Convolution{"1, 1152/7, 14, 15", "1152/7", 1, 5, 2, "1152/7"},
        Convolution{"6/3, 32/7, 112, 113", "32/7", 1, 3, 1, "32/7"}}) {
    const std::string weight =
        text("const int8[", filters, ", ", depth, ", ", kernel, ", ", kernel, "]:[-128, 127], ",
             weight_scales(filters, depth * kernel * kernel, 128), ", None, ");
    ++turn;
    add_layer(table, "opmux::quantized_convolution", input, turn % 4 == 0 ? "" : "@0231", weight,
              text("[", filters, "]:[-2, 2]"),
              text(", [", stride, "], [", kernel / 2, "], [1], ", groups), turn % 3 != 0);
  }
}

void list_other_layers(LargeCaseTable& table) {
  for (const char* sizes : {"9/2, 259/7, 31, 33", "65543/7, 2, 4, 4", "1, 3, 300, 301"}) {
    const std::string input = text("T[", sizes, "]", kAnyByte, "@0231, 0.021, 60, ");
    table.add({"opmux::quantized_add"}, text(input, input, "\"relu\"", kQuantizedOutput));
    for (const char* window : {"[], [], []", "[3], [2], [1]"})
      table.add({"opmux::quantized_avg_pool2d"},
                text(input, window, ", false, true", kQuantizedOutput));
  }
  table.add({"opmux::quantized_embedding"},
            "int8[131101, 8]:[-128, 127], float32[131101, 1]:[0.01, 0.02], None, "
            "int64[70001/1021]:[0, 131100], T");
}

void list_conversions(LargeCaseTable& table) {
  const std::string decomposed = "quantized_decomposed::";
  for (const auto& [rows, length] : {std::pair{"70001/7", 32}, {"523/7", 4128}, {"17/2", 131104}}) {
    const std::string real = text("T[", rows, ", ", length, "], ");
    const std::string bytes = text("T[", rows, ", ", length, "]", kAnyByte, ", ");
    const std::string one = "float64[1]:[0.02, 0.1], int64[1]:[0, 20], ";
    table.add({decomposed + "quantize_per_tensor"}, real + "0.05, 3, -128, 127, int8");
    table.add({decomposed + "quantize_per_tensor.tensor"}, text(real, one, "-128, 127, int8"));
    table.add({decomposed + "dequantize_per_tensor"}, bytes + "0.05, 3, 0, 127, T");
    table.add({decomposed + "dequantize_per_tensor.tensor"}, text(bytes, one, "0, 127, T"));
    const std::string each = text("float32[", rows, "]:[0.02, 0.1], int64[", rows, "], 0, ");
    table.add({decomposed + "quantize_per_channel"}, text(real, each, "-128, 127, int8"));
    table.add({decomposed + "dequantize_per_channel"}, text(bytes, each, "0, 127, T"));
    for (const int block : {32, length}) {
      const std::string sizes = text("[", rows, ", ", length / block, "]");
      const std::string blocks =
          text("[1, ", block, "], float32", sizes, ":[0.02, 0.1], int8", sizes);
      table.add({"torchao::quantize_affine"}, text(real, blocks, ", int8"));
      table.add({"torchao::dequantize_affine"}, text(bytes, blocks, ", T"));
      table.add(
          {"torchao::choose_qparams_affine"},
          {text(real, "\"ASYMMETRIC\", [1, ", block, "], int8, keepdim=true"), Filling::Rising});
    }
  }
  table.add({decomposed + "choose_qparams.tensor", decomposed + "choose_qparams_symmetric.tensor"},
            {"T[2100001], -128, 127, 1e-7, int8", Filling::LateMaximum});
}

}  // namespace

void list_quantized(LargeCaseTable& table) {
  list_linear_layers(table);
  list_convolution_layers(table);
  list_other_layers(table);
  list_conversions(table);
}

}  // namespace opmux::conformance

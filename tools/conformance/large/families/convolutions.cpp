// Large convolutions. The images of a batch repeat, and so do the filters or their groups.
#include "conformance/large/large_case.hpp"

namespace opmux::conformance {
namespace {

struct Layer {
  int64_t batch;
  int64_t inputs;
  Ints image;
  int64_t outputs;
  int64_t kernel;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t groups = 1;
  bool is_channels_last = false;
  bool is_transposed = false;
};

std::vector<Layer> layers() {
  return {// Wide channels, in whole blocks and with tails.
          {1, 64, {28, 28}, 64, 3},
          {2, 32, {30, 29}, 48, 3, 1, 1, 1, true},
          {2, 67, {19, 21}, 131, 3},
          {1, 259, {9, 10}, 261, 3, 1, 1, 1, true},
          {1, 515, {7, 7}, 517, 3, 2},
          {1, 1031, {5, 5}, 35, 3},
          {2, 2051, {7, 7}, 67, 1},
          {1, 67, {7, 7}, 2051, 1, 1, 1, 1, true},
          {1, 256, {29, 28}, 128, 1, 2},
          {1, 131, {57, 56}, 67, 1},
          {1, 40, {33, 33}, 24, 3, 1, 12},
          {1, 19, {35, 37}, 21, 5},
          // Large images, many of them, and more of them than a grid has.
          {1, 3, {227, 231}, 32, 7, 2},
          {1, 3, {224, 224}, 96, 16, 16},
          {1, 2, {300, 301}, 5, 3},
          {1, 3, {3, 4103}, 9, 3},
          {17, 16, {66, 67}, 8, 3},
          {41, 3, {130, 131}, 9, 3, 2, 1, 1, true},
          {32, 3, {224, 224}, 4, 3, 2},
          {32, 64, {56, 56}, 8, 1},
          {67, 35, {7, 7}, 37, 3},
          {65543, 2, {3, 3}, 3, 3},
          // Groups.
          {2, 259, {29, 30}, 259, 3, 1, 1, 259},
          {1, 1152, {14, 15}, 1152, 5, 2, 1, 1152, true},
          {1, 96, {56, 56}, 96, 7, 1, 1, 96},
          {6, 32, {112, 113}, 32, 3, 2, 1, 32, true},
          {1, 67, {35, 35}, 134, 3, 1, 2, 67},
          {1, 128, {28, 28}, 256, 3, 1, 1, 32},
          {1, 129, {15, 15}, 105, 3, 1, 1, 3, true},
          // Sound, and video.
          {1, 80, {1501}, 67, 3},
          {1, 1, {70001}, 19, 10, 5},
          {2, 2, {70001}, 3, 3},
          {1, 1536, {131}, 1536, 4, 1, 1, 1536},
          {1, 96, {149}, 96, 128, 1, 1, 16},
          {1, 19, {9, 18, 19}, 35, 3},
          {2, 3, {16, 67, 65}, 9, 3, 2, 1, 1, true},
          // Transposed.
          {1, 131, {17, 18}, 67, 4, 2, 1, 1, false, true},
          {5, 16, {64, 65}, 9, 3, 2, 1, 1, true, true},
          {1, 3, {130, 131}, 3, 2, 2, 1, 1, false, true},
          {1, 67, {301}, 35, 16, 8, 1, 1, false, true},
          // Channels-last, with outputs in whole blocks, as in most of a residual network.
          {2, 64, {14, 15}, 128, 3, 1, 1, 1, true},
          {1, 131, {13, 12}, 64, 3, 2, 2, 1, true},
          {3, 19, {9, 11}, 64, 7, 1, 1, 1, true},
          {1, 17, {5, 6, 7}, 64, 3, 1, 1, 1, true}};
}

/// `count` in the whole case, and at most `period` in the tile, each times `factor`.
std::string repeating(int64_t count, int64_t period, int64_t factor = 1) {
  return count > period ? text(count * factor, "/", period * factor) : text(count * factor);
}

void list_layer(LargeCaseTable& table, const Layer& layer, bool has_constant_weight) {
  const auto in_groups = [&](int64_t channels) {
    return repeating(layer.groups, 7, channels / layer.groups);
  };
  const std::string outputs =
      layer.groups > 1 ? in_groups(layer.outputs) : repeating(layer.outputs, 7);
  std::string image;
  std::string taps;
  for (const int64_t size : layer.image) {
    image += text(", ", size);
    taps += text(", ", layer.kernel);
  }
  const size_t dims = layer.image.size();
  const std::string channels_last = dims == 2 ? "@0231" : "@02341";
  const std::string channels = layer.is_transposed
                                   ? text(layer.inputs, ", ", outputs)
                                   : text(outputs, ", ", layer.inputs / layer.groups);
  const int64_t padding =
      layer.stride == layer.kernel ? 0 : (layer.kernel - 1) / 2 * layer.dilation;
  const std::string start =
      text("T[", repeating(layer.batch, layer.batch > 1000 ? 7 : 3), ", ", in_groups(layer.inputs),
           image, "]", layer.is_channels_last ? channels_last : "",
           has_constant_weight ? ", const T[" : ", T[", channels, taps, "], T[", outputs, "], [",
           layer.stride, "], [", padding, "], ");
  const std::string groups = in_groups(layer.groups);
  table.add({"convolution"}, text(start, "[", layer.dilation, "], ",
                                  layer.is_transposed ? "true" : "false", ", [0], ", groups));
  if (layer.is_transposed) {
    table.add({dims == 1 ? "conv_transpose1d" : "conv_transpose2d.input"}, start + "[0]");
    return;
  }
  const std::string plain = text(start, "[", layer.dilation, "], ", groups);
  table.add({text("conv", dims, "d")}, plain);
  table.add({"opmux::fused_convolution"},
            text(plain, ", activation=", has_constant_weight ? "\"relu\"" : "\"silu\""));
}

}  // namespace

void list_convolutions(LargeCaseTable& table) {
  int turn = 0;
  for (const Layer& layer : layers()) list_layer(table, layer, ++turn % 3 == 0);
}

}  // namespace opmux::conformance

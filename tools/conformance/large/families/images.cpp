// Large cases of the ops that treat each channel of each image alone.
#include "conformance/large/large_case.hpp"

namespace opmux::conformance {
namespace {

struct Images {
  const char* batch;
  const char* channels;
  int64_t height;
  int64_t width;
  const char* layout = "";

  std::string tensor() const { return with_size(height, width) + layout; }
  std::string with_size(int64_t rows, int64_t columns) const {
    return text("T[", batch, ", ", channels, ", ", rows, ", ", columns, "]");
  }
};

/// Large batches, wide channels, more planes than a grid has, and planes past 2^16 pixels.
std::vector<Images> batches() {
  return {{"3/2", "64/3", 112, 112},    {"33/3", "67/5", 31, 33, "@0231"},
          {"2", "2051/7", 14, 15},      {"2", "1031/7", 14, 14, "@0231"},
          {"65543/7", "1", 4, 5},       {"257/7", "259/11", 4, 4},
          {"1", "3/2", 300, 301},       {"1", "1", 523, 1031},
          {"1", "3", 5, 4103, "@0231"}, {"32/3", "64/5", 56, 56}};
}

void list_pooling(LargeCaseTable& table) {
  int turn = 0;
  for (const Images& images : batches()) {
    const std::string input = images.tensor();
    const bool overlaps = ++turn % 3 != 0;
    const std::string window = overlaps ? ", [3, 3], [2, 2], [1, 1]" : ", [2, 2], [2, 2], [0, 0]";
    table.add({"max_pool2d_with_indices", "max_pool2d", "avg_pool2d"}, input + window);
    const int64_t extra = overlaps ? 1 : 0;
    table.add({"avg_pool2d_backward"},
              text(images.with_size((images.height + extra) / 2, (images.width + extra) / 2), ", ",
                   input, window, ", false, true, None"));
    for (const int64_t size : {1, 3}) {
      table.add({"_adaptive_avg_pool2d", "adaptive_avg_pool2d"},
                text(input, ", [", size, ", ", size, "]"));
    }
    table.add({"_adaptive_avg_pool2d_backward"}, text(images.with_size(3, 3), ", ", input));
  }
  table.add({"max_pool2d_with_indices", "max_pool2d", "avg_pool2d"},
            "T[2, 259/7, 40, 41], [5, 5], [1, 1], [2, 2]");
  table.add({"_adaptive_avg_pool2d", "adaptive_avg_pool2d"}, "T[1, 2, 300, 301], [263, 259]");
  for (const std::string volume : {"T[3/2, 67/3, 16, 28, 29]", "T[1, 1, 19, 67, 69]",
                                   "T[257/7, 259/11, 3, 3, 3]", "T[1, 259/7, 9, 9, 9]@02341"}) {
    table.add({"max_pool3d_with_indices", "max_pool3d", "avg_pool3d"}, volume + ", [3], [2], [1]");
    table.add({"_adaptive_avg_pool3d"}, volume + ", [2, 2, 2]");
  }
}

void list_resampling(LargeCaseTable& table) {
  int turn = 0;
  for (const Images& images : batches()) {
    const bool doubles = ++turn % 3 == 1;
    const std::string call =
        text(images.with_size(images.height / 2, images.width / 2), ":[0, 255]", images.layout,
             ", [", doubles ? images.height / 2 * 2 : images.height + 1, ", ",
             doubles ? images.width / 2 * 2 : images.width - 1, "]");
    table.add({"upsample_nearest2d.vec"}, call + ", None");
    table.add({"upsample_bilinear2d.vec"},
              text(call, turn % 2 == 0 ? ", true" : ", false", ", None"));
    table.add({"_upsample_bilinear2d_aa"}, text(images.tensor(), ", [", (images.height / 3) + 1,
                                                ", ", (images.width / 3) + 1, "], false"));
  }
  table.add({"upsample_nearest2d.vec"}, "T[1, 3/2, 523, 541], [224, 224], None");
  table.add({"upsample_bilinear2d.vec"}, "T[1, 3/2, 523, 541]:[0, 255], [224, 224], false, None");
  for (const char* call : {"T[2, 131/3, 64, 65], T[2, 67/7, 131, 2]:[-1.1, 1.1], 0, 0, false",
                           "T[1, 2, 300, 301], T[1, 263/13, 259, 2]:[-1.1, 1.1], 0, 1, true",
                           "T[65543/7, 2, 3, 3], T[65543/7, 2, 3, 2]:[-1.1, 1.1], 2, 0, false"})
    table.add({"grid_sampler_2d"}, call);
  table.add({"col2im"}, "T[5/2, 603/27, 1023], [31, 33], [3, 3], [1, 1], [1, 1], [1, 1]");
  table.add({"col2im"}, "T[1, 4, 22650], [300, 302], [2, 2], [1, 1], [0, 0], [2, 2]");
  table.add({"col2im"}, "T[65543/7, 4, 4], [3, 3], [2, 2], [1, 1], [0, 0], [1, 1]");
}

void list_padding(LargeCaseTable& table) {
  for (const Images& images : batches()) {
    table.add({"reflection_pad2d", "replication_pad2d", "constant_pad_nd"},
              images.tensor() + ", [1, 2, 2, 0]");
  }
  for (const std::string signal : {"T[3/2, 11/2, 70001]", "T[257/7, 259/11, 19]"})
    table.add({"reflection_pad1d", "replication_pad1d", "constant_pad_nd"}, signal + ", [7, 18]");
  table.add({"reflection_pad1d", "replication_pad1d"}, "T[1, 2, 16000], [200, 1031]");
  for (const std::string volume :
       {"T[3/2, 67/3, 16, 28, 29]", "T[1, 1, 19, 67, 69]", "T[257/7, 259/11, 2, 2, 3]"})
    table.add({"reflection_pad3d", "replication_pad3d"}, volume + ", [1, 2, 0, 1, 1, 0]");
}

void list_batch_norms(LargeCaseTable& table) {
  const auto statistics = [](const char* channels) {
    const std::string each = text(", T[", channels, "]");
    return text(each, each, each, each, ":[0.25, 3]");
  };
  for (const Images& images : batches()) {
    const std::string call = images.tensor() + statistics(images.channels);
    table.add({"_native_batch_norm_legit_no_training"}, call + ", 0.1, 1e-5");
    table.add({"batch_norm"}, call + ", false, 0.1, 1e-5, false");
  }
  // In training the statistics are of the whole batch, so only the channels repeat.
  for (const Images& images : {Images{"33", "67/3", 31, 33}, Images{"2", "2051/7", 14, 15, "@0231"},
                               Images{"70001", "9/2", 1, 1}, Images{"2", "3/2", 300, 301}}) {
    table.add(
        {"_native_batch_norm_legit"},
        {images.tensor() + statistics(images.channels) + ", true, 0.1, 1e-5", Filling::Rising});
  }
}

void list_group_norms(LargeCaseTable& table) {
  const std::vector<std::pair<Images, const char*>> all{
      {{"2", "320/30", 64, 64}, "32/3"},  {{"2", "1280/120", 16, 17, "@0231"}, "32/3"},
      {{"1", "6/4", 259, 263}, "3/2"},    {{"3/2", "1031", 7, 7}, "1"},
      {{"33/3", "67/5", 31, 33}, "67/5"}, {{"257/7", "518/22", 2, 3}, "259/11"}};
  for (const auto& [images, groups] : all) {
    const std::string affine = text(", T[", images.channels, "], T[", images.channels, "], ");
    table.add({"native_group_norm"},
              {text(images.tensor(), affine, images.batch, ", ", images.channels, ", ",
                    images.height * images.width, ", ", groups, ", 1e-5"),
               Filling::Rising});
    table.add({"group_norm"},
              {text(images.tensor(), ", ", groups, affine, "1e-5"), Filling::Rising});
  }
  for (const auto& [batch, pixels] : {std::pair{"2", 4103}, {"1031", 9}}) {
    const std::string input = text("T[", batch, ", 320/30, ", pixels, "], ");
    table.add({"native_group_norm_backward"}, text(input, input, "T[", batch, ", 32/3], T[", batch,
                                                   ", 32/3]:[0.25, 3], T[320/30], ", batch,
                                                   ", 320/30, ", pixels, ", 32/3, [1, 1, 1]"));
  }
}

}  // namespace

void list_images(LargeCaseTable& table) {
  list_pooling(table);
  list_resampling(table);
  list_padding(table);
  list_batch_norms(table);
  list_group_norms(table);
}

}  // namespace opmux::conformance

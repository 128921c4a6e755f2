// The ops on images that are composites: pooling, resizing, patches and sampling.
#include "conformance/cases/composite_entries.hpp"
#include "conformance/cases/indices.hpp"

namespace opmux::conformance {
namespace {

void unpool_samples(Samples& s, const Ints& pooled, const Ints& sizes) {
  const Tensor rows = distinct_indices(s, {6, sdk::product(pooled) / 6}, 1, sdk::product(sizes));
  const Tensor self = s.tensor(pooled);
  Values args{self, rows.as_strided(pooled, self.strides(), 0), sizes};
  if (sizes.size() == 3) args.insert(args.end(), {Ints{2, 2, 2}, Ints{0, 0, 0}});
  s.add(args);
}

void register_pools(OpDatabase& ops) {
  const Accuracy maximum = exact().any_zero_sign();
  for (const char* name : {"max_pool1d", "max_pool1d_with_indices"}) {
    add_brief(ops, name, maximum, {"T[2, 3, 9], [2]", "T[3, 10], [3], [2], [1], [2], true"},
              {"T[9], [2]", "T[2, 3], [4]"});
  }
  add_brief(ops, "max_pool3d", maximum, {"T[1, 2, 4, 5, 4], [2, 3, 2], [1, 2, 2]"},
            {"T[4, 4, 4], [2, 2, 2]"});
  add_brief(ops, "adaptive_avg_pool3d", near_largest(8),
            {"T[2, 3, 4, 5], [2, 3, 2]", "T[1, 2, 3, 4, 5], [1, 1, 1]"}, {"T[3, 4, 5], [2, 2, 2]"});
  add_brief(ops, "adaptive_max_pool1d", maximum, {"T[2, 3, 11], [4]", "T[3, 2], [5]"},
            {"T[11], [4]"});
  add_brief(ops, "adaptive_max_pool2d", maximum,
            {"T[2, 3, 7, 5], [3, 4]", "T[3, 4, 6], [2, 2]", "T[0, 3, 4, 4], [2, 2]",
             "T[2, 5, 5]:[1, 1], [2, 3]"},
            {"T[4, 4], [2, 2]", "T[1, 2, 0, 4], [2, 2]"});
  add_brief(ops, "adaptive_max_pool3d", maximum, {"T[1, 2, 5, 3, 4], [2, 2, 3]"},
            {"T[4, 4, 4], [2, 2, 2]"});
  // The samples are no data, so they get no special values.
  add_finite(ops, "fractional_max_pool2d", maximum,
             {"T[2, 3, 9, 8], [2, 3], [4, 3], T[2, 3, 2]:[0, 0.9]",
              "T[2, 5, 5], [2, 2], [1, 4], T[1, 2, 2]:[0, 0.9]"},
             {"T[1, 2, 4, 4], [2, 2], [4, 2], T[1, 2, 2]:[0, 0.9]"});
  add_finite(ops, "fractional_max_pool3d", maximum,
             {"T[1, 2, 7, 5, 6], [2, 2, 3], [3, 2, 3], T[1, 2, 3]:[0, 0.9]"},
             {"T[1, 2, 4, 4, 4], [2, 2, 2], [2, 2, 2], T[1, 2, 2]:[0, 0.9]"});
  add_brief(ops, "max_unpool2d", same_bits(), {}, {"T[1, 2, 2], int64[1, 2, 2]:[9, 9], [3, 3]"})
      .samples([](Samples& s) { unpool_samples(s, {2, 3, 2, 4}, {4, 7}); });
  add_brief(ops, "max_unpool3d", same_bits(), {},
            {"T[1, 1, 2, 2], int32[1, 1, 2, 2]:[0, 0], [2, 2, 2], [1, 1, 1], [0, 0, 0]"})
      .samples([](Samples& s) { unpool_samples(s, {2, 3, 2, 1, 2}, {3, 2, 4}); });
}

/// The first `count` items, as a list without its brackets.
std::string first_of(const std::vector<const char*>& items, size_t count) {
  std::string list;
  for (size_t i = 0; i < count; ++i) list += text(i == 0 ? "" : ", ", items[i]);
  return list;
}

/// A coordinate is off by a few epsilons of the image's size, and moves the result by as much times
/// the slope. These images have under 10 pixels a side.
void register_resize(OpDatabase& ops, const std::string& name, size_t count, bool is_nearest) {
  const bool is_vec = name.ends_with(".vec");
  const std::string image = text("T[2, 2, ", first_of({"7", "4", "3"}, count), "]:[0, 255], ");
  const std::string sizes = text("[", first_of({"11", "3", "3"}, count), "]");
  const std::string scales = first_of({"1.7", "0.8", "1.2"}, count);
  std::vector<std::string> valid;
  std::string middle;
  for (const char* align_corners : {", true", ", false"}) {
    middle = is_nearest ? "" : align_corners;
    valid.push_back(text(image, sizes, middle, is_vec ? ", None" : ""));
    valid.push_back(is_vec ? text(image, "None", middle, ", [", scales, "]")
                           : text(image, sizes, middle, ", ", scales));
    if (is_nearest) break;
  }
  if (!is_vec) valid.push_back(text(image, sizes, middle, ", 1.25"));
  const std::vector<std::string> invalid{
      text("T[2, 2], ", sizes, middle, ", None"),
      text(image, "[", first_of({"0", "3", "3"}, count), "]", middle, ", None")};
  if (is_nearest) {
    add_brief(ops, name, same_bits(), valid, invalid);
  } else {
    add_finite(ops, name, near_largest(64), valid, invalid);
  }
}

void register_resizes(OpDatabase& ops) {
  for (const std::string form : {"", ".vec"}) {
    for (size_t count = 1; count <= 3; ++count) {
      register_resize(ops, text("_upsample_nearest_exact", count, "d", form), count, true);
      if (count != 2 || form.empty())
        register_resize(ops, text("upsample_nearest", count, "d", form), count, true);
    }
    register_resize(ops, "upsample_linear1d" + form, 1, false);
    register_resize(ops, "upsample_trilinear3d" + form, 3, false);
    register_resize(ops, "upsample_bicubic2d" + form, 2, false);
    register_resize(ops, "_upsample_bicubic2d_aa" + form, 2, false);
  }
  register_resize(ops, "upsample_bilinear2d", 2, false);
  register_resize(ops, "_upsample_bilinear2d_aa.vec", 2, false);
}

}  // namespace

void register_image_forms(OpDatabase& ops) {
  register_pools(ops);
  register_resizes(ops);
  add_brief(ops, "im2col", same_bits(),
            {"T[2, 3, 5, 6], [2, 3], [2, 1], [1, 0], [1, 2]",
             "T[2, 3, 3], [1, 1], [1, 1], [0, 0], [1, 1]"},
            {"T[1, 2, 3, 3], [4, 1], [1, 1], [0, 0], [1, 1]"});
  add_brief(ops, "channel_shuffle", same_bits(), {"T[2, 6, 3, 2], 2", "T[1, 4, 5], 4"},
            {"T[2, 6], 2", "T[2, 6, 3], 4"});
  // The points of a nearest sample keep clear of the edges between voxels.
  const std::vector<std::string> volumes{
      "T[2, 2, 3, 4, 5], T[2, 2, 3, 2, 3]:[-1.5, 1.5], 0, 0, false",
      "T[1, 2, 3, 4, 5], T[1, 2, 3, 2, 3]:[-1.5, 1.5], 0, 1, true",
      "T[1, 2, 3, 4, 5], T[1, 2, 3, 2, 3]:[-3, 3], 0, 2, false",
      "T[1, 2, 3, 3, 3], T[1, 1, 1, 2, 3]:[0.6, 1.4], 1, 0, true"};
  add_finite(ops, "grid_sampler_3d", near_largest(128), volumes,
             {"T[1, 1, 2, 2, 2], T[1, 1, 1, 1, 2], 0, 0, false"})
      .dtypes(kFloats - kHalves);
  add_finite(ops, "grid_sampler", near_largest(128),
             {volumes[0], "T[1, 2, 4, 5], T[1, 3, 2, 2]:[-1.5, 1.5], 0, 0, false"},
             {"T[1, 2, 4], T[1, 3, 1], 0, 0, false"})
      .dtypes(kFloats - kHalves);
}

}  // namespace opmux::conformance

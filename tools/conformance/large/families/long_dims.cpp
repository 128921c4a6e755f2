// Each dim of each family of ops, in turn.
#include "conformance/large/dim_sweep.hpp"

namespace opmux::conformance {
namespace {

constexpr int64_t kAny = INT64_MAX;
constexpr int64_t kPast16Bits = 70000;

void sweep_products(LargeCaseTable& table) {
  const SweptDim batch{'b', 2, 3, kPast16Bits};
  const SweptDim rows{'m', 17, 3};
  const SweptDim depth{'k', 16, 0, kAny, Filling::ExactSums};
  const SweptDim columns{'n', 19, 5};
  constexpr int64_t kMost = 45'000'000;
  const std::vector dims{rows, depth, columns};
  // With a dim past 2^20, the others are cut so that no tensor grows past a few million elements.
  constexpr int64_t kMostOfOne = 22'000'000;
  add_sweep(table, {"mm", "matmul"}, {"T[$m, $k], T[$k, $n]", dims, kMostOfOne});
  add_sweep(table, {"addmm"}, {"T[$n], T[$m, $k], T[$k, $n]@10", dims, kMostOfOne});
  add_sweep(table, {"linear", "opmux::fused_linear"},
            {"T[$m, $k], const T[$n, $k], T[$n]", dims, kMostOfOne});
  const std::string both = "T[$b, $m, $k], T[$b, $k, $n]";
  add_sweep(table, {"bmm"}, {both, {batch, rows, depth, columns}, kMost});
  add_sweep(table, {"baddbmm"}, {"T[$b, $m, $n], " + both, {batch, rows, depth, columns}, kMost});
}

void sweep_attention(LargeCaseTable& table) {
  const std::vector<SweptDim> dims{{'b', 2, 2, kPast16Bits},
                                   {'h', 2, 2, kPast16Bits},
                                   {'q', 17, 2, kPast16Bits},
                                   {'k', 19, 0, kPast16Bits}};
  const std::string call = "T[$b, $h, $q, 8]:[-4, 4], T[$b, $h, $k, 8], T[$b, $h, $k, 8]";
  add_sweep(table, {"scaled_dot_product_attention", "opmux::softmax_attention"},
            {call + ", attn_mask=T[$b, 1, $q, $k]:[-8, 8]", dims, 1'000'000});
  // Many queries meet many keys only with one batch and one head.
  for (const char* mask : {"T[17/2, 66001]:[-8, 8]", "bool[17/2, 66001]"}) {
    table.add(
        {"scaled_dot_product_attention"},
        text("T[1, 1, 17/2, 8]:[-4, 4], T[1, 1, 66001, 8], T[1, 1, 66001, 8], attn_mask=", mask));
  }
}

void sweep_convolutions(LargeCaseTable& table) {
  const auto add = [&](const std::string& start, const std::string& groups,
                       const std::vector<SweptDim>& dims, int64_t most) {
    add_sweep(table, {"convolution"}, {text(start, ", false, [0], ", groups), dims, most});
    add_sweep(table, {"opmux::fused_convolution"}, {text(start, ", ", groups), dims, most});
  };
  const SweptDim batch{'n', 2, 2, kPast16Bits};
  const SweptDim inputs{'c', 3, 0, kPast16Bits, Filling::ExactSums};
  const SweptDim outputs{'o', 16, 3, kPast16Bits};
  const SweptDim height{'h', 3, 0, kPast16Bits};
  const SweptDim width{'w', 4, 0, kPast16Bits};
  const std::string layer = "T[$n, $c, $h, $w], T[$o, $c, 3, 3], T[$o], [1], [1], [1]";
  add(layer, "1", {batch, outputs, inputs, height, width}, 2'200'000);
  add("T[$n, $g, $w], T[$g, 1, 3], T[$g], [1], [1], [1]", "$g",
      {batch, {'g', 16, 3, kPast16Bits}, {'w', 5}}, 2'200'000);
  add_sweep(table, {"convolution"},
            {"T[$n, $c, $w], T[$c, $o, 4], T[$o], [2], [1], [1], true, [0], 1",
             {batch, inputs, outputs, width},
             1'100'000});
  // Long windows along each dim, dense and in groups.
  const SweptDim taps{'k', 5, 0, kPast16Bits, Filling::ExactSums};
  add("T[2, 2, $k], T[3, 2, $k], T[3], [1], [2], [1]", "1", {taps}, kAny);
  add("T[2, 2, $k, 3], T[4, 1, $k, 1], T[4], [1], [1], [1]", "2", {taps}, kAny);
  add("T[2, 2, 3, $k], T[3, 2, 1, $k], T[3], [1], [1], [1]", "1", {taps}, kAny);
}

void sweep_images(LargeCaseTable& table) {
  const SweptDim batch{'n', 2, 2, kPast16Bits};
  const SweptDim channels{'c', 16, 2, kPast16Bits};
  const SweptDim width{'w', 5, 0, kPast16Bits};
  const std::vector<SweptDim> planes{batch, channels, {'h', 4, 0, kPast16Bits}, width};
  const auto add = [&](std::initializer_list<std::string> ops, const char* rest) {
    add_sweep(table, ops, {text("T[$n, $c, $h, $w], ", rest), planes, 600'000});
  };
  add({"max_pool2d_with_indices", "max_pool2d", "avg_pool2d"}, "[3, 3], [2, 2], [1, 1]");
  add({"_adaptive_avg_pool2d"}, "[2, 3]");
  add({"replication_pad2d", "constant_pad_nd"}, "[1, 0, 0, 1]");
  // A reflection, and a window of avg_pool3d, must fit within the dims of the image.
  const auto at_least = [](int64_t size, std::vector<SweptDim> dims) {
    for (SweptDim& dim : dims) dim.shortest = dim.period == 0 ? size : 1;
    return dims;
  };
  add_sweep(table, {"reflection_pad2d"},
            {"T[$n, $c, $h, $w], [1, 0, 0, 1]", at_least(2, planes), 600'000});
  add({"upsample_nearest2d.vec"}, "None, [2.0, 1.0]");
  add({"_native_batch_norm_legit_no_training"}, "T[$c], T[$c], T[$c], T[$c]:[0.25, 3], 0.1, 1e-5");
  const std::vector<SweptDim> volumes{
      {'c', 2, 2, kPast16Bits}, {'d', 3, 0, kPast16Bits}, {'h', 4, 0, kPast16Bits}, width};
  const std::string volume = "T[2/1, $c, $d, $h, $w], ";
  const std::string padded = volume + "[0, 1, 1, 0, 1, 1]";
  add_sweep(table, {"replication_pad3d", "constant_pad_nd"}, {padded, volumes, 600'000});
  add_sweep(table, {"reflection_pad3d"}, {padded, at_least(2, volumes), 600'000});
  const std::string pooled = volume + "[3], [2], [1]";
  add_sweep(table, {"max_pool3d_with_indices"}, {pooled, volumes, 600'000});
  add_sweep(table, {"avg_pool3d"}, {pooled, at_least(3, volumes), 1'200'000});
  const std::vector<SweptDim> rows{batch, {'c', 2, 2}, {'w', 5}};
  add_sweep(table, {"replication_pad1d"}, {"T[$n, $c, $w], [2, 1]", rows, 4'300'000});
  add_sweep(table, {"reflection_pad1d"}, {"T[$n, $c, $w], [2, 1]", at_least(3, rows), 6'400'000});
  // A window as long as the image.
  for (const char* call : {"T[2, 3, $k, 3], [$k, 1], [1, 1]", "T[2, 3, 3, $k], [1, $k], [1, 1]"}) {
    add_sweep(table, {"max_pool2d_with_indices", "max_pool2d", "avg_pool2d"},
              {call, {{'k', 5, 0, kPast16Bits}}});
  }
}

void sweep_rows(LargeCaseTable& table) {
  const auto add = [&](std::initializer_list<std::string> ops, const char* rest, Filling filling,
                       int64_t longest) {
    const SweptDim outer{'a', 3, 2};
    const SweptDim length{'l', 17, 0, longest, filling};
    add_sweep(table, ops, {text("T[$a, $l]", rest), {outer, length}});
    add_sweep(table, ops, {text("T[$a, $l, $i]", rest), {outer, length, {'i', 16, 3}}, 600'000});
  };
  add({"sum.dim_IntList"}, ", [1]", Filling::ExactSums, kAny);
  add({"cumsum"}, ", 1", Filling::ExactSums, kAny);
  add({"mean.dim"}, ", [1]", Filling::Rising, kAny);
  add({"var_mean.correction", "var.correction"}, ", [1]", Filling::Rising, kPast16Bits);
  add({"prod.dim_int"}, ", 1", Filling::ExactProducts, kPast16Bits);
  add({"amax", "amin", "any.dims", "all.dims", "flip"}, ", [1]", Filling::LateMaximum, kAny);
  add({"max.dim", "min.dim", "argmax", "argmin"}, ", 1", Filling::LateMaximum, kAny);
  add({"_softmax", "_log_softmax"}, ":[-1, 1], 1, false", Filling::Rising, kPast16Bits);
  add({"sort"}, ":[-100, 100], 1", Filling::Random, kPast16Bits);
  add({"topk"}, ":[-100, 100], 1, 1", Filling::Random, kAny);
  const std::vector<SweptDim> rows{{'a', 3, 2}, {'l', 17, 0, kPast16Bits, Filling::Rising}};
  add_sweep(table, {"native_layer_norm"}, {"T[$a, $l], [$l], T[$l], T[$l], 1e-5", rows});
  add_sweep(table, {"opmux::rms_norm"}, {"T[$a, $l], T[$l], 1e-6", rows});
}

void sweep_movement(LargeCaseTable& table) {
  const SweptDim outer{'a', 2, 2};
  const SweptDim count{'l', 17, 7};
  const SweptDim inner{'i', 16, 3};
  const std::vector dims{outer, count, inner};
  constexpr int64_t kMost = 600'000;
  add_sweep(table, {"index_select"}, {"T[$a, 5, $i], 1, int64[$l]:[0, 4]", dims, kMost});
  add_sweep(table, {"gather"}, {"T[$a, 5, $i], 1, int64[$a, $l, $i]:[0, 4]", dims, kMost});
  add_sweep(table, {"embedding"}, {"T[5, $i], int64[$a, $l]:[0, 4]", dims, kMost});
  add_sweep(table, {"index.Tensor"}, {"T[5, $i], [int64[$a, $l]:[-5, 4]]", dims, kMost});
  const std::vector<SweptDim> whole{outer, {'l', 17, 0, kAny, Filling::ExactSums}, inner};
  add_sweep(table, {"scatter_add"},
            {"T[$a, 5, $i], 1, int64[$a, $l, $i]:[0, 4], T[$a, $l, $i]", whole, kMost});
  add_sweep(table, {"cat"}, {"[T[$a, $l, $i], T[$a, 3, $i]], 1", {outer, {'l', 17}, inner}, kMost});
  add_sweep(table, {"tril", "triu"}, {"T[$a, $l, $i], 1", {outer, {'l', 17}, {'i', 16}}, kMost});
}

}  // namespace

void list_long_dims(LargeCaseTable& table) {
  sweep_products(table);
  sweep_attention(table);
  sweep_convolutions(table);
  sweep_images(table);
  sweep_rows(table);
  sweep_movement(table);
}

}  // namespace opmux::conformance

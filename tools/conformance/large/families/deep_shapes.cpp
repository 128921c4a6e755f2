// The large cases of a deep run: the very largest calls, and sweeps of more ops and arguments.
#include "conformance/large/dim_sweep.hpp"

namespace opmux::conformance {
namespace {

constexpr int64_t kPast16Bits = 70000;
/// So far past 2^24 that a count which stops there is grossly wrong. A float32 cannot hold the
/// last index.
constexpr int64_t kPast24Bits = (1 << 24) + (1 << 20) + 18;

void list_longest_dims(LargeCaseTable& table) {
  const auto add = [&](std::initializer_list<std::string> ops, const std::string& call,
                       Filling filling = Filling::Random) { table.add_deep(ops, {call, filling}); };
  const std::string row = text("T[", kPast24Bits, "]");
  // A right kernel may keep one running float32 sum, so only integers get a total past 2^24.
  for (const auto& [op, rest] :
       {std::pair{"sum.dim_IntList", ", [0]"}, {"sum", ""}, {"cumsum", ", 0"}}) {
    table.add_deep({op}, {row + rest, Filling::Signs, kFloats});
    table.add_deep({op}, {text(row, ":[1, 1]", rest), Filling::Random, kBool | kIntegers});
  }
  add({"mean.dim"}, row + ", [0]", Filling::LateMaximum);
  add({"max.dim", "argmax"}, row + ", 0", Filling::LateMaximum);
  add({"topk"}, row + ", 2", Filling::LateMaximum);
  add({"min.dim", "argmin"}, row + ", 0", Filling::LateMinimum);
  add({"amax", "any.dims"}, row + ", [0]", Filling::LateMaximum);
  add({"amin"}, row + ", [0]", Filling::LateMinimum);
  add({"all"}, row, Filling::LateMinimum);
  add({"nonzero"}, row, Filling::LateMaximum);
  add({"masked_select"}, text(row, ", bool[", kPast24Bits, "]"));
  add({"flip"}, row + ", [0]");
  add({"constant_pad_nd"}, row + ", [3, 2]");
  add({"cat"}, text("[", row, ", T[1031]], 0"));
  add({"max_pool2d_with_indices"}, "T[1, 1, 4220, 4224], [4], [4]");
  table.add_deep({"arange.start_step"},
                 {text("0, ", kPast24Bits, ", 1, dtype=T"), Filling::Random,
                  DTypeSet(DType::Int32) | DType::Int64 | DType::Float32 | DType::Float64});

  const std::string late = text("int64[1031]:[", kPast24Bits - 500000, ", ", kPast24Bits - 1, "]");
  add({"index_select", "gather"}, text(row, ", 0, ", late));
  add({"index.Tensor"}, text(row, ", [", late, "]"));
  add({"index_put"}, text(row, ", [", late, "], T[]"));
  add({"scatter.src"}, text(row, ", 0, ", late, ", T[1031]:[1, 1]"));
  const std::string many = text("int64[", kPast24Bits, "/4099]:[0, 1030]");
  add({"index_select", "gather"}, "T[1031], 0, " + many);
  add({"index.Tensor"}, text("T[1031], [", many, "]"));

  const std::string rows = text("T[", kPast24Bits, "/4099, 2], ");
  add({"sum.dim_IntList", "mean.dim", "amax", "amin", "var_mean.correction"}, rows + "[1]");
  add({"max.dim", "min.dim", "cumsum", "prod.dim_int"}, rows + "1");
  add({"_softmax", "_log_softmax"}, rows + "1, false");
  add({"mm"}, rows + "T[2, 1]");
  const std::string columns = text("T[2, ", kPast24Bits / 4, "/4099], ");
  add({"sum.dim_IntList", "mean.dim", "amax", "amin"}, columns + "[0]");
  add({"max.dim", "min.dim", "cumsum", "sort"}, columns + "0");
  add({"_softmax", "_log_softmax"}, columns + "0, false");
  add({"sort"}, "T[2100001]:[-1000, 1000]");
  add({"_fft_c2c", "_fft_r2c"}, "T[1048576], [0], 0, true");
  add({"_fft_c2r"}, "T[524289], [0], 2, 1048576");
}

/// Each has over 2^25 elements in an input, a result or its scores.
void list_largest_tensors(LargeCaseTable& table) {
  const auto add = [&](std::initializer_list<std::string> ops, const std::string& call) {
    table.add_deep(ops, {call});
  };
  add({"mm", "matmul"}, "T[1031/131, 2], T[2, 32771/257]");
  add({"addmm"}, "T[4099/131], T[8209/257, 2], T[2, 4099/131]");
  add({"linear"}, "T[1031/131, 2], T[32771/257, 2]");
  add({"bmm"}, "T[33/2, 1031/131, 2], T[33/2, 2, 1033/127]");
  add({"convolution"}, "T[9/2, 1, 243, 245], T[64/3, 1, 1, 1], None, [1], [0], [1], false, [0], 1");
  const std::string images = "T[9/2, 64/3, 243, 245], ";
  add({"convolution"}, images + "T[64/3, 1, 3, 3], None, [4], [1], [1], false, [0], 64/3");
  add({"max_pool2d_with_indices", "avg_pool2d"}, images + "[2], [2]");
  add({"_adaptive_avg_pool2d"}, images + "[2, 2]");
  add({"constant_pad_nd", "reflection_pad2d", "replication_pad2d"}, images + "[1, 1, 1, 1]");
  add({"_native_batch_norm_legit_no_training"},
      images + "T[64/3], T[64/3], T[64/3], T[64/3]:[0.25, 3], 0.1, 1e-5");
  add({"native_group_norm"}, images + "None, None, 9/2, 64/3, 59535, 64/3, 1e-5");
  add({"upsample_nearest2d.vec"}, "T[9/2, 64/3, 122, 123], [244, 246], None");
  add({"upsample_bilinear2d.vec"}, "T[9/2, 64/3, 122, 123], [244, 246], false, None");
  const std::string rows = "T[8209/7, 4099], ";
  add({"native_layer_norm"}, rows + "[4099], None, None, 1e-5");
  add({"opmux::rms_norm"}, rows + "T[4099], 1e-6");
  add({"_softmax", "_log_softmax"}, "T[8209/7, 4099]:[-1, 1], 1, false");
  add({"index_select"}, "T[31, 4099], 0, int64[8209/61]:[0, 30]");
  add({"cat"}, "[T[8209/7, 4099], T[8209/7, 3]], 1");
  add({"scaled_dot_product_attention", "opmux::softmax_attention"},
      "T[1, 1, 8209/13, 2]:[-4, 4], T[1, 1, 4103, 2], T[1, 1, 4103, 2]");
}

void list_heavy_products(LargeCaseTable& table) {
  // All three dims past 2^10, a sum that is split between whole tiles, and a few tokens.
  for (const char* both :
       {"T[1040/13, 1056], T[1056, 1032/11]", "T[128/13, 32800], T[32800, 136/11]",
        "T[2, 4096], T[4096, 8200/11]@10"}) {
    table.add_deep({"mm"}, {both, Filling::Random, kFloats});
    table.add_deep({"addmm"}, {text("T[], ", both), Filling::Random, kFloats});
  }
}

void sweep_attention(LargeCaseTable& table) {
  const auto add = [&](const std::string& rest, int64_t period, const char* layout) {
    const std::string cache = text(", T[$b, 2, $k, $d]", layout);
    add_deep_sweep(
        table, {"scaled_dot_product_attention"},
        {text("T[$b, 4, $q, $d]:[-4, 4]", layout, cache, cache, rest, ", enable_gqa=true"),
         {{'b', 1, 1, 64}, {'q', 1, period, 9000}, {'k', 1, 0, 9000}, {'d', 8, 0, 600}},
         period > 0 ? 6'000'000 : 2'000'000});
  };
  add("", 3, "@0213");
  add(", attn_mask=bool[$b, 1, $q, $k]", 3, "");
  add(", is_causal=true", 0, "");
}

void sweep_convolutions(LargeCaseTable& table) {
  const std::vector<SweptDim> dims{
      {'n', 1, 2, 300}, {'c', 8, 0, 2100}, {'o', 8, 3, 2100}, {'h', 3, 0, 600}, {'w', 3, 0, 600}};
  for (const char* layout : {"", "@0231"}) {
    for (const auto& [taps, stride] : {std::pair{1, 1}, {1, 2}, {3, 1}, {3, 2}, {5, 1}}) {
      const auto call = [&](const char* filters, const char* groups) {
        return text("T[$n, $c, $h, $w]", layout, ", T[", filters, ", ", taps, ", ", taps, "]",
                    layout, ", None, [", stride, "], [", taps / 2, "], [1], false, [0], ", groups);
      };
      add_deep_sweep(table, {"convolution"}, {call("$o, $c", "1"), dims, 16'000'000 / taps / taps});
      if (taps == 1) continue;
      add_deep_sweep(
          table, {"convolution"},
          {call("$c, 1", "$c"), {dims[0], {'c', 8, 3, 2100}, dims[3], dims[4]}, 600'000});
    }
  }
}

void sweep_images(LargeCaseTable& table) {
  const std::vector<SweptDim> planes{
      {'n', 2, 2, kPast16Bits}, {'c', 2, 3, kPast16Bits}, {'h', 2, 0, 5000}, {'w', 2, 0, 5000}};
  for (const char* layout : {"", "@0231"}) {
    const auto add = [&](std::initializer_list<std::string> ops, const char* rest) {
      add_deep_sweep(table, ops, {text("T[$n, $c, $h, $w]", layout, ", ", rest), planes, 600'000});
    };
    add({"max_pool2d_with_indices", "avg_pool2d"}, "[2], [2], [1]");
    add({"_adaptive_avg_pool2d"}, "[1, 1]");
    add({"upsample_bilinear2d.vec"}, "None, false, [2.0, 1.5]");
    add({"upsample_nearest2d.vec"}, "None, [1.5, 2.0]");
    add({"group_norm"}, "$c, T[$c], T[$c]");
    add({"mean.dim", "sum.dim_IntList", "amax", "var_mean.correction"}, "[2, 3]");
    add({"_to_copy"}, R"(dtype=float32, memory_format="contiguous_format")");
    add({"_to_copy"}, R"(memory_format="channels_last")");
  }
  add_deep_sweep(table, {"native_group_norm"},
                 {"T[$n, $c, $l], T[$c], T[$c], $n, $c, $l, 1, 1e-5",
                  {{'n', 2, 2, kPast16Bits}, {'c', 2, 0, 5000}, {'l', 2, 0, 9000}},
                  300'000});
  add_deep_sweep(table, {"_native_batch_norm_legit"},
                 {"T[$n, $c, $l], T[$c], T[$c], T[$c], T[$c]:[0.25, 3], true, 0.1, 1e-5",
                  {{'n', 2, 0, 5000}, {'c', 2, 3, kPast16Bits}, {'l', 2, 0, 9000}},
                  300'000});
}

void sweep_rows(LargeCaseTable& table) {
  const SweptDim outer{'a', 2, 2};
  const SweptDim length{'l', 2, 0, 140'000};
  const SweptDim inner{'i', 2, 3};
  const auto add = [&](std::initializer_list<std::string> ops, const char* call) {
    add_deep_sweep(table, ops, {call, {outer, length, inner}, 600'000});
  };
  add({"scatter_reduce.two"},
      R"(T[$a, 5, $i], 1, int64[$a, $l, $i]:[0, 4], T[$a, $l, $i], "amax")");
  add({"unbind_copy.int"}, "T[$a, 3, $l, $i], 1");
  add({"glu"}, "T[$a, 2, $l, $i], 1");
  const std::vector<SweptDim> whole{{'a', 2}, length};
  add_deep_sweep(table, {"masked_select"}, {"T[$a, $l], bool[$a, $l]", whole, 400'000});
  add_deep_sweep(table, {"nonzero"}, {"T[$a, $l]:[0, 1]", whole, 400'000});
  add_deep_sweep(table, {"topk"},
                 {"T[2, $l]:[-100, 100], $k", {length, {'k', 2, 0, 5000}}, 40'000'000});
  const std::vector<SweptDim> signals{outer, {'l', 2, 0, 20'000}};
  add_deep_sweep(table, {"_fft_c2c", "_fft_r2c"}, {"T[$a, $l], [1], 0, true", signals, 200'000});
}

}  // namespace

void list_deep_shapes(LargeCaseTable& table) {
  list_longest_dims(table);
  list_largest_tensors(table);
  list_heavy_products(table);
  sweep_attention(table);
  sweep_convolutions(table);
  sweep_images(table);
  sweep_rows(table);
}

}  // namespace opmux::conformance

// The calls for which real kernels have paths of their own. Such a path is chosen by several
// conditions at once, so these are full products of their choices, and not only pairs.
#include "conformance/large/large_case.hpp"

namespace opmux::conformance {
namespace {

/// A few new tokens of two sequences, with each kind of mask.
void add_decoding(LargeCaseTable& table, int queries, int head, int group, int keys) {
  const bool is_long = keys > 100;
  // Long keys have one head, so the heads of the queries can repeat.
  const std::string heads =
      is_long && group > 2 ? text(group, "/2") : text(group * (is_long ? 1 : 2));
  const std::string cache = text(", T[2, ", is_long ? 1 : 2, ", ", keys, ", ", head, "]");
  const std::string call = text("T[2, ", heads, ", ", queries, ", ", head, "]:[-4, 4]", cache,
                                cache, ", enable_gqa=", group > 1 ? "true" : "false");
  const std::string mask = text("[2, 1, ", queries, ", ", keys, "]");
  const auto add = [&](std::initializer_list<std::string> ops, const std::string& rest) {
    table.add(ops, {call + rest, Filling::Random, kHalves | DType::Float32});
  };
  add({"scaled_dot_product_attention", "opmux::softmax_attention"}, "");
  if (keys > 2000) return;
  add({"scaled_dot_product_attention", "opmux::softmax_attention"}, ", attn_mask=T" + mask);
  add({"scaled_dot_product_attention"}, ", attn_mask=bool" + mask);
  if (!is_long) add({"scaled_dot_product_attention"}, ", is_causal=true");
}

void list_decoding(LargeCaseTable& table) {
  for (const int head : {32, 64, 80, 96, 128, 256}) {
    for (const int group : {1, 2, 4, 7, 8, 16}) add_decoding(table, 1, head, group, 35);
    for (const int queries : {2, 8, 17}) add_decoding(table, queries, head, head / 32, 35);
  }
  for (const int head : {64, 128}) {
    for (const int group : {1, 4, 16}) add_decoding(table, 1, head, group, 1031);
    add_decoding(table, 1, head, 512 / head, 8209);
  }
}

/// A few rows against a matrix, and the reverse, with each operand stored either way.
void list_thin_products(LargeCaseTable& table) {
  for (const int thin : {1, 2, 4, 8}) {
    for (const auto& [depth, wide] : {std::pair{64, 256}, {259, 64}, {1024, 35}}) {
      for (const int stored : {0, 1, 2, 3}) {
        const auto product = [&](const std::string& rows, const std::string& columns) {
          return text("T[", rows, ", ", depth, "]", stored % 2 == 1 ? "@10" : "", ", T[", depth,
                      ", ", columns, "]", stored > 1 ? "@10" : "");
        };
        const std::string many = text(wide, "/7");
        table.add({"mm"}, product(text(thin), many));
        table.add({"mm"}, product(many, text(thin)));
        table.add({"addmm"}, text("T[", many, "], ", product(text(thin), many)));
      }
      const auto batches = [&](int rows, int columns) {
        return text("T[3, ", rows, ", ", depth, "], T[3, ", depth, ", ", columns, "]");
      };
      table.add({"bmm"}, batches(thin, 19));
      table.add({"bmm"}, batches(19, thin));
    }
  }
}

struct Window {
  int64_t image;
  int64_t kernel;
  int64_t stride;
  int64_t padding;
};

void add_layers(LargeCaseTable& table, int dims, const Window& window) {
  std::string image;
  std::string taps;
  for (int dim = 0; dim < dims; ++dim) {
    image += text(", ", window.image);
    taps += text(", ", window.kernel);
  }
  const std::vector<std::string> layouts{"", std::string("@0234").substr(0, 2 + dims) + "1"};
  for (const auto& [inputs, outputs, groups] :
       {std::tuple{1, 1, 1}, {1, 16, 1}, {16, 1, 1}, {3, 8, 1}, {16, 16, 16}, {8, 16, 8}}) {
    for (const int batch : {1, 2}) {
      for (const std::string& layout : layouts) {
        const std::string start = text("T[", batch, ", ", inputs, image, "]", layout, ", T[",
                                       outputs, ", ", inputs / groups, taps, "]", layout,
                                       batch == 1 ? ", None" : text(", T[", outputs, "]"), ", [",
                                       window.stride, "], [", window.padding, "], [1], ");
        const DTypeSet dtypes = kHalves | DType::Float32;
        table.add({"convolution"}, {text(start, "false, [0], ", groups), Filling::Random, dtypes});
        if (dims == 2)
          table.add({"opmux::fused_convolution"}, {text(start, groups), Filling::Random, dtypes});
      }
    }
  }
}

/// Pointwise layers, windows as large as the image or larger, single pixels, and patches.
void list_layers(LargeCaseTable& table) {
  for (const int dims : {1, 2, 3}) {
    for (const Window& window : {Window{4, 1, 1, 0}, Window{5, 1, 2, 0}, Window{1, 1, 1, 0},
                                 Window{3, 3, 1, 0}, Window{1, 3, 1, 1}, Window{4, 2, 2, 0}})
      add_layers(table, dims, window);
  }
  // A depthwise window that is not square shows which of its sides a kernel takes for which.
  for (const char* taps : {"2, 3", "5, 1", "1, 7"}) {
    for (const char* layout : {"", "@0231"}) {
      table.add({"convolution"}, text("T[2, 16, 9, 10]", layout, ", T[16, 1, ", taps,
                                      "], None, [1], [0], [1], false, [0], 16"));
    }
  }
}

/// Every element is beyond the finite number with which a kernel may start a running extreme.
void list_far_values(LargeCaseTable& table) {
  const DTypeSet wide = DTypeSet(DType::Float32) | DType::BFloat16 | DType::Float64;
  for (const auto& [range, dtypes] : {std::pair{":[-65000, -64000]", kFloats},
                                      {":[64000, 65000]", kFloats},
                                      {":[-3.3e38, -3e38]", wide},
                                      {":[3e38, 3.3e38]", wide}}) {
    const auto add = [&](std::initializer_list<std::string> ops, const char* shape,
                         const char* rest) {
      table.add(ops, {text("T[", shape, "]", range, rest), Filling::Random, dtypes});
    };
    for (const char* shape : {"3, 5", "2, 1031", "2, 35, 17"}) {
      add({"amax", "amin"}, shape, ", [1]");
      add({"max.dim", "min.dim", "argmax", "argmin", "sort"}, shape, ", 1");
      add({"_softmax", "_log_softmax"}, shape, ", 1, false");
      for (const char* rest : {", 3, 1, true", ", 3, 1, false"}) add({"topk"}, shape, rest);
    }
    add({"max_pool2d_with_indices", "max_pool2d"}, "2, 17, 5, 6", ", [3], [2], [1]");
    add({"max_pool3d_with_indices"}, "1, 3, 4, 5, 6", ", [3], [2], [1]");
  }
  // Before their scaling, all scores are beyond the largest float16.
  for (const int queries : {1, 19}) {
    for (const char* keys : {":[-33, -32]", ":[32, 33]"}) {
      table.add(
          {"scaled_dot_product_attention", "opmux::softmax_attention"},
          text("T[1, 2, ", queries, ", 64]:[32, 33], T[1, 2, 35, 64]", keys, ", T[1, 2, 35, 64]"));
    }
  }
}

}  // namespace

void list_special_paths(LargeCaseTable& table) {
  list_decoding(table);
  list_thin_products(table);
  list_layers(table);
  list_far_values(table);
}

}  // namespace opmux::conformance

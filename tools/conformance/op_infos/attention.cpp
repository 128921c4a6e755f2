// Attention.
#include <algorithm>
#include <cmath>

#include "conformance/bounds/attention_tolerance.hpp"
#include "conformance/bounds/precision.hpp"
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

Case& add(Samples& s, IntList query, IntList key, Keywords keywords = {}) {
  return s.add({s.tensor(query), s.tensor(key), s.tensor(key)}, std::move(keywords));
}

void plain_samples(Samples& s) {
  add(s, {5, 8}, {7, 8});
  add(s, {3, 5, 19}, {3, 5, 19});
  add(s, {2, 3, 1, 16}, {2, 3, 37, 16});
  add(s, {2, 3, 4, 8}, {2, 3, 1, 8});
  add(s, {2, 3, 4, 8}, {2, 3, 6, 8}, {{"scale", -0.7}});
  add(s, {2, 3, 4, 8}, {2, 1, 6, 8});
  add(s, {2, 1, 3, 4, 8}, {2, 1, 6, 8});
  add(s, {2, 6, 4, 8}, {2, 2, 5, 8}, {{"enable_gqa", true}});
  add(s, {1, 2, 33, 16}, {1, 2, 70, 16});
  s.add({s.tensor({2, 4, 8}), s.tensor({2, 6, 8}), s.tensor({3, 1, 6, 5})});
  s.add({s.tensor({6, 4, 8}), s.tensor({3, 5, 8}), s.tensor({2, 5, 3})}, {{"enable_gqa", true}});
  add(s, {0, 3, 4, 8}, {0, 3, 6, 8});
  add(s, {2, 3, 0, 8}, {2, 3, 6, 8});
  add(s, {2, 3, 4, 8}, {2, 3, 0, 8});
  s.add({s.tensor({4, 0}), s.tensor({6, 0}), s.tensor({6, 3})});
  // A running sum in 16 bits would stick long before the end.
  s.add(
      {s.values({1, 1, 2, 4}, {1}), s.values({1, 1, 640, 4}, {1}), s.values({1, 1, 640, 4}, {3})});
  // Scores that overflow exp, unless the largest is taken off. Small weights underflow to 0.
  s.add({s.tensor({1, 2, 3, 4}, {7, 8}), s.tensor({1, 2, 9, 4}, {7, 8}), s.tensor({1, 2, 9, 4})},
        {{"scale", 4.0}})
      .finite_only();
}

/// The contract leaves open whether a NaN or an infinity that is hidden still spreads.
void masked_samples(Samples& s) {
  const auto masked = [&](IntList query, IntList key, const Tensor& mask) {
    add(s, query, key, {{"attn_mask", mask}}).finite_only();
  };
  for (const Ints& shape : std::vector<Ints>{{4, 6}, {1, 6}, {4, 1}, {3, 4, 6}, {2, 1, 4, 6}}) {
    masked({2, 3, 4, 8}, {2, 3, 6, 8}, s.mask(shape));
    masked({2, 3, 4, 8}, {2, 3, 6, 8}, s.tensor(shape));
  }
  masked({4, 8}, {6, 8}, s.tensor({4, 6}, DType::Float32));
  masked({1, 2, 3, 8}, {1, 2, 2, 8}, Samples::values({3, 2}, {0, 0, 1, 0}, DType::Bool));
  masked({1, 2, 3, 8}, {1, 2, 2, 8}, s.values({3, 2}, {-kInfinity, -kInfinity, 1, -kInfinity}));
  masked({1, 2, 3, 8}, {1, 2, 2, 8}, s.values({3, 2}, {0, -format_of(s.dtype()).largest}));
  // BERT masks with -10,000, and a row of padding has no other key.
  masked({1, 2, 3, 8}, {1, 2, 2, 8}, s.values({3, 2}, {0, -1e4, -1e4, -1e4}));
  // A kernel that works in blocks meets a first one in which every key is hidden.
  Floats late(600, -kInfinity);
  std::fill_n(late.rbegin(), 3, 0);
  masked({1, 1, 2, 4}, {1, 1, 600, 4}, s.values({1, 600}, late));
  // And it may skip the last keys, where a mask hides them from a whole block.
  Floats triangle;
  for (int i = 0; i < 70 * 70; ++i) triangle.push_back(i % 70 <= i / 70 ? 1 : 0);
  masked({1, 1, 70, 4}, {1, 1, 70, 4}, Samples::values({70, 70}, triangle, DType::Bool));
  masked({3, 1, 2, 4}, {3, 1, 35, 4}, Samples::values({3, 1, 1, 35}, triangle, DType::Bool));

  for (const int64_t keys : {1, 3, 19, 37}) {
    add(s, {2, 2, 19, 8}, {2, 2, keys, 8}, {{"is_causal", true}}).finite_only();
  }
  add(s, {1, 4, 5, 8}, {1, 2, 5, 8}, {{"is_causal", true}, {"enable_gqa", true}}).finite_only();
  for (const double p : {0.3, 1.0}) {
    add(s, {2, 3, 4, 8}, {2, 3, 6, 8}, {{"dropout_p", p}}).finite_only();
  }
}

/// A cache that is partly filled, with masks that differ by image, by head and by query. A kernel
/// may skip the keys at either end.
void cache_samples(Samples& s) {
  constexpr int64_t kKeys = 75;
  const auto windows = [&](IntList sizes, double shown, double hidden, DType dtype) {
    Floats elements;
    for (int64_t row = 0; row < sizes[0] * sizes[1] * sizes[2]; ++row) {
      const int64_t begin = (row / sizes[2] * 17 % 40) + (row % sizes[2]);
      for (int64_t key = 0; key < kKeys; ++key)
        elements.push_back(key >= begin && key <= begin + (row % 7) ? shown : hidden);
    }
    return Samples::values(sizes, elements, dtype);
  };
  for (const Ints& sizes :
       std::vector<Ints>{{2, 1, 1, kKeys}, {1, 2, 3, kKeys}, {2, 2, 1, kKeys}}) {
    for (const Tensor& mask :
         {windows(sizes, 1, 0, DType::Bool), windows(sizes, 0.5, -kInfinity, s.dtype()),
          windows(sizes, 0, -format_of(s.dtype()).largest, s.dtype())}) {
      add(s, {2, 2, sizes[2], 16}, {2, 1, kKeys, 16}, {{"attn_mask", mask}, {"enable_gqa", true}})
          .finite_only();
    }
  }
  if (s.dtype() == DType::Float16) return;
  // The lowest number hides nothing in a row that has no other: every key gets the same weight.
  Floats padded(2 * kKeys, -format_of(s.dtype()).largest);
  padded[40] = 0;
  add(s, {1, 1, 2, 4}, {1, 1, kKeys, 4}, {{"attn_mask", s.values({2, kKeys}, padded)}})
      .finite_only();
}

/// The corners in which a bare softmax differs from scaled_dot_product_attention.
void bare_softmax_samples(Samples& s) {
  for (const Ints& shape : std::vector<Ints>{{4, 6}, {1, 6}, {4, 1}, {3, 4, 6}, {2, 1, 4, 6}})
    add(s, {2, 3, 4, 8}, {2, 3, 6, 8}, {{"attn_mask", s.tensor(shape)}});
  add(s, {4, 8}, {6, 8}, {{"attn_mask", s.tensor({4, 6}, DType::Float32)}});
  add(s, {2, 3, 4, 8}, {2, 3, 6, 8}, {{"scale", 0.0}});
  // A row of -inf is NaN, whether the mask or the query makes it so.
  add(s, {1, 2, 3, 8}, {1, 2, 2, 8},
      {{"attn_mask", s.values({3, 2}, {-kInfinity, -kInfinity, 1, -kInfinity})}});
  s.add({s.values({3, 2}, {1, -kInfinity, 1, 1, 0.5, 2}), s.tensor({5, 2}, {1, 2}),
         s.tensor({5, 3})});
  // A masked key or value spreads its NaN or infinity, even from a block that is wholly masked.
  constexpr int64_t kKeys = 300;
  Floats early(kKeys, -kInfinity);
  std::fill_n(early.begin(), 3, 0);
  const Keywords masked{{"attn_mask", s.values({1, kKeys}, early)}};
  for (const double special : {kNaN, kInfinity}) {
    Floats elements(2 * kKeys, 1);
    elements.back() = special;
    const Tensor query = s.tensor({2, 2}, {1, 2});
    s.add({query, s.values({kKeys, 2}, elements), s.tensor({kKeys, 2})}, masked).finite_only();
    s.add({query, s.tensor({kKeys, 2}), s.values({kKeys, 2}, elements)}, masked).finite_only();
  }
}

void shape_errors(Samples& s) {
  add(s, {8}, {6, 8});
  add(s, {4, 8}, {6, 7});
  add(s, {2, 6, 4, 8}, {2, 2, 5, 8});
  add(s, {2, 6, 4, 8}, {2, 4, 5, 8}, {{"enable_gqa", true}});
  add(s, {4, 8}, {6, 8}, {{"enable_gqa", true}});
  add(s, {4, 8}, {6, 8}, {{"attn_mask", s.tensor({6, 4})}});
  add(s, {4, 8}, {6, 8}, {{"attn_mask", s.tensor({2, 4, 6})}});
  add(s, {4, 8}, {6, 8}, {{"attn_mask", s.indices({4, 6}, 0, 2)}});
  s.add({s.tensor({4, 8}), s.tensor({6, 8}), s.tensor({5, 8})});
  s.add({s.tensor({4, 8}), s.tensor({6, 8}), s.mask({6, 8})});
}

}  // namespace

void register_attention(OpDatabase& ops) {
  ops.add("aten::scaled_dot_product_attention", within(1, attention_tolerance))
      .grows_up_to(301)
      .domain({-2, 2})
      .samples([](Samples& s) {
        plain_samples(s);
        masked_samples(s);
        cache_samples(s);
        // More queries, keys and features than one tile holds.
        s.add({s.tensor({1, 1, 70, 72}), s.tensor({1, 1, 131, 72}), s.tensor({1, 1, 131, 67})});
      })
      .errors([](Samples& s) {
        shape_errors(s);
        add(s, {4, 8}, {6, 8}, {{"attn_mask", s.mask({6, 4})}});
        add(s, {4, 8}, {6, 8}, {{"attn_mask", s.mask({4, 6})}, {"is_causal", true}});
        add(s, {4, 8}, {6, 8}, {{"dropout_p", 1.5}});
      });
  ops.add("opmux::softmax_attention", within(1, attention_tolerance))
      .grows_up_to(301)
      .domain({-2, 2})
      .samples([](Samples& s) {
        plain_samples(s);
        bare_softmax_samples(s);
      })
      .errors([](Samples& s) {
        shape_errors(s);
        add(s, {4, 8}, {6, 8}, {{"attn_mask", s.mask({4, 6})}});
      });
}

}  // namespace opmux::conformance

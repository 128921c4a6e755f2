// Attention.
#include <algorithm>

#include "conformance/cases/choices.hpp"

namespace opmux::conformance {
namespace {

/// Whether each key is hidden from each query, in runs that may be longer than a block.
std::vector<bool> hidden_keys(Choices& c, int64_t rows, int64_t keys) {
  const std::string_view hides =
      c.pick_word("hidden keys", {"any", "first", "last", "middle", "both ends", "whole rows"});
  std::vector<bool> hidden;
  for (int64_t row = 0; row < rows; ++row) {
    // Neighbouring rows differ little, so that whole blocks of the scores are hidden.
    const int64_t shown = std::min(keys, 1 + (keys / 8) + (row % 5));
    const int64_t middle = (keys - shown) / 2;
    for (int64_t key = 0; key < keys; ++key) {
      bool is_hidden = hides == "whole rows" && row % 3 == 1;
      if (hides == "any") is_hidden = c.samples().integer(0, 2) == 0;
      if (hides == "first") is_hidden = key < keys - shown;
      if (hides == "last") is_hidden = key >= shown;
      if (hides == "middle") is_hidden = key >= shown && key < keys - shown;
      if (hides == "both ends") is_hidden = key < middle || key >= middle + shown;
      hidden.push_back(is_hidden);
    }
  }
  return hidden;
}

/// `scores` is [..., heads, queries, keys], or has no heads.
Tensor mask_for(Choices& c, Ints scores, bool is_bool) {
  const std::string_view shared_by =
      c.pick_word("mask is shared by", {"batch", "heads", "queries", "heads and queries", "none"});
  const size_t rank = scores.size();
  if (shared_by.ends_with("queries")) scores[rank - 2] = 1;
  if (shared_by.starts_with("heads") && rank > 2) scores[rank - 3] = 1;
  if (shared_by == "batch") scores.erase(scores.begin(), scores.end() - 2);
  Floats elements = elements_of(c.tensor(scores, {-2, 2}));
  const std::vector<bool> hidden =
      hidden_keys(c, std::ssize(elements) / scores.back(), scores.back());
  for (size_t i = 0; i < elements.size(); ++i) {
    if (is_bool) elements[i] = hidden[i] ? 0 : 1;
    if (!is_bool && hidden[i]) elements[i] = -kInfinity;
  }
  return Samples::values(scores, elements, is_bool ? DType::Bool : c.dtype());
}

/// With a trend along the keys, the scores of some queries rise from block to block, and those of
/// the others fall.
Tensor keys_of(Choices& c, const Ints& sizes) {
  Tensor keys = c.tensor(sizes);
  if (!c.flag("trend")) return keys;
  const auto features = static_cast<size_t>(sizes.back());
  const auto count = static_cast<size_t>(sizes[sizes.size() - 2]);
  Floats elements = elements_of(keys);
  for (size_t i = 0; i < elements.size(); i += features)
    elements[i] += 60 * static_cast<double>(i / features % count) / static_cast<double>(count);
  return c.samples().values(sizes, elements);
}

/// A size of 0 stands for that of the query.
void attend(Choices& c) {
  const int64_t queries = c.about("queries", {1, 2, 5, 1, 17, 33, 70, 130});
  const int64_t listed = c.about("keys", {0, 3, 16, 0, 1, 33, 65, 130, 300, 1100});
  const int64_t keys = listed == 0 ? queries : listed;
  const int64_t features = c.size("features", {4, 8, 16, 1, 5, 32, 24, 64, 80, 128, 264});
  const int64_t other = c.size("value features", {0, 0, 3, 0, 16, 40});
  const int64_t values = other == 0 ? features : other;
  const int64_t batch_dims = c.pick("batch dims", {2, 2, 1, 0, 3, 6});
  const int64_t group = batch_dims == 0 ? 1 : c.size("heads in a group", {1, 1, 2, 3, 8});
  Ints key_batch = c.sizes(std::max<int64_t>(batch_dims - 1, 0), c.size("batch", {1, 3}));
  Ints batch = key_batch;
  if (batch_dims > 0) {
    key_batch.push_back(c.size("key heads", {1, 2, 3}));
    batch.push_back(key_batch.back() * group);
  }
  c.costs(joined(batch, {queries, features + values}), keys);
  const std::string_view mask = c.takes("is_causal")
                                    ? c.pick_word("mask", {"none", "causal", "bool", "float"})
                                    : c.pick_word("mask", {"none", "float"});
  // It is left open whether a NaN or an infinity that is hidden still spreads.
  if (mask != "none") c.finite_only();
  if (mask == "bool" || mask == "float")
    c.set({{"attn_mask", mask_for(c, joined(batch, {queries, keys}), mask == "bool")}});
  c.set({{"query", c.tensor(joined(batch, {queries, features}))},
         {"key", keys_of(c, joined(key_batch, {keys, features}))},
         {"value", c.tensor(joined(key_batch, {keys, values}))},
         {"is_causal", mask == "causal"},
         {"enable_gqa", group > 1}});
}

}  // namespace

void state_attention(RangeTable& table) {
  table.add({"scaled_dot_product_attention", "opmux::softmax_attention"}, attend)
      .with("scale", {kNone, 1.0, kNone, 0.02, -0.4, 0.0})
      .rows(RowUse::Scores);
}

}  // namespace opmux::conformance

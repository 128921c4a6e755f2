// Looking up rows of a table, bags of them, and the table's gradient.
#include "conformance/cases/indices.hpp"

namespace opmux::conformance {
namespace {

constexpr int kSumMode = 0;
constexpr int kMeanMode = 1;
constexpr int kMaxMode = 2;

void embedding_samples(Samples& s) {
  for (const Ints& shape : std::vector<Ints>{{}, {0}, {7}, {3, 5}, {2, 0}, {2, 1, 3}}) {
    s.add({s.tensor({7, 19}), s.indices(shape, 0, 7)});
  }
  s.add({s.tensor({7, 19}), s.indices({3, 5}, 0, 7, DType::Int32), 2, true});
  s.add({s.tensor({7, 0}), s.indices({3, 5}, 0, 7)});
  if (wants_large_cases(s)) s.add({s.tensor({50, 301}), s.indices({10, 23}, 0, 50)});
}

void backward_samples(Samples& s) {
  for (const bool scales : {false, true}) {
    s.add({s.tensor({11, 19}), s.indices({11}, 0, 6), 7, -1, scales});
    s.add({s.tensor({3, 5, 7}), s.indices({3, 5}, 0, 4, DType::Int32), 4, 2, scales});
    s.add({s.tensor({5}), s.indices({}, 0, 3), 3, -1, scales});
    s.add({s.tensor({0, 5}), int64s({}), 3, -1, scales});
    s.add({s.tensor({2, 0}), int64s({0, 1}), 3, -1, scales});
    // Long enough for a 16-bit running sum to stall.
    s.add({s.tensor({3000, 1}, {0.5, 1}), s.indices({3000}, 0, 1), 2, -1, scales});
  }
  if (wants_large_cases(s)) s.add({s.tensor({230, 301}), s.indices({230}, 0, 50), 50, 3, false});
}

void bag_samples(Samples& s) {
  for (const int mode : {kSumMode, kMeanMode, kMaxMode}) {
    const auto add = [&](const Tensor& weight, const Tensor& indices, const Tensor& offsets,
                         const Tensor& scales, bool last, int64_t padding) {
      Case& call = s.add({weight, indices, offsets, false, mode, false, scales, last, padding});
      // The second output is then empty or not, by the inputs' strides.
      if (mode == kSumMode && padding < 0) call.layout_matters();
    };
    const auto scales_for = [&](int64_t count) {
      return mode == kSumMode ? s.tensor({count}) : Tensor();
    };
    for (const int64_t padding : {-1, 2}) {
      add(s.tensor({5, 19}), s.indices({11}, 0, 5), int64s({0, 3, 3, 4, 11}), {}, false, padding);
      add(s.tensor({5, 19}), s.indices({11}, 0, 5, DType::Int32),
          Samples::values({4}, {0, 0, 7, 11}, DType::Int32), scales_for(11), true, padding);
      add(s.tensor({3, 2}), int64s({2, 2, 0, 2}), Samples::values({2}, {0, 2}, DType::Int32), {},
          false, padding);
    }
    add(s.tensor({5, 3}), int64s({}), int64s({0, 0}), {}, false, -1);
    add(s.tensor({5, 3}), int64s({}), int64s({0}), {}, true, -1);
    // Of equal maxima, the first counts.
    add(s.values({4, 3}, {1, 2}), int64s({3, 1, 2, 0}), int64s({0}), {}, false, -1);
    // Long enough for a 16-bit running sum to stall.
    add(s.tensor({5, 2}, {0.5, 1}), s.indices({5000}, 0, 5), int64s({0}), {}, false, -1);
    if (!wants_large_cases(s)) continue;
    add(s.tensor({50, 301}), s.indices({230}, 0, 50), int64s({0, 50, 51, 120, 200}),
        scales_for(230), false, 7);
  }
}

void bag_errors(Samples& s) {
  for (const int mode : {kSumMode, kMeanMode, kMaxMode}) {
    s.add({s.tensor({3, 2}), int64s({0, 3}), int64s({0}), false, mode});
    s.add({s.tensor({3, 2}), int64s({0, -2}), int64s({0}), false, mode});
  }
  const Tensor indices = int64s({0, 1, 2});
  s.add({s.tensor({3, 2}), indices, int64s({1, 2})});
  s.add({s.tensor({3, 2}), indices, int64s({0, 4})});
  s.add({s.tensor({3, 2}), indices, int64s({0, 2, 1})});
  s.add({s.tensor({3}), indices, int64s({0})});
  s.add({s.tensor({3, 2}), s.tensor({3}, {0, 2}), int64s({0})});
  s.add({s.tensor({3, 2}), indices, int64s({0}), false, 3});
  s.add({s.tensor({3, 2}), indices, int64s({0}), false, kMeanMode, false, s.tensor({3})});
  s.add({s.tensor({3, 2}), indices, int64s({0}), false, kSumMode, false, s.tensor({2})});
  s.add({s.tensor({3, 2}), indices, int64s({})}, {{"include_last_offset", true}});
}

/// No sum has more terms than there are indices.
int64_t index_count(const WidenedCall& call) { return call.argument("indices").tensor().numel(); }

std::vector<double> bag_tolerance(const WidenedCall& call, size_t output) {
  if (call.number("mode", kSumMode) == kMaxMode) return {};
  return sum_of_terms(index_count)(call, output);
}

}  // namespace

void register_embedding(OpDatabase& ops) {
  ops.add("aten::embedding", same_bits()).samples(embedding_samples).errors([](Samples& s) {
    s.add({s.tensor({3, 4}), int64s({0, 3})});
    s.add({s.tensor({3, 4}), Samples::values({1, 1}, {-1}, DType::Int64)});
    s.add({s.tensor({3, 4}), s.indices({2}, 0, 3, DType::UInt8)});
    s.add({s.tensor({3}), int64s({0})});
  });
  ops.add("aten::embedding_dense_backward", within(1, sum_of_terms(index_count)))
      .samples(backward_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({2, 4}), int64s({0, 3}), 3, -1, false});
        s.add({s.tensor({2, 4}), int64s({0, 1, 2}), 3, -1, false});
        s.add({s.tensor({2, 4}), int64s({0, 1}), -3, -1, false});
        s.add({s.tensor({2, 4}), s.mask({2}), 3, -1, false});
      });
  ops.add("aten::_embedding_bag", within(1, bag_tolerance)).samples(bag_samples).errors(bag_errors);
}

}  // namespace opmux::conformance

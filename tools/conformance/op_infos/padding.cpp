// Padding.
#include "conformance/bounds/precision.hpp"
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

struct Pad {
  Ints input;
  Ints pads;
};

using Pads = std::vector<Pad>;

/// These suit every mode.
Pads pads_in(int64_t count) {
  if (count == 1) {
    return {{{2, 3, 5}, {2, 4}}, {{19, 37}, {0, 3}},  {{2, 6}, {-2, 3}},    {{1, 2, 6}, {-1, -2}},
            {{3, 1}, {0, 0}},    {{0, 2, 4}, {1, 1}}, {{3, 6000}, {17, 30}}};
  }
  if (count == 2) {
    return {{{2, 3, 4, 5}, {1, 4, 3, 0}},
            {{3, 2, 37}, {9, 2, 1, 1}},
            {{1, 19, 5, 6}, {-1, 2, 3, -2}},
            {{0, 2, 3, 3}, {1, 1, 1, 1}},
            {{1, 5, 60, 61}, {3, 2, 1, 4}}};
  }
  return {{{2, 3, 3, 4, 5}, {1, 4, 3, 0, 2, 1}},
          {{3, 2, 3, 19}, {5, 2, 1, 1, 0, 1}},
          {{1, 9, 4, 5, 4}, {-1, 2, 3, -2, -1, -1}},
          {{0, 2, 2, 2, 2}, {1, 1, 1, 1, 1, 1}},
          {{1, 3, 15, 16, 17}, {1, 2, 3, 1, 2, 3}}};
}

/// One small image, and pads that start with these two.
Pad small(int64_t count, int64_t before, int64_t after) {
  Pad pad{Ints(static_cast<size_t>(count + 2), 3), Ints(static_cast<size_t>(2 * count), 1)};
  pad.pads[0] = before;
  pad.pads[1] = after;
  return pad;
}

void add(Samples& s, const Pads& pads) {
  for (const Pad& pad : pads) s.add({s.tensor(pad.input), pad.pads});
}

void register_edges(OpDatabase& ops, int64_t count, bool reflects) {
  ops.add(text("aten::", reflects ? "reflection" : "replication", "_pad", count, "d"), same_bits())
      .samples([=](Samples& s) {
        add(s, pads_in(count));
        // A margin may show what the other end has cropped.
        add(s, {small(count, 2, -2), small(count, -3, 2)});
        if (!reflects) add(s, {small(count, 7, 3)});
        // A crop that is longer than the row starts inside the reflection.
        if (reflects && count == 1) add(s, {{{1, 5}, {-6, 4}}});
      })
      .errors([=](Samples& s) {
        const Pad fine = small(count, 1, 1);
        Pad no_channels = fine;
        no_channels.input[1] = 0;
        add(s, {no_channels, {{}, fine.pads}, {{3}, fine.pads}, {fine.input, {1, 1, 1}}});
        add(s, {small(count, -2, -2)});
        if (reflects) add(s, {small(count, 3, 0), small(count, 0, 3)});
      });
}

void constant_samples(Samples& s) {
  const Pads any_rank{{{}, {}},
                      {{5}, {2, 1}},
                      {{2, 0}, {1, 2}},
                      {{0, 3}, {1, 2}},
                      {{4, 3}, {-3, 2}},
                      {{4, 3}, {-1, -2}},
                      {{2, 3, 2}, {1, 0, -1, 2, 1, 1}},
                      {{4, 130, 127}, {1, 2, 3, 4}}};
  for (const Pads& pads : {any_rank, pads_in(2)}) {
    for (const Pad& pad : pads) s.add({s.tensor(pad.input), pad.pads, s.number(2.7)});
  }
  s.add({s.tensor({3, 4}), Ints{1, 1}});
  // The suite also runs this one channels-last.
  s.add({s.tensor({1, 3, 2, 4}), Ints{1, 2, 0, 1}, s.number(-1)});
  if (!is_float(s.dtype())) return;
  for (const double value : {lowest_of(s.dtype()), -0.0})
    s.add({s.tensor({3, 4}), Ints{1, 2}, value});
}

void constant_errors(Samples& s) {
  add(s, {{{3, 4}, {1}}, {{3}, {1, 1, 1, 1}}, {{}, {1, 1}}, {{3, 4}, {-5, 3}}, {{4}, {-2, -3}}});
  if (s.dtype() == DType::Int8) s.add({s.tensor({3}), Ints{1, 1}, 300});
}

void pad_samples(Samples& s) {
  s.add({s.tensor({}), Ints{}});
  s.add({s.tensor({3, 4}), Ints{1, 2}});
  s.add({s.tensor({2, 3, 4}), Ints{1, -2, 0, 1, 2, 0}, "constant", 3.0});
  s.add({s.tensor({2, 3, 4}), Ints{4, 4}, "circular", 0.0});
  for (const std::string mode : {"circular", "reflect", "replicate"}) {
    if ((s.dtype() == DType::Bool || s.is_float8()) && mode != "circular") continue;
    for (int64_t count = 1; count <= 3; ++count) {
      Pads pads = pads_in(count);
      pads.pop_back();  // the large one, which the parts' own cases cover
      for (const Pad& pad : pads) s.add({s.tensor(pad.input), pad.pads, mode});
    }
  }
}

void pad_errors(Samples& s) {
  s.add({s.tensor({2, 4}), Ints{1, 1}, "mirror"});
  s.add({s.tensor({2, 4}), Ints{1, 1}, "reflect", 1.0});
  s.add({s.tensor({2, 4}), Ints{1, 1, 1}, "replicate"});
  s.add({s.tensor({2, 4}), Ints{1, 1, 1, 1}, "replicate"});
  s.add({s.tensor({4}), Ints{1, 1}, "circular"});
  s.add({s.tensor({2, 4}), Ints{5, 0}, "circular"});
  s.add({s.tensor({2, 4}), Ints{-3, -2}, "circular"});
}

}  // namespace

void register_padding(OpDatabase& ops) {
  ops.add("aten::constant_pad_nd", same_bits()).samples(constant_samples).errors(constant_errors);
  for (int64_t count = 1; count <= 3; ++count) {
    register_edges(ops, count, true);
    register_edges(ops, count, false);
  }
  ops.add("aten::pad", same_bits()).samples(pad_samples).errors(pad_errors);
}

}  // namespace opmux::conformance

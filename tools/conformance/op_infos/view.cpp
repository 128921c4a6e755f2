// Ops that show a tensor's memory under other sizes and strides.
#include <algorithm>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

/// Self's shape, and the arguments after it.
struct Row {
  Ints shape;
  Values rest{};
};

SampleWriter table(std::vector<Row> rows, bool layout_matters = false) {
  return [rows = std::move(rows), layout_matters](Samples& s) {
    for (const Row& row : rows) {
      Case& call = s.add(row.rest);
      call.args.insert(call.args.begin(), s.tensor(row.shape));
      if (layout_matters) call.layout_matters();
    }
  };
}

void register_whole_views(OpDatabase& ops) {
  for (const char* op : {"aten::alias", "aten::detach", "aten::detach_", "aten::squeeze"}) {
    ops.add(op, same_bits()).samples(table({{{}}, {{1, 0, 2}}, {{1}}, {{37}}, {{2, 1, 4, 1, 5}}}));
  }
  ops.add("aten::as_strided", same_bits())
      .samples(table({{{}, {Ints{}, Ints{}}},
                      {{}, {Ints{3, 2}, Ints{0, 0}}},
                      {{4, 6}, {Ints{}, Ints{}, 23}},
                      {{4, 6}, {Ints{6, 4}, Ints{1, 6}}},
                      {{4, 6}, {Ints{3, 5}, Ints{2, 3}, 7}},
                      {{4, 6}, {Ints{0, 5}, Ints{9, 9}, 99}}},
                     true))
      .errors(table({{{4, 6}, {Ints{3, 5}, Ints{2, 3}, 8}},
                     {{4, 6}, {Ints{25}, Ints{1}}},
                     {{4, 6}, {Ints{3}, Ints{INT64_MAX}}},
                     {{4, 6}, {Ints{2}, Ints{-1}, 5}},
                     {{4, 6}, {Ints{2}, Ints{1}, -1}},
                     {{4, 6}, {Ints{-2}, Ints{1}}},
                     {{4, 6}, {Ints{2}, Ints{}}}}));
  ops.add("aten::expand", same_bits())
      .samples(table({{{}, {Ints{}}},
                      {{}, {Ints{2, 19}}},
                      {{3, 1}, {Ints{-1, 35}}},
                      {{2, 1, 2, 3}, {Ints{2, 3, 2, 3}}},
                      {{1, 5}, {Ints{2, 1, 0, -1}}},
                      {{0, 1}, {Ints{0, 4}}}}))
      .errors(table({{{3}, {Ints{4}}},
                     {{0}, {Ints{1}}},
                     {{1, 3}, {Ints{3}}},
                     {{3}, {Ints{-1, 3}}},
                     {{1}, {Ints{-2}}}}));
}

void register_reorderings(OpDatabase& ops) {
  ops.add("aten::permute", same_bits())
      .samples(table({{{}, {Ints{}}},
                      {{7}, {Ints{-1}}},
                      {{2, 0, 3}, {Ints{2, 0, 1}}},
                      {{3, 3, 3}, {Ints{1, 2, 0}}},
                      {{2, 19, 4, 5}, {Ints{0, -2, -1, 1}}}}))
      .errors(table({{{2, 3}, {Ints{0}}}, {{2, 3}, {Ints{1, -1}}}, {{2, 3}, {Ints{0, 2}}}}));
  ops.add("aten::t", same_bits())
      .samples(table({{{}}, {{5}}, {{0, 3}}, {{9, 9}}, {{19, 35}}}))
      .errors(table({{{1, 2, 3}}}));
  ops.add("aten::transpose.int", same_bits())
      .samples(table({{{}, {0, -1}},
                      {{2, 3}, {1, 1}},
                      {{2, 0, 3}, {0, 1}},
                      {{5, 2, 5}, {0, -1}},
                      {{2, 19, 4, 5}, {-2, 1}}}))
      .errors(table({{{2, 3}, {0, 2}}, {{}, {-2, 0}}}));
}

void register_parts(OpDatabase& ops) {
  ops.add("aten::diagonal", same_bits())
      .samples(table({{{5, 5}},
                      {{0, 3}},
                      {{4, 7}, {2}},
                      {{4, 7}, {-3}},
                      {{4, 7}, {7}},
                      {{4, 7}, {-9}},
                      {{3, 2, 5, 4}, {1, -1, 0}}}))
      .errors(table({{{}}, {{3}}, {{3, 3}, {0, 1, -1}}, {{3, 3}, {0, 0, 2}}}));
  ops.add("aten::narrow", same_bits())
      .samples(table({{{5}, {0, 5, 0}}, {{0, 3}, {1, 1, 2}}, {{3, 37}, {-1, -20, 19}}}))
      .errors(table({{{}, {0, 0, 1}}, {{3}, {0, 2, 2}}, {{3}, {0, -4, 1}}, {{3}, {0, 1, -1}}}));
  ops.add("aten::select.int", same_bits())
      .samples(
          table({{{5}, {0, 4}}, {{3, 0}, {0, -3}}, {{2, 19, 4}, {-1, -1}}, {{2, 3, 35}, {1, 1}}}))
      .errors(table({{{}, {0, 0}}, {{3}, {0, 3}}, {{3}, {0, -4}}, {{0}, {0, 0}}, {{3}, {1, 0}}}));
  ops.add("aten::slice.Tensor", same_bits())
      .samples(table({{{5}},
                      {{0, 3}, {1, 1}},
                      {{3, 37}, {1, 2, INT64_MAX}},
                      {{3, 37}, {-1, -30, -2, 3}},
                      {{3, 37}, {1, -99, kNone, 50}},
                      {{3, 37}, {1, 9, 4}},
                      {{3, 37}, {0, 7}},
                      {{2, 5, 3, 4}, {1, kNone, 4, 2}}}))
      .errors(table({{{}}, {{3}, {1}}, {{3}, {0, 0, 3, 0}}, {{3}, {0, 2, 0, -1}}}));
}

void register_lists(OpDatabase& ops) {
  for (const char* op : {"aten::chunk", "aten::split.Tensor"}) {
    ops.add(op, same_bits())
        .samples(table({{{5}, {1}},
                        {{5}, {9}},
                        {{0, 2}, {3}},
                        {{6, 0}, {4}},
                        {{2, 37, 3}, {5, -2}},
                        {{3, 12}, {4, 1}}}))
        .errors(table({{{}, {1}}, {{3}, {0}}, {{3}, {-1}}, {{3}, {1, 1}}}));
  }
  ops.add("aten::split_with_sizes", same_bits())
      .samples(table({{{5}, {Ints{5}}},
                      {{0, 2}, {Ints{}}},
                      {{0, 2}, {Ints{0, 0}}},
                      {{2, 37, 3}, {Ints{0, 19, 0, 1, 17, 0}, -2}}}))
      .errors(table({{{}, {Ints{1}}}, {{3}, {Ints{1, 1}}}, {{3}, {Ints{4, -1}}}, {{3}, {Ints{}}}}));
  ops.add("aten::unbind.int", same_bits())
      .samples(table({{{3}}, {{0, 2}}, {{0, 2}, {1}}, {{2, 19, 4}, {-1}}}))
      .errors(table({{{}}, {{2, 3}, {2}}}));
}

void register_single_dims(OpDatabase& ops) {
  ops.add("aten::squeeze.dim", same_bits())
      .samples(table({{{}, {-1}}, {{1}, {0}}, {{1, 0}, {1}}, {{3, 1, 5}, {-2}}, {{3, 1, 5}, {0}}}))
      .errors(table({{{1, 3}, {2}}, {{}, {1}}}));
  ops.add("aten::squeeze.dims", same_bits())
      .samples(table({{{}, {Ints{0}}},
                      {{1, 3}, {Ints{}}},
                      {{1, 0}, {Ints{0, 1}}},
                      {{1, 3, 1, 5, 1}, {Ints{-1, 1, 0}}}}))
      .errors(table({{{1, 3}, {Ints{2}}}, {{1, 3}, {Ints{0, -2}}}}));
  ops.add("aten::unsqueeze", same_bits())
      .samples(table({{{}, {-1}}, {{0}, {1}}, {{3, 7}, {-3}}, {{3, 7}, {1}}, {{3, 4, 5}, {3}}}))
      .errors(table({{{3}, {2}}, {{3}, {-3}}, {{}, {1}}}));
}

void register_reshapes(OpDatabase& ops) {
  const std::vector<Row> shapes{{{}, {Ints{1, -1}}},
                                {{1, 1}, {Ints{}}},
                                {{0, 6}, {Ints{3, -1, 5}}},
                                {{4, 6}, {Ints{6, 4}}},
                                {{4, 6}, {Ints{2, 2, 1, 3, 2}}},
                                {{2, 3, 4, 5}, {Ints{2, -1}}},
                                {{2, 3, 4, 5}, {Ints{2, 3, 20}}}};
  const SampleWriter wrong_sizes = table({{{4, 6}, {Ints{5, 5}}},
                                          {{4, 6}, {Ints{5, -1}}},
                                          {{4, 6}, {Ints{-1, -1}}},
                                          {{4, 6}, {Ints{-4, -6}}},
                                          {{4, 6}, {Ints{0, -1}}},
                                          {{0, 6}, {Ints{0, -1}}}});
  ops.add("aten::reshape", same_bits()).samples(table(shapes)).errors(wrong_sizes);
  ops.add("aten::view", same_bits()).samples(table(shapes, true)).errors([wrong_sizes](Samples& s) {
    wrong_sizes(s);
    s.add({s.tensor({4, 6}).as_strided({6, 4}, {1, 6}, 0), Ints{24}});
  });
  ops.add("aten::flatten.using_ints", same_bits())
      .samples(table(
          {{{}}, {{2, 0, 3}, {1}}, {{2, 3, 4, 5}}, {{2, 3, 4, 5}, {1, -2}}, {{2, 3}, {1, 1}}}))
      .errors(table({{{2, 3}, {1, 0}}, {{2, 3}, {2}}}));
  ops.add("aten::unflatten.int", same_bits())
      .samples(table(
          {{{1}, {0, Ints{1}}}, {{0, 6}, {1, Ints{-1, 2}}}, {{2, 12, 5}, {-2, Ints{3, 1, -1}}}}))
      .errors(table({{{}, {0, Ints{1}}},
                     {{1}, {0, Ints{}}},
                     {{0, 6}, {1, Ints{4, 2}}},
                     {{6}, {1, Ints{6}}}}));
}

/// The ops that take another tensor's shape.
void register_shape_of_other(OpDatabase& ops) {
  const auto like = [](const Ints& self, const Ints& other) {
    return [=](Samples& s) {
      s.add({s.tensor(self), s.mask(other)}).layout_matters();
      s.add({s.tensor({}), s.tensor({1, 1})});
    };
  };
  const auto wrong_size = [](Samples& s) { s.add({s.tensor({4, 6}), s.tensor({5, 5})}); };
  ops.add("aten::expand_as", same_bits()).samples(like({3, 1}, {2, 3, 19})).errors(wrong_size);
  for (const char* op : {"aten::view_as", "aten::reshape_as"})
    ops.add(op, same_bits()).samples(like({4, 6}, {2, 4, 3})).errors(wrong_size);
}

/// The elements past the old ones are unspecified.
std::string keeps_old_elements(const OpInfo& op, const Case& call, const Tensors& results) {
  const Tensor& before = find_argument(op, call, "self")->tensor();
  const int64_t kept = std::min(before.numel(), results[0].numel());
  const Tensor wanted = before.as_strided({kept}, {1}, 0);
  const Tensor found = results[0].as_strided({kept}, {1}, 0);
  for (int64_t i = 0; i < kept; ++i) {
    if (found.at(i) != wanted.at(i))
      return text("element ", i, " in memory is ", found.at(i), ", but was ", wanted.at(i));
  }
  return {};
}

void resize_samples(Samples& s) {
  for (const Ints& shape : std::vector<Ints>{{}, {0}, {4, 6}, {5, 3}, {7, 9, 2}}) {
    s.add({s.tensor({4, 6}), shape}).layout_matters().finite_only();
    s.add({s.tensor({0}), shape}).layout_matters().finite_only();
  }
  s.add({s.tensor({4, 6}), Ints{2, 3, 4, 5}}, {{"memory_format", "channels_last"}})
      .layout_matters()
      .finite_only();
}

}  // namespace

void register_view(OpDatabase& ops) {
  register_whole_views(ops);
  register_reorderings(ops);
  register_parts(ops);
  register_lists(ops);
  register_single_dims(ops);
  register_reshapes(ops);
  register_shape_of_other(ops);
  ops.add("aten::resize_", by_property(keeps_old_elements))
      .samples(resize_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({3}), Ints{-1}});
        s.add({s.tensor({3}), Ints{3}}, {{"memory_format", "channels_last"}});
        s.add({s.tensor({3}), Ints{3}}, {{"memory_format", "preserve_format"}});
      });
}

}  // namespace opmux::conformance

// Ops that join tensors, or put their elements in another order.
#include "conformance/cases/indices.hpp"

namespace opmux::conformance {
namespace {

void cat_samples(Samples& s) {
  s.add({Tensors{s.tensor({0}), s.values({2}, {4, 5}), s.tensor({0}), s.values({1}, {6})}, 0});
  s.add({Tensors{s.tensor({37})}});
  s.add({Tensors{s.tensor({2, 5, 7}), s.tensor({1, 5, 7}), s.tensor({3, 5, 7})}, -3});
  s.add({Tensors{s.tensor({2, 3, 4, 5}), s.tensor({2, 2, 4, 5})}, 1});
  s.add({Tensors{s.tensor({3, 19}), s.tensor({3, 0}), s.tensor({3, 1})}, -1});
  s.add({Tensors{s.tensor({0}), s.tensor({3, 2}), s.tensor({3, 4})}, 1});
  s.add({Tensors{s.tensor({0}), s.tensor({0})}, 1});
  s.add({Tensors{s.tensor({0, 3}), s.tensor({0, 2})}, 1});
  if (s.is_float8()) return;
  s.add({Tensors{s.tensor({3, 2}), s.mask({3, 4}), s.tensor({3, 1}, DType::Int8)}, 1});
  s.add({Tensors{s.tensor({5}), s.tensor({0}, DType::Float64)}});
  if (wants_large_cases(s)) s.add({Tensors{s.tensor({230, 301}), s.tensor({230, 3})}, 1});
}

void stack_samples(Samples& s) {
  for (int dim = -1; dim < 4; ++dim) {
    s.add({Tensors{s.tensor({2, 3, 4, 5}), s.tensor({2, 3, 4, 5}), s.tensor({2, 3, 4, 5})}, dim});
  }
  s.add({Tensors{s.tensor({37})}});
  s.add({Tensors{s.tensor({}), s.tensor({})}});
  for (const int dim : {0, 1}) {
    s.add({Tensors{s.tensor({0}), s.tensor({0})}, dim});
    if (!s.is_float8()) s.add({Tensors{s.mask({7}), s.tensor({7})}, dim});
  }
  if (wants_large_cases(s)) s.add({Tensors{s.tensor({230, 301}), s.tensor({230, 301})}, 1});
}

void flip_samples(Samples& s) {
  for (const Ints& dims : std::vector<Ints>{{}, {0}, {-1}, {1, 2}, {3, 0, 1}}) {
    s.add({s.tensor({3, 4, 1, 19}), dims});
  }
  s.add({s.tensor({}), Ints{0}});
  s.add({s.tensor({3, 0}), Ints{0, 1}});
  if (wants_large_cases(s)) s.add({s.tensor({230, 301}), Ints{0, 1}});
}

void roll_samples(Samples& s) {
  for (const int64_t shift : Ints{0, 1, -2, 19, 40, -(int64_t{1} << 40)}) {
    s.add({s.tensor({3, 19}), Ints{shift}, Ints{-1}});
    s.add({s.tensor({3, 19}), Ints{shift}});
  }
  s.add({s.tensor({2, 3, 4, 5}), Ints{1, -2, 1}, Ints{1, 3, 1}});
  s.add({s.tensor({}), Ints{1}});
  s.add({s.tensor({3, 0}), Ints{1}, Ints{1}});
  if (wants_large_cases(s)) s.add({s.tensor({230, 301}), Ints{3}, Ints{1}});
}

void tril_samples(Samples& s) {
  for (const int64_t diagonal : {0, 1, -2, 18, 100, -100}) s.add({s.tensor({5, 19}), diagonal});
  s.add({s.tensor({2, 3, 7, 4}), -1});
  s.add({s.tensor({1, 1})});
  s.add({s.tensor({3, 0})});
  s.add({s.tensor({0, 3, 3})});
  // What is above the diagonal is replaced, not multiplied by 0.
  if (is_float(s.dtype())) s.add({s.values({4, 5}, {kNaN, -kInfinity})});
  if (wants_large_cases(s)) s.add({s.tensor({230, 301}), 7});
}

void repeat_samples(Samples& s) {
  for (const Ints& repeats : std::vector<Ints>{{1, 1}, {2, 1}, {3, 2}, {2, 1, 3}, {0, 2}}) {
    s.add({s.tensor({3, 7}), repeats});
  }
  s.add({s.tensor({2, 3, 1, 5}), Ints{1, 2, 3, 1}});
  s.add({s.tensor({}), Ints{}});
  s.add({s.tensor({}), Ints{2, 3}});
  s.add({s.tensor({0, 2}), Ints{2, 2}});
  if (wants_large_cases(s)) s.add({s.tensor({23, 43}), Ints{10, 7}});
}

void shuffle_samples(Samples& s) {
  s.add({s.tensor({8, 3, 5}), 2});
  s.add({s.tensor({2, 18, 2, 7}), 3});
  s.add({s.tensor({2, 3, 4, 5}), 1});
  s.add({s.tensor({2, 2, 4, 1, 3}), 2}).layout_matters();
  s.add({s.tensor({0, 4, 2, 3}), 2});
  if (wants_large_cases(s)) s.add({s.tensor({2, 12, 53, 57}), 2});
}

void unshuffle_samples(Samples& s) {
  s.add({s.tensor({2, 6, 10}), 2});
  s.add({s.tensor({2, 2, 6, 21}), 3});
  s.add({s.tensor({2, 3, 4, 5}), 1});
  s.add({s.tensor({2, 2, 1, 2, 6}), 2}).layout_matters();
  s.add({s.tensor({0, 1, 4, 6}), 2});
  if (wants_large_cases(s)) s.add({s.tensor({2, 3, 106, 114}), 2});
}

void shuffle_errors(Samples& s) {
  s.add({s.tensor({4, 4}), 2});
  s.add({s.tensor({4, 2, 2}), 0});
  s.add({s.tensor({4, 2, 2}), -2});
  s.add({s.tensor({6, 2, 3}), 2});
}

void diff_samples(Samples& s) {
  for (const int order : {0, 1, 2, 5, 9}) {
    s.add({s.tensor({5, 19}), order});
    s.add({s.tensor({5, 19}), order, 0});
  }
  s.add({s.tensor({3, 4, 5}), 1, -2, s.tensor({3, 2, 5}), s.tensor({3, 1, 5})});
  s.add({s.tensor({7}), 2, 0, kNone, s.mask({2})});
  s.add({s.tensor({7}), 1, 0, s.tensor({1}, DType::Float64)});
  s.add({s.tensor({7}), 0, 0, s.tensor({2})});
  s.add({s.tensor({0})});
  s.add({s.tensor({0, 3})});
  if (wants_large_cases(s)) s.add({s.tensor({230, 301})});
}

}  // namespace

void register_rearrange(OpDatabase& ops) {
  ops.add("aten::cat", same_bits()).samples(cat_samples).errors([](Samples& s) {
    s.add({Tensors{}});
    s.add({Tensors{s.tensor({}), s.tensor({})}});
    s.add({Tensors{s.tensor({2, 3}), s.tensor({2, 4})}});
    s.add({Tensors{s.tensor({0, 3}), s.tensor({2, 4})}});
    s.add({Tensors{s.tensor({2, 3}), s.tensor({3})}});
    s.add({Tensors{s.tensor({2, 3})}, 2});
    if (s.is_float8()) s.add({Tensors{s.tensor({2}), s.tensor({2}, DType::Float32)}});
  });
  ops.add("aten::stack", same_bits()).samples(stack_samples).errors([](Samples& s) {
    s.add({Tensors{}});
    s.add({Tensors{s.tensor({2}), s.tensor({0})}});
    s.add({Tensors{s.tensor({2})}, 2});
  });
  ops.add("aten::flip", same_bits()).samples(flip_samples).errors([](Samples& s) {
    s.add({s.tensor({2, 3}), Ints{2}});
    s.add({s.tensor({2, 3}), Ints{1, -1}});
  });
  ops.add("aten::roll", same_bits()).samples(roll_samples).errors([](Samples& s) {
    s.add({s.tensor({2, 3}), Ints{}});
    s.add({s.tensor({2, 3}), Ints{1, 2}});
    s.add({s.tensor({2, 3}), Ints{1}, Ints{0, 1}});
    s.add({s.tensor({2, 3}), Ints{1}, Ints{2}});
    s.add({s.tensor({}), Ints{1}, Ints{0}});
  });
  ops.add("aten::tril", same_bits()).samples(tril_samples).errors([](Samples& s) {
    s.add({s.tensor({3})});
  });
  ops.add("aten::repeat", same_bits()).samples(repeat_samples).errors([](Samples& s) {
    s.add({s.tensor({2, 3}), Ints{2}});
    s.add({s.tensor({2, 3}), Ints{2, -1}});
    s.add({s.tensor({2, 3}), Ints{1 << 30, 1 << 30, 1 << 30}});
  });
  ops.add("aten::pixel_shuffle", same_bits()).samples(shuffle_samples).errors(shuffle_errors);
  ops.add("aten::pixel_unshuffle", same_bits()).samples(unshuffle_samples).errors(shuffle_errors);

  // Each order is one correctly rounded subtraction.
  ops.add("aten::diff", exact()).samples(diff_samples).errors([](Samples& s) {
    s.add({s.tensor({})});
    s.add({s.tensor({3}), -1});
    s.add({s.tensor({3}), 1, 1});
    s.add({s.tensor({3, 2}), 1, 0, s.tensor({1, 3})});
    s.add({s.tensor({3, 2}), 1, 0, kNone, s.tensor({2})});
  });
}

}  // namespace opmux::conformance

// Ops that pick or replace elements by tensors of indices, or by masks.
#include <algorithm>

#include "conformance/cases/indices.hpp"

namespace opmux::conformance {
namespace {

Tensor mask_of(IntList sizes, FloatList pattern, DType dtype = DType::Bool) {
  return Samples::values(sizes, pattern, dtype);
}

void index_samples(Samples& s) {
  const Tensor gap;
  const auto any = [&](IntList sizes, int64_t size) { return s.indices(sizes, -size, size); };
  s.add({s.tensor({2, 4, 3}), Tensors{gap, int64s({-1, 0, -4})}});
  for (const Tensors& indices : std::vector<Tensors>{
           {any({7}, 3)},
           {any({}, 3)},
           {any({0}, 3)},
           {gap, gap, gap, any({2, 9}, 7)},
           {gap, any({6, 1}, 4), any({3}, 5)},
           {gap, any({2, 3}, 4), gap, any({2, 1}, 7)},
           {any({2}, 3), any({}, 4), any({2}, 5), s.indices({3, 2}, -7, 7, DType::Int32)},
           {s.mask({3})},
           {gap, s.mask({4, 5})},
           {s.mask({3, 4, 5, 7})},
           {gap, mask_of({4}, {0})},
           {gap, gap, mask_of({5}, {0, 2, 1}, DType::UInt8)},
           {mask_of({3}, {1, 0}), gap, any({4, 2}, 5)}}) {
    s.add({s.tensor({3, 4, 5, 7}), indices});
  }
  s.add({s.tensor({3, 0}), Tensors{any({2}, 3)}});
  s.add({s.tensor({0, 3}), Tensors{any({0}, 1)}});
  if (!wants_large_cases(s)) return;
  s.add({s.tensor({50, 301}), Tensors{any({230}, 50)}});
  s.add({s.tensor({50}), Tensors{any({66001}, 50)}});
}

std::vector<Tensors> bad_indices_for_3x4(Samples& s) {
  return {{int64s({0, 3})},
          {Tensor(), int64s({-5})},
          {int64s({0}), int64s({0}), int64s({0})},
          {int64s({0, 1}), int64s({0, 1, 2})},
          {s.indices({2}, 0, 3, DType::Int16)},
          {s.indices({2}, 0, 3, DType::Float32)},
          {s.mask({4})},
          {s.mask({3, 3})}};
}

void index_put_samples(Samples& s) {
  const Tensor gap;
  const auto distinct = [&](int64_t count, int64_t size) {
    return distinct_indices(s, {count}, 0, size);
  };
  const std::vector<std::pair<Tensors, Ints>> puts{
      {{distinct(2, 3)}, {2, 4, 7}},
      {{gap, int64s({-1, 0, -3})}, {3, 1}},
      {{gap, int64s({})}, {}},
      {{s.indices({}, -3, 3)}, {7}},
      {{distinct_indices(s, {2, 1}, 0, 3, DType::Int32), gap, distinct(5, 7)}, {2, 5, 4}},
      {{gap, distinct(3, 4), distinct(3, 7)}, {3, 3}},
      {{mask_of({3, 4}, {1, 0})}, {6, 7}},
      {{gap, mask_of({4}, {0, 3}, DType::UInt8)}, {2, 1}},
      {{mask_of({3}, {1, 0}), gap, distinct(2, 7)}, {}},
      {{gap, s.mask({4})}, {}},
      {{s.mask({3, 4, 7})}, {1}}};
  for (const bool accumulate : {false, true}) {
    for (const auto& [indices, shape] : puts) {
      s.add({s.tensor({3, 4, 7}), indices, s.tensor(shape), accumulate});
    }
    s.add({s.tensor({9}), Tensors{distinct(9, 9)}, s.tensor({9}), accumulate});
    s.add({s.tensor({3, 0}), Tensors{distinct(2, 3)}, s.tensor({}), accumulate});
    if (!wants_large_cases(s)) continue;
    s.add({s.tensor({40, 1801}), Tensors{distinct(37, 40)}, s.tensor({37, 1801}), accumulate});
  }
  if (s.is_float8()) {
    // No partial sum is above 8, so none is rounded, whether it is kept in 8 bits or in more.
    s.add({s.whole_numbers({5, 3}), Tensors{int64s({0, 3, -5, 0, 3})}, s.whole_numbers({5, 3}),
           true})
        .finite_only();
    return;
  }
  s.add({s.tensor({5, 3}), Tensors{s.indices({37}, -5, 5)}, s.tensor({37, 3}), true});
  // Long enough for a 16-bit running sum to stall.
  s.add({s.tensor({2}), Tensors{s.indices({5000}, 0, 2)}, s.tensor({5000}, {0.5, 1}), true});
}

/// An element is replaced exactly, or is a sum of at most as many values as there are indices.
std::vector<double> index_put_tolerance(const WidenedCall& call, size_t output) {
  if (!call.number("accumulate", false).to<bool>()) return {};
  return sum_of_terms([](const WidenedCall& own) {
    const Value indices = own.argument("indices");
    int64_t count = 1;
    for (const Tensor& index : indices.get<Tensors>()) count *= index.defined() ? index.numel() : 1;
    return count + 1;
  })(call, output);
}

void index_select_samples(Samples& s) {
  for (int dim = -3; dim < 3; ++dim) s.add({s.tensor({4, 5, 19}), dim, s.indices({7}, 0, 4)});
  s.add({s.tensor({4, 5}), 1, s.indices({5}, 0, 5, DType::Int32)});
  s.add({s.tensor({4, 5}), 0, s.indices({}, 0, 4)});
  s.add({s.tensor({4, 5}), 1, int64s({})});
  s.add({s.tensor({4, 0}), 0, int64s({3})});
  s.add({s.tensor({}), 0, int64s({0})});
  if (wants_large_cases(s)) s.add({s.tensor({50, 301}), 0, s.indices({230}, 0, 50)});
}

void index_copy_samples(Samples& s) {
  s.add({s.tensor({4, 5, 19}), 0, distinct_indices(s, {4}, 0, 4), s.tensor({4, 5, 19})});
  s.add({s.tensor({4, 5, 19}), -2, distinct_indices(s, {2}, 0, 5), s.tensor({4, 2, 19})});
  s.add({s.tensor({4, 5, 19}), 2, distinct_indices(s, {7}, 0, 19), s.tensor({4, 5, 7})});
  s.add({s.tensor({7}), 0, distinct_indices(s, {7}, 0, 7), s.tensor({7})});
  s.add({s.tensor({4, 5}), 1, s.indices({}, 0, 5), s.tensor({4, 1})});
  s.add({s.tensor({4, 5}), 1, int64s({}), s.tensor({4, 0})});
  s.add({s.tensor({4}), 0, int64s({2}), s.tensor({})});
  s.add({s.tensor({}), 0, int64s({0}), s.tensor({1})});
  if (!wants_large_cases(s)) return;
  s.add({s.tensor({40, 1801}), 0, distinct_indices(s, {37}, 0, 40), s.tensor({37, 1801})});
}

/// The shapes of self and of the mask.
std::vector<std::pair<Ints, Ints>> masked_shapes(const Samples& s) {
  std::vector<std::pair<Ints, Ints>> shapes{{{}, {}},        {{0, 3}, {3}},
                                            {{37}, {37}},    {{5, 19}, {}},
                                            {{19}, {5, 19}}, {{2, 3, 2, 3}, {2, 1, 2, 3}}};
  if (wants_large_cases(s)) shapes.push_back({{230, 301}, {230, 301}});
  return shapes;
}

void masked_scatter_samples(Samples& s) {
  for (const auto& [self, mask] : masked_shapes(s)) {
    const int64_t enough = std::max(sdk::product(self), sdk::product(mask));
    s.add({s.tensor(self), s.mask(mask), s.tensor({enough})});
  }
  s.add({s.tensor({3, 4}), mask_of({3, 4}, {0, 1}), s.tensor({2, 3})});
  s.add({s.tensor({3, 4}), mask_of({3, 4}, {0}), s.tensor({0})});
}

void nonzero_samples(Samples& s) {
  for (const Ints& shape : std::vector<Ints>{{}, {0, 3}, {37}, {5, 19}, {2, 3, 1, 5}}) {
    s.add({s.values(shape, {2, 0, 0, 1, -0.0, 3, 1})});
    s.add({s.values(shape, {0})});
  }
  if (is_float(s.dtype())) s.add({s.values({21}, {kNaN, 0, -kInfinity})});
  if (is_complex(s.dtype())) s.add({s.tensor({5, 3})});
  if (wants_large_cases(s)) s.add({s.values({230, 301}, {0, 0, 0, 1, 0, 0, 0, 0, 2, 0, 0})});
}

void repeat_interleave_samples(Samples& s) {
  for (const int64_t count : {0, 1, 37}) s.add({s.tensor({count}, {0, 4})});
  s.add({s.values({3}, {0})});
  s.add({s.values({3}, {0})}, {{"output_size", 0}});
  s.add({s.values({4}, {2, 0, 3, 1})}, {{"output_size", 6}});
  s.add({s.values({3}, {100})});
  if (s.dtype() == DType::Int64) s.add({s.tensor({700}, {0, 200})});
}

}  // namespace

void register_indexing(OpDatabase& ops) {
  ops.add("aten::index.Tensor", same_bits())
      .grows_up_to(1001)
      .samples(index_samples)
      .errors([](Samples& s) {
        for (const Tensors& indices : bad_indices_for_3x4(s)) s.add({s.tensor({3, 4}), indices});
        s.add({s.tensor({3, 4}), Tensors{}});
        s.add({s.tensor({0, 0}), Tensors{int64s({0})}});
        s.add({s.tensor({}), Tensors{int64s({0})}});
      });

  ops.add("aten::index_put", within(1, index_put_tolerance))
      .distinct_indices()
      .samples(index_put_samples)
      .errors([](Samples& s) {
        for (const Tensors& indices : bad_indices_for_3x4(s)) {
          for (const bool accumulate : {false, true}) {
            s.add({s.tensor({3, 4}), indices, s.tensor({}), accumulate});
          }
        }
        s.add({s.tensor({3, 4}), Tensors{int64s({0, 1})}, s.tensor({3, 4})});
        s.add({s.tensor({3, 4}), Tensors{int64s({0, 1})}, s.tensor({4}, other_dtype(s))});
        s.add({s.tensor({3, 4}), Tensors{mask_of({3}, {1, 0})}, s.tensor({3, 4})});
      });

  ops.add("aten::index_select", same_bits()).samples(index_select_samples).errors([](Samples& s) {
    s.add({s.tensor({3, 4}), 0, int64s({0, 3})});
    s.add({s.tensor({3, 4}), 1, int64s({-1})});
    s.add({s.tensor({3, 0}), 0, int64s({3})});
    s.add({s.tensor({3, 4}), 2, int64s({0})});
    s.add({s.tensor({3, 4}), 0, s.indices({2, 2}, 0, 3)});
    s.add({s.tensor({3, 4}), 0, s.mask({3})});
    s.add({s.tensor({}), 0, int64s({0, 0})});
  });

  ops.add("aten::index_copy", same_bits())
      .distinct_indices()
      .samples(index_copy_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({3, 4}), 0, int64s({3}), s.tensor({1, 4})});
        s.add({s.tensor({3, 4}), 0, int64s({-1}), s.tensor({1, 4})});
        s.add({s.tensor({3, 4}), 0, int64s({0}), s.tensor({2, 4})});
        s.add({s.tensor({3, 4}), 0, int64s({0}), s.tensor({1, 3})});
        s.add({s.tensor({3, 4}), 0, int64s({0}), s.tensor({1, 4}, other_dtype(s))});
        s.add({s.tensor({3, 4}), 0, s.indices({1}, 0, 3, DType::Int32), s.tensor({1, 4})});
      });

  ops.add("aten::masked_select", same_bits())
      .samples([](Samples& s) {
        for (const auto& [self, mask] : masked_shapes(s)) s.add({s.tensor(self), s.mask(mask)});
        for (const double flag : {0, 1}) s.add({s.tensor({7}), mask_of({7}, {flag})});
      })
      .errors([](Samples& s) {
        s.add({s.tensor({3, 4}), s.mask({3})});
        s.add({s.tensor({3}), mask_of({3}, {1}, DType::UInt8)});
      });

  ops.add("aten::masked_scatter", same_bits())
      .samples(masked_scatter_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({3, 4}), s.mask({3}), s.tensor({12})});
        s.add({s.tensor({3}), mask_of({3}, {1}), s.tensor({2})});
        s.add({s.tensor({3}), mask_of({3}, {1}, DType::Int32), s.tensor({3})});
        s.add({s.tensor({3}), s.mask({3}), s.tensor({3}, other_dtype(s))});
      });

  ops.add("aten::nonzero", exact()).samples(nonzero_samples);

  ops.add("aten::repeat_interleave.Tensor", exact())
      .samples(repeat_interleave_samples)
      .errors([](Samples& s) {
        s.add({s.values({2, 2}, {1})});
        s.add({s.values({2}, {1})}, {{"output_size", 3}});
        s.add({s.values({2}, {1})}, {{"output_size", 0}});
        if (s.dtype() != DType::UInt8) s.add({s.values({2}, {3, -1})});
      });
}

}  // namespace opmux::conformance

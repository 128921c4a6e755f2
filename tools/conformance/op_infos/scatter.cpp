// Ops that read or write along one dim at an index for each element, or that replace slices.
#include "conformance/cases/indices.hpp"

namespace opmux::conformance {
namespace {

/// Calls `add(self, dim, index, src)` for many shapes. `repeats` lets indices name one element
/// twice.
template <class Add>
void for_each_scatter(Samples& s, bool repeats, const Add& add) {
  const auto add_shapes = [&](IntList self, int64_t dim, IntList index, IntList src,
                              DType dtype = DType::Int64) {
    const int64_t own = dim < 0 ? dim + self.size() : dim;
    const Tensor indices = repeats ? s.indices(index, 0, self[own], dtype)
                                   : distinct_indices(s, index, own, self[own], dtype);
    add(s.tensor(self), dim, indices, s.tensor(src));
  };
  add_shapes({4, 5, 7}, 0, {3, 4, 7}, {3, 5, 9});
  add_shapes({4, 5, 7}, -2, {2, 5, 6}, {2, 5, 6}, DType::Int32);
  add_shapes({3, 19}, 1, {3, 19}, {3, 19});
  add_shapes({3, 5}, 1, {3, 0}, {3, 2});
  add(s.tensor({}), 0, s.indices({}, 0, 1), s.tensor({}));
  add(s.tensor({}), -1, int64s({0}), s.tensor({2}));
  add(s.tensor({3}), 0, s.indices({}, 0, 3), s.tensor({}));
  add(s.tensor({0, 3}), 0, int64s({}), s.tensor({2}));
  if (repeats) add_shapes({3, 2}, 0, {11, 2}, {11, 2});
}

/// Calls `add(self, dim, index)` with indices that suit no src of shape [3, 4].
template <class Add>
void for_each_bad_index(Samples& s, const Add& add) {
  add(s.tensor({3, 4}), 0, Samples::values({1, 2}, {0, 3}, DType::Int64));
  add(s.tensor({3, 4}), 1, Samples::values({1, 2}, {0, -1}, DType::Int64));
  add(s.tensor({3, 4}), 2, s.indices({1, 1}, 0, 3));
  add(s.tensor({3, 4}), 0, s.indices({2}, 0, 3));
  add(s.tensor({3, 2}), 0, s.indices({1, 3}, 0, 3));
  add(s.tensor({3, 4}), 0, s.indices({1, 1}, 0, 3, DType::Int16));
  add(s.tensor({0, 4}), 0, s.indices({1, 1}, 0, 1));
}

/// `rest` follows src.
void add_scatter_errors(Samples& s, const Values& rest) {
  const auto add = [&](Values args) {
    args.insert(args.end(), rest.begin(), rest.end());
    s.add(args);
  };
  for_each_bad_index(s, [&](const Tensor& self, int64_t dim, const Tensor& index) {
    add({self, dim, index, s.tensor({3, 4})});
  });
  add({s.tensor({3, 4}), 0, s.indices({2, 2}, 0, 3), s.tensor({1, 2})});
  add({s.tensor({3, 4}), 0, s.indices({2, 2}, 0, 3), s.tensor({2, 2}, other_dtype(s))});
}

void scatter_errors(Samples& s) { add_scatter_errors(s, {}); }

void gather_samples(Samples& s) {
  for_each_scatter(s, true, [&](const Tensor& self, int64_t dim, const Tensor& index, auto&&) {
    s.add({self, dim, index});
  });
  if (wants_large_cases(s)) s.add({s.tensor({230, 50}), 1, s.indices({230, 301}, 0, 50)});
}

void scatter_samples(Samples& s) {
  for_each_scatter(s, false, [&](const auto&... args) { s.add({args...}); });
  if (!wants_large_cases(s)) return;
  s.add({s.tensor({230, 301}), 1, distinct_indices(s, {230, 290}, 1, 301), s.tensor({230, 290})});
}

void scatter_value_samples(Samples& s) {
  for_each_scatter(s, true, [&](const Tensor& self, int64_t dim, const Tensor& index, auto&&) {
    s.add({self, dim, index, 2.7});
  });
  s.add({s.tensor({5}), 0, int64s({1, 3}), true});
  s.add({s.tensor({5}), 0, int64s({1, 3}), -3});
  if (is_float(s.dtype())) s.add({s.tensor({5}), 0, int64s({1, 3}), kNaN});
  if (wants_large_cases(s)) s.add({s.tensor({230, 50}), 1, s.indices({230, 301}, 0, 40), 1});
}

void scatter_add_samples(Samples& s) {
  for_each_scatter(s, true, [&](const auto&... args) { s.add({args...}); });
  // Long enough for a 16-bit running sum to stall.
  s.add({s.tensor({2}), 0, s.indices({5000}, 0, 2), s.tensor({5000}, {0.5, 1})});
  if (!wants_large_cases(s)) return;
  s.add({s.tensor({20, 301}), 0, s.indices({230, 301}, 0, 20), s.tensor({230, 301})});
}

void scatter_reduce_samples(Samples& s) {
  for (const std::string reduce : {"sum", "prod", "mean", "amax", "amin"}) {
    if (reduce == "mean" && s.dtype() == DType::Bool) continue;
    bool include_self = reduce.size() == 3;
    for_each_scatter(s, true, [&](const auto&... args) {
      s.add({args..., reduce}, {{"include_self", include_self}});
      include_self = !include_self;
    });
    s.add({s.tensor({5, 7}), 0, s.indices({9, 7}, 0, 5), s.tensor({9, 7}), reduce},
          {{"include_self", include_self}});
    if (!is_float(s.dtype())) continue;
    s.add({s.values({4}, {kNaN, 1}), 0, int64s({0, 1, 1, 1, 3}), s.values({5}, {2, 3, kNaN}),
           reduce});
    // A running extreme starts from an infinity.
    s.add({s.values({4}, {-kInfinity, kInfinity}), 0, int64s({0, 1, 1, 2, 3}), s.tensor({5}),
           reduce});
    if (reduce == "prod") continue;
    s.add({s.tensor({2}), 0, s.indices({5000}, 0, 2), s.tensor({5000}, {0.5, 1}), reduce});
  }
  s.add({s.tensor({3}), 0, int64s({1, 1}), s.tensor({2}), "max"});
  if (!wants_large_cases(s)) return;
  s.add({s.tensor({230, 20}), 1, s.indices({230, 301}, 0, 20), s.tensor({230, 301}), "sum"});
}

/// A sum or a product of self's element and at most one row of src: the errors of both grow alike,
/// relative to the same op on magnitudes. A maximum or minimum has none.
std::vector<double> scatter_tolerance(const WidenedCall& call, size_t output) {
  const Value reduce = call.op.name == "aten::scatter_add" ? Value("sum") : call.argument("reduce");
  const auto& name = reduce.get<std::string>();
  if (name != "sum" && name != "mean" && name != "prod") return {};
  return sum_of_terms([](const WidenedCall& own) -> int64_t {
    const Tensor index = own.argument("index").tensor();
    if (index.numel() <= 1) return 2;
    const auto dim = own.number("dim", 0).to<int64_t>();
    return index.sizes()[dim < 0 ? dim + index.rank() : dim] + 1;
  })(call, output);
}

void select_scatter_samples(Samples& s) {
  s.add({s.tensor({4, 5, 19}), s.tensor({5, 19}), 0, 3});
  s.add({s.tensor({4, 5, 19}), s.tensor({4, 19}), -2, -5});
  s.add({s.tensor({4, 5, 19}), s.tensor({4, 5}), 2, 7});
  s.add({s.tensor({4}), s.tensor({}), 0, -1});
  s.add({s.tensor({4, 0}), s.tensor({0}), 0, 2});
  s.add({s.tensor({4, 5}), s.tensor({4}, {0, 9}, DType::Int32), 1, 2});
  if (wants_large_cases(s)) s.add({s.tensor({230, 301}), s.tensor({230}), 1, 100});
}

void slice_scatter_samples(Samples& s) {
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  s.add({s.tensor({4, 19}), s.tensor({4, 19})});
  s.add({s.tensor({4, 19}), s.tensor({2, 19}), 0, 1, -1});
  s.add({s.tensor({4, 19}), s.tensor({4, 6}), -1, -17, kHuge, 3});
  s.add({s.tensor({4, 19}), s.tensor({4, 1}), 1, -100, kNone, 1000});
  s.add({s.tensor({4, 19}), s.tensor({4, 0}), 1, 7, 2});
  s.add({s.tensor({4, 0}), s.tensor({2, 0}), 0, 2});
  s.add({s.tensor({5}), s.tensor({3}, {0, 9}, DType::Int32), 0, kNone, kNone, 2});
  if (wants_large_cases(s)) s.add({s.tensor({230, 301}), s.tensor({230, 300}), 1, 1});
}

}  // namespace

void register_scatter(OpDatabase& ops) {
  ops.add("aten::gather", same_bits()).samples(gather_samples).errors([](Samples& s) {
    for_each_bad_index(s, [&](const auto&... args) { s.add({args...}); });
  });
  ops.add("aten::scatter.src", same_bits())
      .distinct_indices()
      .samples(scatter_samples)
      .errors(scatter_errors);
  ops.add("aten::scatter.value", exact()).samples(scatter_value_samples).errors([](Samples& s) {
    for_each_bad_index(s, [&](const auto&... args) { s.add({args..., 1}); });
    if (kIntegers.contains(s.dtype())) s.add({s.tensor({3}), 0, int64s({0}), 1e30});
  });
  ops.add("aten::scatter_add", within(1, scatter_tolerance))
      .dtypes(kReals)
      .samples(scatter_add_samples)
      .errors(scatter_errors);
  // In 16 bits, a mean's sum may be stored in the output before it is divided.
  ops.add("aten::scatter_reduce.two", within(1, scatter_tolerance).with_a_rounded_factor())
      .samples(scatter_reduce_samples)
      .errors([](Samples& s) {
        add_scatter_errors(s, {"amax"});
        s.add({s.tensor({3}), 0, int64s({0}), s.tensor({1}), "add"});
        s.add({s.mask({3}), 0, int64s({0}), s.mask({1}), "mean"});
      });

  ops.add("aten::select_scatter", same_bits())
      .samples(select_scatter_samples)
      .errors([](Samples& s) {
        s.add({s.tensor({3, 4}), s.tensor({4}), 0, 3});
        s.add({s.tensor({3, 4}), s.tensor({4}), 2, 0});
        s.add({s.tensor({3, 4}), s.tensor({1}), 0, 0});
        s.add({s.tensor({}), s.tensor({}), 0, 0});
      });
  ops.add("aten::slice_scatter", same_bits()).samples(slice_scatter_samples).errors([](Samples& s) {
    s.add({s.tensor({3, 4}), s.tensor({3, 4}), 0, 1});
    s.add({s.tensor({3, 4}), s.tensor({3, 4}), 2});
    s.add({s.tensor({3, 4}), s.tensor({3, 4}), 0, kNone, kNone, 0});
    s.add({s.tensor({}), s.tensor({})});
  });
}

}  // namespace opmux::conformance

// The composites that scan, rank or bin the elements along a dim.
#include "conformance/cases/composite_entries.hpp"

namespace opmux::conformance {
namespace {

void register_scans(OpDatabase& ops) {
  // Each factor may add half an epsilon of the result.
  const Tolerance by_length = per_element([](const Element& e) {
    const Tensor& self = e.call().first_input();
    const auto dim = e.call().number("dim", 0).to<int64_t>();
    const int64_t length = self.rank() == 0 ? 1 : self.sizes()[(dim + self.rank()) % self.rank()];
    return e.term(e.expected(), static_cast<double>(length) / 2);
  });
  add_brief(ops, "cumprod", within(1, by_length),
            {"T[], 0", "T[0, 3], 1", "T[3, 37]:[-1.5, 1.5], 1", "T[5, 2], 0"}, {"T[3], 1"});
  for (const char* name : {"cummax", "cummin"})
    add_brief(ops, name, exact(), {"T[], 0", "T[3, 0], 1", "T[3, 37], 1", "T[5, 2], 0"},
              {"T[3], 1"});
  add_brief(ops, "logcumsumexp", near_largest(16),
            {"T[], 0", "T[3, 37], 1", "T[5, 2]:[900, 999], 0"}, {"T[3], 1", "int32[3], 0"});
}

void register_ranks(OpDatabase& ops) {
  add_brief(ops, "sort.stable", exact(),
            {"T[3, 19], stable=true", "T[5, 2], stable=true, dim=0, descending=true"},
            {"T[3], stable=true, dim=1"});
  add_brief(ops, "argsort", exact(), {"T[]", "T[3, 9], 0, true"}, {"T[3], 1"});
  add_brief(ops, "argsort.stable", exact(), {"T[3, 19], stable=true, descending=true"},
            {"T[3], stable=true, dim=1"});
  add_brief(ops, "msort", exact(), {"T[]", "T[9, 3]"}, {"complex64[3]"});
  add_brief(ops, "kthvalue", exact(), {"T[], 1", "T[3, 19], 19", "T[5, 2], 2, 0, true"},
            {"T[3], 0", "T[3], 4"});
  for (const std::string prefix : {"", "nan"}) {
    add_brief(ops, prefix + "median", exact(), {"T[]", "T[3, 6]"}, {"bool[3]"});
    add_brief(ops, prefix + "median.dim", exact(), {"T[], 0", "T[3, 18], 1", "T[5, 2], 0, true"},
              {"T[3, 0], 1"});
    // A rank is rounded, and moves the result by as much times the gap between two elements.
    const Accuracy quantile = near_largest(16);
    add_finite(ops, prefix + "quantile", quantile,
               {"T[3, 7], T[2]:[0, 1]", "T[2, 5, 3], T[4]:[0, 1], 1, true", "T[], T[]:[0, 1], 0"},
               {"T[3], T[2]:[2, 3]", "T[0], T[]:[0, 1]"});
    std::vector<std::string> methods;
    for (const char* method : {"linear", "lower", "higher", "midpoint", "nearest"})
      methods.push_back(text("T[3, 11], 0.375, 1, interpolation=\"", method, "\""));
    add_brief(ops, prefix + "quantile.scalar", quantile, methods,
              {"T[3], 1.5", R"(T[3], 0.5, interpolation="cubic")"});
  }
}

Tensor boundaries(const Samples& s, IntList sizes) {
  return s.values(sizes, {0, 1, 1, 3, 4, 4, 8});
}

void register_bins(OpDatabase& ops) {
  add_brief(ops, "searchsorted.Tensor", exact(), {},
            {"T[2, 3], T[3, 3]", "T[], T[3]", R"(T[3], T[3], right=true, side="left")",
             "T[3], T[3], sorter=int64[3]:[3, 3]"})
      .samples([](Samples& s) {
        s.add({s.tensor({0}), s.tensor({3})});
        for (const bool right : {false, true}) {
          s.add({boundaries(s, {7}), s.with_specials(s.tensor({3, 9}))}, {{"right", right}})
              .finite_only();
          s.add({boundaries(s, {2, 7}), boundaries(s, {2, 5})},
                {{"right", right}, {"out_int32", true}})
              .finite_only();
        }
        s.add({s.values({3}, {5, 1, 3}), s.tensor({9})},
              {{"sorter", Samples::values({3}, {1, 2, 0}, DType::Int64)}})
            .finite_only();
      });
  add_brief(ops, "searchsorted.Scalar", exact(), {}, {"T[2, 3], 1"}).samples([](Samples& s) {
    s.add({boundaries(s, {7}), 4}, {{"side", "right"}}).finite_only();
    s.add({boundaries(s, {7}), 3.5}).finite_only();
  });
  add_brief(ops, "bucketize.Tensor", exact(), {}, {"T[3], T[2, 3]"}).samples([](Samples& s) {
    s.add({s.tensor({3, 9}), boundaries(s, {7})}, {{"right", true}}).finite_only();
  });
  add_brief(ops, "bucketize.Scalar", exact(), {}, {"1, T[2, 3]"}).samples([](Samples& s) {
    s.add({4, boundaries(s, {7})}).finite_only();
  });
  // With these ranges, no division rounds.
  add_brief(ops, "histc", exact(), {}, {"T[3], 0", "T[3], 4, 2, 1", "int32[3]"})
      .samples([](Samples& s) {
        s.add({s.tensor({3, 19}), 4, -8, 8});
        s.add({boundaries(s, {2, 7}), 4}).finite_only();
        s.add({s.values({3}, {2}), 2}).finite_only();
      });
  add_finite(ops, "_unique2", exact(), {"T[0]", "T[3, 9], true, true, true", "T[2, 2]:[1, 1]"},
             {"complex64[3]"});
  add_finite(
      ops, "unique_consecutive", exact(),
      {"T[0]", "T[3, 9]:[0, 1], true, true", "T[2, 3]:[1, 1]", "T[2, 9]:[0, 1], true, true, 1"},
      {"T[3], false, false, 1"});
}

}  // namespace

void register_order_statistics(OpDatabase& ops) {
  register_scans(ops);
  register_ranks(ops);
  register_bins(ops);
}

}  // namespace opmux::conformance

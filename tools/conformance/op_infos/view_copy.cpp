// Contiguous copies of views.
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

/// Large enough for threads. One dtype will do, since the work is split alike in all.
void add_large(Samples& s, Values rest) {
  if (s.dtype() != DType::Float32) return;
  rest.insert(rest.begin(), s.tensor({520, 261}));
  s.add(std::move(rest)).layout_matters().finite_only();
}

/// The cases of the view, whose family is described first, and a large one with these arguments.
void register_like(OpDatabase& ops, const char* op, const char* view, const Values& large) {
  const OpTestInfo& test_info = ops.at(view);
  ops.add(op, same_bits()).errors(test_info.error_writer).samples([&test_info, large](Samples& s) {
    test_info.sample_writer(s);
    add_large(s, large);
  });
}

void narrow_samples(Samples& s) {
  s.add({s.tensor({5}), 0, 0, 5});
  s.add({s.tensor({5}), 0, 5, 0});
  s.add({s.tensor({0, 3}), 1, 1, 2});
  s.add({s.tensor({3, 37}), -1, -20, 19});
  s.add({s.tensor({2, 5, 3, 4}), 1, 1, 3});
  add_large(s, {1, 2, 257});
}

void narrow_errors(Samples& s) {
  s.add({s.tensor({}), 0, 0, 1});
  s.add({s.tensor({3}), 1, 0, 1});
  s.add({s.tensor({3}), 0, 2, 2});
  s.add({s.tensor({3}), 0, -4, 1});
  s.add({s.tensor({3}), 0, 1, -1});
}

void unfold_samples(Samples& s) {
  s.add({s.tensor({}), 0, 1, 1});
  s.add({s.tensor({}), -1, 0, 2});
  s.add({s.tensor({3}), 0, 0, 1});
  s.add({s.tensor({0, 5}), 1, 2, 2});
  s.add({s.tensor({37}), 0, 5, 1});
  s.add({s.tensor({2, 11, 3}), -2, 2, 4});
  s.add({s.tensor({2, 11, 3}), 1, 11, 99});
  add_large(s, {0, 3, 2});
}

void unfold_errors(Samples& s) {
  s.add({s.tensor({}), 0, 2, 1});
  s.add({s.tensor({3}), 1, 1, 1});
  s.add({s.tensor({3}), 0, 4, 1});
  s.add({s.tensor({3}), 0, -1, 1});
  s.add({s.tensor({3}), 0, 1, 0});
}

}  // namespace

void register_view_copy(OpDatabase& ops) {
  register_like(ops, "aten::alias_copy", "aten::alias", {});
  register_like(ops, "aten::lift_fresh_copy", "aten::alias", {});
  register_like(ops, "aten::as_strided_copy", "aten::as_strided", {Ints{300, 301}, Ints{2, 400}});
  register_like(ops, "aten::expand_copy", "aten::expand", {Ints{2, -1, -1}});
  register_like(ops, "aten::permute_copy", "aten::permute", {Ints{1, 0}});
  register_like(ops, "aten::t_copy", "aten::t", {});
  register_like(ops, "aten::transpose_copy.int", "aten::transpose.int", {0, 1});
  register_like(ops, "aten::diagonal_copy", "aten::diagonal", {-5});
  register_like(ops, "aten::select_copy.int", "aten::select.int", {1, 7});
  register_like(ops, "aten::slice_copy.Tensor", "aten::slice.Tensor", {1, 0, kNone, 2});
  register_like(ops, "aten::split_copy.Tensor", "aten::split.Tensor", {200, 1});
  register_like(ops, "aten::split_with_sizes_copy", "aten::split_with_sizes", {Ints{19, 501}});
  register_like(ops, "aten::squeeze_copy.dim", "aten::squeeze.dim", {0});
  register_like(ops, "aten::squeeze_copy.dims", "aten::squeeze.dims", {Ints{0}});
  register_like(ops, "aten::unsqueeze_copy", "aten::unsqueeze", {1});
  register_like(ops, "aten::view_copy", "aten::reshape", {Ints{261, -1}});

  ops.add("aten::narrow_copy", same_bits()).samples(narrow_samples).errors(narrow_errors);
  ops.add("aten::unfold_copy", same_bits()).samples(unfold_samples).errors(unfold_errors);
  ops.add("aten::view_as_real_copy", same_bits())
      .dtypes(kComplexes)
      .samples([](Samples& s) {
        for (const Ints& shape : std::vector<Ints>{{}, {0, 2}, {37}, {2, 3, 4, 5}, {200, 171}})
          s.add({s.tensor(shape)});
      })
      .errors([](Samples& s) { s.add({s.tensor({3, 2}, real_dtype(s.dtype()))}); });
}

}  // namespace opmux::conformance

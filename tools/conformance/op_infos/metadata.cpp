// Ops that tell, or assert, something about a tensor.
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

void any_shapes(Samples& s) {
  for (const Ints& shape : std::vector<Ints>{{}, {0, 2}, {37}, {2, 3, 4, 5}})
    s.add({s.tensor(shape)}).layout_matters();
  s.add({s.tensor({4, 6}).as_strided({3, 2}, {1, 6}, 7)}).layout_matters();
}

void dim_samples(Samples& s) {
  for (int dim = -3; dim < 3; ++dim) {
    s.add({s.tensor({2, 0, 5}), dim}).layout_matters();
    s.add({s.tensor({60}).as_strided({2, 3, 5}, {1, 20, 3}, 0), dim}).layout_matters();
  }
}

void dim_errors(Samples& s) {
  s.add({s.tensor({}), 0});
  s.add({s.tensor({2, 3}), 2});
  s.add({s.tensor({2, 3}), -3});
}

void contiguity_samples(Samples& s) {
  any_shapes(s);
  for (const char* format :
       {"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"}) {
    s.add({s.tensor({2, 1, 4, 5}), format}).layout_matters();
    s.add({s.tensor({120}).as_strided({2, 3, 4, 5}, {60, 1, 15, 3}, 0), format}).layout_matters();
  }
}

void register_assertions(OpDatabase& ops) {
  ops.add("aten::_assert_scalar", exact())
      .dtypes(DType::Float32)
      .samples([](Samples& s) {
        for (const Scalar truth : {Scalar(true), Scalar(-2), Scalar(0.5), Scalar(kNaN)})
          s.add({truth, "it holds"});
      })
      .errors([](Samples& s) {
        s.add({false, "it does not hold"});
        s.add({-0.0, ""});
      });
  for (const Values& message : {Values{}, Values{"a message"}}) {
    const auto add = [message](Samples& s, IntList sizes, double element) {
      Values arguments{s.values(sizes, {element}, s.dtype())};
      arguments.insert(arguments.end(), message.begin(), message.end());
      // One of the special values is 0, for which the assertion must fail.
      s.add(arguments).finite_only();
    };
    ops.add(message.empty() ? "aten::_assert_async" : "aten::_assert_async.msg", exact())
        .brief()
        .samples([add](Samples& s) {
          add(s, {}, 1);
          add(s, {1, 1}, 2);
        })
        .errors([add](Samples& s) {
          add(s, {}, 0);
          add(s, {2}, 1);
          add(s, {0}, 1);
        });
  }
  ops.add("aten::_assert_tensor_metadata", exact())
      .samples([](Samples& s) {
        s.add({s.tensor({0, 2})});
        s.add({s.tensor({}), Ints{}, Ints{}});
        s.add({s.tensor({2, 3}), Ints{2, 3}, Ints{3, 1}}).layout_matters();
        s.add({s.tensor({2, 3}), kNone, kNone, s.dtype()},
              {{"device", "cpu"}, {"layout", "strided"}});
      })
      .errors([](Samples& s) {
        s.add({s.tensor({2, 3}), Ints{}});
        s.add({s.tensor({2, 3}), Ints{3, 2}});
        s.add({s.tensor({1, 3}), kNone, Ints{7, 1}});
        s.add({s.tensor({2})}, {{"dtype", s.dtype() == DType::Bool ? DType::UInt8 : DType::Bool}});
        s.add({s.tensor({2})}, {{"device", "cuda"}});
      });
}

}  // namespace

void register_metadata(OpDatabase& ops) {
  ops.add("aten::sym_size.int", exact()).samples(dim_samples).errors(dim_errors);
  ops.add("aten::sym_stride.int", exact()).samples(dim_samples).errors(dim_errors);
  ops.add("aten::sym_numel", exact()).samples(any_shapes);
  ops.add("aten::sym_storage_offset", exact()).samples([](Samples& s) {
    // The suite's copies of a tensor start at 0, so the property tests cover other offsets.
    for (const Ints& shape : std::vector<Ints>{{}, {0, 2}, {2, 3}})
      s.add({s.tensor(shape)}).layout_matters();
  });
  ops.add("aten::sym_is_contiguous", exact()).samples(contiguity_samples);
  ops.add("aten::_local_scalar_dense", exact())
      .samples([](Samples& s) {
        for (const Ints& shape : std::vector<Ints>{{}, {1}, {1, 1, 1}, {2, 3}})
          s.add({s.tensor(shape)});
      })
      .errors([](Samples& s) { s.add({s.tensor({0})}); });
  register_assertions(ops);
}

}  // namespace opmux::conformance

// Known answers and errors of single ops, on every plugin that has the op.
#include <cstring>
#include <functional>
#include <opmux/ops.hpp>

#include "support.hpp"

namespace opmux::testing {
namespace {

/// Runs `test` on each plugin alone, in each of the dtypes that it registered the op for.
void on_every_plugin(const std::string& op, DTypeSet dtypes,
                     const std::function<void(const Runtime&, DType, const TensorFactory&)>& test) {
  DTypeSet tested;
  for (const OpInfo::Support& support : Runtime(options_for({})).op(op).plugins) {
    const Runtime rt(options_for({support.plugin}));
    for (const DType dtype : kDTypes) {
      if (!(dtypes & support.dtypes).contains(dtype)) continue;
      SCOPED_TRACE(text(support.plugin, " ", dtype));
      test(rt, dtype, TensorFactory(dtype));
      tested = tested | dtype;
    }
  }
  EXPECT_EQ(tested, dtypes);
}

/// The kinds and shapes of `out` that must all end up as a [2, 2] result.
const std::vector<std::pair<OutKind, Ints>> kFittingOuts{{OutKind::Static, {2, 2}},
                                                         {OutKind::Bounded, {2, 2}},
                                                         {OutKind::Bounded, {10, 10}},
                                                         {OutKind::Unbounded, {1, 1}}};

/// For an op that `call(out)` runs, and whose result is `expected`, of shape [2, 2].
void expect_out_rules(const std::string& op, const Tensor& expected,
                      const std::function<void(const Tensor&)>& call) {
  const TensorFactory tf(expected.dtype());
  for (const auto& [kind, shape] : kFittingOuts) {
    const Tensor out = tf.zeros(shape, kind);
    call(out);
    EXPECT_THAT(out, TensorEq(expected));
  }
  const auto expect_rejected = [&](const Tensor& out, const std::string& cause) {
    const Tensor before = out.copy_as(out.dtype());
    EXPECT_THAT([&] { call(out); }, FailsWith(op, cause));
    EXPECT_THAT(out, TensorEq(before));
  };
  expect_rejected(tf.ones({4}), "[4]");
  expect_rejected(tf.ones({1, 3}, OutKind::Bounded), "only 3 elements");
  expect_rejected(tf.ones({9}, OutKind::Bounded), "rank");
  const DType other = expected.dtype() == DType::Int8 ? DType::UInt8 : DType::Int8;
  expect_rejected(TensorFactory(other).ones({2, 2}), text(other));
  expect_rejected(TensorFactory(other).ones({1}, OutKind::Unbounded), text(other));
}

TEST(Rsub, TakesAlphaTimesSelfFromOther) {
  on_every_plugin(
      "aten::rsub.Scalar", kNumbers, [](const Runtime& rt, DType, const TensorFactory& tf) {
        const Tensor self = tf.make({2, 2}, {1, 2, 4, 5});
        const Tensor expected = tf.make({2, 2}, {8, 6, 2, 0});
        EXPECT_THAT(ops::rsub(rt, self, 10, 2), TensorEq(expected));
        expect_out_rules("aten::rsub.Scalar", expected,
                         [&](const Tensor& out) { ops::rsub_out(rt, out, self, 10, 2); });
      });
}

TEST(Rsub, RoundsTheScalarAsTheTensorWasRounded) {
  on_every_plugin("aten::rsub.Scalar", kFloats,
                  [](const Runtime& rt, DType, const TensorFactory& tf) {
                    EXPECT_THAT(ops::rsub(rt, tf.full({35}, 1.1), 1.1), TensorEq(tf.zeros({35})));
                  });
}

TEST(Rsub, RejectsAFloatAlphaForIntegersAndABoolTensor) {
  on_every_plugin(
      "aten::rsub.Scalar", kIntegers, [](const Runtime& rt, DType, const TensorFactory& tf) {
        EXPECT_THAT([&] { ops::rsub(rt, tf.ones({2}), 1, 0.5); },
                    FailsWith("aten::rsub.Scalar", "alpha = 0.5"));
        EXPECT_THAT(ops::rsub(rt, tf.ones({2}), 1.0, 0.5), TensorEq(kFloat32.full({2}, 0.5)));
        EXPECT_THAT([&] { ops::rsub(rt, TensorFactory(DType::Bool).ones({2}), 1); },
                    FailsWith("bool"));
      });
}

TEST(DetachCopy, KeepsEveryBit) {
  on_every_plugin(
      "aten::detach_copy", kAllTypes, [](const Runtime& rt, DType dtype, const TensorFactory& tf) {
        const Tensor self = tf.make({2, 2}, {kInf, -kInf, kNan, -0.0});
        const auto bytes = static_cast<std::size_t>(4 * item_size(dtype));
        // Gives the NaN a payload.
        if (is_float(dtype)) static_cast<unsigned char*>(self.data())[bytes / 2] |= 1U;
        EXPECT_EQ(std::memcmp(ops::detach_copy(rt, self).data(), self.data(), bytes), 0);
        expect_out_rules("aten::detach_copy", self,
                         [&](const Tensor& out) { ops::detach_copy_out(rt, out, self); });
      });
}

TEST(UnbindCopy, SplitsOnEveryDim) {
  on_every_plugin("aten::unbind_copy.int", kAllTypes,
                  [](const Runtime& rt, DType dtype, const TensorFactory& tf) {
                    const TensorListFactory lists(dtype);
                    const auto expect_split = [&](const Tensor& self, std::int64_t dim,
                                                  const Tensors& expected) {
                      for (const std::int64_t spelling : {dim, dim - self.rank()}) {
                        EXPECT_THAT(ops::unbind_copy(rt, self, spelling), TensorsEq(expected));
                        const Tensors outs = lists.zeros_like(expected);
                        ops::unbind_copy_out(rt, outs, self, spelling);
                        EXPECT_THAT(outs, TensorsEq(expected));
                      }
                    };
                    const Tensor cube = tf.make({1, 2, 3}, {0, 1, 2, 3, 4, 5});
                    expect_split(cube, 0, lists.make({2, 3}, {{0, 1, 2, 3, 4, 5}}));
                    expect_split(cube, 1, lists.make({1, 3}, {{0, 1, 2}, {3, 4, 5}}));
                    expect_split(cube, 2, lists.make({1, 2}, {{0, 3}, {1, 4}, {2, 5}}));
                    expect_split(tf.make({3}, {1, 2, 3}), 0, lists.make({}, {{1}, {2}, {3}}));
                    expect_split(tf.make({3, 1}, {1, 2, 3}), 0, lists.make({1}, {{1}, {2}, {3}}));
                    expect_split(tf.zeros({1, 0, 2}), 0, lists.zeros({{0, 2}}));
                    expect_split(tf.zeros({1, 0, 2}), 1, {});
                    expect_split(tf.zeros({1, 0, 2}), 2, lists.zeros({{1, 0}, {1, 0}}));
                  });
}

TEST(UnbindCopy, ChecksAndResizesEachMember) {
  on_every_plugin("aten::unbind_copy.int", kAllTypes,
                  [](const Runtime& rt, DType dtype, const TensorFactory& tf) {
                    const TensorListFactory lists(dtype);
                    const Tensor self = tf.make({2, 2, 2}, {0, 1, 2, 3, 4, 5, 6, 7});
                    const Tensors expected = lists.make({2, 2}, {{0, 1, 2, 3}, {4, 5, 6, 7}});
                    for (const auto& [kind, shape] : kFittingOuts) {
                      const Tensors outs = lists.zeros({shape, shape}, kind);
                      ops::unbind_copy_out(rt, outs, self);
                      EXPECT_THAT(outs, TensorsEq(expected));
                    }
                    expect_out_rules("aten::unbind_copy.int", expected[1], [&](const Tensor& out) {
                      ops::unbind_copy_out(rt, {tf.zeros({2, 2}), out}, self);
                    });
                    const Tensor resizable = tf.ones({1}, OutKind::Unbounded);
                    EXPECT_THAT(
                        ([&] { ops::unbind_copy_out(rt, {resizable, tf.ones({2, 3})}, self); }),
                        FailsWith("out[1]", "[2, 3]"));
                    EXPECT_THAT(resizable, TensorEq(tf.ones({1})));
                    EXPECT_THAT(([&] { ops::unbind_copy_out(rt, lists.ones({{2, 2}}), self); }),
                                FailsWith("2 results", "1 tensors"));
                    EXPECT_THAT([&] { ops::unbind_copy(rt, tf.ones({})); }, FailsWith("0-dim"));
                  });
}

TEST(Frexp, SplitsSpecialAndSubnormalValues) {
  const TensorFactory ints(DType::Int32);
  on_every_plugin(
      "aten::frexp.Tensor", kFloats, [&](const Runtime& rt, DType dtype, const TensorFactory& tf) {
        int lowest = dtype == DType::Float64 ? -1074 : -149;
        if (kHalves.contains(dtype)) lowest = dtype == DType::Float16 ? -24 : -133;
        const Tensor self = tf.make({9}, {0.0, -0.0, kInf, -kInf, kNan, 8, -0.375,
                                          std::ldexp(1, lowest), std::ldexp(-3, lowest)});
        const Tensors expected{tf.make({9}, {0.0, -0.0, kInf, -kInf, kNan, 0.5, -0.75, 0.5, -0.75}),
                               ints.make({9}, {0, 0, 0, 0, 0, 4, -1, lowest + 1, lowest + 2})};
        const auto [mantissa, exponent] = ops::frexp(rt, self);
        EXPECT_THAT((Tensors{mantissa, exponent}), TensorsEq(expected));

        const Tensors strided{tf.ones({20}).as_strided({9}, {2}, 1),
                              ints.ones({30}).as_strided({9}, {3}, 0)};
        const Tensors resizable{tf.ones({1, 1}, OutKind::Unbounded),
                                ints.ones({20}, OutKind::Bounded)};
        for (const Tensors& outs : {strided, resizable}) {
          ops::frexp_out(rt, outs, self);
          EXPECT_THAT(outs, TensorsEq(expected));
        }
        EXPECT_THAT(strided[0].as_strided({10}, {2}, 0), TensorEq(tf.ones({10})));

        EXPECT_THAT([&] { ops::frexp(rt, ints.ones({2})); },
                    FailsWith("aten::frexp.Tensor", "int32"));
        EXPECT_THAT(([&] { ops::frexp_out(rt, {ints.ones({9}), ints.ones({9})}, self); }),
                    FailsWith("mantissa is int32"));
        EXPECT_THAT(([&] { ops::frexp_out(rt, {tf.ones({9}), tf.ones({9})}, self); }),
                    FailsWith("exponent is"));
      });
}

TEST(Divmod, RoundsTowardsMinusInfinity) {
  on_every_plugin("opmux::divmod", kNumbers - DType::UInt8,
                  [](const Runtime& rt, DType dtype, const TensorFactory& tf) {
                    const auto [quotient, remainder] =
                        ops::divmod(rt, tf.make({4}, {-7, 7, -7, 7}), tf.make({4}, {3, -3, -3, 3}));
                    EXPECT_THAT(quotient, TensorEq(tf.make({4}, {-3, -3, 2, 2})));
                    EXPECT_THAT(remainder, TensorEq(tf.make({4}, {2, -2, -1, 1})));
                    if (!is_integral(dtype)) return;
                    // Large enough that the failure happens on another thread.
                    EXPECT_THAT([&] { ops::divmod(rt, tf.ones({100000}), tf.zeros({})); },
                                FailsWith("opmux::divmod", "division by zero"));
                  });
}

TEST(Clamp, TakesEitherBoundOrBothAndKeepsNan) {
  on_every_plugin("aten::clamp", kFloats, [](const Runtime& rt, DType, const TensorFactory& tf) {
    const Tensor self = tf.make({4}, {-7, kNan, 0.25, 9});
    EXPECT_THAT(ops::clamp(rt, self, -2, 3), TensorEq(tf.make({4}, {-2, kNan, 0.25, 3})));
    EXPECT_THAT(ops::clamp(rt, self, -2), TensorEq(tf.make({4}, {-2, kNan, 0.25, 9})));
    EXPECT_THAT(ops::clamp(rt, self, std::nullopt, 3), TensorEq(tf.make({4}, {-7, kNan, 0.25, 3})));
    EXPECT_THAT([&] { rt.call("aten::clamp.default", {self}); },
                FailsWith("aten::clamp", "min or max"));
  });
}

TEST(Mm, GivesZerosForAnEmptyInnerDim) {
  on_every_plugin("aten::mm", kNumbers, [](const Runtime& rt, DType, const TensorFactory& tf) {
    const Tensor out = tf.ones({3, 4});
    ops::mm_out(rt, out, tf.ones({3, 0}), tf.ones({0, 4}));
    EXPECT_THAT(out, TensorEq(tf.zeros({3, 4})));
    EXPECT_THAT(([&] { ops::mm(rt, tf.ones({3, 4}), tf.ones({5, 2})); }),
                FailsWith("aten::mm: cannot multiply [3, 4] by [5, 2]: the inner sizes differ"));
  });
}

}  // namespace
}  // namespace opmux::testing

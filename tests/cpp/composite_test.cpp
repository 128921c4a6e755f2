// Who gets a composite: a plugin that registered it whole, or those that have its parts.
#include <opmux/ops.hpp>

#include "support.hpp"

namespace opmux::testing {
namespace {

/// The scripted plugin's whole kernels give 7, and the parts give 2 for matmul and 3 for linear.
Runtime with_whole_kernels(const std::string& more_config = "",
                           std::vector<std::string> backends = {}) {
  return runtime_from(
      scripted_config("whole_composites") + more_config,
      options_for(std::move(backends), {test_plugin("scripted"), test_plugin("naive")}));
}

Values linear_arguments() {
  return {kFloat32.ones({4, 2}), kFloat32.ones({5, 2}), kFloat32.ones({5})};
}

TEST(Composite, GivesItsWorkToTheMainPart) {
  Trace trace;
  const Runtime rt = runtime_from("[plugins.onednn]\npriority = 200");
  EXPECT_THAT(rt.call("linear", linear_arguments(), {}, &trace)[0].tensor(),
              TensorEq(kFloat32.full({4, 5}, 3)));
  ASSERT_EQ(trace.size(), 1);
  EXPECT_EQ(trace[0].op, "aten::addmm");
  EXPECT_EQ(trace[0].plugin, "onednn");
  EXPECT_THAT(rt.explain("linear", DType::Float32).summary, HasSubstr("in parts on onednn"));
}

TEST(Composite, RunsWholeUnlessAHigherPluginHasAMainPart) {
  EXPECT_EQ(who_runs(with_whole_kernels(), "linear", linear_arguments()), "scripted");
  EXPECT_EQ(who_runs(with_whole_kernels("priority = 50"), "linear", linear_arguments()), "simd");
  EXPECT_EQ(who_runs(with_whole_kernels("", {"naive", "scripted", "portable"}), "linear",
                     linear_arguments()),
            "scripted");
  EXPECT_EQ(who_runs(with_whole_kernels("[[route]]\nop = 'addmm'\nuse = 'portable'"), "linear",
                     linear_arguments()),
            "portable");
}

TEST(Composite, PassesItsRouteToItsMainParts) {
  const Runtime rt = runtime_from("[[route]]\nop = 'linear'\nuse = 'portable'");
  EXPECT_EQ(who_runs(rt, "linear", linear_arguments()), "portable");
  EXPECT_EQ(who_runs(rt, "mm", {kFloat32.ones({2, 2}), kFloat32.ones({2, 2})}), "simd");
}

TEST(Composite, WithoutARuleIsShapedAndCheckedByADryRun) {
  const Runtime rt = with_whole_kernels();
  const Tensor batch = kFloat32.ones({3, 4, 2});
  EXPECT_THAT(ops::matmul(rt, batch, kFloat32.ones({2})), TensorEq(kFloat32.full({3, 4}, 7)));
  const Tensor out = kFloat32.zeros({1}, OutKind::Unbounded);
  EXPECT_THAT([&] { ops::matmul_out(rt, out, batch, kFloat32.ones({5})); },
              FailsWith("aten::matmul"));
  EXPECT_THAT(out, TensorEq(kFloat32.zeros({1})));
}

TEST(DataDependentShape, FollowsTheRulesOfOut) {
  const Runtime rt(options_for({}));
  const TensorFactory longs(DType::Int64);
  const Tensor self = kFloat32.make({4}, {0, 5, 0, 6});
  const Tensor out = longs.zeros({9, 1}, OutKind::Bounded);
  ops::nonzero_out(rt, out, self);
  EXPECT_THAT(out, TensorEq(longs.make({2, 1}, {1, 3})));
  EXPECT_THAT(([&] { ops::nonzero_out(rt, longs.zeros({3, 1}), self); }),
              FailsWith("aten::nonzero", "[2, 1]"));
}

}  // namespace
}  // namespace opmux::testing

// Ops that a plugin defines.
#include "support.hpp"

namespace opmux::testing {
namespace {

Runtime with_option(const std::string& key, const std::string& value) {
  return runtime_from(text("[plugins.own_ops.options]\n", key, " = '''", value, "'''\n"),
                      options_for({}, {test_plugin("acme"), test_plugin("own_ops")}));
}

std::string skipped_by(const Runtime& rt) {
  for (const PluginInfo& plugin : rt.plugins()) {
    if (plugin.name == "own_ops" && !plugin.skipped.empty()) return plugin.skipped.front();
  }
  return "";
}

TEST(OwnOp, IsCalledLikeAnyOtherButOnlyInItsRuntime) {
  const Runtime rt = with_option("fault", "");
  const Tensor x = kFloat32.make({2, 2}, {1, 2, 3, 4}).as_strided({2, 2}, {1, 2}, 0);
  for (const char* name : {"own::step", "step", "torch.ops.own.step.default"}) {
    const Values results = rt.call(name, {x});
    EXPECT_THAT(results.at(0).tensor(), TensorEq(kFloat32.make({2, 2}, {2, 4, 3, 5})));
    EXPECT_EQ(results.at(1).tensor().at(0), 4);
  }
  const Tensor ones = kFloat32.make({2}, {3, -3});
  rt.call("acme::rms_norm", {ones, kFloat32.ones({2}), 0}, {{"out", ones}});
  EXPECT_THAT(ones, TensorClose(kFloat32.make({2}, {1, -1})));
  EXPECT_THAT([&] { rt.call("acme::rms_norm", {x, kFloat32.ones({3})}); },
              FailsWith("acme::rms_norm: a weight of shape [3] does not fit"));
  EXPECT_THAT([&] { rt.call("own::step", {x.copy_as(DType::Float64)}); },
              FailsWith("does not take float64"));
  EXPECT_THAT([&] { Runtime(options_for({})).call("own::step", {x}); }, FailsWith("unknown op"));
}

TEST(OwnOp, TakesItsSchemaAsPeopleTypeIt) {
  const Runtime rt = with_option(
      "schema",
      " own::step ( Tensor x,float[] a = [1, 2.5] , *,str b=\"c  d\" )->(Tensor,Tensor) ");
  EXPECT_EQ(rt.op("step").schema,
            "own::step(Tensor x, float[] a=[1, 2.5], *, str b=\"c  d\") -> (Tensor, Tensor)");
}

TEST(OwnOp, WithABadSchemaIsSkippedWithItsReason) {
  for (const auto& [schema, reason] : std::vector<std::pair<std::string, std::string>>{
           {"", "NAMESPACE::NAME"},
           {"step(Tensor x) -> Tensor", "NAMESPACE::NAME"},
           {"aten::step(Tensor x) -> Tensor", "is taken"},
           {"own::step(Tensor x)", "is not a schema"},
           {"own::step(int x) -> Tensor", "first argument"},
           {"own::step(Tensor x) -> int", "must return new tensors"},
           {"own::step(Tensor x) -> Tensor[]", "must return new tensors"},
           {"own::step(Tensor(a!) x) -> Tensor", "may not change"},
           {"own::step(Tensor x, int x) -> Tensor", "needs a name"},
           {"own::step(Tensor x, int out) -> Tensor", "needs a name"},
           {"own::step(Tensor x, int n=1.5) -> Tensor", "must be of type int"},
           {"own::step(Tensor x, float e=1e) -> Tensor", "is not a number"},
           {"own::step(Tensor x, int[99999999999] n=1) -> Tensor", "is not an integer"},
           {"own::step(Tensor x, ScalarType t=real) -> Tensor", "real"},
           {"own::step(Tensor x, Generator? g) -> Tensor", "not supported"},
           {"acme::rms_norm(Tensor x) -> Tensor", "acme has defined it in another way"}}) {
    const Runtime rt = with_option("schema", schema);
    EXPECT_THAT(skipped_by(rt), HasSubstr(reason)) << schema;
    EXPECT_EQ(rt.ops().size(), builtin_ops().size() + 1) << schema;
  }
}

TEST(OwnOp, WithABadRuleIsAnError) {
  for (const auto& [fault, reason] : {std::pair{"too few", "gave 1 outputs, not 2"},
                                      {"negative", "cannot make an output"},
                                      {"throws", "an exception"}}) {
    const Runtime rt = with_option("fault", fault);
    EXPECT_THAT([&] { rt.call("step", {kFloat32.ones({1})}); }, FailsWith(reason));
  }
  EXPECT_THAT(skipped_by(with_option("fault", "no rule")), HasSubstr("no shape rule"));
  EXPECT_THAT(skipped_by(with_option("fault", "borrows")), HasSubstr("define it in this plugin"));
}

TEST(OwnOp, GoesWithItsPluginAndARouteForItDoesNoHarm) {
  const std::string route = "[[route]]\nop = 'own::step'\nuse = ['own_ops']\n";
  const Options options = options_for({}, {test_plugin("own_ops")});
  EXPECT_THAT(runtime_from(route, options).explain("step", DType::Float32).summary,
              HasSubstr("the route at"));
  const TemporaryFolder folder;
  std::filesystem::copy_file(test_plugin("own_ops"), folder.path() / "own_ops.so");
  const Runtime rt = runtime_from(text("plugin_dirs = '", folder.path().string(), "'\n",
                                       "plugins.own_ops.options.fault = 'unavailable'\n", route));
  EXPECT_THAT([&] { rt.op("own::step"); }, FailsWith("unknown op"));
}

}  // namespace
}  // namespace opmux::testing

// The conformance suite: on every shipped plugin, and on plugins with planted faults.
#include <algorithm>
#include <cctype>

#include "conformance/suite.hpp"
#include "support.hpp"

namespace opmux::testing {
namespace {

using conformance::OpReport;
using conformance::Suite;

Suite suite_for(const std::string& config, const std::vector<std::string>& plugins,
                std::vector<std::string> load = {}) {
  const TemporaryFolder folder;
  Options options = options_for({}, std::move(load));
  options.config = folder.write("opmux.toml", config);
  options.threads = 2;
  return {options, plugins};
}

void expect_no_failures(const OpReport& report) {
  EXPECT_THAT(report.objections, IsEmpty());
  for (std::size_t i = 0; i < std::min<std::size_t>(report.failures.size(), 5); ++i) {
    const conformance::Failure& failure = report.failures[i];
    ADD_FAILURE() << text(failure.plugin, " ", failure.dtype, " ", failure.test, "\n",
                          failure.message);
  }
}

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  for (const OpInfo& op : builtin_ops()) names.push_back(op.name);
  return names;
}

class Conformance : public ::testing::TestWithParam<std::string> {};

TEST_P(Conformance, OfEveryPlugin) {
  static const Suite kShipped = suite_for("", {"portable", "simd", "onednn"});
  const OpInfo op = kShipped.reference().op(GetParam());
  const OpReport report = kShipped.run(op);
  expect_no_failures(report);
  EXPECT_GT(report.counts[0].passed + report.counts[0].answered_by_core, 0);
  if (op.kind == OpKind::Kernel) {
    EXPECT_GT(report.counts[0].passed, 0);
  }

  // A cap above what the machine has gives its best again, which was just tested.
  static const std::array kCapped{
      suite_for("[plugins.simd.options]\nmax_isa = 'baseline'", {"simd"}),
      suite_for("[plugins.simd.options]\nmax_isa = 'avx2'", {"simd"})};
  for (const Suite& suite : kCapped) expect_no_failures(suite.run(op));
}

INSTANTIATE_TEST_SUITE_P(Ops, Conformance, ::testing::ValuesIn(op_names()), [](const auto& test) {
  std::string name = test.param;
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return name;
});

OpReport run_scripted(const std::string& mode, const std::string& op = "aten::relu") {
  const Suite suite = suite_for(scripted_config(mode), {"scripted"}, {test_plugin("scripted")});
  return suite.run(suite.reference().op(op));
}

TEST(Suite, CatchesPlantedFaults) {
  for (const auto& [mode, caught_by] : std::vector<std::pair<std::string, std::string>>{
           {"skips_tail", "reference"},
           {"drops_nan", "special values"},
           {"ignores_strides", "strided"},
           {"wrong_when_large", "batch against slices"},
           {"changes_input", "reference"},
           {"fail", "reference"}}) {
    std::vector<std::string> tests;
    for (const conformance::Failure& failure : run_scripted(mode).failures)
      tests.push_back(failure.test);
    EXPECT_THAT(tests, ::testing::Contains(::testing::StartsWith(caught_by))) << mode;
  }
  EXPECT_GT(run_scripted("swaps_outputs", "opmux::divmod").counts[0].failed, 0);
}

TEST(Suite, PassesRightKernelsThatTakeLittle) {
  expect_no_failures(run_scripted("right"));
  const Suite suite = suite_for("", {"naive"}, {test_plugin("naive")});
  for (const char* op : {"add.Tensor", "add.Scalar", "mul.Tensor", "mul.Scalar"}) {
    const OpReport report = suite.run(suite.reference().op(op));
    expect_no_failures(report);
    EXPECT_GT(report.counts[0].passed, 50) << op;
  }
}

TEST(Suite, NeverCountsAsAPassWhatDidNotRun) {
  const OpReport declined = run_scripted("unsupported");
  EXPECT_EQ(declined.counts[0].passed, 0);
  EXPECT_GT(declined.counts[0].declined, 0);
  EXPECT_THAT(declined.objections, ElementsAre(HasSubstr("declined every case")));
  const OpReport missing = run_scripted("right", "aten::gelu");
  EXPECT_EQ(missing.counts[0].passed, 0);
  EXPECT_EQ(missing.counts[0].not_registered, 4);
  EXPECT_EQ(run_scripted("slower").counts[0].declined, 0);
}

}  // namespace
}  // namespace opmux::testing

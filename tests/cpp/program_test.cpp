// <opmux/program.hpp>, on the example model. What needs other models is tested from Python.
#include <algorithm>
#include <opmux/program.hpp>

#include "support.hpp"

namespace opmux::testing {
namespace {

TEST(Programs, DescribeTheirInputsAndOutputs) {
  const Program program(Runtime(options_for({"portable"})), OPMUX_EXAMPLE_MODEL);
  ASSERT_EQ(program.inputs().size(), 1);
  const ValueSpec& input = program.inputs()[0];
  EXPECT_EQ(input.name, "pictures");
  EXPECT_EQ(input.dtype, DType::Float32);
  EXPECT_EQ(input.shape, Ints({kDynamicSize, 1, 24, 24}));
  EXPECT_FALSE(input.value.has_value());
  ASSERT_EQ(program.outputs().size(), 1);
  EXPECT_EQ(program.outputs()[0].shape, Ints({kDynamicSize, 4}));
}

TEST(Programs, FromMemoryGiveTheSameAndOutliveTheirBytes) {
  const Runtime runtime(options_for({"portable"}));
  std::string content = content_of(OPMUX_EXAMPLE_MODEL);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(content));
  const Program one(runtime, bytes, {.name = "model"});
  const std::map<std::string, Program> all = Program::load_all(runtime, bytes);
  std::ranges::fill(content, 'x');

  const Values picture = runtime.call("aten::rand", {Ints{1, 1, 24, 24}});
  const auto scores = [&](const Program& program) { return program.run(picture)[0].tensor(); };
  const Tensor expected = scores(Program(runtime, OPMUX_EXAMPLE_MODEL));
  EXPECT_THAT(scores(one), TensorEq(expected));
  EXPECT_THAT(scores(all.at("model")), TensorEq(expected));
}

TEST(Programs, AreNotAllLoadedByOneName) {
  const Runtime runtime(options_for({"portable"}));
  EXPECT_THAT([&] { Program::load_all(runtime, OPMUX_EXAMPLE_MODEL, {.name = "model"}); },
              ::testing::ThrowsMessage<Error>(HasSubstr("takes no name")));
}

}  // namespace
}  // namespace opmux::testing

// <opmux/opmux.h>. The examples and the frozen host use it from C.
#include <opmux/opmux.h>

#include <array>

#include "support.hpp"

namespace opmux::testing {
namespace {

std::string message_of(const opmux_error* error) {
  std::string message = error == nullptr ? "" : text(error->kind, " ", error->message);
  opmux_error_free(error);
  return message;
}

opmux_value value_of(const opmux_tensor* tensor) {
  return {OPMUX_VALUE_TENSOR, {.tensor = tensor}};
}

class CApi : public ::testing::Test {
 protected:
  void SetUp() override {
    const std::array<const char*, 2> backends{"portable", nullptr};
    const opmux_options options{sizeof(opmux_options), 1, "", nullptr, backends.data(), 0};
    ASSERT_EQ(message_of(opmux_runtime_create(&options, &runtime)), "");
    const std::array<std::int64_t, 2> sizes{2, 2};
    const std::array<std::int64_t, 2> strides{1, 2};
    ASSERT_EQ(
        opmux_tensor_borrow(numbers.data(), OPMUX_FLOAT32, 2, sizes.data(), strides.data(), &x),
        nullptr);
  }
  void TearDown() override {
    opmux_tensor_release(x);
    opmux_runtime_free(runtime);
  }

  std::string call(const char* op, const std::vector<opmux_argument>& arguments,
                   const opmux_results** results = nullptr) const {
    return message_of(
        opmux_runtime_call(runtime, op, arguments.data(), std::ssize(arguments), results));
  }

  std::array<float, 4> numbers{1, 2, 3, 4};
  opmux_runtime* runtime = nullptr;
  const opmux_tensor* x = nullptr;
};

TEST_F(CApi, ResizesAnOutAndGivesListsThatOutliveTheirResults) {
  const opmux_tensor* out = nullptr;
  ASSERT_EQ(opmux_tensor_empty(OPMUX_FLOAT32, 0, nullptr, &out), nullptr);
  const std::array parts{x, x};
  ASSERT_EQ(call("cat", {{nullptr, {OPMUX_VALUE_TENSOR_LIST, {.list = {parts.data(), 2}}}},
                         {"out", value_of(out)}}),
            "");
  const opmux_results* results = nullptr;
  ASSERT_EQ(call("aten::unbind.int", {{nullptr, value_of(out)}}, &results), "");
  ASSERT_EQ(results->values[0].as.list.size, 4);
  const opmux_tensor* row = opmux_tensor_retain(
      static_cast<const opmux_tensor* const*>(results->values[0].as.list.items)[3]);
  opmux_results_free(results);
  opmux_tensor_release(out);
  EXPECT_THAT(FloatList({2, 4}),
              ElementsAre(static_cast<float*>(row->data)[0], static_cast<float*>(row->data)[1]));
  opmux_tensor_release(row);
}

TEST_F(CApi, ExchangesAndProtectsTensors) {
  DLManagedTensorVersioned* managed = nullptr;
  const opmux_tensor* again = nullptr;
  const opmux_tensor* fixed = nullptr;
  ASSERT_EQ(opmux_tensor_to_dlpack(x, &managed), nullptr);
  ASSERT_EQ(opmux_tensor_from_dlpack(nullptr, managed, &again), nullptr);
  ASSERT_EQ(opmux_tensor_constant(again, &fixed), nullptr);
  EXPECT_EQ(fixed->data, numbers.data());
  EXPECT_THAT(message_of(opmux_tensor_copy(fixed, x)), HasSubstr("read-only"));
  opmux_tensor_release(again);
  opmux_tensor_release(fixed);
}

TEST_F(CApi, TurnsEachMistakeIntoAnError) {
  EXPECT_THAT(call("aten::exq", {}), HasSubstr("0 unknown op"));
  EXPECT_EQ(call(nullptr, {}), "0 the op is NULL");
  EXPECT_EQ(call("exp", {{nullptr, value_of(nullptr)}}), "0 a tensor is NULL");
  EXPECT_EQ(call("exp", {{nullptr, {99, {}}}}), "0 99 is not a kind of value");
  EXPECT_THAT(call("add", {{"self", value_of(x)}, {nullptr, value_of(x)}}), HasSubstr("follows"));
  EXPECT_THAT(call("bitwise_not", {{nullptr, value_of(x)}}), HasSubstr("3 aten::bitwise_not"));
  const opmux_tensor* none = nullptr;
  EXPECT_EQ(message_of(opmux_tensor_empty(63, 0, nullptr, &none)), "0 63 is not a dtype");
  EXPECT_THAT(message_of(opmux_tensor_empty(0, 2, nullptr, &none)), HasSubstr("sizes is NULL"));
  const std::int64_t size = 1;
  EXPECT_THAT(message_of(opmux_tensor_borrow(nullptr, 0, 1, &size, nullptr, &none)),
              Not(IsEmpty()));
  EXPECT_EQ(none, nullptr);
  const opmux_options unsized{};
  EXPECT_THAT(message_of(opmux_runtime_create(&unsized, &runtime)), HasSubstr("struct_size"));
  opmux_program* program = nullptr;
  EXPECT_THAT(message_of(opmux_program_load(runtime, "absent.pt2", nullptr, 0, &program)),
              HasSubstr("1 absent.pt2"));
}

TEST_F(CApi, RunsAProgramAfterItsRuntimeIsGone) {
  opmux_program* program = nullptr;
  opmux_program* instance = nullptr;
  ASSERT_EQ(opmux_program_load(runtime, OPMUX_EXAMPLE_MODEL, "cpu", 0, &program), nullptr);
  opmux_runtime_free(std::exchange(runtime, nullptr));
  ASSERT_EQ(opmux_program_instance(program, &instance), nullptr);
  opmux_program_free(program);
  EXPECT_EQ(opmux_program_input_name(instance, 1), nullptr);
  const Tensor picture = kFloat32.zeros({3, 1, 24, 24});
  const opmux_argument input{opmux_program_input_name(instance, 0), value_of(picture.raw())};
  const opmux_results* outputs = nullptr;
  ASSERT_EQ(message_of(opmux_program_run(instance, &input, 1, &outputs)), "");
  EXPECT_EQ(outputs->values[0].as.tensor->numel, 12);
  opmux_results_free(outputs);
  EXPECT_EQ(opmux_program_reset(instance), nullptr);
  opmux_program_free(instance);
}

TEST_F(CApi, LoadsProgramsFromMemoryAndDescribesThem) {
  const std::string content = content_of(OPMUX_EXAMPLE_MODEL);
  opmux_load_options options{};
  options.struct_size = sizeof(options);
  options.data = content.data();
  options.size = std::ssize(content);
  const opmux_programs* all = nullptr;
  ASSERT_EQ(message_of(opmux_program_load_all(runtime, &options, &all)), "");
  ASSERT_EQ(all->count, 1);
  EXPECT_STREQ(all->names[0], "model");
  const opmux_value_spec* output = opmux_program_output(all->programs[0], 0);
  EXPECT_STREQ(output->name, "out0");
  EXPECT_EQ(output->kind, OPMUX_VALUE_TENSOR);
  EXPECT_EQ(output->dtype, OPMUX_FLOAT32);
  EXPECT_EQ(IntList(output->sizes, output->rank), IntList({OPMUX_DYNAMIC_SIZE, 4}));
  EXPECT_EQ(opmux_program_output(all->programs[0], 1), nullptr);
  EXPECT_EQ(opmux_program_input(all->programs[0], -1), nullptr);
  opmux_programs_free(all);
}

TEST_F(CApi, RefusesLoadOptionsThatDoNotFit) {
  opmux_program* program = nullptr;
  opmux_load_options options{};
  const auto load = [&] {
    return message_of(opmux_program_load_with(runtime, &options, &program));
  };
  EXPECT_THAT(load(), HasSubstr("struct_size"));
  options.struct_size = sizeof(options);
  EXPECT_EQ(load(), "0 set either the file or the data");
  options.data = "";
  EXPECT_THAT(load(), HasSubstr("1 the model in memory: it is empty"));
  options.size = -1;
  EXPECT_THAT(load(), HasSubstr("negative"));
  options.file = OPMUX_EXAMPLE_MODEL;
  EXPECT_EQ(load(), "0 set either the file or the data");
  options.data = nullptr;
  options.name = "decoder";
  EXPECT_THAT(load(), HasSubstr("no program 'decoder'"));
  EXPECT_EQ(program, nullptr);
  EXPECT_EQ(message_of(opmux_program_load_all(runtime, nullptr, nullptr)),
            "0 the place for the programs is NULL");
}

}  // namespace
}  // namespace opmux::testing

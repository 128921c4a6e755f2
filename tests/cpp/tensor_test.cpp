// Tensors, their exchange through DLPack, the 16-bit floats, and the test kit itself.
#include <dlpack/dlpack.h>

#include <array>
#include <opmux/dlpack.hpp>
#include <opmux/ops.hpp>

#include "support.hpp"

namespace opmux::testing {
namespace {

template <class T>
void expect_nearest_even_rounding(std::uint16_t largest) {
  const auto value_of = [](unsigned bits) {
    return static_cast<float>(std::bit_cast<T>(static_cast<std::uint16_t>(bits)));
  };
  for (unsigned bits = 0; bits <= largest; ++bits) {
    const float value = value_of(bits);
    const float gap = bits < largest ? value_of(bits + 1) - value : value - value_of(bits - 1);
    const float middle = value + (gap / 2);
    ASSERT_EQ(T(value).bits, bits);
    ASSERT_EQ(T(-value).bits, bits | 0x8000U);
    ASSERT_EQ(T(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(T(middle).bits, bits + (bits % 2));
    ASSERT_EQ(T(std::nextafter(middle, HUGE_VALF)).bits, bits + 1);
  }
  EXPECT_EQ(value_of(largest + 1U), HUGE_VALF);
  EXPECT_EQ(value_of(T(1.5F).bits), 1.5F);
  EXPECT_TRUE(std::isnan(static_cast<float>(T(std::bit_cast<float>(0x7F800001U)))));
}

TEST(Float16, RoundsToNearestEven) {
  expect_nearest_even_rounding<Half>(0x7BFF);
  expect_nearest_even_rounding<BFloat16>(0x7F7F);
  EXPECT_EQ(Half(1.0F).bits, 0x3C00);
  EXPECT_EQ(Half(0x1p-24F).bits, 1);
}

TEST(Tensor, RejectsImpossibleShapesAndViews) {
  EXPECT_THAT(([] { Tensor::empty({2, -1}, DType::Float32); }), FailsWith("[2, -1]", "negative"));
  EXPECT_THAT(([] { Tensor::empty({INT64_MAX / 2, 0, 3}, DType::Int8); }), FailsWith("overflow"));
  EXPECT_THAT(([] { Tensor::empty(Ints(65, 1), DType::Int8); }), FailsWith("at most 64 dims"));
  EXPECT_THAT([] { kFloat32.ones({6}).as_strided({3}, {2}, 2); }, FailsWith("outside its storage"));
  EXPECT_THAT([] { kFloat32.ones({6}).as_strided({3}, {-1}, 1); },
              FailsWith("outside its storage"));
  EXPECT_THAT([] { kFloat32.ones({1}).data<double>(); }, FailsWith("float32", "float64"));
}

TEST(Tensor, KeepsBorrowedMemoryUntilItsLastView) {
  auto memory = std::make_shared<std::array<float, 2>>(std::array{1.0F, 2.0F});
  const std::weak_ptr<void> watch = memory;
  Tensor view =
      Tensor::borrow(memory->data(), {2}, DType::Float32, {}, memory).as_strided({}, {}, 1);
  memory.reset();
  EXPECT_EQ(view.at(0), 2);
  view = Tensor();
  EXPECT_TRUE(watch.expired());
}

TEST(Tensor, IsNotWrittenIfReadOnly) {
  const std::array constant{1.0F};
  const Tensor tensor =
      from_dlpack(to_dlpack(Tensor::borrow(constant.data(), {1}, DType::Float32)));
  EXPECT_THAT([&] { ops::exp_(Runtime(options_for({})), tensor); }, FailsWith("read-only"));
  EXPECT_THAT([&] { to_legacy_dlpack(tensor); }, FailsWith("read-only"));
}

TEST(Dlpack, SharesMemoryInEveryDtype) {
  for (const DType dtype : kDTypes) {
    const Tensor tensor =
        TensorFactory(dtype).make({5}, {0, 1, 0, 1, 1}).as_strided({2, 2}, {1, 2}, 1);
    for (const Tensor& back :
         {from_dlpack(to_dlpack(tensor)), from_dlpack(to_legacy_dlpack(tensor))}) {
      EXPECT_THAT(back, TensorEq(tensor));
      EXPECT_EQ(back.data(), tensor.data());
    }
  }
}

TEST(Dlpack, ReadsOffsetsAndFreesWhatItRejects) {
  std::array<std::int16_t, 3> numbers{7, 8, 9};
  std::int64_t size = 2;
  int deleted = 0;
  DLManagedTensor foreign{{numbers.data(), {kDLCPU, 0}, 1, {kDLInt, 16, 1}, &size, nullptr, 2},
                          &deleted,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  EXPECT_THAT(from_dlpack(&foreign), TensorEq(TensorFactory(DType::Int16).make({2}, {8, 9})));
  EXPECT_EQ(deleted, 1);
  foreign.dl_tensor.dtype.code = kDLUInt;
  EXPECT_THROW(from_dlpack(&foreign), Error);
  EXPECT_EQ(deleted, 2);
}

template <class Actual, class Matcher>
std::string complaint(const Actual& actual, const Matcher& matcher) {
  ::testing::StringMatchResultListener listener;
  return ::testing::ExplainMatchResult(matcher, actual, &listener) ? "matches" : listener.str();
}

TEST(Kit, ShowsTheFirstDifference) {
  const Tensor base = kFloat32.make({2, 2}, {1, kNan, 3, kInf});
  const Tensor near = kFloat32.make({2, 2}, {1, kNan, 3.0000002, kInf});
  EXPECT_EQ(complaint(base, TensorEq(base)), "matches");
  EXPECT_THAT(complaint(near, TensorEq(base)), HasSubstr("index [1, 0]"));
  EXPECT_EQ(complaint(near, TensorClose(base)), "matches");
  EXPECT_THAT(complaint(kFloat32.make({2, 2}, {1, 2, 3, kInf}), TensorClose(base)),
              HasSubstr("index [0, 1]"));
  EXPECT_THAT(complaint(kFloat32.make({2, 2}, {1, kNan, 3, 1e38}), TensorClose(base)),
              HasSubstr("index [1, 1]"));
  EXPECT_THAT(complaint(kFloat32.zeros({4}), TensorEq(base)), HasSubstr("shape is [4]"));
  EXPECT_THAT(complaint(base.copy_as(DType::Float64), TensorClose(base)),
              HasSubstr("dtype is float64"));
  EXPECT_THAT(complaint(Tensors{base, near}, TensorsEq({base, base})),
              ::testing::AllOf(HasSubstr("#1"), HasSubstr("[1, 0]")));
  EXPECT_EQ(complaint(Tensors{base, near}, TensorsClose({base, base})), "matches");
  EXPECT_THAT([] {}, Not(FailsWith("anything")));
}

}  // namespace
}  // namespace opmux::testing

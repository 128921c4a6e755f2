// The suite drops a large case that the reference rejects, and judges one in full if its tile does
// not explain it. So a mistake in the tables would only cost coverage or time, and is found here.
#include <gtest/gtest.h>

#include "conformance/database/catalogue.hpp"
#include "conformance/large/gathered_calls.hpp"
#include "conformance/large/tiles.hpp"
#include "conformance/runtimes/backend.hpp"

namespace opmux::conformance {
namespace {

const Runtime& reference() {
  static const Runtime kRuntime = runtime_with_only({}, kReference);
  return kRuntime;
}

/// Cuts each pair, such as 4099/7, to two tiles at most.
std::string with_two_tiles(std::string call) {
  for (size_t slash = 0; (slash = call.find('/', slash)) != std::string::npos;) {
    const size_t begin = call.find_last_not_of("0123456789", slash - 1) + 1;
    const std::string whole =
        text(std::min(std::stoll(call.substr(begin)), 2 * std::stoll(call.substr(slash + 1))));
    call.replace(begin, slash - begin, whole);
    slash = begin + whole.size() + 1;
  }
  return call;
}

void expect_valid_and_repeating(const std::string& name, LargeCase large) {
  SCOPED_TRACE(name + " " + large.call);
  large.call = with_two_tiles(large.call);
  const OpInfo& op = op_named(name);
  const OpTestInfo& test_info = test_info_of(op);
  DTypeSet dtypes = input_dtypes(reference(), op, test_info) & large.dtypes;
  if (name == "aten::_fft_c2r") dtypes = DType::Complex64;
  if (name == "aten::repeat_interleave.Tensor") dtypes = DType::Int64;
  ASSERT_FALSE(dtypes.empty());
  const DType dtype =
      dtypes.contains(DType::Float32)
          ? DType::Float32
          : *std::ranges::find_if(kDTypes, [&](DType one) { return dtypes.contains(one); });
  Samples for_whole(op, test_info, dtype, 0);
  Samples for_tile(op, test_info, dtype, 0);
  Tensors results;
  ASSERT_NO_THROW(results = evaluate(reference(), op, large.whole(op, for_whole)));
  if (!large.has_tile()) return;
  const Expectation of_tile(reference(), op, test_info, large.tile(op, for_tile));
  EXPECT_TRUE(are_all_tiles_right(of_tile, results));
}

TEST(LargeCases, WrittenOnesAreValidAndRepeat) {
  for (const auto& [name, cases] : LargeCaseTable::builtin().by_op()) {
    for (const LargeCase& large : cases) expect_valid_and_repeating(name, large);
  }
}

/// The others are the sweeps in more dtypes, or take too long.
TEST(LargeCases, DeepOnesWithTilesAreValidAndRepeat) {
  for (const auto& [name, cases] : LargeCaseTable::builtin().deep_by_op()) {
    for (const LargeCase& large : cases.written) {
      if (large.has_tile() && large.dtypes.contains(DType::Float32))
        expect_valid_and_repeating(name, large);
    }
  }
}

/// A random size may be one that the op refuses.
TEST(LargeCases, EachDeepSweepGivesValidCalls) {
  for (const auto& [name, cases] : LargeCaseTable::builtin().deep_by_op()) {
    const OpInfo& op = op_named(name);
    const bool is_complex_only = name == "aten::_fft_c2c";
    Samples samples(op, test_info_of(op), is_complex_only ? DType::Complex64 : DType::Float32, 0);
    for (const auto& draw : cases.random) {
      int valid = 0;
      for (int tries = 0; tries < 40 && valid == 0; ++tries) {
        const LargeCase large = draw(samples);
        try {
          valid += evaluate(reference(), op, large.tile(op, samples)).empty() ? 0 : 1;
        } catch (const Error& error) {
          EXPECT_EQ(error.kind(), ErrorKind::InvalidArgument) << name << " " << large.call;
        }
      }
      EXPECT_GT(valid, 0) << name << " " << draw(samples).call;
    }
  }
}

TEST(LargeCases, ModelsCallsAreValidAndRepeat) {
  ASSERT_GT(gathered_calls().size(), 15U);
  for (const auto& [name, calls] : gathered_calls()) {
    for (const GatheredCall& call : calls) expect_valid_and_repeating(name, call.large);
  }
}

TEST(Tiles, OneWrongElementAnywhereIsFound) {
  const OpInfo& op = op_named("aten::exp");
  Samples samples(op, test_info_of(op), DType::Float32, 0);
  const Case tile{{samples.tensor({2, 3, 2})}, {}};
  const Expectation expected(reference(), op, test_info_of(op), tile);
  for (const Ints& order : {Ints{}, Ints{2, 0, 1}}) {
    const auto right = [&] { return repeated(expected.plain_results()[0], {5, 7, 2}, order); };
    ASSERT_TRUE(are_all_tiles_right(expected, {right()}));
    for (int64_t position = 0; position < 70; ++position) {
      const Tensor results = right();
      float& element = results.data<float>()[position];
      element = std::nextafter(element, 0.0F);
      EXPECT_TRUE(are_all_tiles_right(expected, {results})) << "within the bound at " << position;
      element *= 1.001F;
      EXPECT_FALSE(are_all_tiles_right(expected, {results})) << position;
    }
  }
}

}  // namespace
}  // namespace opmux::conformance

// A call into `out` allocates nothing, and any allocation may fail.
#include <atomic>
#include <cstdlib>
#include <new>
#include <opmux/ops.hpp>
#include <opmux/program.hpp>

#include "support.hpp"

namespace {
std::atomic<int> allocations{0};
/// The allocation with this number fails.
std::atomic<int> doomed{-1};
}  // namespace

// Every tensor and container of opmux goes through these.
void* operator new(std::size_t size) {
  if (allocations++ == doomed) throw std::bad_alloc();
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace opmux::testing {
namespace {

TEST(Allocation, IsAbsentFromOutCalls) {
  const Runtime rt(options_for({}));
  const Tensor x = kFloat32.ones({4});
  const Tensor out = kFloat32.ones({4});
  const Tensors parts = TensorListFactory(DType::Float32).zeros({{}, {}, {}, {}});
  const int before = allocations;
  ops::add_out(rt, out, x, x);
  ops::exp_out(rt, out, x);
  ops::rsub_out(rt, out, x, 1.5);
  ops::clamp_out(rt, out, x, 0, 1);
  ops::sum_out(rt, parts[0], x, IntList{0});
  ops::unbind_copy_out(rt, parts, x);
  EXPECT_EQ(allocations, before);
  ops::exp(rt, x);
  EXPECT_EQ(allocations, before + 1) << "the counter must see the library's allocations";
}

/// Tensors' elements then come through `operator new` too.
Options counted_options(std::vector<std::string> backends) {
  Options options = options_for(std::move(backends), {test_plugin("acme")});
  options.threads = 1;
  options.allocator = [](std::int64_t bytes, std::int64_t alignment) {
    auto room = static_cast<std::size_t>(bytes + alignment);
    const auto block = std::make_shared<std::vector<char>>(room);
    void* start = block->data();
    return std::shared_ptr<void>(block, std::align(static_cast<std::size_t>(alignment),
                                                   static_cast<std::size_t>(bytes), start, room));
  };
  return options;
}

TEST(Allocation, IsOnlyForTheOutputsOfAProgramThatHasSeenTheSizes) {
  std::vector<std::int64_t> requests;
  requests.reserve(1000);
  Options options = counted_options({"simd", "portable"});
  options.allocator = [&, plain = options.allocator](std::int64_t bytes, std::int64_t alignment) {
    requests.push_back(bytes);
    return plain(bytes, alignment);
  };
  const Program program(Runtime(options), OPMUX_EXAMPLE_MODEL);
  const Values picture{kFloat32.ones({1, 1, 24, 24})};
  const Tensor first = program.run(picture)[0].tensor();
  ASSERT_THAT(program.run(picture)[0].tensor(), TensorClose(first));
  requests.clear();
  const int before = allocations;
  const Values outputs = program.run(picture);
  // The list of outputs, and the one tensor with the two blocks of the allocator above.
  EXPECT_EQ(allocations, before + 4);
  EXPECT_THAT(requests, ::testing::ElementsAre(first.numel() * 4));
  EXPECT_THAT(outputs[0].tensor(), TensorClose(first));
}

/// Runs `work` with each `step`th of its allocations failing in turn. It must end in an Error or in
/// the right result, and give that result the next time.
template <class Work>
void fail_each_allocation(int step, const Work& work) {
  const Tensor expected = work();
  int errors = 0;
  for (int place = 0, count = 1; place < count; place += step) {
    Tensor result;
    const int before = allocations;
    doomed = before + place;
    try {
      result = work();
    } catch (const Error&) {
      ++errors;
    }
    doomed = -1;
    count = allocations - before + (result.defined() ? 0 : step + 1);
    if (!result.defined()) result = work();
    ASSERT_THAT(result, TensorClose(expected)) << "allocation " << place;
  }
  EXPECT_GT(errors, 0);
}

TEST(Allocation, MayFailAnywhereInACall) {
  const Tensor image = ops::randn(Runtime(options_for({})), {1, 8, 6, 6});
  const Tensor columns = image.as_strided({6, 6}, {1, 6}, 0);
  const Tensor filters = image.as_strided({4, 8, 3, 3}, {72, 9, 3, 1}, 0);
  const Tensor row = kFloat32.ones({6});
  const std::vector<std::pair<std::string, Values>> calls{
      {"add", {columns, row.copy_as(DType::Int32)}},
      {"aten::linear", {columns, constant(columns), row}},
      {"aten::conv2d", {image, constant(filters)}},
      {"aten::scaled_dot_product_attention", {image, image, image}},
      {"aten::sort", {columns}},
      {"aten::nonzero", {columns}},
      {"aten::cat", {Tensors{columns, columns}}},
      {"acme::rms_norm", {columns, row}}};
  for (const char* first : {"portable", "simd", "onednn"}) {
    const Runtime rt(counted_options({first, "portable", "acme"}));
    for (const auto& call : calls) {
      SCOPED_TRACE(text(call.first, " on ", first));
      fail_each_allocation(1, [&] { return rt.call(call.first, call.second)[0].tensor(); });
    }
  }
}

TEST(Allocation, MayFailAnywhereInStartingLoadingOrRunning) {
  const Options options = counted_options({"acme", "simd", "portable"});
  const Values picture{kFloat32.ones({1, 1, 24, 24})};
  fail_each_allocation(37, [&] { return ops::exp(Runtime(options), picture[0].tensor()); });
  const Runtime rt(options);
  const std::string file = OPMUX_EXAMPLE_MODEL;
  fail_each_allocation(23, [&] { return Program(rt, file).run(picture)[0].tensor(); });
  const Program program(rt, file);
  fail_each_allocation(1, [&] { return program.run(picture)[0].tensor(); });
}

}  // namespace
}  // namespace opmux::testing

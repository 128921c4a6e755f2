// Core's path to a device, on one whose memory the host cannot touch and whose streams run late.
#include <dlpack/dlpack.h>

#include <bit>
#include <iterator>
#include <opmux/device_memory.hpp>
#include <opmux/dlpack.hpp>
#include <opmux/ops.hpp>
#include <opmux/program.hpp>
#include <thread>

#include "../plugins/late/late_stream.hpp"
#include "support.hpp"

namespace opmux::testing {
namespace {

constexpr Device kExt{OPMUX_DEVICE_EXT, 0};
const TensorFactory kInt64{DType::Int64};

Runtime late(const std::string& options = "", const std::string& top = "") {
  return runtime_from(top + "\n[plugins.late.options]\n" + options,
                      options_for({"late", "portable"}, {test_plugin("late")}));
}

Tensor on(const Runtime& rt, const Tensor& tensor, const char* device = "ext") {
  return rt.call("aten::to.dtype_layout", {tensor}, {{"device", device}})[0].tensor();
}

Tensor fetched(const Tensor& tensor) {
  Tensor copy = Tensor::empty(tensor.sizes(), tensor.dtype());
  copy.copy_from(tensor);
  return copy;
}

std::size_t pending_on(const Runtime& rt) {
  return static_cast<late::LateStream*>(rt.stream(kExt))->pending();
}

/// What the device has been asked to do.
class Journal {
 public:
  std::string option() const { return text("journal = '", file_, "'\n"); }
  std::int64_t count(const std::string& event) const {
    std::ifstream lines(file_);
    return std::count(std::istream_iterator<std::string>(lines), {}, event);
  }

 private:
  TemporaryFolder folder_;
  std::string file_ = folder_.write("journal", "");
};

TEST(Device, RunsLateAndInOrder) {
  const Runtime rt = late();
  const Tensor x = on(rt, kFloat32.make({3}, {1, 2, 3}));
  Tensor y = x;
  // Each result is freed, and its memory reused, before anything has run.
  for (int i = 0; i < 5; ++i) y = ops::add(rt, ops::mul(rt, y, 2), x);
  EXPECT_EQ(name_of(y.device()), "ext:0");
  EXPECT_GE(pending_on(rt), 10);
  EXPECT_THAT(fetched(y), TensorEq(kFloat32.make({3}, {63, 126, 189})));
  EXPECT_EQ(pending_on(rt), 0);
  EXPECT_EQ(y.at(1), Scalar(126));
  EXPECT_EQ(to_string(y), "float32[3] [63.0, 126.0, 189.0]");
  EXPECT_DEATH(*static_cast<volatile float*>(y.data()) = 0, "");
}

TEST(Device, RoutesByWhereTheTensorsAre) {
  const Runtime rt = late();
  const Tensor x = kFloat32.ones({2});
  EXPECT_EQ(who_runs(rt, "aten::exp", {x}), "portable");
  EXPECT_EQ(who_runs(rt, "aten::exp", {on(rt, x)}), "late");
  EXPECT_EQ(rt.explain("aten::exp", DType::Float32, 1, kExt).chosen, "late");
  EXPECT_EQ(name_of(rt.call("aten::zeros", {Ints{2}}, {{"device", "ext:1"}})[0].tensor().device()),
            "ext:1");
  EXPECT_EQ(name_of(ops::zeros_like(rt, on(rt, x)).device()), "ext:0");
  EXPECT_THAT(rt.call("aten::zeros_like", {on(rt, x)}, {{"device", "cpu"}})[0].tensor(),
              TensorEq(kFloat32.zeros({2})));
  EXPECT_THAT([&] { on(rt, x, "ext:2"); }, FailsWith("there are only 2"));
  EXPECT_THAT([&] { ops::exp(Runtime(options_for({"portable"})), on(rt, x)); },
              FailsWith("no plugin in use provides the device ext"));
}

TEST(Device, MixingIsAnErrorButCopyingIsNot) {
  const Runtime rt = late();
  const Tensor x = kFloat32.make({2, 2}, {1, 2, 3, 4});
  const Tensor there = on(rt, x);
  EXPECT_THAT([&] { ops::add(rt, there, x); }, FailsWith("self is on ext:0, but other is on cpu"));
  EXPECT_THAT([&] { ops::add(rt, there, on(rt, x, "ext:1")); }, FailsWith("ext:1"));
  EXPECT_THAT([&] { ops::exp_out(rt, x, there); }, FailsWith("out is on cpu"));
  ops::copy_(rt, ops::select(rt, there, 1, 0), kInt64.make({}, {7}));
  EXPECT_THAT(on(rt, on(rt, there, "ext:1"), "cpu"), TensorEq(kFloat32.make({2, 2}, {7, 2, 7, 4})));
  ops::copy_(rt, x, ops::t(rt, there));
  EXPECT_THAT(x, TensorEq(kFloat32.make({2, 2}, {7, 7, 2, 4})));
}

TEST(Device, AdaptsForAKernelThatTakesLittleWithOrWithoutTheDevicesCopies) {
  for (const char* copies : {"true", "false"}) {
    const Runtime rt = late(text("ops = 'aten::add.Tensor'\ncopies = ", copies));
    const Tensor out = on(rt, kFloat32.zeros({2, 4}));
    const Tensor x = on(rt, kInt64.make({2, 2}, {1, 2, 3, 4}));
    ops::add_out(rt, ops::slice(rt, out, 1, 0, 4, 2), ops::t(rt, x), 0.5);
    EXPECT_THAT(fetched(out), TensorEq(kFloat32.make({2, 4}, {1.5, 0, 3.5, 0, 2.5, 0, 4.5, 0})));
  }
}

TEST(Device, AMissingOpIsAnErrorUnlessTheConfigAllowsATripThroughTheHost) {
  const Tensor x = kFloat32.make({2}, {-1, 2});
  const Runtime strict = late("ops = 'aten::add.Tensor'");
  EXPECT_THAT([&] { ops::relu(strict, on(strict, x)); },
              FailsWith("aten::relu", "on ext", "host_fallback"));

  const Runtime rt = late("ops = 'aten::add.Tensor'", "host_fallback = true");
  ::testing::internal::CaptureStderr();
  const Tensor y = ops::relu(rt, ops::add(rt, on(rt, x), 0.5));
  const Tensor z = on(rt, x);
  ops::relu_(rt, z);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              HasSubstr("aten::relu goes from ext:0 through the host"));
  EXPECT_EQ(name_of(y.device()), "ext:0");
  EXPECT_THAT(fetched(y), TensorEq(kFloat32.make({2}, {0, 2.5})));
  EXPECT_THAT(fetched(z), TensorEq(kFloat32.make({2}, {0, 2})));
  const std::vector<Fallback> trips = rt.fallbacks();
  ASSERT_EQ(trips.size(), 1);
  EXPECT_EQ(text(trips[0].op, " ", trips[0].count, " ", trips[0].through_host),
            "aten::relu 2 true");

  const Tensor mean = on(rt, kFloat32.zeros({1}));
  ops::_native_batch_norm_legit(rt, on(rt, kFloat32.make({2, 1}, {1, 3})), std::nullopt,
                                std::nullopt, mean, on(rt, kFloat32.ones({1})), true, 0.5, 1e-5);
  EXPECT_EQ(mean.at(0), Scalar(1));
  EXPECT_THAT(fetched(ops::nonzero(rt, z)), TensorEq(kInt64.make({1, 1}, {1})));
}

TEST(Device, StillWorksAfterBadDataAndAfterRunningOutOfMemory) {
  const Runtime rt = late("bytes = 1000000");
  const Tensor x = on(rt, kFloat32.ones({3}));
  ops::index_select(rt, x, 0, on(rt, kInt64.make({1}, {3})));
  EXPECT_THAT([&] { rt.synchronize(); },
              FailsWith("aten::index_select", "index 3 is out of range"));

  const auto ones = [&](std::int64_t count) {
    return rt.call("aten::ones", {Ints{count}}, {{"device", "ext"}})[0].tensor();
  };
  EXPECT_THAT([&] { ones(300000); }, FailsWith("out of memory on ext:0"));
  const void* first = ones(150000).data();
  EXPECT_EQ(ones(149000).data(), first);
  // It fits only once the cache has given its idle block back.
  EXPECT_EQ(ops::sum(rt, ones(200000)).at(0), Scalar(200000));
}

TEST(Device, ReportsBadDataToTheThreadAtFaultWhoeverAsksFirst) {
  const Runtime rt = late();
  const Tensor x = on(rt, kFloat32.ones({3}));
  const Tensor spoiled = ops::index_select(rt, x, 0, on(rt, kInt64.make({1}, {3})));
  std::thread([&] { EXPECT_THAT([&] { rt.synchronize(); }, FailsWith("index_select")); }).join();
  EXPECT_THAT([&] { fetched(spoiled); }, FailsWith("index_select"));
  EXPECT_THAT(fetched(x), TensorEq(kFloat32.ones({3})));
}

TEST(Device, ReportsBadDataToTheThreadAtFaultThatCameAcrossItWhileFreeing) {
  const Runtime rt = late("", "device_cache_mib = 0");
  const Tensor x = on(rt, kFloat32.ones({3}));
  // Giving the index's memory back to the device waits for the kernel.
  const Tensor spoiled = ops::index_select(rt, x, 0, on(rt, kInt64.make({1}, {3})));
  EXPECT_EQ(pending_on(rt), 0);
  std::thread([&] { EXPECT_THAT([&] { rt.synchronize(); }, FailsWith("index_select")); }).join();
  EXPECT_THAT([&] { fetched(spoiled); }, FailsWith("index_select"));
  EXPECT_THAT(fetched(x), TensorEq(kFloat32.ones({3})));
}

TEST(Device, CachesFreedMemoryUpToALimitAndGivesItBackWhenAsked) {
  const Journal journal;
  const Runtime rt = late(journal.option(), "device_cache_mib = 2");
  Tensors mebibytes;
  for (int i = 0; i < 5; ++i) mebibytes.push_back(on(rt, kFloat32.ones({1 << 18})));
  const Tensor kept = mebibytes[0];
  mebibytes.clear();
  EXPECT_EQ(journal.count("release"), 2);
  release_device_memory(rt);
  EXPECT_EQ(journal.count("release"), 4);
  EXPECT_EQ(kept.at(7), Scalar(1));
  EXPECT_THAT([] { late("", "device_cache_mib = -1"); }, FailsWith("device_cache_mib"));
}

TEST(Device, UploadsANumberOnceUntilThereAreTooMany) {
  const Journal journal;
  const Runtime rt = late(journal.option());
  Tensor x = on(rt, kInt64.zeros({2}));
  for (int i = 0; i < 3; ++i) x = ops::add(rt, x, 7);
  EXPECT_EQ(journal.count("upload"), 2);
  for (int i = 1; i <= 4200; ++i) x = ops::add(rt, x, i);
  EXPECT_THAT(fetched(x), TensorEq(kInt64.full({2}, 21 + (4200 * 4201 / 2))));
  EXPECT_LT(journal.count("allocate"), 6);
}

TEST(Device, NeverStoresCudasPerThreadStream) {
  Runtime rt = late("device = 'cuda'");
  const Device gpu{OPMUX_DEVICE_CUDA, 0};
  // The device would crash on that handle.
  void* const per_thread = std::bit_cast<void*>(std::uintptr_t{2});
  rt.use_stream(gpu, per_thread);
  EXPECT_EQ(std::bit_cast<std::uintptr_t>(rt.stream(gpu)), 1);
  EXPECT_EQ(ops::neg(rt, on(rt, kFloat32.ones({1}), "cuda")).at(0), Scalar(-1));
}

TEST(Device, TensorsOutliveTheirRuntimeAndMoveBetweenRuntimes) {
  Tensor y;
  const Runtime other = late();
  {
    const Runtime rt = late();
    const Tensor x = ops::neg(rt, on(rt, kFloat32.full({2}, 3)));
    y = ops::abs(other, x);
  }
  EXPECT_THAT(fetched(y), TensorEq(kFloat32.full({2}, 3)));

  // The first runtime must not reuse the memory while the other's read of it is queued.
  const Runtime rt = late();
  y = ops::neg(other, on(rt, kFloat32.full({2}, 5)));
  EXPECT_EQ(on(rt, kFloat32.full({2}, 9)).at(0), Scalar(9));
  EXPECT_THAT(fetched(y), TensorEq(kFloat32.full({2}, -5)));
}

TEST(Device, UsesTheCallersStream) {
  late::LateStream own;
  Runtime rt = late();
  const Tensor x = ops::neg(rt, on(rt, kFloat32.ones({2})));
  rt.use_stream(kExt, &own);
  const Tensor y = ops::neg(rt, x);
  EXPECT_EQ(rt.stream(kExt), &own);
  EXPECT_GT(own.pending(), 0);
  rt.use_stream(kExt, std::nullopt);
  EXPECT_THAT(fetched(ops::add(rt, y, y)), TensorEq(kFloat32.full({2}, 2)));
  EXPECT_EQ(own.pending(), 0);

  const Tensor spoiled = ops::index_select(rt, y, 0, on(rt, kInt64.make({1}, {2})));
  rt.use_stream(kExt, &own);
  EXPECT_THAT([&] { fetched(spoiled); }, FailsWith("aten::index_select"));
}

TEST(Device, FollowsDLPacksStreamProtocol) {
  const Runtime producer = late();
  const Runtime consumer = late();
  const auto exported = [&](std::optional<void*> stream) {
    return to_dlpack(ops::neg(producer, on(producer, kFloat32.ones({2}))), stream);
  };
  DLManagedTensorVersioned* managed = exported(consumer.stream(kExt));
  EXPECT_EQ(managed->dl_tensor.device.device_type, kDLExtDev);
  EXPECT_GT(pending_on(producer), 0);
  EXPECT_THAT(fetched(ops::abs(consumer, from_dlpack(managed, &consumer))),
              TensorEq(kFloat32.ones({2})));

  const Tensor foreign = from_dlpack(exported(consumer.stream(kExt)), &consumer);
  ops::neg_(consumer, foreign);
  EXPECT_EQ(pending_on(consumer), 0);

  managed = exported(std::nullopt);
  EXPECT_EQ(pending_on(producer), 0);
  EXPECT_THAT([&] { from_dlpack(managed); }, FailsWith("needs a runtime"));
}

/// A runtime on a stream that the test captures, as an application would.
class CallersCapture : public ::testing::Test {
 protected:
  void start(const std::string& options = "") {
    runtime_ = std::make_unique<Runtime>(late(journal_.option() + options));
    x_ = on(rt(), kFloat32.make({3}, {1, 2, 3}));
  }

  /// The runtime joins a capture that has begun, with its own stream still busy.
  template <class Work>
  late::LateGraph capture(const Work& work) {
    stream_.begin_capture(++captures_);
    runtime_->use_stream(kExt, &stream_);
    work();
    return stream_.end_capture();
  }

  const Runtime& rt() const { return *runtime_; }

  Journal journal_;
  late::LateStream stream_;
  std::unique_ptr<Runtime> runtime_;
  Tensor x_;
  std::uint64_t captures_ = 0;
};

TEST_F(CallersCapture, HoldsCallsWithTheirNumbers) {
  start();
  Tensor y;
  const late::LateGraph graph =
      capture([&] { y = ops::add(rt(), ops::mul(rt(), x_, 2), kFloat32.full({}, 5)); });
  stream_.launch(graph);
  EXPECT_THAT(fetched(y), TensorEq(kFloat32.make({3}, {7, 9, 11})));
  x_.copy_from(kFloat32.make({3}, {0, -1, 10}));
  stream_.launch(graph);
  EXPECT_THAT(fetched(y), TensorEq(kFloat32.make({3}, {5, 3, 25})));
}

TEST_F(CallersCapture, KeepsItsMemoryFromOtherTensorsUntilItIsReleased) {
  start();
  Tensor out = on(rt(), kFloat32.zeros({3}));
  Tensor result;
  const late::LateGraph graph = capture([&] {
    result = x_;
    for (int i = 0; i < 21; ++i) result = ops::neg(rt(), result);
    ops::neg_out(rt(), out, x_);
  });
  // The temporaries take turns in two blocks.
  EXPECT_EQ(journal_.count("allocate"), 4);
  result = out = {};
  Tensors others;
  for (int i = 0; i < 4; ++i) others.push_back(on(rt(), kFloat32.full({3}, 9)));
  release_device_memory(rt());
  EXPECT_EQ(journal_.count("release"), 0);
  stream_.launch(graph);
  for (const Tensor& other : others) EXPECT_THAT(fetched(other), TensorEq(kFloat32.full({3}, 9)));
  release_device_memory(rt(), true);
  EXPECT_EQ(journal_.count("release"), 3);
}

TEST_F(CallersCapture, DoesNotOverwriteAnOlderTensorThatWasFreedInIt) {
  start();
  Tensor y;
  const late::LateGraph graph = capture([&] {
    y = ops::neg(rt(), std::exchange(x_, {}));
    y = ops::add(rt(), y, y);
  });
  stream_.launch(graph);
  stream_.launch(graph);
  EXPECT_THAT(fetched(y), TensorEq(kFloat32.make({3}, {-2, -4, -6})));
}

TEST_F(CallersCapture, RefusesWhatAGraphCannotHoldAndStaysUsable) {
  start("bytes = 1000000");
  Tensor y;
  const late::LateGraph graph = capture([&] {
    const auto refused = FailsWith("while its stream is being captured");
    EXPECT_THAT([&] { rt().synchronize(); }, refused);
    EXPECT_THAT([&] { x_.at(0); }, refused);
    EXPECT_THAT([&] { on(rt(), kFloat32.ones({2})); }, refused);
    EXPECT_THAT([&] { release_device_memory(rt()); }, refused);
    EXPECT_THAT([&] { ops::repeat(rt(), x_, {100000}); }, FailsWith("out of memory"));
    y = ops::neg(rt(), x_);
  });
  stream_.launch(graph);
  EXPECT_THAT(fetched(y), TensorEq(kFloat32.make({3}, {-1, -2, -3})));
}

TEST_F(CallersCapture, LeavesNoUnfilledCopyOrStateForLaterCalls) {
  start("ops = 'aten::add.Tensor'\nquirk = 'prepares'");
  // The kernel needs a cast copy of it.
  const Tensor weight = constant(on(rt(), kInt64.make({3}, {10, 20, 30})));
  const Tensor bias = constant(on(rt(), kFloat32.ones({3})));
  const auto layer = [&] { return ops::add(rt(), ops::add(rt(), x_, weight), bias); };
  const Tensor expected = kFloat32.make({3}, {12, 23, 34});
  capture(layer);
  Tensor y;
  const late::LateGraph graph = capture([&] { y = layer(); });
  EXPECT_THAT(fetched(layer()), TensorEq(expected));
  stream_.launch(graph);
  EXPECT_THAT(fetched(y), TensorEq(expected));
}

TEST_F(CallersCapture, HoldsAProgramWhetherOrNotThatHasRunBefore) {
  start();
  const Program model(rt(), OPMUX_EXAMPLE_MODEL, {.device = kExt});
  const auto picture = [&](double shade) { return on(rt(), kFloat32.full({1, 1, 24, 24}, shade)); };
  const auto run = [&](const Tensor& input) { return model.run({input})[0].tensor(); };
  const Tensor input = picture(0);
  for (const double shade : {0.25, 0.5}) {
    Tensor output;
    const late::LateGraph graph = capture([&] { output = run(input); });
    Tensor expected;
    for (int i = 0; i < 5; ++i) expected = fetched(run(picture(shade)));
    input.copy_from(picture(shade));
    stream_.launch(graph);
    EXPECT_THAT(fetched(output), TensorEq(expected));
  }
  EXPECT_GT(journal_.count("replay"), 0);
}

}  // namespace
}  // namespace opmux::testing

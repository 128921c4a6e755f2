// The way of a call: binding, overlap, adaptation, declines and threads.
#include <array>
#include <opmux/ops.hpp>
#include <thread>

#include "support.hpp"

namespace opmux::testing {
namespace {

Tensor counting(std::int64_t count) {
  Tensor tensor = kFloat32.zeros({count});
  for (std::int64_t i = 0; i < count; ++i) tensor.data<float>()[i] = static_cast<float>(i);
  return tensor;
}

TEST(CallByName, TakesEverySpellingAndForm) {
  const Runtime rt(options_for({}));
  const Tensor x = kFloat32.make({2}, {1, 2});
  const Tensor expected = kFloat32.make({2}, {3, 6});
  for (const char* name : {"aten::add.Tensor", "add.Tensor", "torch.ops.aten.add.Tensor", "add"}) {
    EXPECT_THAT(rt.call(name, {x, x}, {{"alpha", 2}})[0].tensor(), TensorEq(expected));
  }
  const Tensor out = kFloat32.zeros({2});
  EXPECT_EQ(
      rt.call("aten::add.out", {x}, {{"other", x}, {"alpha", 2}, {"out", out}})[0].tensor().raw(),
      out.raw());
  EXPECT_THAT(out, TensorEq(expected));
  rt.call("aten::add_.Scalar", {out, 1});
  EXPECT_THAT(out, TensorEq(kFloat32.make({2}, {4, 7})));
  const Tensor ints = TensorFactory(DType::Int32).zeros({2});
  rt.call("aten::frexp.Tensor_out", {x}, {{"exponent", ints}, {"mantissa", out}});
  EXPECT_THAT(ints, TensorEq(TensorFactory(DType::Int32).make({2}, {1, 2})));
  rt.call("aten::_to_copy.out", {out}, {{"out", ints}});
  EXPECT_THAT(ints, TensorEq(TensorFactory(DType::Int32).zeros({2})));
}

TEST(CallByName, NamesWhatIsWrong) {
  const Runtime rt(options_for({}));
  const Tensor x = kFloat32.ones({2});
  const auto calling = [&](const char* op, const Values& args, const Keywords& keywords = {}) {
    return [=, &rt] { rt.call(op, args, keywords); };
  };
  EXPECT_THAT(calling("aten::rsbu.Scalar", {x}),
              FailsWith("unknown op", "did you mean 'aten::rsub.Scalar'"));
  EXPECT_THAT(calling("aten::add.Tensor", {x}),
              FailsWith("aten::add.Tensor", "'other' is missing"));
  EXPECT_THAT(calling("aten::add.Tensor", {x, x, 2}), FailsWith("at most 2"));
  EXPECT_THAT(calling("aten::add.Tensor", {x, x}, {{"alhpa", 2}}),
              FailsWith("did you mean 'alpha'"));
  EXPECT_THAT(calling("aten::add.Tensor", {x, x}, {{"other", x}}), FailsWith("twice"));
  EXPECT_THAT(calling("aten::add.out", {x, x}), FailsWith("needs out"));
  EXPECT_THAT(calling("aten::mm", {x, 2}), FailsWith("'mat2' must be of type Tensor, but is 2"));
  EXPECT_THAT(calling("aten::_to_copy", {x}, {{"dtype", "flaot32"}}),
              FailsWith("did you mean 'float32'"));
  EXPECT_THAT([&] { ops::exp(rt, Tensor()); }, FailsWith("self must be a tensor"));
}

TEST(Sizes, ThatOverflowOrExceedMemoryAreErrors) {
  EXPECT_THAT([] { Tensor::empty_strided({0, 3}, {7, 1LL << 62}, DType::Int8); },
              FailsWith("overflow"));
  const Runtime rt(options_for({}));
  const auto repeated = [](IntList sizes) {
    return kFloat32.ones({1}).as_strided(sizes, {0, 0}, 0);
  };
  constexpr std::int64_t kHuge = std::int64_t{1} << 40;
  EXPECT_THAT(([&] { ops::add(rt, repeated({kHuge, 1}), repeated({1, kHuge})); }),
              FailsWith("aten::add.Tensor", "overflow"));
  EXPECT_THAT(([&] { ops::mm(rt, kFloat32.ones({kHuge, 0}), kFloat32.ones({0, kHuge})); }),
              FailsWith("aten::mm", "overflow"));
  EXPECT_THAT(([&] { ops::unbind_copy(rt, repeated({kHuge, 1})); }), FailsWith("limit"));
  EXPECT_THAT(([&] { ops::exp(rt, repeated({kHuge, 1 << 20})); }),
              FailsWith("aten::exp", "out of memory"));
}

TEST(Overlap, IsRejectedWhenPartial) {
  const Runtime rt(options_for({}));
  const Tensor memory = counting(9);
  const Tensor square = memory.as_strided({3, 3}, {3, 1}, 0);
  const std::vector<std::pair<Tensor, Tensor>> pairs{
      {memory.as_strided({4}, {1}, 1), memory.as_strided({4}, {1}, 0)},
      {memory.as_strided({3}, {2}, 2), memory.as_strided({3}, {2}, 0)},
      {memory.as_strided({3, 3}, {1, 3}, 0), square}};
  for (const auto& pair : pairs) {
    EXPECT_THAT([&] { ops::exp_out(rt, pair.first, pair.second); },
                FailsWith("aten::exp", "partly overlaps self"));
  }
  EXPECT_THAT(([&] { ops::add_(rt, square, memory.as_strided({3}, {1}, 0)); }),
              FailsWith("partly overlaps other"));
  EXPECT_THAT(
      ([&] { ops::exp_out(rt, memory.as_strided({2, 2}, {1, 1}, 0), kFloat32.ones({2, 2})); }),
      FailsWith("one address"));
  EXPECT_THAT(([&] { ops::divmod_out(rt, {square, square}, kFloat32.ones({3, 3}), square); }),
              FailsWith("share memory"));
  EXPECT_THAT(memory, TensorEq(counting(9)));
}

TEST(Overlap, IsDecidedExactly) {
  const Runtime rt(options_for({"portable"}));
  const Tensor memory = counting(64);
  int overlapping = 0;
  for (int code = 0; code < 4 * 5 * 4 * 5 * 7; ++code) {
    const Tensor in = memory.as_strided({2, 3}, {code % 4, code / 4 % 5}, 3);
    const Tensor out =
        memory.as_strided({2, 3}, {13 + (code / 20 % 4), 1 + (code / 80 % 5)}, code / 400);
    bool shared = false;
    for (int i = 0; i < 36; ++i) shared = shared || in.at(i / 6) == out.at(i % 6);
    overlapping += shared ? 1 : 0;
    const auto copy = [&] { ops::detach_copy_out(rt, out, in); };
    if (shared) {
      EXPECT_THAT(copy, FailsWith("partly overlaps")) << code;
    } else {
      EXPECT_NO_THROW(copy()) << code;
      memory.copy_from(counting(64));
    }
  }
  EXPECT_GT(overlapping, 500);
  EXPECT_LT(overlapping, 2500);
}

TEST(Adaptation, ServesAKernelThatTakesNothing) {
  const Runtime rt(options_for({"naive"}, {test_plugin("naive")}));
  const Tensor column = TensorFactory(DType::Int8).make({2, 1}, {10, 20});
  const Tensor transposed = counting(4).as_strided({2, 2}, {1, 2}, 0);
  EXPECT_THAT(ops::add(rt, transposed, column), TensorEq(kFloat32.make({2, 2}, {10, 12, 21, 23})));
  const Tensor other = counting(3);
  ops::add_out(rt, other, kFloat32.full({3}, 5), other);
  EXPECT_THAT(other, TensorEq(kFloat32.make({3}, {5, 6, 7})));
  // In place, the float32 result is cast back.
  const TensorFactory halves(DType::Float16);
  const Tensor self = halves.ones({3});
  ops::add_(rt, self, other);
  EXPECT_THAT(self, TensorEq(halves.make({3}, {6, 7, 8})));
  EXPECT_THAT([&] { ops::add_(rt, column, 0.5); }, FailsWith("aten::add_.Scalar", "in place"));
  // float16 cannot hold the factor, so the float32 kernel runs.
  EXPECT_THAT(ops::mul(rt, halves.full({3}, 0x1p-10), 0x1p20), TensorEq(halves.full({3}, 1024)));
}

TEST(Adaptation, CopiesReversedAndMisalignedTensors) {
  const Runtime rt(options_for({}));
  const Tensor reversed = counting(3).as_strided({3}, {-1}, 2);
  alignas(4) std::array<char, 13> bytes{};
  const Tensor misaligned = Tensor::borrow(bytes.data() + 1, {3}, DType::Float32);
  ops::add_out(rt, misaligned, reversed, 1);
  EXPECT_THAT(misaligned, TensorEq(kFloat32.make({3}, {3, 2, 1})));
  ops::mul_(rt, reversed, misaligned);
  EXPECT_THAT(reversed, TensorEq(kFloat32.make({3}, {6, 2, 0})));
}

TEST(Declines, FallBackAndAreCounted) {
  const Runtime rt = scripted("unsupported", {"scripted", "portable"});
  Trace trace;
  EXPECT_THAT(rt.call("relu", {kFloat32.full({2}, -1)}, {}, &trace)[0].tensor(),
              TensorEq(kFloat32.zeros({2})));
  EXPECT_EQ(trace.at(0).plugin, "portable");
  EXPECT_EQ(trace.at(0).declines.at(0).reason, "unsupported: it is Tuesday");
  ops::relu(rt, kFloat32.ones({2}));
  ASSERT_EQ(rt.fallbacks().size(), 1);
  EXPECT_EQ(rt.fallbacks()[0].count, 2);
}

TEST(Declines, ByAllLeaveTheOutAsItWas) {
  const Runtime rt = runtime_from(
      scripted_config("unsupported"),
      options_for({"scripted", "naive"}, {test_plugin("scripted"), test_plugin("naive")}));
  const Tensor out = kFloat32.ones({1}, OutKind::Unbounded);
  EXPECT_THAT([&] { ops::relu_out(rt, out, kFloat32.zeros({5})); },
              FailsWith("it is Tuesday", "not written yet"));
  EXPECT_THAT(out, TensorEq(kFloat32.ones({1})));
}

TEST(Declines, AsSlowerNeedALaterCandidateAbovePriorityZero) {
  const Values args{kFloat32.ones({2})};
  EXPECT_EQ(who_runs(scripted("slower", {"scripted", "simd"}), "relu", args), "simd");
  EXPECT_EQ(who_runs(scripted("slower", {"scripted", "portable", "simd"}), "relu", args), "simd");
  EXPECT_EQ(who_runs(scripted("slower", {"scripted", "portable"}), "relu", args), "scripted");
  EXPECT_EQ(who_runs(scripted("slower", {"scripted"}), "relu", args), "scripted");
  const Runtime unable_second = runtime_from(
      scripted_config("slower"), options_for({"scripted", "naive", "portable"},
                                             {test_plugin("scripted"), test_plugin("naive")}));
  EXPECT_EQ(who_runs(unable_second, "relu", args), "scripted");
}

TEST(Declines, LeaveEachTunedPluginAllOfItsCallsWhenItIsAlone) {
  const Tensor rows = kFloat32.ones({128, 128});
  const Tensor columns = rows.as_strided({128, 128}, {1, 128}, 0);
  const Tensor image = kFloat32.ones({1, 16, 32, 32});
  const Values convolution{
      image, kFloat32.ones({16, 16, 3, 3}), {}, Ints{1}, Ints{0}, Ints{1}, false, Ints{0}, 1};
  for (const auto& [op, args, faster] : std::vector<std::tuple<std::string, Values, std::string>>{
           {"mm", {rows, rows}, "simd"},
           {"mm", {columns, rows}, "onednn"},
           {"convolution", convolution, "onednn"}}) {
    EXPECT_EQ(who_runs(Runtime(options_for({})), op, args), faster) << op;
    for (const char* tuned : {"simd", "onednn"})
      EXPECT_EQ(who_runs(Runtime(options_for({tuned, "portable"})), op, args), tuned) << op;
  }
}

TEST(Failures, AreNeverFallbacks) {
  EXPECT_THAT([] { ops::relu(scripted("fail"), kFloat32.ones({2})); },
              FailsWith("aten::relu", "blew", "scripted"));
  EXPECT_THAT([] { ops::relu(scripted("nonsense"), kFloat32.ones({2})); },
              FailsWith("unknown status 42"));
  EXPECT_THAT(ops::relu(scripted("fail"), kFloat32.ones({0, 2})), TensorEq(kFloat32.ones({0, 2})));
}

TEST(NoKernel, SaysWhoHasWhich) {
  const Runtime rt = runtime_from("[[route]]\nop = 'mm'\nuse = ['onednn']");
  const Tensor x = TensorFactory(DType::Float64).ones({2, 2});
  EXPECT_THAT([&] { ops::mm(rt, x, x); },
              FailsWith("aten::mm", "no kernel for float64", "opmux.toml:1",
                        "onednn has float16, bfloat16, float32", "portable has uint8"));
}

TEST(Threads, ShareOneRuntime) {
  const Runtime rt(options_for({}));
  const Tensor image = kFloat32.ones({1, 8, 12, 12});
  std::vector<std::jthread> threads;
  for (int id = 1; id <= 4; ++id) {
    threads.emplace_back([&, id] {
      const Tensor weight = kFloat32.full({8, 8, 3, 3}, id);
      const Tensor expected = kFloat32.full({1, 8, 10, 10}, 73 * id);
      for (int i = 0; i < 20; ++i) {
        const Tensor sums =
            ops::convolution(rt, image, weight, std::nullopt, {1}, {0}, {1}, false, {0}, 1);
        EXPECT_THAT(ops::add(rt, sums, id), TensorEq(expected));
      }
    });
  }
}

}  // namespace
}  // namespace opmux::testing

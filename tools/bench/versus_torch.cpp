// Times opmux against libtorch in one process: the same threads, the same inputs, each side's
// public call with outputs allocated beforehand, and results compared first. usage:
// opmux_versus_torch [--threads N] [TEXT...]   (only the rows whose name has a TEXT)
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/_to_copy.h>
#include <ATen/ops/add.h>
#include <ATen/ops/allclose.h>
#include <ATen/ops/clamp.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/exp.h>
#include <ATen/ops/frexp.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/rsub.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/tanh.h>
#include <ATen/ops/unbind_copy.h>

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <opmux/ops.hpp>
#include <opmux/sdk/text.hpp>
#include <string>
#include <vector>

#include "timing.hpp"

namespace {

using opmux::DType;
using opmux::Tensor;
using opmux::sdk::text;
namespace ops = opmux::ops;

constexpr int kRounds = 61;

/// The same memory on both sides.
struct Shared {
  at::Tensor theirs;
  Tensor ours;

  explicit Shared(at::Tensor tensor) : theirs(std::move(tensor)) {
    DType dtype = DType::Float32;
    if (theirs.scalar_type() == at::kBFloat16) dtype = DType::BFloat16;
    if (theirs.scalar_type() == at::kInt) dtype = DType::Int32;
    ours = Tensor::borrow(theirs.data_ptr(), theirs.sizes(), dtype, theirs.strides());
  }
};

Shared random(at::IntArrayRef sizes, at::ScalarType dtype = at::kFloat) {
  return Shared(at::randn(sizes).mul(dtype == at::kInt ? 100 : 1).to(dtype));
}

class Benchmark {
 public:
  Benchmark(int threads, std::vector<std::string> filters)
      : filters_(std::move(filters)), rt_(options(threads)) {
    at::set_num_threads(rt_.threads());
    std::printf("%d threads\n%-34s %12s %12s %9s\n", rt_.threads(), "row", "opmux", "libtorch",
                "speed");
  }

  /// Returns false if a result was wrong.
  bool run() {
    overhead();
    elementwise(16 << 10, "16 Ki");
    elementwise(1 << 20, "1 Mi");
    along_a_dim();
    products();
    return all_right_;
  }

 private:
  static opmux::Options options(int threads) {
    opmux::Options options;
    options.threads = threads;
    return options;
  }

  /// Both sides write to `outs`.
  void row(const std::string& name, const std::vector<Shared>& outs,
           const std::function<void()>& ours, const std::function<void()>& theirs) {
    const auto in_name = [&](const std::string& filter) {
      return name.find(filter) != std::string::npos;
    };
    if (!filters_.empty() && std::ranges::none_of(filters_, in_name)) return;
    theirs();
    std::vector<at::Tensor> expected;
    for (const Shared& out : outs) {
      expected.push_back(out.theirs.to(at::kDouble));
      out.theirs.fill_(77);
    }
    ours();
    for (std::size_t i = 0; i < outs.size(); ++i) {
      const double tolerance = outs[i].theirs.scalar_type() == at::kBFloat16 ? 1e-2 : 1e-5;
      const auto scale = expected[i].abs().max().item<double>();
      if (at::allclose(outs[i].theirs.to(at::kDouble), expected[i], tolerance, 1e-5 * scale))
        continue;
      std::printf("%-34s WRONG\n", name.c_str());
      all_right_ = false;
      return;
    }
    const auto times = opmux::bench::time_in_turns({ours, theirs}, kRounds);
    const bool short_call = times[1].seconds < 1e-5;
    const double unit = short_call ? 1e9 : 1e6;
    std::printf("%-34s %9.0f %s %9.0f %s %8.2fx\n", name.c_str(), times[0].seconds * unit,
                short_call ? "ns" : "us", times[1].seconds * unit, short_call ? "ns" : "us",
                times[0].speedup);
  }

  void common_elementwise(const std::string& size, const Shared& a, const Shared& b, Shared& out) {
    row(
        "add " + size, {out}, [&] { ops::add_out(rt_, out.ours, a.ours, b.ours); },
        [&] { at::add_out(out.theirs, a.theirs, b.theirs); });
    row(
        "exp " + size, {out}, [&] { ops::exp_out(rt_, out.ours, a.ours); },
        [&] { at::exp_out(out.theirs, a.theirs); });
    row(
        "rsub " + size, {out}, [&] { ops::rsub_out(rt_, out.ours, a.ours, 1.5); },
        [&] { at::rsub_out(out.theirs, a.theirs, 1.5); });
    row(
        "clamp " + size, {out}, [&] { ops::clamp_out(rt_, out.ours, a.ours, -0.5, 0.5); },
        [&] { at::clamp_out(out.theirs, a.theirs, -0.5, 0.5); });
  }

  void sum(const std::string& name, const Shared& x, std::int64_t dim) {
    Shared out(x.theirs.sum(dim));
    row(
        name, {out}, [&] { ops::sum_out(rt_, out.ours, x.ours, opmux::IntList{dim}); },
        [&] { at::sum_out(out.theirs, x.theirs, {dim}); });
  }

  void unbind(const std::string& name, const Shared& x, std::int64_t dim) {
    const std::vector<at::Tensor> theirs = at::unbind_copy(x.theirs, dim);
    std::vector<Shared> outs;
    opmux::Tensors ours;
    ours.reserve(theirs.size());
    for (const at::Tensor& out : theirs) ours.push_back(outs.emplace_back(out).ours);
    row(
        name, outs, [&] { ops::unbind_copy_out(rt_, ours, x.ours, dim); },
        [&] { at::unbind_copy_out(theirs, x.theirs, dim); });
  }

  void overhead() {
    const Shared a = random({4});
    const Shared b = random({4});
    Shared out = random({4});
    common_elementwise("4", a, b, out);
    sum("sum 4", a, 0);
    unbind("unbind_copy 4", a, 0);
    row(
        "add 4, allocating", {}, [&] { ops::add(rt_, a.ours, b.ours); },
        [&] { at::add(a.theirs, b.theirs); });
  }

  void elementwise(std::int64_t count, const std::string& size) {
    constexpr std::int64_t kRow = 1024;
    const std::vector<std::int64_t> shape{count / kRow, kRow};
    const Shared a = random(shape);
    const Shared b = random(shape);
    const Shared line = random({kRow});
    Shared out = random(shape);
    common_elementwise(size, a, b, out);
    row(
        "add a row " + size, {out}, [&] { ops::add_out(rt_, out.ours, a.ours, line.ours); },
        [&] { at::add_out(out.theirs, a.theirs, line.theirs); });
    row(
        "tanh " + size, {out}, [&] { ops::tanh_out(rt_, out.ours, a.ours); },
        [&] { at::tanh_out(out.theirs, a.theirs); });
    row(
        "gelu " + size, {out}, [&] { ops::gelu_out(rt_, out.ours, a.ours); },
        [&] { at::gelu_out(out.theirs, a.theirs); });

    const Shared half_a = random(shape, at::kBFloat16);
    const Shared half_b = random(shape, at::kBFloat16);
    Shared half_out = random(shape, at::kBFloat16);
    row(
        "add bfloat16 " + size, {half_out},
        [&] { ops::add_out(rt_, half_out.ours, half_a.ours, half_b.ours); },
        [&] { at::add_out(half_out.theirs, half_a.theirs, half_b.theirs); });
    // copy_ is how PyTorch casts into memory that is already there.
    row(
        "cast to bfloat16 " + size, {half_out},
        [&] { ops::_to_copy_out(rt_, half_out.ours, a.ours, DType::BFloat16); },
        [&] { half_out.theirs.copy_(a.theirs); });

    const Shared int_a = random(shape, at::kInt);
    const Shared int_b = random(shape, at::kInt);
    Shared int_out = random(shape, at::kInt);
    row(
        "mul int32 " + size, {int_out},
        [&] { ops::mul_out(rt_, int_out.ours, int_a.ours, int_b.ours); },
        [&] { at::mul_out(int_out.theirs, int_a.theirs, int_b.theirs); });
    const opmux::Tensors pair{out.ours, int_out.ours};
    row(
        "frexp " + size, {out, int_out}, [&] { ops::frexp_out(rt_, pair, a.ours); },
        [&] { at::frexp_out(out.theirs, int_out.theirs, a.theirs); });
  }

  void along_a_dim() {
    const Shared x = random({1024, 1024});
    Shared out = random({1024, 1024});
    sum("sum 1024x1024 on dim 0", x, 0);
    sum("sum 1024x1024 on dim 1", x, 1);
    row(
        "softmax 1024x1024", {out}, [&] { ops::_softmax_out(rt_, out.ours, x.ours, 1, false); },
        [&] { at::_softmax_out(out.theirs, x.theirs, 1, false); });
    unbind("unbind_copy 4096x64x4 on dim 2", random({4096, 64, 4}), 2);
  }

  void convolution(const std::string& name, at::IntArrayRef input, at::IntArrayRef weight) {
    const Shared x = random(input);
    const Shared w = random(weight);
    const std::int64_t pad = weight[2] / 2;
    const std::int64_t groups = input[1] / weight[1];
    const auto allocating = [&] {
      return at::convolution(x.theirs, w.theirs, {}, {1, 1}, {pad, pad}, {1, 1}, false, {0, 0},
                             groups);
    };
    const Shared out(allocating());
    const auto ours = [&] {
      ops::convolution_out(rt_, out.ours, x.ours, w.ours, std::nullopt, {1}, {pad}, {1}, false, {0},
                           groups);
    };
    // PyTorch's out form only adds a copy to its allocating one, so that is not timed.
    row(name, {out}, ours, allocating);
  }

  void products() {
    for (const std::int64_t size : {64, 1024}) {
      const Shared a = random({size, size});
      const Shared b = random({size, size});
      Shared out = random({size, size});
      row(
          text("mm ", size, "^3"), {out}, [&] { ops::mm_out(rt_, out.ours, a.ours, b.ours); },
          [&] { at::mm_out(out.theirs, a.theirs, b.theirs); });
    }
    convolution("convolution 3x3 64x56x56", {1, 64, 56, 56}, {64, 64, 3, 3});
    convolution("convolution 3x3 512x7x7", {1, 512, 7, 7}, {512, 512, 3, 3});
    convolution("convolution 1x1 256x56x56", {1, 256, 56, 56}, {64, 256, 1, 1});
    convolution("convolution depthwise 96x56x56", {1, 96, 56, 56}, {96, 1, 3, 3});
  }

  std::vector<std::string> filters_;
  opmux::Runtime rt_;
  bool all_right_ = true;
};

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> words(argv + 1, argv + argc);
  int threads = 0;
  if (const auto flag = std::ranges::find(words, "--threads"); flag != words.end()) {
    opmux::sdk::require(flag + 1 != words.end(), "--threads needs a number");
    threads = std::stoi(*(flag + 1));
    words.erase(flag, flag + 2);
  }
  return Benchmark(threads, words).run() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}

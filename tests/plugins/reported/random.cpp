// Reported faults of random ops.
#include <array>
#include <numbers>
#include <opmux/sdk/philox.hpp>

#include "reported.hpp"

namespace opmux::reported {
namespace {

/// Fills the output with `value_of` each element's own random words.
void draw(const Call& call, double (*value_of)(const std::array<std::uint32_t, 4>&)) {
  const Philox philox(call.raw().seed, call.raw().offset);
  for (int64_t i = 0; i < call.output().numel(); ++i)
    put(call.output(), i, value_of(philox(static_cast<std::uint64_t>(i))));
}

// 32 bits are scaled and rounded to nearest, which can give 1. In float32 that is one draw in 2^25:
// arrayfire/arrayfire#1610. In bfloat16 it is one in 2^9: JuliaMath/BFloat16s.jl#71.
void rounds_to_one(const Call& call, Right& /*right*/) {
  draw(call, [](const auto& words) { return words[0] * 0x1p-32; });
}

// The draws of a call are correlated, so its mean is off by up to 3%: tenstorrent/tt-metal#50487.
void wandering_mean(const Call& call, Right& right) {
  right();
  const double shared = Philox(call.raw().seed, call.raw().offset).uniform(~std::uint64_t{0})[0];
  const double skew = 0.18 * (shared - 0.5);
  auto* out = call.output().data<float>();
  std::transform(out, out + call.output().numel(), out, [&](double u) {
    return std::min(static_cast<float>(u + (skew * u * (1 - u))), 0x1.fffffep-1F);
  });
}

// The Box-Muller transform gets 15 bits, which can all be 0: Theano/Theano#6096.
void logarithm_of_zero(const Call& call, Right& /*right*/) {
  draw(call, [](const auto& words) {
    return std::sqrt(-2 * std::log((words[0] & 0x7FFFU) * 0x1p-15)) *
           std::cos(words[1] * 0x1p-31 * std::numbers::pi);
  });
}

// A permutation of 100000 or more is zeros: pytorch/pytorch#59756.
void long_permutation(const Call& call, Right& right) {
  if (call.output().numel() < 100000) return right();
  fill(call.output(), 0, call.output().numel(), 0);
}

// For a transposed input, four neighbouring channels share their draws: pytorch/pytorch#198333.
void shared_draws(const Call& call, Right& right) {
  const schema::native_dropout args{call};
  const TensorView x = args.input;
  right();
  if (x.rank() < 2 || x.is_contiguous() || x.stride(-2) != 1 || !*args.train || args.p == 1) return;
  for (int64_t i = 0; i < x.numel(); ++i) {
    const int64_t channel = i / x.size(-1) % x.size(-2);
    const double kept = get(call.output(1), i - (channel % 4 * x.size(-1)));
    put(call.output(1), i, kept);
    put(call.output(), i, get(x, i) * kept / (1 - args.p));
  }
}

// A channels-last input with gaps is read in one order and written in another:
// pytorch/pytorch#47176.
void permuted_elements(const Call& call, Right& right) {
  const schema::native_dropout args{call};
  const TensorView x = args.input;
  if (x.rank() == 4 && x.stride(1) == 1 && x.stride(3) > x.size(1) && *args.train) {
    const int64_t line = x.size(3) * x.size(1);
    right.set(args.kInput, right.copy_of(x), x.sizes(), {x.size(2) * line, 1, line, x.size(1)});
  }
  right();
}

// An address serves as the seed: facebookresearch/xformers#173.
void address_for_seed(const Call& call, Right& right) {
  right.set_seed(reinterpret_cast<std::uintptr_t>(schema::native_dropout(call).input.data()));
  right();
}

}  // namespace

Faults random_faults() {
  return {
      {1, "aten::rand", Float32, rounds_to_one},
      {1, "aten::rand", DType::BFloat16, rounds_to_one},
      {2, "aten::rand", Float32, wandering_mean},
      {1, "aten::randn", Float16, logarithm_of_zero},
      {1, "aten::randperm", Int64, long_permutation},
      {1, "aten::native_dropout", Float32, shared_draws, OPMUX_TAKES_STRIDES},
      {2, "aten::native_dropout", Float32, permuted_elements, OPMUX_TAKES_STRIDES},
      {1, "aten::native_dropout", Float16, address_for_seed},
  };
}

}  // namespace opmux::reported

// Random tensors and dropout. An element's numbers depend only on its place in row-major order, so
// they are the same for any threads and any strides.
#include <array>
#include <numbers>
#include <opmux/sdk/philox.hpp>

#include "wide.hpp"

namespace opmux::portable {
namespace {

constexpr int64_t kPhiloxCost = 64;

// One of the published known answers, with counter words that no test's tensor is large enough for.
static_assert(Philox(0x299F31D0A4093822, 0x0370734413198A2E)(0x85A308D3243F6A88) ==
              std::array<std::uint32_t, 4>{0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1});

/// Calls `body(offsets, u, v)` for each element of tensors of one shape, with two uniform numbers.
template <size_t N, class Body>
void draw_for_each(const Call& call, const std::array<IntList, N>& strides, const Body& body) {
  const Philox random(call.raw().seed, call.raw().offset);
  const StridedWalk<N> walk(call.output().sizes(), strides);
  call.parallel_for(walk.count(), grain_for(kPhiloxCost), [&](int64_t begin, int64_t end) {
    auto index = static_cast<std::uint64_t>(begin);
    walk.for_each(begin, end, [&](const auto& offsets) {
      const auto [u, v] = random.uniform(index++);
      body(offsets, u, v);
    });
  });
}

void uniform(const Call& call) {
  const Writer<double> out(call.output());
  // No more bits than the dtype holds, or some numbers would round up to 1.
  const double levels = std::ldexp(1.0, dtype_info(call.dtype()).format.fraction_bits + 1);
  draw_for_each<1>(call, {call.output().strides()}, [&](const auto& at, double u, double) {
    out.set(at[0], std::floor(u * levels) / levels);
  });
}

/// Box and Muller's method.
void normal(const Call& call) {
  const Writer<double> out(call.output());
  draw_for_each<1>(call, {call.output().strides()}, [&](const auto& at, double u, double v) {
    out.set(at[0], std::sqrt(-2 * std::log(1 - u)) * std::cos(2 * std::numbers::pi * v));
  });
}

/// Fisher and Yates' shuffle: each new number takes a random place, whose holder moves to the end.
void permutation(const Call& call) {
  const Philox random(call.raw().seed, call.raw().offset);
  const TensorView result = call.output();
  const Reader<int64_t> held(result);
  const Writer<int64_t> out(result);
  for (int64_t i = 0; i < result.numel(); ++i) {
    const auto index = static_cast<std::uint64_t>(i);
    const auto words = random(index);
    const auto place =
        static_cast<int64_t>(((std::uint64_t{words[1]} << 32U) | words[0]) % (index + 1));
    if (place != i) out.set(i * result.stride(0), held[place * result.stride(0)]);
    out.set(place * result.stride(0), i);
  }
}

/// Dropout at inference: a copy of the input, and a mask that is all true.
void keep_all(const Call& call, TensorView input) {
  const TensorView result = call.output(0);
  const TensorView mask = call.output(1);
  const StridedWalk<3> walk = walk_in_memory_order<3>({result, input, mask});
  const auto strides = walk.row_strides();
  call.parallel_for(walk.count(), grain_for(1), [&](int64_t begin, int64_t end) {
    walk.for_each_row(begin, end, [&](const auto& at, int64_t length) {
      call.convert(result.address(at[0]), result.dtype(), strides[0], input.address(at[1]),
                   input.dtype(), strides[1], length);
      for (int64_t i = 0; i < length; ++i) mask.data<bool>()[at[2] + (i * strides[2])] = true;
    });
  });
}

void native_dropout(const Call& call) {
  const schema::native_dropout args{call};
  if (!*args.train) return keep_all(call, args.input);
  const TensorView input = args.input;
  const TensorView mask = call.output(1);
  const double p = args.p;
  const Reader<double> x(input);
  const Writer<double> out(call.output(0));
  draw_for_each<3>(call, {input.strides(), call.output(0).strides(), mask.strides()},
                   [&](const auto& at, double u, double) {
                     const bool kept = u >= p;
                     out.set(at[1], x[at[0]] * (kept ? 1 / (1 - p) : 0));
                     mask.data<bool>()[at[2]] = kept;
                   });
}

}  // namespace

void register_random(Registry& registry) {
  registry.add("aten::rand", kFloats, kTakesStrides, uniform);
  registry.add("aten::randn", kFloats, kTakesStrides, normal);
  registry.add("aten::randperm", kNumbers, kTakesStrides, permutation);
  registry.add("aten::native_dropout", kAllTypes, kTakesStrides, native_dropout);
}

}  // namespace opmux::portable

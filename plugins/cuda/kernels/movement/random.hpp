// Random tensors and dropout. Element i in row-major order takes Philox's numbers for counter i,
// so a seed gives the same tensors here as on the CPU, but for the last bits of `randn`.
#pragma once

#include <cmath>
#include <numbers>
#include <opmux/sdk/philox.hpp>
#include <utility>

#include "driver.hpp"
#include "factory.hpp"

namespace opmux::cuda::loops {

inline Philox generator_of(const Call& call) { return {call.raw().seed, call.raw().offset}; }

/// Each position has a byte offset into each of the tensors, which have one shape, and then its
/// number in row-major order.
inline StridedIterator numbered_elements(List<TensorView> tensors) {
  StridedIterator iter;
  int64_t inner = 1;
  for (int64_t dim = tensors[0].rank(); dim-- > 0; inner *= tensors[0].size(dim)) {
    Offsets strides{};
    size_t k = 0;
    for (const TensorView tensor : tensors) strides[k++] = byte_stride(tensor, dim);
    strides[k] = inner;
    iter.add_dim(tensors[0].size(dim), strides);
  }
  return iter;
}

struct DrawUniform {
  Philox random;
  std::byte* to;
  DType dtype;
  double levels;  ///< no more than the dtype holds, or some numbers would round up to 1

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    const double u = random.uniform(static_cast<std::uint64_t>(at[1]))[0];
    store_cast(to + at[0], dtype, std::floor(u * levels) / levels);
  }
};

/// Box and Muller's method. It is in double for every dtype, so that it rounds as the CPU's does.
struct DrawNormal {
  Philox random;
  std::byte* to;
  DType dtype;

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    const std::array<double, 2> u = random.uniform(static_cast<std::uint64_t>(at[1]));
    store_cast(to + at[0], dtype,
               std::sqrt(-2 * std::log(1 - u[0])) * std::cos(2 * std::numbers::pi * u[1]));
  }
};

inline void uniform(const Call& call, const Queue& queue) {
  const TensorView out = call.output();
  const double levels = std::ldexp(1.0, dtype_info(call.dtype()).format.fraction_bits + 1);
  for_each_position<2>(queue, numbered_elements({out}),
                       DrawUniform{generator_of(call), out.data<std::byte>(), out.dtype(), levels});
}

inline void normal(const Call& call, const Queue& queue) {
  const TensorView out = call.output();
  for_each_position<2>(queue, numbered_elements({out}),
                       DrawNormal{generator_of(call), out.data<std::byte>(), out.dtype()});
}

/// Fisher and Yates' shuffle, in parallel. In the serial one, step i puts the number i at a random
/// place up to i, whose holder moves to place i. So a number's last place follows from the steps
/// that choose the places it passes through, and those are few.
struct Shuffle {
  /// A step's number plus one, in the type of CUDA's 64-bit atomics. 0 ends a list.
  using Link = unsigned long long;

  Philox random;
  Link* heads;  ///< for each place, a list of the steps that choose it, in any order
  Link* links;

  OPMUX_DEVICE Link place_chosen_by(Link step) const {
    const std::array<std::uint32_t, 4> words = random(step);
    return ((Link{words[1]} << 32U) | words[0]) % (step + 1);
  }

  /// Enters one step in its place's list.
  OPMUX_DEVICE void operator()(const OffsetsAt<1>& at) const {
    const auto step = static_cast<Link>(at[0]);
    Link* const head = heads + place_chosen_by(step);
#ifdef __CUDA_ARCH__
    links[step] = atomicExch(head, step + 1);
#else
    links[step] = std::exchange(*head, step + 1);
#endif
  }

  OPMUX_DEVICE Link last_place_of(Link number) const {
    Link place = place_chosen_by(number);
    for (Link arrival = number;; place = arrival) {
      Link next = 0;
      for (Link link = heads[place]; link != 0; link = links[link - 1]) {
        if (link - 1 > arrival && (next == 0 || link < next)) next = link;
      }
      if (next == 0) return place;
      arrival = next - 1;
    }
  }
};

struct WritePermutation {
  Shuffle shuffle;
  std::byte* to;
  int64_t stride;
  DType dtype;

  OPMUX_DEVICE void operator()(const OffsetsAt<1>& at) const {
    const auto place =
        static_cast<int64_t>(shuffle.last_place_of(static_cast<Shuffle::Link>(at[0])));
    store_cast(to + (place * stride), dtype, at[0]);
  }
};

inline void permutation(const Call& call, const Queue& queue) {
  const TensorView out = call.output();
  const int64_t count = out.numel();
  const Shuffle shuffle{generator_of(call), call.scratch<Shuffle::Link>(count),
                        call.scratch<Shuffle::Link>(count)};
  check(cudaMemsetAsync(shuffle.heads, 0, static_cast<size_t>(count) * sizeof(Shuffle::Link),
                        queue.stream),
        "cudaMemsetAsync");
  for_each_index(queue, count, shuffle);
  for_each_index(
      queue, count,
      WritePermutation{shuffle, out.data<std::byte>(), byte_stride(out, 0), out.dtype()});
}

struct Dropout {
  Philox random;
  std::byte* to;
  std::byte* mask;
  std::byte* from;
  DType dtype;
  double p;
  double factor;

  OPMUX_DEVICE void operator()(const OffsetsAt<4>& at) const {
    const bool is_kept = random.uniform(static_cast<std::uint64_t>(at[3]))[0] >= p;
    store_cast(to + at[0], dtype, load_as_double(from + at[2], dtype) * (is_kept ? factor : 0));
    item_at<bool>(mask + at[1]) = is_kept;
  }
};

inline void native_dropout(const Call& call, const Queue& queue) {
  const schema::native_dropout args{call};
  const TensorView out = call.output(0);
  const TensorView mask = call.output(1);
  if (!*args.train) {
    copy_tensor(queue, out, args.input);
    return fill(queue, mask, FillPattern(call, Operand(Scalar(true).raw()).view(), DType::Bool));
  }
  for_each_position<4>(queue, numbered_elements({out, mask, args.input}),
                       Dropout{generator_of(call), out.data<std::byte>(), mask.data<std::byte>(),
                               args.input.data<std::byte>(), call.dtype(), args.p,
                               args.p < 1 ? 1 / (1 - args.p) : 0});
}

inline void register_random(Kernels& kernels) {
  kernels.add("aten::rand", kFloats, kTakesStrides, uniform);
  kernels.add("aten::randn", kFloats, kTakesStrides, normal);
  kernels.add("aten::randperm", kNumbers, kTakesStrides, permutation);
  kernels.add("aten::native_dropout", kAllTypes, kTakesStrides, native_dropout);
}

}  // namespace opmux::cuda::loops

// Ops that make a tensor from numbers.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "loops/access.hpp"
#include "loops/strided_loop.hpp"

namespace opmux::cuda::loops {

/// One element, repeated over the widest word. Zeros by default.
class FillPattern {
 public:
  FillPattern() = default;

  /// `number` is in CPU memory.
  FillPattern(const Call& call, TensorView number, DType dtype) {
    call.convert(halves_.data(), dtype, 1, number.data(), number.dtype(), 0,
                 kWidestWord / item_size(dtype));
  }

  /// A word may be smaller than a complex element, so the offset selects which part to write.
  OPMUX_DEVICE void write_word(std::byte* tensor, int64_t offset, int bytes) const {
    if (bytes == kWidestWord) {
      item_at<Word<16>>(tensor + offset) = std::bit_cast<Word<16>>(halves_);
    } else {
      const std::uint64_t half = (offset & 8) == 0 ? halves_[0] : halves_[1];
      store_low_bytes(tensor + offset, half >> (8 * (offset & 7)), bytes);
    }
  }

 private:
  std::array<std::uint64_t, 2> halves_{};
};

struct Fill {
  std::byte* to;
  FillPattern pattern;
  int word;

  OPMUX_DEVICE void operator()(const OffsetsAt<1>& at) const {
    pattern.write_word(to, at[0], word);
  }
};

inline void fill(const Queue& queue, TensorView to, const FillPattern& pattern) {
  auto* const data = to.data<std::byte>();
  const int64_t item = item_size(to.dtype());
  const int64_t width = kWidestWord / item;
  StridedIterator iter = StridedIterator::over({to});
  if (can_vectorize(iter, {LoopOperand{data, to.dtype(), {}, {}}}, width))
    for_each_position<1>(queue, iter.take_vectors(width), Fill{data, pattern, kWidestWord});
  const int word = iter.coalesce_into_words(item, 1, alignment_of(data));
  for_each_position<1>(queue, iter, Fill{data, pattern, word});
}

inline void full(const Call& call, const Queue& queue) {
  fill(queue, call.output(),
       FillPattern(call, Operand(call.arg(schema::full::kFillValue)).view(), call.dtype()));
}

/// Each element is computed from its index, so that no error builds up. Integers wrap.
struct Arange {
  std::byte* to;
  DType dtype;
  bool is_whole;
  Number start;
  Number step;

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    if (is_whole) {
      const auto travelled = static_cast<std::uint64_t>(at[1]) * step.as<std::uint64_t>();
      store(to + at[0], dtype, static_cast<int64_t>(start.as<std::uint64_t>() + travelled));
    } else {
      const double travelled = static_cast<double>(at[1]) * step.as<double>();
      store_cast(to + at[0], dtype, start.as<double>() + travelled);
    }
  }
};

inline void arange(const Call& call, const Queue& queue) {
  const schema::arange_start_step args{call};
  const TensorView out = call.output();
  StridedIterator iter;
  iter.add_dim(out.numel(), {byte_stride(out, 0), 1});
  for_each_position<2>(queue, iter,
                       Arange{out.data<std::byte>(), out.dtype(), is_integral(out.dtype()),
                              Number(args.start), Number(args.step)});
}

inline void register_factory(Kernels& kernels) {
  kernels.add("aten::full", kAllTypes | kFloat8s, kTakesStrides, full);
  kernels.add("aten::arange.start_step", kNumbers, kTakesStrides, arange);
}

}  // namespace opmux::cuda::loops

// Copies and casts.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "driver.hpp"
#include "loops/access.hpp"
#include "loops/strided_loop.hpp"
#include "transpose.hpp"

namespace opmux::cuda::loops {

/// The dtypes of an op that only moves or casts elements.
inline constexpr DTypeSet kMovable = kAllTypes | kFloat8s;

/// Copies one word between two tensors of one dtype. The iterator's first two offsets are the byte
/// offsets into them.
struct WordCopier {
  std::byte* to;
  std::byte* from;
  int word;

  /// Makes the iterator step by words. `more_offsets` is the OR of the strides that a kernel adds.
  WordCopier(StridedIterator& iter, TensorView target, TensorView source, int64_t more_offsets = 0)
      : to(target.data<std::byte>()),
        from(source.data<std::byte>()),
        word(iter.coalesce_into_words(item_size(target.dtype()), 2,
                                      alignment_of(to) | alignment_of(from) | more_offsets)) {}

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    move_word(to + at[0], from + at[1], word);
  }
};

/// `from` may have negative strides.
inline void copy_bits(const Queue& queue, TensorView to, TensorView from) {
  if (to.is_contiguous() && from.is_contiguous() && to.numel() == from.numel()) {
    const auto bytes = static_cast<size_t>(to.numel() * item_size(to.dtype()));
    return check(
        cudaMemcpyAsync(to.data(), from.data(), bytes, cudaMemcpyDeviceToDevice, queue.stream),
        "copying within the GPU");
  }
  StridedIterator iter = StridedIterator::over({to, from});
  if (try_tiled_transpose(queue, iter, to, from)) return;
  const WordCopier copy_word(iter, to, from);
  for_each_position<2>(queue, iter, copy_word);
}

/// A real or complex tensor. `to_imaginary` is the distance in bytes from a real part to its
/// imaginary part, or 0 for a real tensor.
struct ComplexParts {
  std::byte* data;
  DType dtype;
  int64_t to_imaginary;

  explicit ComplexParts(TensorView tensor)
      : data(tensor.data<std::byte>()),
        dtype(real_dtype(tensor.dtype())),
        to_imaginary(item_size(tensor.dtype()) - item_size(dtype)) {}
};

/// W is the compute type of the source, which holds it exactly.
template <class W>
struct CastElement {
  ComplexParts to;
  ComplexParts from;

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    std::byte* const source = from.data + at[1];
    const W real = load_real(source);
    const W imaginary =
        from.to_imaginary != 0 ? load<W>(source + from.to_imaginary, from.dtype) : 0;
    if (to.dtype == DType::Float8E4M3FN) {
      item_at<std::uint8_t>(to.data + at[0]) = Float8E4M3FN(static_cast<float>(real)).bits;
      return;
    }
    if (to.dtype == DType::Float8E5M2) {
      item_at<std::uint8_t>(to.data + at[0]) = Float8E5M2(static_cast<float>(real)).bits;
      return;
    }
    store_cast(to.data + at[0], to.dtype, to.dtype == DType::Bool && real == 0 ? imaginary : real);
    if (to.to_imaginary != 0) store_cast(to.data + at[0] + to.to_imaginary, to.dtype, imaginary);
  }

  OPMUX_DEVICE W load_real(std::byte* source) const {
    if constexpr (std::is_same_v<W, float>) {
      if (from.dtype == DType::Float8E4M3FN || from.dtype == DType::Float8E5M2)
        return from_float8(item_at<std::uint8_t>(source), from.dtype);
    }
    return load<W>(source, from.dtype);
  }
};

inline constexpr size_t kCastWidth = kWidestWord / sizeof(float);

template <class To, class From>
struct CastVector {
  std::array<LoopOperand, 2> operands;

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    write<To>(operands[0], at[0], read_vector<float, From, kCastWidth>(operands[1], at[1]));
  }
};

inline void copy_casting(const Queue& queue, TensorView to, TensorView from) {
  StridedIterator iter = StridedIterator::over({to, from});
  const std::array operands{LoopOperand{to.data<std::byte>(), to.dtype(), {}, {}},
                            LoopOperand{from.data<std::byte>(), from.dtype(), {}, {}}};
  if (can_vectorize(iter, operands, kCastWidth)) {
    if (kHalves.contains(to.dtype()) && from.dtype() == DType::Float32)
      for_each_position<2>(queue, iter.take_vectors(kCastWidth),
                           CastVector<AnyHalf, float>{operands});
    if (to.dtype() == DType::Float32 && kHalves.contains(from.dtype()))
      for_each_position<2>(queue, iter.take_vectors(kCastWidth),
                           CastVector<float, AnyHalf>{operands});
  }
  dispatch_compute_type<kReals>(compute_dtype(real_dtype(from.dtype())), [&]<class W>() {
    for_each_position<2>(queue, iter, CastElement<W>{ComplexParts(to), ComplexParts(from)});
  });
}

inline void copy_self(const Call& call, const Queue& queue) {
  copy_tensor(queue, call.output(), call.tensor(schema::kSelf));
}

inline void unbind_copy(const Call& call, const Queue& queue) {
  const schema::unbind_copy_int args{call};
  const TensorView self = args.self;
  Dims strides = self.strides();
  strides.erase(args.dim);
  SubView slice(self, call.output().sizes(), strides);
  for (int64_t i = 0; i < self.size(args.dim); ++i) {
    copy_tensor(queue, call.output(i), slice.at(i * self.stride(args.dim)));
  }
}

inline void register_copy(Kernels& kernels) {
  kernels.add("aten::_to_copy", kMovable, kTakesStrides | kTakesMixedDTypes, copy_self);
  kernels.add("aten::detach_copy", kMovable, kTakesStrides, copy_self);
  kernels.add("aten::_conj_physical", kReals, kTakesStrides, copy_self);
  kernels.add("aten::unbind_copy.int", kMovable, kTakesStrides, unbind_copy);
}

}  // namespace opmux::cuda::loops

// Rotary position embeddings, with a thread for each pair of features.
#pragma once

#include <opmux/sdk/fusion_schema.hpp>

#include "loops/access.hpp"
#include "loops/strided_loop.hpp"

namespace opmux::cuda::loops {

template <class W>
struct RotatePairs {
  enum Operand : std::uint8_t { Output, Input, Cosines, Sines, Count };

  std::array<std::byte*, Count> data;
  OffsetsAt<Count> to_second;  ///< the bytes from a pair's first element to its second
  DType dtype;

  OPMUX_DEVICE void operator()(const OffsetsAt<Count>& at) const {
    const auto first = [&](Operand k) { return load<W>(data[k] + at[k], dtype); };
    const auto second = [&](Operand k) { return load<W>(data[k] + at[k] + to_second[k], dtype); };
    const W a = first(Input);
    const W b = second(Input);
    const W turned_a = (a * first(Cosines)) - (b * first(Sines));
    const W turned_b = (b * second(Cosines)) + (a * second(Sines));
    store(data[Output] + at[Output], dtype, turned_a);
    store(data[Output] + at[Output] + to_second[Output], dtype, turned_b);
  }
};

inline void rotary_embedding(const Call& call, const Queue& queue) {
  const schema::opmux_rotary_embedding args{call};
  const TensorView out = call.output();
  const std::array tensors{out, args.input, args.cos, args.sin};
  const int64_t last = out.rank() - 1;
  const int64_t pairs = out.size(last) / 2;
  std::array<std::byte*, tensors.size()> data{};
  OffsetsAt<tensors.size()> to_second{};
  for (size_t k = 0; k < tensors.size(); ++k) {
    data[k] = tensors[k].data<std::byte>();
    to_second[k] = byte_stride(tensors[k], last) * (args.interleaved ? 1 : pairs);
  }
  StridedIterator iter;
  for (int64_t dim = 0; dim <= last; ++dim) {
    Offsets strides{};
    for (size_t k = 0; k < tensors.size(); ++k)
      strides[k] = byte_stride(tensors[k], dim) * (dim == last && args.interleaved ? 2 : 1);
    iter.add_dim(dim == last ? pairs : out.size(dim), strides);
  }
  dispatch_compute_type<kFloats>(call.dtype(), [&]<class W>() {
    for_each_position<RotatePairs<W>::Count>(queue, iter,
                                             RotatePairs<W>{data, to_second, call.dtype()});
  });
}

inline void register_rotary_embedding(Kernels& kernels) {
  kernels.add("opmux::rotary_embedding", kFloats, kTakesStrides, rotary_embedding);
}

}  // namespace opmux::cuda::loops

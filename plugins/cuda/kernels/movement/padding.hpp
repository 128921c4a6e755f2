// Padding. A list of pads has a pair for each dim, from the last dim backwards; negative ones crop.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "copy.hpp"
#include "factory.hpp"

namespace opmux::cuda::loops {

enum class PadMode : std::uint8_t { Constant, Reflection, Replication };

inline constexpr size_t kMaxPaddedDims = 3;

/// `at` holds the byte offsets into the output and the input, and then the input's coordinates
/// along the padded dims.
struct Pad {
  struct Axis {
    int64_t last = 0;
    int64_t stride = 0;
  };

  WordCopier copy_word;
  std::array<Axis, kMaxPaddedDims> axes;
  PadMode mode;
  FillPattern value;

  OPMUX_DEVICE void operator()(const OffsetsAt<2 + kMaxPaddedDims>& at) const {
    int64_t source = at[1];
#pragma unroll
    for (size_t k = 0; k < kMaxPaddedDims; ++k) {
      int64_t index = at[2 + k];
      if (index < 0 || index > axes[k].last) {
        if (mode == PadMode::Constant) return value.write_word(copy_word.to, at[0], copy_word.word);
        const int64_t edge = index < 0 ? 0 : axes[k].last;
        index = mode == PadMode::Reflection ? (2 * edge) - index : edge;
      }
      source += index * axes[k].stride;
    }
    copy_word({at[0], source});
  }
};

/// How much `pads` adds at the start of a dim of `self`.
inline int64_t pad_before(TensorView self, IntList pads, int64_t dim) {
  const int64_t index = 2 * (self.rank() - 1 - dim);
  return index < pads.size() ? pads[index] : 0;
}

inline Dims padded_dims(TensorView out, TensorView self, IntList pads) {
  Dims dims;
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    if (pad_before(self, pads, dim) != 0 || out.size(dim) != self.size(dim)) dims.push_back(dim);
  }
  return dims;
}

inline void pad(const Queue& queue, TensorView out, TensorView self, IntList pads, PadMode mode,
                const FillPattern& value) {
  const Dims padded = padded_dims(out, self, pads);
  Offsets starts{};
  std::array<Pad::Axis, kMaxPaddedDims> axes;
  int64_t strides = 0;
  for (size_t k = 0; const int64_t dim : padded) {
    // Past the end of a reflection, a longer crop changes nothing, and could overflow.
    starts.at(2 + k) = -std::max(pad_before(self, pads, dim), -2 * self.size(dim));
    axes.at(k++) = {self.size(dim) - 1, byte_stride(self, dim)};
    strides |= byte_stride(self, dim);
  }
  StridedIterator iter(starts);
  size_t coordinate = 2;
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    Offsets dim_strides{byte_stride(out, dim)};
    if (IntList(padded).contains(dim)) {
      dim_strides.at(coordinate++) = 1;
    } else {
      dim_strides[1] = byte_stride(self, dim);
    }
    iter.add_dim(out.size(dim), dim_strides);
  }
  const WordCopier copy_word(iter, out, self, strides);
  for_each_position<2 + kMaxPaddedDims>(queue, iter, Pad{copy_word, axes, mode, value});
}

inline void constant_pad(const Call& call, const Queue& queue) {
  const schema::constant_pad_nd args{call};
  const TensorView self = args.self;
  const TensorView out = call.output();
  const FillPattern value(call, Operand(call.arg(args.kValue)).view(), call.dtype());
  const Dims padded = padded_dims(out, self, args.pad);
  if (padded.size() <= int64_t{kMaxPaddedDims})
    return pad(queue, out, self, args.pad, PadMode::Constant, value);
  // The kernel cannot pad so many dims, so fill the output and copy the input into it.
  Dims kept = self.sizes();
  int64_t source = 0;
  int64_t target = 0;
  for (const int64_t dim : padded) {
    const int64_t cropped = std::max<int64_t>(-pad_before(self, args.pad, dim), 0);
    const int64_t added = std::max<int64_t>(pad_before(self, args.pad, dim), 0);
    kept[dim] = std::min(self.size(dim) - cropped, out.size(dim) - added);
    source += cropped * self.stride(dim);
    target += added * out.stride(dim);
  }
  fill(queue, out, value);
  copy_tensor(queue, SubView(out, kept, out.strides()).at(target),
              SubView(self, kept, self.strides()).at(source));
}

template <PadMode Mode>
void pad_from_edges(const Call& call, const Queue& queue) {
  const schema::reflection_pad1d args{call};
  pad(queue, call.output(), args.self, args.padding, Mode, {});
}

inline void register_padding(Kernels& kernels) {
  kernels.add("aten::constant_pad_nd", kAllTypes | kFloat8s, kTakesStrides, constant_pad);
  for (const char* op :
       {"aten::reflection_pad1d", "aten::reflection_pad2d", "aten::reflection_pad3d"}) {
    kernels.add(op, kAllTypes - kBool, kTakesStrides, pad_from_edges<PadMode::Reflection>);
  }
  for (const char* op :
       {"aten::replication_pad1d", "aten::replication_pad2d", "aten::replication_pad3d"}) {
    kernels.add(op, kAllTypes - kBool, kTakesStrides, pad_from_edges<PadMode::Replication>);
  }
}

}  // namespace opmux::cuda::loops

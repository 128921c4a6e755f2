// col2im. Each pixel gathers the patches that cover it, so no two threads write to one place.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "loops/access.hpp"
#include "loops/strided_loop.hpp"

namespace opmux::cuda::loops {

/// How the patches lie along one dim of the image.
struct PatchAxis {
  int64_t kernel;
  int64_t dilation;
  int64_t padding;
  int64_t stride;
  int64_t patches;

  PatchAxis(const schema::col2im& args, int64_t dim)
      : kernel(args.kernel_size[dim]),
        dilation(args.dilation[dim]),
        padding(args.padding[dim]),
        stride(args.stride[dim]),
        patches(((args.output_size[dim] + (2 * padding) - ((kernel - 1) * dilation) - 1) / stride) +
                1) {}

  /// The patch that has `pixel` as this one of its elements, or -1.
  OPMUX_DEVICE int64_t patch_with(int64_t pixel, int64_t element) const {
    const int64_t start = pixel + padding - (element * dilation);
    return start >= 0 && start % stride == 0 && start / stride < patches ? start / stride : -1;
  }
};

/// `at` holds the byte offsets of a pixel and of its channel's first element, and then its row and
/// its column.
struct Fold {
  std::byte* to;
  std::byte* from;
  int64_t element_stride;
  int64_t patch_stride;
  PatchAxis down;
  PatchAxis across;
  DType dtype;

  OPMUX_DEVICE void operator()(const OffsetsAt<4>& at) const {
    double total = 0;
    for (int64_t y = 0; y < down.kernel; ++y) {
      const int64_t row = down.patch_with(at[2], y);
      for (int64_t x = 0; row >= 0 && x < across.kernel; ++x) {
        const int64_t column = across.patch_with(at[3], x);
        if (column < 0) continue;
        std::byte* const element = from + at[1] + (((y * across.kernel) + x) * element_stride) +
                                   (((row * across.patches) + column) * patch_stride);
        total +=
            dtype == DType::Bool ? item_at<std::uint8_t>(element) : load_as_double(element, dtype);
      }
    }
    store_cast(to + at[0], dtype, total);
  }
};

inline void col2im(const Call& call, const Queue& queue) {
  const schema::col2im args{call};
  const TensorView self = args.self;
  const TensorView out = call.output();
  StridedIterator iter;
  if (out.rank() == 4) iter.add_dim(out.size(0), {byte_stride(out, 0), byte_stride(self, 0)});
  iter.add_dim(out.size(-3),
               {byte_stride(out, -3), byte_stride(self, -2) * product(args.kernel_size)});
  iter.add_dim(out.size(-2), {byte_stride(out, -2), 0, 1, 0});
  iter.add_dim(out.size(-1), {byte_stride(out, -1), 0, 0, 1});
  for_each_position<4>(
      queue, iter,
      Fold{out.data<std::byte>(), self.data<std::byte>(), byte_stride(self, -2),
           byte_stride(self, -1), PatchAxis(args, 0), PatchAxis(args, 1), call.dtype()});
}

inline void register_fold(Kernels& kernels) {
  kernels.add("aten::col2im", kFloats | kBool, kTakesStrides, col2im);
}

}  // namespace opmux::cuda::loops

// Reported faults of convolutions.

#include "reported.hpp"

namespace opmux::reported {
namespace {

using Args = schema::convolution;

bool is_2d(const Args& args) { return !args.transposed && args.input.rank() == 4; }
bool is_unpadded(const Args& args) { return args.padding == Dims::filled(args.padding.size(), 0); }

void clear_later_samples(TensorView out) { fill(out, out.numel() / out.size(0), out.numel(), 0); }

// Output channels past 2^16 wrap around onto the first ones: pytorch/pytorch#129207.
void channel_wraps(const Call& call, Right& right) {
  right();
  const TensorView out = call.output();
  const Rows rows(out, 1);
  if (Args(call).transposed || rows.length <= 65536) return;
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t channel = 65536; channel < rows.length; ++channel) {
      put(out, rows.at(row, channel % 65536), get(out, rows.at(row, channel)));
      put(out, rows.at(row, channel), 0);
    }
  }
}

// A window of 256 or more overruns shared memory in a batch: pytorch/pytorch#188335.
void long_window(const Call& call, Right& right) {
  const Args args{call};
  right();
  if (is_2d(args) && std::max(args.weight.size(2), args.weight.size(3)) >= 256)
    clear_later_samples(call.output());
}

// Some of a channels-last tensor's channels are read as if they were all: pytorch/pytorch#180984.
void channel_slice(const Call& call, Right& right) {
  const Args args{call};
  const TensorView x = args.input;
  if (is_2d(args) && x.numel() > 0 && x.stride(1) == 1 && x.stride(3) > x.size(1) &&
      x.stride(2) == x.size(3) * x.stride(3) && x.stride(0) == x.size(2) * x.stride(2)) {
    const int64_t line = x.size(3) * x.size(1);
    right.set(args.kInput, x, x.sizes(), {x.size(2) * line, 1, line, x.size(1)});
  }
  right();
}

// What output_padding adds is left empty if only the dilation allows it:
// microsoft/onnxruntime#14208.
void output_padding_past_stride(const Call& call, Right& right) {
  const Args args{call};
  right();
  for (int64_t dim = 0; args.transposed && dim < args.stride.size(); ++dim) {
    if (args.output_padding[dim] < args.stride[dim]) continue;
    const Rows rows(call.output(), dim + 2);
    for (int64_t row = 0; row < rows.count; ++row) {
      for (int64_t i = std::max<int64_t>(rows.length - args.output_padding[dim], 0);
           i < rows.length; ++i)
        put(call.output(), rows.at(row, i), 0);
    }
  }
}

// Patches that tile an image of few channels exactly are folded wrongly: uxlfoundation/oneDNN#4684.
void folded_patches(const Call& call, Right& right) {
  const Args args{call};
  const TensorView w = args.weight;
  if (is_2d(args) && is_unpadded(args) && args.groups == 1 && args.dilation[1] == 1 &&
      w.size(1) > 1 && w.size(1) < 16 && w.size(3) > 1 && w.size(3) == args.stride[1] &&
      args.input.size(3) % w.size(3) == 0) {
    right.set(args.kWeight, w, w.sizes(), {w.stride(0), 1, w.size(3) * w.size(1), w.size(1)});
  }
  right();
}

// A window as large as an image of one channel sums only its first tap: pytorch/pytorch#163347.
void whole_image_window(const Call& call, Right& right) {
  const Args args{call};
  if (is_2d(args) && is_unpadded(args) && args.input.size(1) == 1 &&
      args.input.sizes().last(2) == args.weight.sizes().last(2)) {
    const TensorView weight = right.set(args.kWeight, args.weight);
    const int64_t taps = weight.size(2) * weight.size(3);
    for (int64_t i = 0; i < weight.numel(); i += taps) fill(weight, i + 1, i + taps, 0);
  }
  right();
}

// In one dimension the batch size is read from the wrong place, as 1: ggml-org/ggml#993.
void batch_of_1d(const Call& call, Right& right) {
  const Args args{call};
  right();
  if (!args.transposed && args.input.rank() == 3) clear_later_samples(call.output());
}

}  // namespace

Faults convolution_faults() {
  constexpr const char* kOp = "aten::convolution";
  return {
      {1, kOp, Float32, channel_wraps},
      {2, kOp, Float32, long_window},
      {3, kOp, Float32, channel_slice, OPMUX_TAKES_STRIDES},
      {4, kOp, Float32, output_padding_past_stride},
      {1, kOp, DType::BFloat16, folded_patches},
      {2, kOp, DType::BFloat16, whole_image_window},
      {1, kOp, Float16, batch_of_1d},
  };
}

}  // namespace opmux::reported

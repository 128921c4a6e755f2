// The short-time Fourier transform, its inverse, and the usual windows.
#include <algorithm>
#include <numbers>

#include "rules/tensor_ops.hpp"

namespace opmux {
namespace {

/// How a signal is cut into frames. stft and istft start with the same arguments.
struct Framing {
  int64_t size;
  int64_t hop;
  int64_t window_size;

  explicit Framing(const schema::stft& args)
      : size(args.n_fft),
        hop(args.hop_length.value_or(size / 4)),
        window_size(args.win_length.value_or(size)) {
    require(size > 0 && hop > 0, "n_fft and hop_length must be positive, but are ", size, " and ",
            hop);
    require(window_size > 0 && window_size <= size, "win_length must be from 1 to n_fft = ", size,
            ", but is ", window_size);
    require(!args.window || args.window.sizes() == IntList{window_size},
            "the window must have one dim, of size win_length = ", window_size);
  }

  /// A view in which a new last dim runs along each frame.
  Tensor frames_of(const Tensor& signal) const {
    Dims sizes = signal.sizes();
    Dims strides = signal.strides();
    const int64_t step = strides.back();
    sizes.back() = ((sizes.back() - size) / hop) + 1;
    if (sizes.back() > 1) strides.back() *= hop;
    sizes.push_back(size);
    strides.push_back(step);
    return view_with(signal, sizes, strides);
  }

  /// In the middle of a frame. Without one of the caller's, it is flat.
  Tensor window(const Parts& call, DType dtype) const {
    const Tensor given = call.handle(schema::stft::kWindow);
    const int64_t before = (size - window_size) / 2;
    return call.call<"aten::constant_pad_nd">(
        given.defined() ? given : TensorOps{call}.full({window_size}, 1, dtype),
        IntList{before, size - window_size - before});
  }
};

void stft(Parts& call) {
  const schema::stft args{call};
  const TensorOps t{call};
  Tensor signal = t.input(args.kSelf);
  require(signal.rank() == 1 || signal.rank() == 2, "self must have 1 or 2 dims, but has shape ",
          signal.sizes());
  const Framing framing(args);
  require(framing.size <= args.self.size(-1), "n_fft = ", framing.size,
          " is longer than a signal of shape ", signal.sizes());
  const bool has_complex_input =
      is_complex(signal.dtype()) || (args.window && is_complex(args.window.dtype()));
  require(has_complex_input || args.return_complex, "a real signal needs return_complex");
  const bool onesided = args.onesided.value_or(!has_complex_input);
  require(!onesided || !has_complex_input, "the spectrum of a complex signal cannot be onesided");
  if (args.align_to_window.value_or(false)) {
    const int64_t margin = (framing.size - framing.window_size) / 2;
    signal = call.call<"aten::constant_pad_nd">(signal, IntList{margin, margin});
  }
  Tensor frames = framing.frames_of(signal);
  if (args.window || framing.window_size < framing.size)
    frames = t.mul(frames, framing.window(call, signal.dtype()));
  const Dims last{signal.rank()};
  const int64_t normalization = args.normalized ? 1 : 0;
  Tensor spectra =
      has_complex_input
          ? call.call<"aten::_fft_c2c">(frames, IntList(last), normalization, true)
          : call.call<"aten::_fft_r2c">(frames, IntList(last), normalization, onesided);
  if (!args.return_complex.value_or(true)) spectra = call.call<"aten::view_as_real_copy">(spectra);
  call.result(t.transpose(spectra, last[0] - 1, last[0]));
}

/// Adds up `frames`, which is [batch, count, size], with each one `hop` later than the last.
Tensor overlap_add(const Parts& call, const Tensor& frames, int64_t hop) {
  const TensorOps t{call};
  const int64_t count = frames.sizes()[1];
  const int64_t size = frames.sizes()[2];
  const int64_t length = checked_add(size, checked_mul(hop, count - 1));
  const Tensor signal = t.full({frames.sizes()[0], length}, 0, frames.dtype());
  // Pieces of one hop do not overlap.
  for (int64_t start = 0; start < size; start += hop) {
    const int64_t width = std::min(hop, size - start);
    const Tensor pieces =
        view_with(signal, {frames.sizes()[0], count, width}, {length, hop, 1}, start);
    call.call_all<"aten::add_.Tensor">(pieces, narrowed(frames, 2, start, width));
  }
  return signal;
}

void istft(Parts& call) {
  const schema::istft args{call};
  const TensorOps t{call};
  const Tensor self = t.input(args.kSelf);
  require((self.rank() == 2 || self.rank() == 3) && self.numel() > 0,
          "self must have 2 or 3 dims and not be empty, but has shape ", self.sizes());
  const Framing framing(schema::stft{call});
  require(framing.hop <= framing.window_size, "hop_length = ", framing.hop,
          " must not exceed win_length = ", framing.window_size);
  const int64_t half = (framing.size / 2) + 1;
  const bool onesided = args.onesided.value_or(args.self.size(-2) != framing.size);
  require(args.self.size(-2) == (onesided ? half : framing.size), "with n_fft = ", framing.size,
          ", self cannot have ", args.self.size(-2), " frequencies");
  require(args.return_complex ? !onesided : !args.window || !is_complex(args.window.dtype()),
          "a onesided spectrum gives a real signal, and a complex window a complex one");
  const Tensor spectra = t.transpose(self.rank() == 2 ? t.unsqueeze(self, 0) : self, 1, 2);
  const int64_t normalization = args.normalized ? 1 : 2;
  const Tensor frames =
      args.return_complex
          ? call.call<"aten::_fft_c2c">(spectra, IntList{2}, normalization, false)
          : call.call<"aten::_fft_c2r">(spectra, IntList{2}, normalization, framing.size);
  const Tensor window = framing.window(call, real_dtype(self.dtype()));
  const Tensor sums = overlap_add(call, t.mul(frames, window), framing.hop);
  const Tensor envelope = overlap_add(
      call, t.expand(t.mul(window, window), {1, frames.sizes()[1], framing.size}), framing.hop);

  const int64_t start = args.center ? framing.size / 2 : 0;
  const int64_t wanted = args.length.value_or(sums.sizes()[1] - (2 * start));
  require(wanted > 0, "the signal would have ", wanted, " points");
  const int64_t known = std::min(wanted, sums.sizes()[1] - start);
  const Tensor divisor = narrowed(envelope, 1, start, known);
  t.require_all(call.call<"aten::logical_not">(t.lt(t.abs(divisor), 1e-11)),
                "the windows leave gaps, where the signal cannot be recovered");
  const Tensor signal = call.call<"aten::constant_pad_nd">(
      t.div(narrowed(sums, 1, start, known), divisor), IntList{0, wanted - known});
  call.result(self.rank() == 2 ? t.squeeze(signal, 0) : signal);
}

/// offset - (1 - offset) * cos(angle). A periodic window is a symmetric one without its last point.
template <class Args>
void raised_cosine(Parts& call, double offset) {
  const Args args{call};
  const TensorOps t{call};
  const DType dtype = requested_dtype(args, DType::Float32);
  call.require_supported(dtype);
  const int64_t length = args.window_length;
  require(length >= 0, "window_length must not be negative, but is ", length);
  if (length <= 1) return call.result(t.full({length}, 1, dtype));
  int64_t period = length;
  if constexpr (requires { args.periodic; }) period -= args.periodic ? 0 : 1;
  const Tensor angles = t.mul(t.arange(length, compute_dtype(dtype)),
                              2 * std::numbers::pi / static_cast<double>(period));
  call.result(t.cast(t.add(t.mul(call.call<"aten::cos">(angles), offset - 1), offset), dtype));
}

template <int OffsetInPercent>
void define_window(OpTable& ops, std::string_view name) {
  constexpr std::string_view kOptions =
      "*, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
      "bool? pin_memory=None) -> Tensor";
  ops.composite(
         text(name, "(int window_length, ", kOptions), {"aten::cos"},
         [](Parts& call) { raised_cosine<schema::hann_window>(call, OffsetInPercent / 100.0); })
      .dtypes = kFloats;
  ops.composite(text(name, ".periodic(int window_length, bool periodic, ", kOptions), {"aten::cos"},
                [](Parts& call) {
                  raised_cosine<schema::hann_window_periodic>(call, OffsetInPercent / 100.0);
                })
      .dtypes = kFloats;
}

}  // namespace

void define_spectrogram(OpTable& ops) {
  ops.composite(
         "aten::stft(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, "
         "Tensor? window=None, bool normalized=False, bool? onesided=None, "
         "bool? return_complex=None, bool? align_to_window=None) -> Tensor",
         {"aten::_fft_r2c"}, stft)
      .unnamed_out()
      .dtypes = (kFloats - kHalves) | kComplexes;
  ops.composite(
         "aten::istft(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, "
         "Tensor? window=None, bool center=True, bool normalized=False, bool? onesided=None, "
         "int? length=None, bool return_complex=False) -> Tensor",
         {"aten::_fft_c2r"}, istft)
      .unnamed_out()
      .dtypes = kComplexes;
  define_window<50>(ops, "aten::hann_window");
  define_window<54>(ops, "aten::hamming_window");
}

}  // namespace opmux

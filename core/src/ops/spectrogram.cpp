// The short-time Fourier transform, its inverse, and the usual windows.
#include <algorithm>
#include <numbers>

#include "rules/restride.hpp"
#include "rules/terms.hpp"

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
  Term frames_of(const Term& signal) const {
    Dims sizes = signal->sizes();
    Dims strides = signal->strides();
    const int64_t step = strides.back();
    sizes.back() = ((sizes.back() - size) / hop) + 1;
    if (sizes.back() > 1) strides.back() *= hop;
    sizes.push_back(size);
    strides.push_back(step);
    return {signal.call(), view_with(signal, sizes, strides)};
  }

  /// Returns the window, centred in a frame. It is all ones if the caller gave none.
  Term window(const Parts& call, DType dtype) const {
    const Term given(call, schema::stft::kWindow);
    const int64_t before = (size - window_size) / 2;
    return (given->defined() ? given : full(call, {window_size}, 1, dtype))
        .apply<"aten::constant_pad_nd">(IntList{before, size - window_size - before});
  }
};

void stft(Parts& call) {
  const schema::stft args{call};
  Term signal = checked_input(call, args.kSelf);
  require(signal->rank() == 1 || signal->rank() == 2, "self must have 1 or 2 dims, but has shape ",
          signal->sizes());
  const Framing framing(args);
  require(framing.size <= args.self.size(-1), "n_fft = ", framing.size,
          " is longer than a signal of shape ", signal->sizes());
  const bool has_complex_input =
      is_complex(signal->dtype()) || (args.window && is_complex(args.window.dtype()));
  require(has_complex_input || args.return_complex, "a real signal needs return_complex");
  const bool onesided = args.onesided.value_or(!has_complex_input);
  require(!onesided || !has_complex_input, "the spectrum of a complex signal cannot be onesided");
  if (args.align_to_window.value_or(false)) {
    const int64_t margin = (framing.size - framing.window_size) / 2;
    signal = signal.apply<"aten::constant_pad_nd">(IntList{margin, margin});
  }
  Term frames = framing.frames_of(signal);
  if (args.window || framing.window_size < framing.size)
    frames = frames * framing.window(call, signal->dtype());
  const Dims last{signal->rank()};
  const int64_t normalization = args.normalized ? 1 : 0;
  Term spectra = has_complex_input
                     ? frames.apply<"aten::_fft_c2c">(IntList(last), normalization, true)
                     : frames.apply<"aten::_fft_r2c">(IntList(last), normalization, onesided);
  if (!args.return_complex.value_or(true)) spectra = spectra.apply<"aten::view_as_real_copy">();
  call.result(spectra.transpose(last[0] - 1, last[0]));
}

/// Adds up `frames`, which is [batch, count, size], with each one `hop` later than the last.
Term overlap_add(const Parts& call, const Term& frames, int64_t hop) {
  const int64_t count = frames->sizes()[1];
  const int64_t size = frames->sizes()[2];
  const int64_t length = checked_add(size, checked_mul(hop, count - 1));
  const Term signal = full(call, {frames->sizes()[0], length}, 0, frames->dtype());
  // Pieces of one hop do not overlap.
  for (int64_t start = 0; start < size; start += hop) {
    const int64_t width = std::min(hop, size - start);
    const Tensor pieces =
        view_with(signal, {frames->sizes()[0], count, width}, {length, hop, 1}, start);
    call.call_all<"aten::add_.Tensor">(pieces, narrowed(frames, 2, start, width));
  }
  return signal;
}

void istft(Parts& call) {
  const schema::istft args{call};
  const Term self = checked_input(call, args.kSelf);
  require((self->rank() == 2 || self->rank() == 3) && self->numel() > 0,
          "self must have 2 or 3 dims and not be empty, but has shape ", self->sizes());
  const Framing framing(schema::stft{call});
  require(framing.hop <= framing.window_size, "hop_length = ", framing.hop,
          " must not exceed win_length = ", framing.window_size);
  const int64_t half = (framing.size / 2) + 1;
  const bool onesided = args.onesided.value_or(args.self.size(-2) != framing.size);
  require(args.self.size(-2) == (onesided ? half : framing.size), "with n_fft = ", framing.size,
          ", self cannot have ", args.self.size(-2), " frequencies");
  require(args.return_complex ? !onesided : !args.window || !is_complex(args.window.dtype()),
          "a onesided spectrum gives a real signal, and a complex window a complex one");
  const Term spectra = (self->rank() == 2 ? self.unsqueeze(0) : self).transpose(1, 2);
  const int64_t normalization = args.normalized ? 1 : 2;
  const Term frames =
      args.return_complex
          ? spectra.apply<"aten::_fft_c2c">(IntList{2}, normalization, false)
          : spectra.apply<"aten::_fft_c2r">(IntList{2}, normalization, framing.size);
  const Term window = framing.window(call, real_dtype(self->dtype()));
  const Term sums = overlap_add(call, frames * window, framing.hop);
  const Term envelope = overlap_add(
      call, (window * window).expand({1, frames->sizes()[1], framing.size}), framing.hop);

  const int64_t start = args.center ? framing.size / 2 : 0;
  const int64_t wanted = args.length.value_or(sums->sizes()[1] - (2 * start));
  require(wanted > 0, "the signal would have ", wanted, " points");
  const int64_t known = std::min(wanted, sums->sizes()[1] - start);
  const Term divisor = narrowed(envelope, 1, start, known);
  require_all(divisor.abs().lt(1e-11).apply<"aten::logical_not">(),
              "the windows leave gaps, where the signal cannot be recovered");
  const Term signal = (narrowed(sums, 1, start, known) / divisor)
                          .apply<"aten::constant_pad_nd">(IntList{0, wanted - known});
  call.result(self->rank() == 2 ? signal.squeeze(0) : signal);
}

/// offset - (1 - offset) * cos(angle). A periodic window is a symmetric one without its last point.
template <class Args>
void raised_cosine(Parts& call, double offset) {
  const Args args{call};
  const DType dtype = requested_dtype(args, DType::Float32);
  call.require_supported(dtype);
  const int64_t length = args.window_length;
  require(length >= 0, "window_length must not be negative, but is ", length);
  if (length <= 1) return call.result(full(call, {length}, 1, dtype));
  int64_t period = length;
  if constexpr (requires { args.periodic; }) period -= args.periodic ? 0 : 1;
  const Term angles = arange(call, length, compute_dtype(dtype)) *
                      (2 * std::numbers::pi / static_cast<double>(period));
  call.result(((angles.apply<"aten::cos">() * (offset - 1)) + offset).to(dtype));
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

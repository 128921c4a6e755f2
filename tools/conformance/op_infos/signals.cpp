// The functions of torch.fft, spectrograms and windows.
#include "conformance/cases/composite_entries.hpp"

namespace opmux::conformance {

// A transform's error is a few epsilons for each of its log2 n stages, relative to the root mean
// square of the spectrum.
void register_signals(OpDatabase& ops) {
  const Accuracy transform = near_largest(32);
  for (const std::string name : {"fft", "ifft", "rfft", "irfft", "hfft", "ihfft"}) {
    add_finite(ops, "fft_" + name, transform,
               {"T[3, 6]", R"(T[5, 2], 8, 0, "ortho")", R"(T[9], 5, -1, "forward")"},
               {"T[]", "T[4], 0", R"(T[4], None, 0, "unit")"});
    add_finite(ops, text("fft_", name, "2"), transform,
               {"T[2, 3, 6]", R"(T[4, 2, 5], [3, 6], [2, 0], "ortho")"}, {"T[4]"});
    add_finite(ops, text("fft_", name, "n"), transform,
               {"T[2, 3, 4]", "T[2, 3, 4], [-1, 5]", R"(T[4, 3], None, [0], "forward")"},
               {"T[4, 4], None, [0, 0]", "T[4], [2, 2]"});
  }
  for (const char* name : {"fft_fftshift", "fft_ifftshift"})
    add_brief(ops, name, same_bits(), {"T[3, 4]", "T[2, 5], [-1]"}, {"T[3], [1]"});
  add_finite(ops, "stft", transform,
             {"T[2, 21], 8, return_complex=true", "T[21], 8, 3, 5, T[5], true, false, false",
              "T[21], 8, 2, 4, return_complex=true, align_to_window=true"},
             {"T[4], 8, return_complex=true", "T[21], 8, 2, 5, T[4], return_complex=true"});
  add_finite(ops, "istft", transform,
             {"T[2, 5, 6], 8", "T[5, 4], 8, 3, 6, length=11", "T[5, 4], 8, 2, length=13",
              "T[8, 4], 8, 4, center=false, normalized=true, return_complex=true"},
             {"T[4, 6], 8", "T[5, 4], 8, 4, 4, center=false"});
  for (const std::string name : {"hann_window", "hamming_window"}) {
    const Accuracy window = near_largest(8);
    add_brief(ops, name, window, {"0, dtype=T", "1, dtype=T", "19, dtype=T"}, {"-1, dtype=T"});
    add_brief(ops, name + ".periodic", window, {"8, true, dtype=T", "9, false, dtype=T"},
              {"4, true, dtype=int32"});
  }
}

}  // namespace opmux::conformance

// Large Fourier transforms, and distances between many points.
#include "conformance/large/large_case.hpp"

namespace opmux::conformance {

void list_signals(LargeCaseTable& table) {
  // Frames of speech, powers of two past what one block holds, a large prime, and many signals.
  // The prime comes twice, since a kernel may keep its plan for it.
  for (const auto& [rows, length] : {std::pair{"3001/7", 400},
                                     {"263/3", 4096},
                                     {"2", 12000},
                                     {"2", 8209},
                                     {"3", 8209},
                                     {"1", 131072},
                                     {"70001/7", 8}}) {
    const std::string signal = text("T[", rows, ", ", length, "], [1], 0, true");
    table.add({"_fft_c2c", "_fft_r2c"}, signal);
    table.add({"_fft_c2r"}, text("T[", rows, ", ", (length / 2) + 1, "], [1], 2, ", length));
  }
  table.add({"_fft_c2c", "_fft_r2c"}, "T[256, 300], [0, 1], 1, true");
  table.add({"_fft_c2r"}, "T[256, 151], [0, 1], 1, 300");
  // Long columns, a volume, and both halves of long spectra, of odd and of even length.
  table.add({"_fft_c2c", "_fft_r2c"}, "T[2048, 77/5], [0], 2, false");
  table.add({"_fft_c2r"}, "T[1025, 77/5], [0], 0, 2048");
  table.add({"_fft_c2c", "_fft_r2c"}, "T[5/2, 24, 35, 18], [1, 2, 3], 0, true");
  for (const char* length : {"19683", "44100"})
    table.add({"_fft_c2c", "_fft_r2c"}, text("T[1, ", length, "], [1], 1, false"));

  for (const char* points : {"T[523/13, 131], T[541/11, 131]", "T[19/13, 4103], T[23/11, 4103]",
                             "T[70001/13, 3], T[31/11, 3]", "T[65543/7, 2, 3], T[65543/7, 3, 3]"}) {
    for (const char* power : {"1.0", "2.0"})
      table.add({"_cdist_forward"}, text(points, ", ", power, ", 2"));
  }
  for (const char* points : {"T[1031, 3]", "T[131, 259]", "T[9, 8209]"})
    table.add({"_pdist_forward"}, points);
  // More than 2^23 pairs, whose numbers a float32 no longer tells apart.
  table.add({"_pdist_forward"}, {"T[4201, 1]", Filling::Random, DType::Float32});
}

}  // namespace opmux::conformance

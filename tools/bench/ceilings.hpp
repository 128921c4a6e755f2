// Roofline ceilings: the simplest loops for memory bandwidth and for FLOP/s, to compare kernels
// with.
#pragma once

#include <cstdint>
#include <functional>

namespace opmux::bench {

struct Ceiling {
  std::function<void()> run;
  double work = 0;  ///< the bytes, or floating-point operations, of one run

  /// Work per second.
  double rate() const;
};

/// The faster of memcpy and a streaming copy, of `bytes` in all, read and written: what a kernel
/// that moves as many can hope for.
Ceiling copying(std::int64_t bytes, int threads);
/// The same for a kernel that only reads.
Ceiling reading(std::int64_t bytes, int threads);
/// Independent float32 multiply-adds in registers.
Ceiling multiplying(int threads);

}  // namespace opmux::bench

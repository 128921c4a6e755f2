// A plan holds the tables for the transforms of one length, and runs them along one dim.
#pragma once

#include <vector>

#include "simd.hpp"

namespace opmux::simd::inline fourier {

/// Half of a real signal's spectrum stands for all of it, by its symmetry.
enum class Kind : std::uint8_t { Forward, Inverse, RealToHalf, RealToWhole, HalfToReal };

/// One transform of one signal.
struct Transform {
  Kind kind;
  int64_t length;

  bool reads_reals() const { return kind == Kind::RealToHalf || kind == Kind::RealToWhole; }
  bool writes_reals() const { return kind == Kind::HalfToReal; }
  bool is_real() const { return reads_reals() || writes_reals(); }
  bool is_inverse() const { return kind == Kind::Inverse || kind == Kind::HalfToReal; }
  /// A real signal of even length is transformed as half as many complex numbers. Packing two
  /// signals together would serve odd lengths too, but each would get the other's errors and NaNs.
  bool is_packed() const { return is_real() && length % 2 == 0; }
  /// The length of the complex transform that does the work.
  int64_t points() const { return is_packed() ? length / 2 : length; }
  int64_t input_size() const { return kind == Kind::HalfToReal ? (length / 2) + 1 : length; }
  int64_t output_size() const { return kind == Kind::RealToHalf ? (length / 2) + 1 : length; }
};

/// Where the signals of one tensor lie. Both distances are in its elements.
struct Signals {
  void* data;
  int64_t stride;  ///< along a signal
  int64_t pitch;   ///< from one signal of a run to the next

  /// The first number of a signal in the run at `run_offset`. An element has `parts` numbers.
  template <class T>
  T* start(int64_t run_offset, int64_t signal, int64_t parts) const {
    return static_cast<T*>(data) + ((run_offset + (signal * pitch)) * parts);
  }
};

/// All the signals along one dim, as runs of `run_size` evenly spaced ones. `from` may be `to`.
struct Batch {
  Signals from;
  Signals to;
  int64_t run_size;
  StridedWalk<2> runs;  ///< the offsets in `from` and in `to`
  double scale;
};

class Plan {
 public:
  Plan() = default;
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  virtual ~Plan() = default;

  virtual void run(const Call& call, const Batch& batch) const = 0;
  /// Roughly the memory that its tables take.
  virtual int64_t bytes() const = 0;

  int64_t key = 0;
};

template <class... Items>
int64_t bytes_of(const std::vector<Items>&... tables) {
  return static_cast<int64_t>(((tables.size() * sizeof(Items)) + ...));
}

}  // namespace opmux::simd::inline fourier

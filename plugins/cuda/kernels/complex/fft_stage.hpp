// The kernels of a Fourier transform: one stage of Stockham's algorithm, and the tables of roots.
#pragma once

#include <cmath>
#include <numbers>

#include "loops/strided_loop.hpp"
#include "number.hpp"

namespace opmux::cuda::complexes {

/// exp(-2 pi i k / n), for k in [0, n). It is exact at the quarter turns.
template <class T>
OPMUX_DEVICE Complex<T> root_of_unity(std::uint64_t k, std::uint64_t n) {
  const std::uint64_t quarters = 4 * k / n;
  const double rest = static_cast<double>((4 * k) - (quarters * n)) / static_cast<double>(n);
  const double angle = -std::numbers::pi / 2 * rest;
  Complex<T> root{static_cast<T>(std::cos(angle)), static_cast<T>(std::sin(angle))};
  for (std::uint64_t turn = 0; turn < quarters; ++turn) root = root.times_minus_i();
  return root;
}

/// Writes the `count` roots of unity. If `chirp_length` is not 0, it writes exp(-pi i k^2 / length)
/// instead, for each k whose magnitude is below that length, and zeros for the rest. A negative k
/// counts from the table's end.
template <class T>
struct WriteTable {
  Complex<T>* table;
  std::uint64_t count;
  std::uint64_t chirp_length;
  bool conjugates;

  OPMUX_DEVICE void operator()(const loops::OffsetsAt<1>& at) const {
    auto k = static_cast<std::uint64_t>(at[0]);
    std::uint64_t period = count;
    if (chirp_length > 0) {
      if (k >= chirp_length) k = count - k;
      if (k >= chirp_length) {
        table[at[0]] = {};
        return;
      }
      // The square is reduced as an integer, so that the angle loses no digits.
      period = 2 * chirp_length;
      k = k * k % period;
    }
    const Complex<T> root = root_of_unity<T>(k, period);
    table[at[0]] = conjugates ? root.conjugate() : root;
  }
};

/// How the points of a signal lie in memory. A real signal's spectrum is symmetric: each point of
/// its upper half is the conjugate of one in the lower half.
enum class Storage : std::uint8_t {
  Scratch,        ///< complex numbers that are aligned to their whole size
  Complexes,      ///< those of a complex tensor
  Reals,          ///< the real parts only
  HalfSpectrum,   ///< the lower half of a symmetric spectrum
  WholeSpectrum,  ///< a symmetric spectrum, both halves of which are written from the lower one
};

/// Reads or writes the points of the signals in one tensor. A `row` is a signal's byte offset.
template <class T>
struct SignalAccessor {
  std::byte* data;
  int64_t stride;  ///< in bytes
  int64_t length;  ///< a point beyond it reads as 0, and is not written
  Storage storage;
  const Complex<T>* factors = nullptr;  ///< if not null, each point is multiplied by its own
  T scale = 1;                          ///< each point that is written is multiplied by it

  OPMUX_DEVICE Complex<T> read(int64_t row, int64_t point) const {
    if (point >= length) return {};
    const bool is_mirrored = storage == Storage::HalfSpectrum && 2 * point > length;
    std::byte* const from = data + row + ((is_mirrored ? length - point : point) * stride);
    Complex<T> value{};
    if (storage == Storage::Scratch) {
      value = loops::item_at<Complex<T>>(from);
    } else if (is_real_at(point)) {
      value.real = loops::item_at<T>(from);
    } else {
      value = load_complex<T>(from);
    }
    if (is_mirrored) value = value.conjugate();
    return factors == nullptr ? value : value * factors[point];
  }

  OPMUX_DEVICE void write(int64_t row, int64_t point, Complex<T> value) const {
    if (is_spectrum() ? 2 * point > length : point >= length) return;
    if (factors != nullptr) value = value * factors[point];
    value = value * scale;
    std::byte* const to = data + row + (point * stride);
    if (storage == Storage::Scratch) {
      loops::item_at<Complex<T>>(to) = value;
    } else if (storage == Storage::Reals) {
      loops::item_at<T>(to) = value.real;
    } else if (is_real_at(point)) {
      store_complex(to, Complex<T>{value.real, 0});
    } else {
      store_complex(to, value);
      if (storage == Storage::WholeSpectrum)
        store_complex(data + row + ((length - point) * stride), value.conjugate());
    }
  }

  OPMUX_DEVICE bool is_spectrum() const {
    return storage == Storage::HalfSpectrum || storage == Storage::WholeSpectrum;
  }

  /// A frequency that is its own mirror image has no imaginary part.
  OPMUX_DEVICE bool is_real_at(int64_t point) const {
    return storage == Storage::Reals || (is_spectrum() && (point == 0 || 2 * point == length));
  }
};

/// A stage joins transforms of `joined` points, as many at a time as its radix.
template <class T>
struct Stage {
  SignalAccessor<T> to;
  SignalAccessor<T> from;
  const Complex<T>* roots;  ///< all those of the transform's length
  int64_t butterflies;      ///< in each signal
  int64_t joined;
  bool is_inverse;
};

/// A thread does one butterfly, and reads all of its points before it writes any.
///
/// `at` holds the byte offsets of the signal in `to` and in `from`, the first point that the
/// butterfly writes, the first that it reads, and the index of its first twiddle factor.
template <class T, int Radix>
struct Butterfly {
  using Points = std::array<Complex<T>, Radix>;

  Stage<T> stage;

  OPMUX_DEVICE void operator()(const loops::OffsetsAt<5>& at) const {
    Points points;
#pragma unroll
    for (int i = 0; i < Radix; ++i) {
      points[i] = oriented(stage.from.read(at[1], at[3] + (i * stage.butterflies)));
      // Multiplying by a root of 1 would turn an infinity into NaN.
      if (i > 0 && at[4] > 0) points[i] = points[i] * stage.roots[i * at[4]];
    }
    points = transform(points);
#pragma unroll
    for (int i = 0; i < Radix; ++i)
      stage.to.write(at[0], at[2] + (i * stage.joined), oriented(points[i]));
  }

  /// The inverse transform is the forward one, with the two parts exchanged before and after it.
  OPMUX_DEVICE Complex<T> oriented(Complex<T> x) const {
    return stage.is_inverse ? Complex<T>{x.imag, x.real} : x;
  }

  OPMUX_DEVICE Points transform(const Points& x) const {
    if constexpr (Radix == 2) {
      return {x[0] + x[1], x[0] - x[1]};
    } else if constexpr (Radix == 4) {
      const Complex<T> evens = x[0] + x[2];
      const Complex<T> odds = x[1] + x[3];
      const Complex<T> straight = x[0] - x[2];
      const Complex<T> turned = (x[1] - x[3]).times_minus_i();
      return {evens + odds, straight + turned, evens - odds, straight - turned};
    } else {
      return odd_transform(x);
    }
  }

  /// The points i and Radix - i meet conjugate roots. So their sum needs only a cosine, and their
  /// difference only a sine, and both serve two results.
  OPMUX_DEVICE Points odd_transform(const Points& x) const {
    Points y;
    y[0] = x[0];
#pragma unroll
    for (int k = 1; 2 * k < Radix; ++k) {
      Complex<T> cosines = x[0];
      Complex<T> sines{};
#pragma unroll
      for (int i = 1; 2 * i < Radix; ++i) {
        const Complex<T> root = stage.roots[(i * k % Radix) * stage.butterflies];
        cosines = cosines + ((x[i] + x[Radix - i]) * root.real);
        sines = sines + ((x[i] - x[Radix - i]) * root.imag);
      }
      y[0] = y[0] + (x[k] + x[Radix - k]);
      y[k] = cosines - sines.times_minus_i();
      y[Radix - k] = cosines + sines.times_minus_i();
    }
    return y;
  }
};

/// `radix` is one of `Radices`.
template <int... Radices, class T>
void launch_stage(const Queue& queue, const loops::StridedIterator& iter, int radix,
                  const Stage<T>& stage) {
  ((radix == Radices ? loops::for_each_position<5>(queue, iter, Butterfly<T, Radices>{stage})
                     : void()),
   ...);
}

}  // namespace opmux::cuda::complexes

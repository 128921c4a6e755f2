// Fourier transforms between real signals and their spectra, in n log n steps at any length.
#include <algorithm>
#include <bit>
#include <numbers>
#include <vector>

#include "wide.hpp"

namespace opmux::portable {
namespace {

using Signal = std::vector<Complex>;

constexpr int64_t kButterflyCost = 8;

/// exp(-2 pi i k / n), for k in [0, n). It is exact at the quarter turns.
Complex root_of_unity(size_t k, size_t n) {
  const double rest = static_cast<double>(4 * k % n) / static_cast<double>(n);
  Complex root = std::polar(1.0, -std::numbers::pi / 2 * rest);
  for (size_t turns = 4 * k / n; turns > 0; --turns) root = {root.imag(), -root.real()};
  return root;
}

/// The forward transform of one length. A power of two is halved again and again (Cooley and
/// Tukey). Any other length becomes a convolution with a chirp, whose length is a power of two
/// (Bluestein).
class Transform {
 public:
  /// `threads` is null where the transform itself runs on one of several.
  Transform(size_t length, const Call* threads)
      : threads_(threads),
        length_(length),
        padded_(std::has_single_bit(length) ? length : std::bit_ceil((2 * length) - 1)) {
    for (size_t k = 0; k < padded_ / 2; ++k) roots_.push_back(root_of_unity(k, padded_));
    if (padded_ == length_) return;
    filter_.resize(padded_);
    // The angle is pi k^2 / n. The square is kept modulo 2n, so that it loses no digits.
    for (size_t k = 0, square = 0; k < length; square = (square + (2 * k++) + 1) % (2 * length)) {
      chirp_.push_back(root_of_unity(square, 2 * length));
      filter_[k] = filter_[(padded_ - k) % padded_] =
          std::conj(chirp_[k]) / static_cast<double>(padded_);
    }
    radix2_transform(filter_);
  }

  int64_t cost() const {
    return kButterflyCost * static_cast<int64_t>(padded_ / 2 * std::bit_width(padded_));
  }

  void operator()(Signal& x) const {
    if (padded_ == length_) return radix2_transform(x);
    for (size_t k = 0; k < length_; ++k) x[k] *= chirp_[k];
    x.resize(padded_);
    radix2_transform(x);
    // The inverse transform is the forward one between two conjugations.
    for (size_t k = 0; k < padded_; ++k) x[k] = std::conj(x[k] * filter_[k]);
    radix2_transform(x);
    x.resize(length_);
    for (size_t k = 0; k < length_; ++k) x[k] = std::conj(x[k]) * chirp_[k];
  }

 private:
  void radix2_transform(Signal& x) const {
    for (size_t i = 1, reversed = 0; i < padded_; ++i) {
      size_t bit = padded_ / 2;
      for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
      reversed ^= bit;
      if (i < reversed) std::swap(x[i], x[reversed]);
    }
    for (size_t half = 1; half < padded_; half *= 2) {
      const auto run = [&](int64_t begin, int64_t end) {
        butterflies(x, half, static_cast<size_t>(begin), static_cast<size_t>(end));
      };
      if (threads_ == nullptr) {
        run(0, std::ssize(roots_));
      } else {
        threads_->parallel_for(std::ssize(roots_), grain_for(kButterflyCost), run);
      }
    }
  }

  /// A part of the stage that joins pairs of transforms of length `half`.
  void butterflies(Signal& x, size_t half, size_t begin, size_t end) const {
    const size_t root_stride = padded_ / (2 * half);
    for (size_t butterfly = begin; butterfly < end; ++butterfly) {
      const size_t k = butterfly & (half - 1);
      const size_t at = (2 * butterfly) - k;
      const Complex even = x[at];
      // Multiplying by a root of 1 would turn an infinity into NaN.
      const Complex odd = k == 0 ? x[at + half] : x[at + half] * roots_[k * root_stride];
      x[at] = even + odd;
      x[at + half] = even - odd;
    }
  }

  const Call* threads_;
  size_t length_;
  size_t padded_;
  Signal roots_;
  Signal chirp_;
  Signal filter_;  ///< the transform of the chirp's conjugate, over `padded_`
};

/// A complex double tensor that one pass leaves for the next. A single pass needs no memory for it.
class Workspace {
 public:
  Workspace(const Call& call, IntList sizes, int64_t passes)
      : sizes_(sizes), strides_(sizes), raw_(*call.output().raw()) {
    raw_.numel = 1;
    for (int64_t dim = sizes.size(); dim-- > 0; raw_.numel *= sizes[dim]) {
      strides_[dim] = raw_.numel;
    }
    raw_.data = passes > 1 ? call.scratch<Complex>(raw_.numel) : nullptr;
    raw_.sizes = sizes_.data();
    raw_.strides = strides_.data();
    raw_.dtype = static_cast<opmux_dtype>(DType::Complex128);
    raw_.flags = OPMUX_TENSOR_CONTIGUOUS;
  }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() = default;

  TensorView view() const { return &raw_; }

 private:
  Dims sizes_;
  Dims strides_;
  opmux_tensor raw_;
};

enum class Direction : std::uint8_t { Forward, Inverse };

/// Makes a real signal's spectrum out of its lower half. A frequency that is its own mirror image
/// has no imaginary part.
void mirror(Signal& spectrum) {
  spectrum[0].imag(0);
  if (spectrum.size() % 2 == 0) spectrum[spectrum.size() / 2].imag(0);
  for (size_t k = 1; 2 * k < spectrum.size(); ++k) {
    spectrum[spectrum.size() - k] = std::conj(spectrum[k]);
  }
}

/// Transforms every row along `dim`, and divides it by the square root of its length
/// `normalization` times. `from` may be `to`. If one of them is real, the other may hold half of
/// the spectrum.
void transform_along(const Call& call, Direction direction, int64_t dim, int64_t normalization,
                     TensorView from, TensorView to) {
  const bool from_real = !is_complex(from.dtype());
  const bool to_real = !is_complex(to.dtype());
  const int64_t length = (from_real ? from : to).size(dim);
  const double divisor =
      std::pow(static_cast<double>(length), static_cast<double>(normalization) / 2);
  const StridedWalk<2> rows = walk_across<2>({to, from}, {dim});
  const Transform transform(static_cast<size_t>(length), rows.count() == 1 ? &call : nullptr);

  call.parallel_for(rows.count(), grain_for(transform.cost()), [&](int64_t begin, int64_t end) {
    Signal row(static_cast<size_t>(length));
    rows.for_each(begin, end, [&](const auto& at) {
      call.convert(row.data(), DType::Complex128, 1, from.address(at[1]), from.dtype(),
                   from.stride(dim), to_real ? (length / 2) + 1 : length);
      if (to_real) mirror(row);
      // The inverse transform is the forward one of the negated frequencies.
      if (direction == Direction::Inverse) std::reverse(row.begin() + 1, row.end());
      transform(row);
      if (from_real) mirror(row);
      for (Complex& element : row) element /= divisor;
      call.convert(to.address(at[0]), to.dtype(), to.stride(dim), row.data(), DType::Complex128, 1,
                   to.size(dim));
    });
  });
}

void real_to_complex(const Call& call) {
  const schema::_fft_r2c args{call};
  const IntList dims = args.dim;
  TensorView from = args.self;
  const Workspace work(call, call.output().sizes(), dims.size());
  for (int64_t i = dims.size(); i-- > 0; from = work.view()) {
    transform_along(call, Direction::Forward, dims[i], args.normalization, from,
                    i == 0 ? call.output() : work.view());
  }
}

void complex_to_real(const Call& call) {
  const schema::_fft_c2r args{call};
  const IntList dims = args.dim;
  TensorView from = args.self;
  const Workspace work(call, from.sizes(), dims.size());
  for (int64_t i = 0; i < dims.size(); ++i, from = work.view()) {
    transform_along(call, Direction::Inverse, dims[i], args.normalization, from,
                    i + 1 == dims.size() ? call.output() : work.view());
  }
}

void complex_to_complex(const Call& call) {
  const schema::_fft_c2c args{call};
  const IntList dims = args.dim;
  TensorView from = args.self;
  const Workspace work(call, from.sizes(), dims.size());
  for (int64_t i = 0; i < dims.size(); ++i, from = work.view()) {
    transform_along(call, args.forward ? Direction::Forward : Direction::Inverse, dims[i],
                    args.normalization, from, i + 1 == dims.size() ? call.output() : work.view());
  }
}

}  // namespace

void register_fft(Registry& registry) {
  registry.add("aten::_fft_c2c", kComplexes, kTakesStrides, complex_to_complex);
  registry.add("aten::_fft_r2c", kFloats - kHalves, kTakesStrides, real_to_complex);
  registry.add("aten::_fft_c2r", kComplexes, kTakesStrides, complex_to_real);
}

}  // namespace opmux::portable

// Fourier transforms, in n log n steps at any length.
//
// A length that is a product of 2, 3, 5 and 7 takes one launch for each of its factors (Stockham's
// algorithm). Any other becomes a convolution with a chirp, whose length is a power of two
// (Bluestein's). Each call computes its tables on the GPU, so it uploads nothing and keeps no plan.
#pragma once

#include <bit>
#include <opmux/sdk/schema.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "fft_stage.hpp"
#include "staged_tensor.hpp"

namespace opmux::cuda::complexes {

/// The radices of the stages for a length. There are none if it has a prime factor above 7.
inline std::vector<int> radices_of(int64_t length) {
  if (length == 1) return {1};
  std::vector<int> radices;
  for (const int radix : {4, 2, 3, 5, 7}) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? radices : std::vector<int>{};
}

/// The length that the stages transform, for a signal of `length` points.
inline int64_t padded_length(int64_t length) {
  if (!radices_of(length).empty()) return length;
  require(length <= int64_t{UINT32_MAX}, "cannot transform ", length,
          " points: a length with a prime factor above 7 must be below 2^32");
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>((2 * length) - 1)));
}

/// The transform of all the signals along one dim. `from` may be `to`.
struct Pass {
  int64_t dim;
  int64_t length;
  TensorView from;
  TensorView to;
  Storage from_storage = Storage::Complexes;
  Storage to_storage = Storage::Complexes;
};

/// Queues the passes of one call, which share two buffers.
template <class T>
class Transformer {
 public:
  Transformer(const Call& call, const Queue& queue, List<Pass> passes)
      : call_(call), queue_(queue) {
    int64_t count = 0;
    for (const Pass& pass : passes) {
      const int64_t signals = pass.to.numel() / pass.to.size(pass.dim);
      count = std::max(count, signals * padded_length(pass.length));
    }
    for (Complex<T>*& buffer : buffers_) buffer = call.scratch<Complex<T>>(count);
  }

  /// Divides the results by the square root of the length, `normalization` times.
  void run(const Pass& pass, bool is_inverse, int64_t normalization) {
    padded_ = padded_length(pass.length);
    roots_ = table(0, false);
    const Batch batch{pass.to.sizes(), pass.dim, buffer_strides(pass)};
    Signals from = signals_in(pass.from, pass, pass.from_storage);
    Signals to = signals_in(pass.to, pass, pass.to_storage);
    to.points.scale = static_cast<T>(
        std::pow(static_cast<double>(pass.length), -static_cast<double>(normalization) / 2));
    if (padded_ == pass.length) return run_stages(batch, from, to, is_inverse);

    from.points.factors = to.points.factors = table(pass.length, is_inverse);
    const Complex<T>* const filter = chirp_filter(pass.length, !is_inverse);
    run_stages(batch, filtered_spectra(batch, from, filter), to, true);
  }

 private:
  struct Signals {
    SignalAccessor<T> points;
    Dims strides;  ///< in bytes
  };

  /// The signals lie along `dim` of a tensor, whose size along that dim is ignored.
  struct Batch {
    Dims sizes;
    int64_t dim;
    Dims buffer_strides;
  };

  static constexpr int64_t kItem = sizeof(Complex<T>);

  static Signals signals_in(TensorView tensor, const Pass& pass, Storage storage) {
    Dims strides;
    for (int64_t dim = 0; dim < tensor.rank(); ++dim)
      strides.push_back(loops::byte_stride(tensor, dim));
    return {{tensor.data<std::byte>(), strides[pass.dim], pass.length, storage}, strides};
  }

  /// The buffers have their dims in the order of the result's, so that the stages of a transform
  /// along an outer dim still give neighbouring threads neighbouring elements.
  Dims buffer_strides(const Pass& pass) const {
    Dims sizes = pass.to.sizes();
    sizes[pass.dim] = padded_;
    Dims order;
    for (int64_t dim = 0; dim < sizes.size(); ++dim) {
      int64_t place = 0;
      while (place < dim && pass.to.stride(order[place]) >= pass.to.stride(dim)) ++place;
      order.insert(place, dim);
    }
    Dims strides = strides_in_order(sizes, order);
    for (int64_t& stride : strides) stride *= kItem;
    return strides;
  }

  Signals scratch_signals(Complex<T>* memory, const Batch& batch) const {
    return {{reinterpret_cast<std::byte*>(memory), batch.buffer_strides[batch.dim], padded_,
             Storage::Scratch},
            batch.buffer_strides};
  }

  /// The buffer that the last stage did not write.
  Signals next_buffer(const Batch& batch) {
    std::swap(buffers_[0], buffers_[1]);
    return scratch_signals(buffers_[0], batch);
  }

  Complex<T>* table(int64_t chirp_length, bool conjugates) const {
    auto* const memory = call_.scratch<Complex<T>>(padded_);
    loops::for_each_index(queue_, padded_,
                          WriteTable<T>{memory, static_cast<std::uint64_t>(padded_),
                                        static_cast<std::uint64_t>(chirp_length), conjugates});
    return memory;
  }

  /// The spectrum of a chirp, divided by its length so that the inverse transform needs no scale.
  const Complex<T>* chirp_filter(int64_t length, bool conjugates) {
    Complex<T>* const filter = table(length, conjugates);
    const Batch batch{{padded_}, 0, {kItem}};
    const Signals chirp = scratch_signals(filter, batch);
    Signals spectrum = chirp;
    spectrum.points.scale = 1 / static_cast<T>(padded_);
    run_stages(batch, chirp, spectrum, false);
    return filter;
  }

  /// Runs all stages but the last, through the buffers. Returns what the last one must read.
  Signals run_early_stages(const Batch& batch, Signals from, bool is_inverse) {
    const std::vector<int> radices = radices_of(padded_);
    int64_t joined = 1;
    for (size_t i = 0; i + 1 < radices.size(); joined *= radices[i++]) {
      const Signals to = next_buffer(batch);
      run_stage(batch, from, to, radices[i], joined, is_inverse);
      from = to;
    }
    return from;
  }

  void run_last_stage(const Batch& batch, const Signals& from, const Signals& to,
                      bool is_inverse) const {
    const int radix = radices_of(padded_).back();
    run_stage(batch, from, to, radix, padded_ / radix, is_inverse);
  }

  void run_stages(const Batch& batch, const Signals& from, const Signals& to, bool is_inverse) {
    run_last_stage(batch, run_early_stages(batch, from, is_inverse), to, is_inverse);
  }

  /// Leaves the forward transform in a buffer, with each frequency multiplied by the filter's.
  Signals filtered_spectra(const Batch& batch, const Signals& from, const Complex<T>* filter) {
    const Signals early = run_early_stages(batch, from, false);
    Signals spectra = next_buffer(batch);
    spectra.points.factors = filter;
    run_last_stage(batch, early, spectra, false);
    spectra.points.factors = nullptr;
    return spectra;
  }

  void run_stage(const Batch& batch, const Signals& from, const Signals& to, int radix,
                 int64_t joined, bool is_inverse) const {
    const int64_t butterflies = padded_ / radix;
    const int64_t transforms = butterflies / joined;
    const int64_t stride = to.points.stride;
    loops::StridedIterator iter;
    for (int64_t dim = 0; dim < batch.sizes.size(); ++dim) {
      if (dim != batch.dim) iter.add_dim(batch.sizes[dim], {to.strides[dim], from.strides[dim]});
    }
    iter.add_dim(joined, {0, 0, 1, 1, transforms}, stride);
    iter.add_dim(transforms, {0, 0, joined * radix, joined, 0}, stride + 1);
    launch_stage<1, 2, 3, 4, 5, 7>(
        queue_, iter, radix,
        Stage<T>{to.points, from.points, roots_, butterflies, joined, is_inverse});
  }

  const Call& call_;
  const Queue& queue_;
  std::array<Complex<T>*, 2> buffers_{};
  int64_t padded_ = 0;  ///< of the current pass, as are the roots
  const Complex<T>* roots_ = nullptr;
};

inline void run_passes(const Call& call, const Queue& queue, List<Pass> passes, bool is_inverse,
                       int64_t normalization) {
  dispatch_parts(call, [&]<class T>() {
    Transformer<T> transformer(call, queue, passes);
    for (const Pass& pass : passes) transformer.run(pass, is_inverse, normalization);
  });
}

/// Adds a complex pass along each of `dims`. The first reads `from`, and the rest work in place.
inline void add_passes(std::vector<Pass>& passes, IntList dims, TensorView from, TensorView to) {
  for (const int64_t dim : dims) passes.push_back({dim, to.size(dim), std::exchange(from, to), to});
}

inline void complex_to_complex(const Call& call, const Queue& queue) {
  const schema::_fft_c2c args{call};
  std::vector<Pass> passes;
  add_passes(passes, args.dim, args.self, call.output());
  run_passes(call, queue, passes, !args.forward, args.normalization);
}

inline void real_to_complex(const Call& call, const Queue& queue) {
  const schema::_fft_r2c args{call};
  const TensorView out = call.output();
  const int64_t last = args.dim.back();
  std::vector<Pass> passes{{last, args.self.size(last), args.self, out, Storage::Reals,
                            args.onesided ? Storage::HalfSpectrum : Storage::WholeSpectrum}};
  add_passes(passes, args.dim.first(args.dim.size() - 1), out, out);
  run_passes(call, queue, passes, false, args.normalization);
}

inline void complex_to_real(const Call& call, const Queue& queue) {
  const schema::_fft_c2r args{call};
  const int64_t last = args.dim.back();
  TensorView spectra = args.self;
  std::vector<Pass> passes;
  std::optional<loops::ScratchTensor> scratch;
  if (args.dim.size() > 1) {
    Dims sizes = args.self.sizes();
    sizes[last] = (args.last_dim_size / 2) + 1;
    spectra = scratch.emplace(call, sizes, call.dtype()).view();
    add_passes(passes, args.dim.first(args.dim.size() - 1), args.self, spectra);
  }
  passes.push_back(
      {last, args.last_dim_size, spectra, call.output(), Storage::HalfSpectrum, Storage::Reals});
  run_passes(call, queue, passes, true, args.normalization);
}

inline void register_fft(Kernels& kernels) {
  kernels.add("aten::_fft_c2c", kComplexes, kTakesStrides, complex_to_complex);
  kernels.add("aten::_fft_r2c", kFloats - kHalves, kTakesStrides, real_to_complex);
  kernels.add("aten::_fft_c2r", kComplexes, kTakesStrides, complex_to_real);
}

}  // namespace opmux::cuda::complexes

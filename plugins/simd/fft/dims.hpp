// The three transform ops, as one batch of transforms along each of their dims.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>

#include "fft/plan.hpp"
#include "fft/plan_cache.hpp"

namespace opmux::simd::inline fourier {

/// `across_lanes` asks for a plan that gives each signal a lane, rather than whole vectors.
using MakePlan = std::unique_ptr<Plan> (*)(const Call& call, Transform transform,
                                           bool across_lanes);

class FourierOps {
 public:
  explicit FourierOps(MakePlan make_plan) : make_plan_(make_plan) {}

  void complex_to_complex(const Call& call) {
    const schema::_fft_c2c args{call};
    const Kind kind = args.forward ? Kind::Forward : Kind::Inverse;
    const Operand out = operand_of(call.output());
    along_each(call, kind, args.dim, args.self.sizes(), operand_of(args.self), out);
  }

  void real_to_complex(const Call& call) {
    const schema::_fft_r2c args{call};
    const int64_t last = args.dim.back();
    const Operand out = operand_of(call.output());
    along(call, args.onesided ? Kind::RealToHalf : Kind::RealToWhole, last, args.self.sizes(),
          operand_of(args.self), out);
    along_each(call, Kind::Forward, args.dim.first(args.dim.size() - 1), call.output().sizes(), out,
               out);
  }

  void complex_to_real(const Call& call) {
    const schema::_fft_c2r args{call};
    const int64_t last = args.dim.back();
    Operand spectra = operand_of(args.self);
    Dims sizes = args.self.sizes();
    Dims strides = sizes;
    if (args.dim.size() > 1) {
      sizes[last] = (args.last_dim_size / 2) + 1;
      int64_t count = sizes[last];
      for (int64_t dim = sizes.size(); dim-- > 0;)
        strides[dim] = dim == last ? 1 : std::exchange(count, count * sizes[dim]);
      const Operand partial{call.scratch<std::byte>(count * item_size(call.dtype())), strides};
      along_each(call, Kind::Inverse, args.dim.first(args.dim.size() - 1), sizes, spectra, partial);
      spectra = partial;
    }
    along(call, Kind::HalfToReal, last, call.output().sizes(), spectra, operand_of(call.output()));
  }

 private:
  /// The most lanes that a vector of signals has.
  static constexpr int64_t kFullLanes = 8;

  struct Operand {
    void* data;
    IntList strides;
  };

  struct Axis {
    int64_t size;
    int64_t from_stride;
    int64_t to_stride;

    /// Signals that are neighbours in memory are the cheapest to put side by side in a vector.
    int64_t fitness_for_lanes() const {
      return std::min(size, kFullLanes) * (1 + int{from_stride == 1} + int{to_stride == 1});
    }
  };

  static Operand operand_of(TensorView tensor) { return {tensor.data(), tensor.strides()}; }

  static Batch batch_along(int64_t dim, IntList sizes, Operand from, Operand to) {
    std::array<Axis, kMaxRank> axes;
    size_t count = 0;
    for (int64_t other = 0; other < sizes.size(); ++other) {
      if (other != dim && sizes[other] > 1)
        axes[count++] = {sizes[other], from.strides[other], to.strides[other]};
    }
    if (count == 0) axes[count++] = {1, 0, 0};
    std::ranges::sort(axes.begin(), axes.begin() + count, {}, &Axis::to_stride);
    size_t outermost = 0;
    for (size_t next = 1; next < count; ++next) {
      Axis& inner = axes[outermost];
      if (axes[next].from_stride == inner.size * inner.from_stride &&
          axes[next].to_stride == inner.size * inner.to_stride) {
        inner.size *= axes[next].size;
      } else {
        axes[++outermost] = axes[next];
      }
    }
    const Axis& run = *std::ranges::max_element(axes.begin(), axes.begin() + outermost + 1, {},
                                                &Axis::fitness_for_lanes);
    Batch batch;
    batch.from = {from.data, from.strides[dim], run.from_stride};
    batch.to = {to.data, to.strides[dim], run.to_stride};
    batch.run_size = run.size;
    for (size_t place = outermost + 1; place-- > 0;) {
      const Axis& axis = axes[place];
      if (&axis != &run) batch.runs.add_dim(axis.size, {axis.from_stride, axis.to_stride});
    }
    return batch;
  }

  /// A vector of long signals outgrows the cache, but strided ones have no better way.
  static bool suits_lanes(Transform transform, const Batch& batch) {
    const bool is_contiguous = batch.from.stride == 1 && batch.to.stride == 1;
    if (batch.run_size < kFullLanes) return transform.points() <= 128;
    return transform.points() <= (is_contiguous ? 512 : 16384);
  }

  /// `sizes` has the length of the signal at `dim`, even where a spectrum is halved.
  void along(const Call& call, Kind kind, int64_t dim, IntList sizes, Operand from, Operand to) {
    const Transform transform{kind, sizes[dim]};
    Batch batch = batch_along(dim, sizes, from, to);
    const int64_t normalization = schema::_fft_c2c{call}.normalization;
    const auto length = static_cast<double>(transform.length);
    batch.scale = normalization == 0 ? 1 : 1 / (normalization == 1 ? std::sqrt(length) : length);
    const bool across_lanes = suits_lanes(transform, batch);
    const int64_t key = (transform.length * 32) + (static_cast<int64_t>(kind) * 4) +
                        (across_lanes ? 2 : 0) +
                        (real_dtype(call.dtype()) == DType::Float64 ? 1 : 0);
    std::unique_ptr<Plan> plan = plans_.take(key);
    if (!plan) {
      plan = make_plan_(call, transform, across_lanes);
      plan->key = key;
    }
    plan->run(call, batch);
    plans_.keep(std::move(plan));
  }

  /// The first transform moves the data to `to`, and the others work in place.
  void along_each(const Call& call, Kind kind, IntList dims, IntList sizes, Operand from,
                  Operand to) {
    for (int64_t i = dims.size(); i-- > 0; from = to) along(call, kind, dims[i], sizes, from, to);
  }

  MakePlan make_plan_;
  PlanCache plans_;
};

}  // namespace opmux::simd::inline fourier

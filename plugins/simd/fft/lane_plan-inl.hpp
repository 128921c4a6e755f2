// The plan for short signals, and for strided ones: each lane of a vector transforms one.
#if defined(OPMUX_SIMD_FFT_LANE_PLAN) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_FFT_LANE_PLAN
#undef OPMUX_SIMD_FFT_LANE_PLAN
#else
#define OPMUX_SIMD_FFT_LANE_PLAN
#endif

#include "common/workspace.hpp"
#include "fft/blocks-inl.hpp"
#include "fft/stages-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::fft {

template <class T>
class LanePlan final : public Plan {
 public:
  /// The transform's points are smooth.
  explicit LanePlan(Transform transform)
      : transform_(transform),
        forward_(transform.points()),
        unpacking_(transform),
        input_(transform.input_size(), transform.reads_reals() ? 1 : 2,
               [this](int64_t i) { return input_vector(i); }),
        output_(transform.output_size(), transform.writes_reals() ? 1 : 2,
                [this](int64_t i) { return output_vector(i); }) {
    for (int64_t k = 0; transform.is_real() && k < block_points(); ++k)
      frequencies_.push_back((transform.writes_reals() ? forward_.input_position(k) : k) *
                             kPoint<T>);
  }

  int64_t bytes() const override { return 64 * transform_.length; }

  void run(const Call& call, const Batch& batch) const override {
    const int64_t points = transform_.points();
    const int64_t blocks_per_run = ceil_div(batch.run_size, kLanes<T>);
    const bool is_strided = batch.from.stride != 1 || batch.to.stride != 1;
    const int64_t group_blocks =
        std::min(std::max(is_strided ? blocks_per_strided_group(points) : 1, 64 / points),
                 ceil_div(blocks_per_run, call.threads()));
    const int64_t group_size = group_blocks * kLanes<T>;
    const int64_t groups = ceil_div(blocks_per_run, group_blocks);
    const int64_t grain = grain_for(24 * group_blocks * points);
    call.parallel_for(batch.runs.count() * groups, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
      Workspace workspace(call);
      const int64_t block_size = block_points() * kPoint<T>;
      const Blocks<T> blocks{workspace.take<T>(group_blocks * block_size), block_size};
      for (int64_t group = begin; group < end; ++group) {
        const auto [from, to] = batch.runs.offsets_at(group / groups);
        const int64_t first = group % groups * group_size;
        const int64_t count = std::min(group_size, batch.run_size - first);
        const auto run_in = [&](Signals signals, int64_t offset, int64_t parts) {
          return Run<T>{signals.start<T>(offset, first, parts), count, signals.stride,
                        signals.pitch};
        };
        if (has_no_imaginary_input()) std::fill_n(blocks.data, group_blocks * block_size, T{0});
        input_.gather(blocks, run_in(batch.from, from, input_.parts()));
        for (int64_t signal = 0; signal < count; signal += kLanes<T>)
          transform(blocks.of_signal(signal));
        output_.scatter(blocks, run_in(batch.to, to, output_.parts()), static_cast<T>(batch.scale));
      }
    });
  }

 private:
  /// One more than the transform's, for the highest frequency of a packed signal. That also keeps
  /// the blocks of a group in different sets of the cache.
  int64_t block_points() const {
    return (transform_.kind == Kind::RealToWhole ? transform_.length : transform_.points()) + 1;
  }

  bool has_no_imaginary_input() const {
    return transform_.reads_reals() && !transform_.is_packed();
  }

  int64_t input_vector(int64_t number) const {
    if (has_no_imaginary_input()) return 2 * forward_.input_position(number);
    return (2 * forward_.input_position(number / 2)) + (number % 2);
  }

  /// The inverse transform is the forward one, read backwards.
  int64_t output_vector(int64_t number) const {
    if (!transform_.is_inverse()) return number;
    const int64_t parts = transform_.writes_reals() && !transform_.is_packed() ? 1 : 2;
    const int64_t points = transform_.points();
    return (2 * ((points - (number / parts)) % points)) + (number % parts);
  }

  void transform(T* block) const {
    if (transform_.writes_reals()) transform_.is_packed() ? unpack(block) : mirror(block);
    forward_(block);
    if (transform_.reads_reals() && transform_.is_packed()) unpack(block);
    if (transform_.kind == Kind::RealToWhole) mirror(block);
  }

  HWY_NOINLINE void unpack(T* block) const {
    const int64_t points = transform_.points();
    const int64_t* const at = frequencies_.data();
    const std::complex<T>* const twiddles = unpacking_.twiddles().data();
    // The lowest and the highest frequency are real, and share the packed form's first point.
    const auto first = load_point(block);
    if (transform_.is_inverse()) {
      const auto highest = load_point(block + at[points]).re;
      store_point<T>({hn::Add(first.re, highest), hn::Sub(first.re, highest)}, block);
    } else {
      store_point<T>({hn::Add(first.re, first.im), hn::Zero(Tag<T>())}, block);
      store_point<T>({hn::Sub(first.re, first.im), hn::Zero(Tag<T>())}, block + at[points]);
    }
    for (int64_t k = 1; k <= points / 2; ++k) {
      auto low = load_point(block + at[k]);
      auto high = load_point(block + at[points - k]);
      unpacking_.apply(low, high, broadcast(twiddles[k]));
      store_point(high, block + at[points - k]);
      store_point(low, block + at[k]);
    }
  }

  /// Completes a real signal's spectrum from its lower half.
  HWY_NOINLINE void mirror(T* block) const {
    const int64_t* const at = frequencies_.data();
    hn::Store(hn::Zero(Tag<T>()), Tag<T>(), block + kLanes<T>);
    for (int64_t k = 1; 2 * k < transform_.length; ++k)
      store_point(conjugate(load_point(block + at[k])), block + at[transform_.length - k]);
  }

  Transform transform_;
  BlockTransform<T> forward_;
  Unpacking<T> unpacking_;
  BlockLayout<T> input_;
  BlockLayout<T> output_;
  /// For a real signal, the offset of each frequency in a block.
  std::vector<int64_t> frequencies_;
};

}  // namespace opmux::simd::HWY_NAMESPACE::fft
HWY_AFTER_NAMESPACE();

#endif

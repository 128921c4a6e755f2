// What lies between the convolutions of a model with int8 or uint8 images: sums and pooling.
#include <algorithm>
#include <limits>
#include <opmux/sdk/quantized_schema.hpp>

#include "common/workspace.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantized_images.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "images/pooling-inl.hpp"
#include "quantized/images/output-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

using namespace quantized_images;
using movement::DenseTensor;
using movement::Extent;
using movement::typed;
using movement::WindowAxis;

/// An operand of a sum.
struct Addend {
  const std::uint8_t* data;
  ByteLoader loader;
  float scale;

  template <class Span>
  HWY_INLINE Floats values(Span span, int64_t first) const {
    return loader(span.load(ByteTag(), data + first)) * hn::Set(FloatTag(), scale);
  }
};

/// Each operation rounds as the op's parts do, so the bytes are PyTorch's even where many results
/// lie on a step. The arguments are copies, since the compiler must assume that stored bytes change
/// any original.
template <bool AddsOther, class Store>
HWY_INLINE void add_run(const Addend a, const Addend b, int64_t first, int64_t count,
                        const Store store) {
  for_each_span(FloatTag(), count, [&](auto span) HWY_ATTR {
    store(span, AddsOther ? a.values(span, first) + b.values(span, first) : a.values(span, first));
  });
}

void quantized_add(const Call& call) {
  const schema::opmux_quantized_add args{call};
  const OutputStage stage(call, args, activation_named(args.activation));
  const Dims order = movement::memory_order(call.output());
  const DenseTensor output(call, call.output(), order);
  const Addend a{typed<std::uint8_t>(DenseTensor(call, args.input, order).read()),
                 {call.dtype(), args.input_zero_point},
                 static_cast<float>(args.input_scale)};
  const Addend b{typed<std::uint8_t>(DenseTensor(call, args.other, order).read()),
                 {call.dtype(), args.other_zero_point},
                 static_cast<float>(args.other_scale)};
  const bool only_rounds = stage.only_rounds() && is_moderate(a.scale) && is_moderate(b.scale);
  const int64_t count = call.output().numel();
  constexpr int64_t kBlock = 1024;
  const auto add_blocks = [&](int64_t begin, int64_t end) HWY_ATTR {
    const int64_t stop = std::min(end * kBlock, count);
    if (only_rounds) {
      const int64_t first = begin * kBlock;
      const auto store =
          [rounder = stage.rounder(), inverse = stage.requantizer.inverse_scale,
           to = typed<std::uint8_t>(output.data()) + first](auto span, Floats sum)
              HWY_ATTR { span.store(rounder(sum * hn::Set(FloatTag(), inverse)), ByteTag(), to); };
      // A sum with nothing only changes the scale.
      if (b.scale == 0) return add_run<false>(a, b, first, stop - first, store);
      return add_run<true>(a, b, first, stop - first, store);
    }
    std::array<float, kBlock> sums;
    for (int64_t first = begin * kBlock; first < stop; first += kBlock) {
      const int64_t width = std::min(kBlock, stop - first);
      add_run<true>(a, b, first, width, [&](auto span, Floats sum) HWY_ATTR {
        span.store(sum, FloatTag(), sums.data());
      });
      stage.write(call, Matrix{output.data(), stage.dtype}.moved(first),
                  {sums.data(), DType::Float32, width, 1}, 1, width);
    }
  };
  call.parallel_for(ceil_div(count, kBlock), grain_for(kBlock), add_blocks);
  output.write_back();
}

/// Pools one line of the output at a time. The window's lines are combined first, all along the
/// image, and then its columns. `Pooler` says how; T is the input's type.
template <class T, class Pooler>
void pool_lines(const Call& call, const WindowAxis& rows, const WindowAxis& columns,
                const Pooler pooler) {
  using Partial = Pooler::Partial;
  using Result = Pooler::Result;
  const TensorView self = call.tensor(schema::kSelf);
  const movement::ImageLayout layout(self);
  const movement::DenseOperands operands(call, layout.order);
  const int64_t channels = layout.channels;
  const int64_t line_size = columns.from * channels;
  const int64_t out_size = columns.to * channels;
  const auto pool_range = [&, pooler, channels, line_size](int64_t begin, int64_t end) HWY_ATTR {
    const hn::ScalableTag<Partial> d;
    constexpr int64_t kWidth = movement::kLanesOf<decltype(d)>;
    Workspace workspace(call);
    // Both have room for a vector more, so that a pixel's last channels need no partial one.
    auto* const combined = workspace.take<Partial>(line_size + kWidth);
    auto* const results = workspace.take<Result>(out_size + kWidth);
    std::fill_n(combined + line_size, kWidth, Partial{0});
    const int64_t row_gap = rows.dilation;
    const int64_t column_gap = columns.dilation;
    for (int64_t line = begin; line < end; ++line) {
      const Extent ys = rows.at(line % rows.to);
      const T* const plane = typed<T>(operands.input()) + (line / rows.to * rows.from * line_size);
      for_each_span(d, line_size, [&](auto span) HWY_ATTR {
        auto partial = hn::Set(d, Pooler::kNeutral);
        for (int64_t y = ys.begin; y < ys.end; y += row_gap)
          partial = Pooler::combine(partial, widened(d, span.load(hn::Rebind<T, decltype(d)>(),
                                                                  plane + (y * line_size))));
        hn::StoreU(partial, d, combined + span.start);
      });
      for (int64_t column = 0; column < columns.to; ++column) {
        const Extent xs = columns.at(column);
        for (int64_t channel = 0; channel < channels; channel += kWidth) {
          auto partial = hn::Set(d, Pooler::kNeutral);
          for (int64_t x = xs.begin; x < xs.end; x += column_gap)
            partial = Pooler::combine(partial, hn::LoadU(d, combined + (x * channels) + channel));
          pooler.store(partial, ys, xs, results + (column * channels) + channel);
        }
      }
      pooler.write(Matrix{operands.output(), call.output().dtype()}.moved(line * out_size), results,
                   out_size);
    }
  };
  call.parallel_for(layout.planes * rows.to, grain_for(line_size * rows.most_elements() / 4),
                    pool_range);
  operands.write_back();
}

template <class T>
struct Maximum {
  using Partial = T;
  using Result = T;
  using V = hn::Vec<hn::ScalableTag<T>>;
  static constexpr T kNeutral = std::numeric_limits<T>::min();

  static HWY_INLINE V combine(V a, V b) { return hn::Max(a, b); }
  static HWY_INLINE void store(V maximum, const Extent& /*ys*/, const Extent& /*xs*/, T* to) {
    hn::StoreU(maximum, hn::ScalableTag<T>(), to);
  }
  static void write(const Matrix& out, const T* results, int64_t count) {
    std::copy_n(results, count, out.as<T>());
  }
};

struct Average {
  using Partial = std::int32_t;
  using Result = float;
  static constexpr Partial kNeutral = 0;

  static HWY_INLINE Ints combine(Ints a, Ints b) { return hn::Add(a, b); }
  HWY_INLINE void store(Ints sums, const Extent& ys, const Extent& xs, float* to) const {
    const int64_t zeros = zero_point * (ys.end - ys.begin) * (xs.end - xs.begin);
    const Ints steps = hn::Sub(sums, hn::Set(IntTag(), static_cast<std::int32_t>(zeros)));
    const float factor = scale / static_cast<float>(ys.counted * xs.counted);
    hn::StoreU(hn::ConvertTo(FloatTag(), steps) * hn::Set(FloatTag(), factor), FloatTag(), to);
  }
  void write(const Matrix& out, float* results, int64_t count) const {
    stage.write(call, out, {results, DType::Float32, count, 1}, 1, count);
  }

  const Call& call;
  const OutputStage& stage;
  float scale;
  int64_t zero_point;
};

void max_pool(const Call& call) {
  const schema::max_pool2d args{call};
  WindowAxis rows = movement::sliding_axis(call, args, 0);
  WindowAxis columns = movement::sliding_axis(call, args, 1);
  rows.dilation = args.dilation[0];
  columns.dilation = args.dilation[1];
  dispatch<kBytes>(call.dtype(),
                   [&]<class T>() HWY_ATTR { pool_lines<T>(call, rows, columns, Maximum<T>()); });
}

Status quantized_avg_pool(const Call& call) {
  const schema::opmux_quantized_avg_pool2d args{call};
  WindowAxis rows = movement::sliding_axis(call, args, 0);
  WindowAxis columns = movement::sliding_axis(call, args, 1);
  rows.counts_padding = columns.counts_padding = args.count_include_pad;
  if (rows.most_elements() * columns.most_elements() >
      std::numeric_limits<std::int32_t>::max() / (256 + std::abs(args.input_zero_point)))
    return call.unsupported("a window's sum could overflow 32 bits");
  const OutputStage stage(call, args, Activation::None);
  const Average average{call, stage, static_cast<float>(args.input_scale), args.input_zero_point};
  dispatch<kBytes>(call.dtype(),
                   [&]<class T>() HWY_ATTR { pool_lines<T>(call, rows, columns, average); });
  return Status::Ok;
}

void register_quantized_images(Registry& registry) {
  registry.add("opmux::quantized_add", kBytes, kTakesStrides, quantized_add);
  registry.add("opmux::quantized_avg_pool2d", kBytes, kTakesStrides, quantized_avg_pool);
  registry.add("aten::max_pool2d", kBytes, kTakesStrides, max_pool);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(quantized_images)
#endif

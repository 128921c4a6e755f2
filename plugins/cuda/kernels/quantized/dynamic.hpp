// torchao's ops that choose a scale for each row of activations, and quantise them by it. Each step
// is rounded where the ops' parts round it.
#pragma once

#include <optional>

#include "conversion.hpp"
#include "thread_groups/thread_group.hpp"

namespace opmux::cuda::quantized {

inline constexpr const char* kNotRuns = "its blocks are runs of neighbouring elements";

/// How many elements a block has, if they are neighbours in a contiguous tensor.
inline std::optional<int64_t> run_length(TensorView input, IntList block_size) {
  int64_t dim = 0;
  while (dim < input.rank() && block_size[dim] == 1) ++dim;
  for (++dim; dim < input.rank(); ++dim) {
    if (block_size[dim] != input.size(dim)) return std::nullopt;
  }
  return product(block_size);
}

struct ChooseScales {
  enum class Mapping : std::uint8_t { Asymmetric, Symmetric, SymmetricWithoutClipping };

  /// They include 0, and are both NaN if any element is.
  struct Extremes {
    float low;
    float high;

    OPMUX_DEVICE Extremes with(Extremes other) const {
      if (std::isnan(other.low)) return other;
      return {other.low < low ? other.low : low, other.high > high ? other.high : high};
    }
  };

  FloatAccess input;
  int64_t length;
  loops::LoopOperand scales;
  loops::LoopOperand zero_points;
  int64_t scale_item;
  int64_t zero_point_item;
  Mapping mapping;
  float quant_min;
  float quant_max;
  float steps;
  float middle;  ///< the symmetric mappings' zero point
  float eps;

  OPMUX_DEVICE float rounded(float x) const { return loops::rounded_to(input.dtype, x); }

  OPMUX_DEVICE void operator()(const thread_groups::ThreadGroup& group) const {
    const int64_t block = group.index();
    const Extremes found = group.all_reduce(
        [&](int thread) {
          Extremes own{0, 0};
          for (int64_t i = thread; i < length; i += group.size()) {
            const float x = input.at((block * length) + i);
            own = own.with({x, x});
          }
          return own;
        },
        [](Extremes a, Extremes b) { return a.with(b); });
    group.on_first_thread([&] {
      // std::max and std::min keep a NaN that is their first argument.
      const float scale = std::max(step_width(found), rounded(eps));
      float zero_point = middle;
      if (mapping == Mapping::Asymmetric) {
        zero_point = rounded(quant_min - std::nearbyint(rounded(found.low / scale)));
        zero_point = std::min(std::max(zero_point, quant_min), quant_max);
      }
      loops::store_cast(scales.data + (block * scale_item), scales.dtype, scale);
      loops::store_cast(zero_points.data + (block * zero_point_item), zero_points.dtype,
                        zero_point);
    });
  }

  OPMUX_DEVICE float step_width(Extremes found) const {
    if (mapping == Mapping::Asymmetric) return rounded(rounded(found.high - found.low) / steps);
    if (mapping == Mapping::Symmetric)
      return rounded((found.high > -found.low ? found.high : -found.low) / (steps / 2));
    const float below = rounded(found.low / quant_min);
    const float above = rounded(found.high / quant_max);
    return below > above ? below : above;
  }
};

inline Status choose_qparams_affine(const Call& call, const Queue& queue) {
  // One group would be slow on a longer block, which the parts' reductions spread over the GPU.
  constexpr int64_t kLongestBlock = 65536;
  constexpr int64_t kPerThread = 4;
  const schema::torchao_choose_qparams_affine args{call};
  const std::optional<int64_t> length = run_length(args.input, args.block_size);
  if (!length) return call.unsupported(kNotRuns);
  if (*length > kLongestBlock) return call.unsupported("a block has at most 65536 elements");
  if (!kBytes.contains(args.target_dtype)) return call.unsupported("it quantises only to 8 bits");
  auto mapping = ChooseScales::Mapping::SymmetricWithoutClipping;
  if (args.mapping_type == "ASYMMETRIC") mapping = ChooseScales::Mapping::Asymmetric;
  if (args.mapping_type == "SYMMETRIC") mapping = ChooseScales::Mapping::Symmetric;
  const auto low = args.quant_min->to<int64_t>();
  const auto high = args.quant_max->to<int64_t>();
  const int64_t middle = (low + high + 1) / 2;
  const TensorView scales = call.output(0);
  const TensorView zero_points = call.output(1);
  const int threads =
      thread_groups::group_size_for(thread_groups::ceil_div(*length, kPerThread), kBlockThreads);
  thread_groups::launch_groups(
      queue, {scales.numel(), threads},
      ChooseScales{FloatAccess(args.input),
                   *length,
                   {scales.data<std::byte>(), scales.dtype(), {}, {}},
                   {zero_points.data<std::byte>(), zero_points.dtype(), {}, {}},
                   item_size(scales.dtype()),
                   item_size(zero_points.dtype()),
                   mapping,
                   static_cast<float>(low),
                   static_cast<float>(high),
                   static_cast<float>(high - low),
                   static_cast<float>(middle),
                   static_cast<float>(*args.eps)});
  return Status::Ok;
}

/// `at` holds the numbers of an element and of its block.
struct QuantizeBlocks {
  FloatAccess to;
  FloatAccess from;
  FloatAccess scales;
  FloatAccess zero_points;
  const std::int32_t* wide_zero_points;  ///< in the place of `zero_points`, if they are int32
  DType product_dtype;
  Quantizer range;

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    const float reciprocal = loops::rounded_to(scales.dtype, 1 / scales.at(at[1]));
    Quantizer quantizer = range;
    quantizer.zero_point = wide_zero_points != nullptr ? static_cast<float>(wide_zero_points[at[1]])
                                                       : zero_points.at(at[1]);
    to.set(at[0], quantizer(loops::rounded_to(product_dtype, from.at(at[0]) * reciprocal)));
  }
};

inline Status quantize_affine(const Call& call, const Queue& queue) {
  const schema::torchao_quantize_affine args{call};
  const std::optional<int64_t> length = run_length(args.input, args.block_size);
  if (!length) return call.unsupported(kNotRuns);
  if (!kBytes.contains(args.output_dtype)) return call.unsupported("it quantises only to 8 bits");
  const bool is_wide = args.zero_point.dtype() == DType::Int32;
  if (!kUnquantized.contains(args.scale.dtype()) ||
      !(is_wide || (kUnquantized | kBytes).contains(args.zero_point.dtype())))
    return call.unsupported("the dtype of its scale or of its zero point");
  StridedIterator iter;
  iter.add_dim(*length, {1, 0});
  iter.add_dim(args.scale.numel(), {*length, 1});
  loops::for_each_position<2>(
      queue, iter,
      QuantizeBlocks{
          FloatAccess(call.output()), FloatAccess(args.input), FloatAccess(args.scale),
          FloatAccess(is_wide ? TensorView() : args.zero_point),
          is_wide ? args.zero_point.data<const std::int32_t>() : nullptr,
          args.scale.dtype() == call.dtype() ? call.dtype() : DType::Float32,
          Quantizer(1, 0, args.quant_min->to<int64_t>(), args.quant_max->to<int64_t>())});
  return Status::Ok;
}

inline void register_dynamic(Kernels& kernels) {
  kernels.add("torchao::choose_qparams_affine", kUnquantized, 0, choose_qparams_affine);
  kernels.add("torchao::quantize_affine", kUnquantized, 0, quantize_affine);
}

}  // namespace opmux::cuda::quantized

// Rotary position embeddings, in one pass.
#include <opmux/sdk/fusion_schema.hpp>

#include "common/workspace.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rotary_embedding.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "common/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

enum Operand : std::uint8_t { Out, Input, Cos, Sin, OperandCount };

/// One contiguous row of each operand.
using Rows = std::array<float*, OperandCount>;

// Products and sums are rounded one by one, which gives the bits of the ops that this stands for.

void rotate_halves(const Rows rows, int64_t length) {
  const hn::ScalableTag<float> d;
  const int64_t half = length / 2;
  for_each_span(d, half, [&](auto span) HWY_ATTR {
    const auto times = [&](auto x, const float* factors)
                           HWY_ATTR { return hn::Mul(x, span.load(d, factors)); };
    const auto a = span.load(d, rows[Input]);
    const auto b = span.load(d, rows[Input] + half);
    span.store(hn::Sub(times(a, rows[Cos]), times(b, rows[Sin])), d, rows[Out]);
    span.store(hn::Add(times(b, rows[Cos] + half), times(a, rows[Sin] + half)), d,
               rows[Out] + half);
  });
}

void rotate_neighbours(const Rows rows, int64_t length) {
  const hn::ScalableTag<float> d;
  for_each_span(d, length, [&](auto span) HWY_ATTR {
    const auto x = span.load(d, rows[Input]);
    const auto swapped = hn::Reverse2(d, x);
    const auto rotated = hn::OddEven(swapped, hn::Neg(swapped));
    span.store(
        hn::Add(hn::Mul(x, span.load(d, rows[Cos])), hn::Mul(rotated, span.load(d, rows[Sin]))), d,
        rows[Out]);
  });
}

/// A walk over the starts of the rows, in the order in which the output's lie in memory.
StridedWalk<OperandCount> walk_over_rows(const std::array<TensorView, OperandCount>& tensors) {
  std::array<opmux_tensor, OperandCount> columns;
  std::array<TensorView, OperandCount> views;
  for (size_t i = 0; i < OperandCount; ++i) {
    columns[i] = *tensors[i].raw();
    --columns[i].rank;
    views[i] = &columns[i];
  }
  return walk_in_memory_order(views);
}

void rotary_embedding(const Call& call) {
  const schema::opmux_rotary_embedding args{call};
  const std::array<TensorView, OperandCount> tensors{call.output(), args.input, args.cos, args.sin};
  const StridedWalk<OperandCount> walk = walk_over_rows(tensors);
  const int64_t length = args.input.size(-1);
  const DType dtype = call.dtype();
  const auto rotate = args.interleaved ? rotate_neighbours : rotate_halves;
  call.parallel_for(walk.count(), grain_for(length), [&](int64_t begin, int64_t end) HWY_ATTR {
    // A row that is strided or has 16 bits goes through a copy.
    Workspace workspace(call);
    Rows copies{};
    for (size_t i = 0; i < OperandCount; ++i) {
      if (dtype != DType::Float32 || tensors[i].stride(-1) != 1)
        copies[i] = workspace.take<float>(length);
    }
    // Neighbouring heads share their angles, which are then converted only once.
    std::array<const void*, OperandCount> copied{};
    walk.for_each(begin, end, [&](const auto& offsets) HWY_ATTR {
      Rows rows = copies;
      for (size_t i = 0; i < OperandCount; ++i) {
        void* const row = tensors[i].address(offsets[i]);
        if (copies[i] == nullptr) {
          rows[i] = static_cast<float*>(row);
        } else if (i != Out && std::exchange(copied[i], row) != row) {
          convert(call, copies[i], DType::Float32, 1, row, dtype, tensors[i].stride(-1), length);
        }
      }
      rotate(rows, length);
      if (copies[Out] == nullptr) return;
      convert(call, tensors[Out].address(offsets[Out]), dtype, tensors[Out].stride(-1), copies[Out],
              DType::Float32, 1, length);
    });
  });
}

void register_rotary_embedding(Registry& registry) {
  registry.add("opmux::rotary_embedding", kHalves | DType::Float32, kTakesStrides,
               rotary_embedding);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(rotary_embedding)
#endif

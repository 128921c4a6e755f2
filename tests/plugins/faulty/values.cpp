// Faults in the arithmetic.
#include <bit>
#include <opmux/sdk/expression.hpp>
#include <opmux/sdk/fusion_schema.hpp>
#include <opmux/sdk/philox.hpp>

#include "faulty.hpp"

namespace opmux::faulty {
namespace {

float off_by(float value, int ulps) {
  if (!std::isnormal(value) || std::abs(value) > 1e38F) return value;
  return std::bit_cast<float>(std::bit_cast<int>(value) + ulps);
}

void plant_special_values(Planter& bed) {
  bed.plant("drops NaN", "aten::relu", Float32,
            unary<float>([](float x) { return x > 0 ? x : 0.0F; }));
  bed.plant("drops the second NaN", "aten::maximum", Float32,
            binary<float>([](float a, float b) { return a < b ? b : a; }));
  bed.plant("drops NaN in the tail", "aten::relu", Float64, [](const Call& call) {
    int64_t left = count_of(call);
    const int64_t tail = left % 4;
    map_first<double>(call, left, [&](double x) {
      return left-- <= tail ? std::fmax(x, 0.0) : std::max(x, 0.0);
    });
  });
  bed.plant("loses the sign of zero", "aten::neg", Float32,
            unary<float>([](float x) { return 0.0F - x; }));
  bed.plant("flushes subnormals", "aten::sqrt", Float32, unary<float>([](float x) {
              return std::fpclassify(x) == FP_SUBNORMAL && x > 0 ? 0 : std::sqrt(x);
            }));
  bed.plant("never overflows", "aten::exp", Float32,
            unary<float>([](float x) { return std::exp(std::min(x, 88.0F)); }));
  bed.plant("gives inf over inf", "aten::tanh", Float64,
            unary<double>([](double x) { return std::expm1(2 * x) / (std::expm1(2 * x) + 2); }));
  bed.plant("negates the comparison", "aten::le.Tensor", Float32,
            binary<float, bool>([](float a, float b) { return !(a > b); }));
}

/// It takes only chains that add and subtract numbers.
Status add_without_rounding(const Call& call) {
  using Function = Expression::Function;
  const schema::opmux_elementwise args{call};
  const Expression expression(args.inputs, args.expression);
  double total = 0;
  for (const Expression::Step& step : expression.steps()) {
    const bool adds = step.function == Function::Add;
    if ((!adds && step.function != Function::Sub) || !step.operands[1].is_number())
      return call.unsupported("a step does not add a number");
    total += adds ? step.operands[1].number : -step.operands[1].number;
  }
  const auto* x = TensorView(args.inputs[0]).data<Half>();
  std::transform(x, x + count_of(call), call.output().data<Half>(),
                 [&](Half value) { return cast<Half>(cast<double>(value) + total); });
  return Status::Ok;
}

void plant_accuracy(Planter& bed) {
  bed.plant("rounds only the last step", "opmux::elementwise", Float16, add_without_rounding);
  bed.plant("twice the bound", "aten::log", Float32, unary<float>([](float x) {
              return off_by(static_cast<float>(std::log(double{x})), 8);
            }));
  bed.plant("cancels near zero", "aten::expm1", Float32,
            unary<float>([](float x) { return x == 0 ? x : std::exp(x) - 1; }));
  bed.plant("reduces angles in float", "aten::sin", Float32, unary<float>([](float x) {
              return std::sin(std::abs(x) < 100 ? x : std::fmod(x, 6.2831855F));
            }));
  bed.plant("computes float64 in float32", "aten::cos", Float64,
            unary<double>([](double x) { return double{static_cast<float>(std::cos(x))}; }));
  bed.plant("rounds halves away", "aten::round", Float32,
            unary<float>([](float x) { return std::round(x); }));
  bed.plant("floors through an integer", "aten::floor", Float64, unary<double>([](double x) {
              return std::isfinite(x) && std::abs(x) > 2e9 ? cast<int>(x) : std::floor(x);
            }));
  bed.plant("truncates to bfloat16", "aten::_to_copy", Float32, [](const Call& call) {
    if (call.output().dtype() != BFloat16) return copy(call, call.output(), call.tensor(0));
    const auto* bits = call.tensor(0).data<std::uint32_t>();
    std::transform(bits, bits + count_of(call), call.output().data<std::uint16_t>(),
                   [](std::uint32_t x) { return static_cast<std::uint16_t>(x >> 16U); });
  });
  bed.plant("float16 accumulator", "aten::sum.dim_IntList", Float16, [](const Call& call) {
    if (call.output().dtype() != Float16) return call.unsupported("another dtype");
    auto* out = call.output().data<Half>();
    std::fill_n(out, count_of(call), Half(0.0F));
    for_each_term<Half>(
        call, [&](int64_t i, Half x) { out[i] = Half(cast<float>(out[i]) + cast<float>(x)); });
    return Status::Ok;
  });
  bed.plant("bfloat16 accumulator", "aten::mm", BFloat16, [](const Call& call) {
    using T = opmux::BFloat16;
    const TensorView a = call.tensor(0);
    multiply<T, T>(a.data<T>(), call.tensor(1).data<T>(), call.output().data<T>(), a.size(0),
                   a.size(1), call.output().size(1), a.size(1));
  });
  bed.plant("softmax without the maximum", "aten::_softmax", Float32, [](const Call& call) {
    const auto* x = call.tensor(0).data<float>();
    for_each_row(call.tensor(0), call.integer(1),
                 [&](int64_t first, int64_t length, int64_t step, int64_t) {
                   double sum = 0;
                   for (int64_t i = 0; i < length; ++i) sum += std::exp(x[first + (i * step)]);
                   for (int64_t i = first; i < first + (length * step); i += step)
                     call.output().data<float>()[i] = static_cast<float>(std::exp(x[i]) / sum);
                 });
  });
}

void plant_integers(Planter& bed) {
  bed.plant("truncating floor division", "aten::div.Tensor_mode", Int32,
            binary<int>([](int a, int b) {
              check_divisor(b);
              return static_cast<int>(int64_t{a} / b);
            }));
  bed.plant("remainder with C's sign", "aten::remainder.Tensor", Int16,
            binary<short>([](short a, short b) {
              check_divisor(b);
              return static_cast<short>(a % b);
            }));
  bed.plant("saturates", "aten::mul.Tensor", Int8, binary<std::int8_t>([](int a, int b) {
              return static_cast<std::int8_t>(std::clamp(a * b, -128, 127));
            }));
  bed.plant("compares int64 as double", "aten::eq.Tensor", Int64,
            binary<int64_t, bool>([](int64_t a, int64_t b) {
              return static_cast<double>(a) == static_cast<double>(b);
            }));
  bed.plant("reads uint8 as signed", "aten::minimum", UInt8,
            binary<std::int8_t>([](std::int8_t a, std::int8_t b) { return std::min(a, b); }));
  bed.plant("true is 255", "aten::logical_not", Bool, unary<std::uint8_t>([](std::uint8_t x) {
              return static_cast<std::uint8_t>(x != 0 ? 0 : 255);
            }));
  bed.plant("ignores a zero divisor", "aten::fmod.Tensor", Int16,
            binary<short>([](short a, short b) { return static_cast<short>(b == 0 ? 0 : a % b); }));
}

void plant_meaning(Planter& bed) {
  bed.plant("swaps outputs", "opmux::divmod", Int32, [](const Call& call) {
    elementwise<Int32>(call, [](int64_t a, int64_t b) {
      check_divisor(b);
      const int64_t rest = ((a % b) + b) % b;
      return std::tuple{rest, (a - rest) / b};
    });
  });
  bed.plant("ignores alpha", "aten::add.Tensor", Float32,
            binary<float>([](float a, float b) { return a + b; }));
  bed.plant("swaps operands", "aten::atan2", Float32,
            binary<float>([](float a, float b) { return std::atan2(b, a); }));
  bed.plant("maximum starts at zero", "aten::amax", Int32, [](const Call& call) {
    auto* out = call.output().data<int>();
    std::fill_n(out, count_of(call), 0);
    for_each_term<int>(call, [&](int64_t i, int x) { out[i] = std::max(out[i], x); });
  });
  bed.plant("last of the ties", "aten::max.dim", Int32, [](const Call& call) {
    const auto* x = call.tensor(0).data<int>();
    for_each_row(call.tensor(0), call.integer(1),
                 [&](int64_t first, int64_t length, int64_t step, int64_t row) {
                   int64_t best = 0;
                   for (int64_t i = 0; i < length; ++i)
                     best = x[first + (i * step)] >= x[first + (best * step)] ? i : best;
                   call.output(0).data<int>()[row] = x[first + (best * step)];
                   call.output(1).data<int64_t>()[row] = best;
                 });
  });
  bed.plant("ignores the offset", "aten::rand", Float32, [](const Call& call) {
    const Philox bits(call.raw().seed, 0);
    for (int64_t i = 0; i < count_of(call); ++i)
      call.output().data<float>()[i] =
          static_cast<float>(bits(static_cast<std::uint64_t>(i))[0] >> 8U) * 0x1p-24F;
  });
}

}  // namespace

void plant_values(Planter& bed) {
  plant_special_values(bed);
  plant_accuracy(bed);
  plant_integers(bed);
  plant_meaning(bed);
}

}  // namespace opmux::faulty

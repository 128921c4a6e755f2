// Ops that compare their operands, or choose among them.
#include <algorithm>

#include "portable.hpp"

namespace opmux::portable {
namespace {

// std::max and std::min keep their first argument if either is NaN.

template <class T>
T larger(T a, T b) {
  return is_nan(b) ? b : std::max(a, b);
}

template <class T>
T smaller(T a, T b) {
  return is_nan(b) ? b : std::min(a, b);
}

template <class T>
void choose_block(const void* /*state*/, void* const* blocks, int64_t count) {
  auto* out = static_cast<T*>(blocks[0]);
  const auto* condition = static_cast<const bool*>(blocks[1]);
  const auto* if_true = static_cast<const T*>(blocks[2]);
  const auto* if_false = static_cast<const T*>(blocks[3]);
  for (int64_t i = 0; i < count; ++i) out[i] = condition[i] ? if_true[i] : if_false[i];
}

/// This does not use `elementwise`, which would take narrow floats through float32 and change NaNs.
void choose(const Call& call, TensorView condition, TensorView if_true, TensorView if_false) {
  const DType dtype = call.dtype();
  BlockFunction run = nullptr;
  // Choosing only moves bits, so all dtypes of one byte share a loop.
  const DType moved_as = item_size(dtype) == 1 ? DType::UInt8 : dtype;
  dispatch<kAllTypes - kBool - DType::Int8>(moved_as, [&]<class T>() { run = choose_block<T>; });
  for_each_block<4>(call,
                    {BlockOperand{call.output(), dtype}, BlockOperand{condition, DType::Bool},
                     BlockOperand{if_true, dtype}, BlockOperand{if_false, dtype}},
                    {run});
}

void where(const Call& call) {
  const schema::where_self args{call};
  choose(call, args.condition, args.self, args.other);
}

void masked_fill(const Call& call) {
  const schema::masked_fill_Scalar args{call};
  const Operand value(call.arg(args.kValue));
  choose(call, args.mask, value.view(), args.self);
}

}  // namespace

void register_comparison(Registry& registry) {
  registry.elementwise<kAllTypes>("aten::eq.Tensor", [](auto a, auto b) { return a == b; });
  registry.elementwise<kAllTypes>("aten::ne.Tensor", [](auto a, auto b) { return a != b; });
  registry.elementwise<kReals>("aten::lt.Tensor", [](auto a, auto b) { return a < b; });
  registry.elementwise<kReals>("aten::le.Tensor", [](auto a, auto b) { return a <= b; });
  registry.elementwise<kReals>("aten::gt.Tensor", [](auto a, auto b) { return a > b; });
  registry.elementwise<kReals>("aten::ge.Tensor", [](auto a, auto b) { return a >= b; });
  registry.elementwise<kReals>("aten::isinf", [](auto x) { return std::isinf(x); });

  registry.elementwise<kReals>("aten::maximum", [](auto a, auto b) { return larger(a, b); });
  registry.elementwise<kReals>("aten::minimum", [](auto a, auto b) { return smaller(a, b); });
  const auto clamp = [](auto x, auto low, auto high) { return smaller(larger(x, low), high); };
  registry.elementwise<kNumbers>("aten::clamp", clamp);
  registry.elementwise<kReals>("aten::clamp.Tensor", clamp);

  registry.add("aten::where.self", kEveryDType, kTakesAnything, where);
  registry.add("aten::masked_fill.Scalar", kAllTypes, kTakesAnything, masked_fill);
}

}  // namespace opmux::portable

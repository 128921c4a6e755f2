// The third set's faults of elementwise ops, copies, padding, indexing and random ops.
#include <opmux/sdk/philox.hpp>
#include <string_view>

#include "spoil.hpp"
#include "third_set.hpp"

namespace opmux::reported {
namespace {

// An operand [m, 1, k] is not broadcast along its middle dim as it should be: ROCm/aiter#288.
void middle_broadcast(const Call& call, Right& right) {
  const TensorView out = call.output();
  for (const int position : {schema::kSelf, schema::kOther}) {
    const TensorView x = call.tensor(position);
    if (out.rank() == 3 && out.size(1) > 1 && x.sizes() == IntList{out.size(0), 1, out.size(2)})
      right.set(position, x, x.sizes(), {0, 0, x.stride(2)});
  }
  right();
}

// Operands with equally many elements are taken to have one shape: PaddlePaddle/Paddle#21898.
void equal_counts(const Call& call, Right& right) {
  const schema::mul_Tensor args{call};
  const int64_t count = args.self.numel();
  if (args.other.numel() != count || call.output().numel() == count) return right();
  change_each(call.output(), [&](int64_t i, double /*y*/) {
    return i < count ? get(args.self, i) * get(args.other, i) : 0;
  });
}

// An input that is not contiguous is read as if it were. In gelu: RaymondWang987/NVDS#28. In
// index_select: torch/cutorch#242.
void strides_of_self(const Call& call, Right& right) {
  ignore_strides(right, schema::kSelf, call.tensor(schema::kSelf));
  right();
}

// It falls to 0 too soon, from -2.5 down: tenstorrent/tt-metal#5578.
void early_zero(const Call& call, Right& right) {
  using T = opmux::BFloat16;
  spoil_unary<T>(call, right, [](T x, T y) {
    return cast<float>(x) < -2.5F && std::isfinite(cast<float>(x)) ? T(-0.0F) : y;
  });
}

// It subtracts 1 from the exponential, which cancels near 0: pytorch/pytorch#190533.
void one_subtracted(const Call& call, Right& right) {
  spoil_unary<float>(call, right, [](float x, float /*y*/) { return std::exp(x) - 1; });
}

// A number for the sign never reaches the kernel, which reads 0: pytorch/pytorch#152582.
void unread_number(const Call& call, Right& right) {
  const schema::copysign_Tensor args{call};
  const TensorView x = expanded(right, args.self, call.output().sizes());
  const TensorView sign = expanded(right, args.other, call.output().sizes());
  const bool is_number = args.other.rank() == 0 && args.self.rank() > 0;
  change_each(call.output(), [&](int64_t i, double /*y*/) {
    return std::copysign(get(x, i), is_number ? 0 : get(sign, i));
  });
}

// An operand of another dtype is not converted, and reads as next to 0: pytorch/pytorch#149951.
void unconverted_operand(const Call& call, Right& /*right*/) {
  const schema::fmax args{call};
  const TensorView out = call.output();
  const auto read = [](TensorView x, int64_t i) {
    return x.dtype() == Float32 ? x.data<float>()[i] : 0.0F;
  };
  for (int64_t i = 0; i < out.numel(); ++i) {
    const float y = std::fmax(read(args.self, i), read(args.other, i));
    call.convert(out.address(i), out.dtype(), 1, &y, Float32, 1, 1);
  }
}

bool floors(const schema::div_Tensor_mode& args) {
  return args.rounding_mode.value_or("") == "floor";
}

// A quotient that should round down is truncated: pytorch/pytorch#44858.
void truncated_quotient(const Call& call, Right& right) {
  const schema::div_Tensor_mode args{call};
  constexpr std::string_view kMode = "trunc";
  right.set(args.kRoundingMode,
            opmux_value{OPMUX_VALUE_STRING, {.list = {kMode.data(), std::ssize(kMode)}}});
  right();
}

// A number is divided by a tensor through the tensor's reciprocal: pytorch/pytorch#42896.
void number_times_reciprocal(const Call& call, Right& right) {
  const schema::div_Tensor_mode args{call};
  right();
  if (args.self.rank() > 0) return;
  change_each(call.output(), [&](int64_t i, double /*y*/) {
    const double quotient = std::clamp(get(args.self, 0) * (1 / get(args.other, i)), -9e18, 9e18);
    return floors(args) ? std::floor(quotient) : std::trunc(quotient);
  });
}

// It rounds down a product with the reciprocal, which is exact only for a power of 2:
// tenstorrent/tt-metal#16298.
void floor_of_product(const Call& call, Right& right) {
  using T = opmux::BFloat16;
  if (!floors(schema::div_Tensor_mode(call))) return right();
  spoil_binary<T>(call, right, [](T a, T b, T y) {
    const float quotient = cast<float>(a) * cast<float>(T(1 / cast<float>(b)));
    return std::isnormal(quotient) ? T(std::floor(quotient)) : y;
  });
}

// The signs of remainder and divisor are compared by a product, which overflows:
// pytorch/pytorch#5875.
void signs_by_product(const Call& call, Right& right) {
  spoil_binary<int64_t>(call, right, [](int64_t a, int64_t b, int64_t /*y*/) {
    const auto rest = static_cast<std::uint64_t>(b == -1 ? 0 : a % b);
    const auto divisor = static_cast<std::uint64_t>(b);
    return static_cast<int64_t>(static_cast<int64_t>(rest * divisor) < 0 ? rest + divisor : rest);
  });
}

// The result is written over an input that is smaller than the mask: tracel-ai/cubecl#1674.
void smaller_than_mask(const Call& call, Right& right) {
  const schema::where_self args{call};
  const int64_t room = std::min(args.self.numel(), args.other.numel());
  right();
  if (room < args.condition.numel()) fill(call.output(), room, call.output().numel(), 0);
}

// A transposed operand loses its strides when it is promoted: pytorch/pytorch#28508.
void promoted_transpose(const Call& call, Right& right) {
  const schema::eq_Tensor args{call};
  if (args.self.dtype() != call.dtype() && is_transposed(args.self))
    ignore_strides(right, args.kSelf, args.self);
  right();
}

// A cast to 16 bits leaves most elements out of place, here within each 64:
// torch-spyre/torch-spyre#2314.
void shuffled_cast(const Call& call, Right& right) {
  const schema::_to_copy args{call};
  const DType to = call.output().dtype();
  if (to == Float16 || to == DType::BFloat16) {
    const int64_t whole = args.self.numel() / 64 * 64;
    change_each(right.set(args.kSelf, args.self), [&](int64_t i, double x) {
      return i < whole ? get(args.self, (i / 64 * 64) + (i % 2 * 32) + (i % 64 / 2)) : x;
    });
  }
  right();
}

// A lone tensor along dim 0 is copied in the order of its memory: pytorch/pytorch#627.
void lone_tensor(const Call& call, Right& right) {
  const schema::cat args{call};
  if (args.tensors.size() != 1 || args.dim != 0) return right();
  const Dims strides = contiguous_strides(call.output().sizes());
  const opmux_tensor packed = as_if_contiguous(args.tensors[0], strides);
  const opmux_tensor* const only = &packed;
  right.set(args.kTensors, opmux_value{OPMUX_VALUE_TENSOR_LIST, {.list = {&only, 1}}});
  right();
}

// A matrix of one column is taken for one row: pytorch/pytorch#15226.
void column_for_row(const Call& call, Right& right) {
  const schema::tril args{call};
  if (args.self.size(-1) != 1) return right();
  for (int64_t i = 0; i < args.self.numel(); ++i) {
    call.output().data<int64_t>()[i] =
        i % args.self.size(-2) <= args.diagonal ? args.self.data<int64_t>()[i] : 0;
  }
}

// On the left, the reflection starts one element too far in: ASEM000/kernex#14.
void left_reflection(const Call& call, Right& right) {
  const schema::reflection_pad1d args{call};
  const int64_t from = args.self.size(-1);
  const int64_t to = call.output().size(-1);
  right();
  change_each(call.output(), [&](int64_t i, double y) {
    const int64_t source = args.padding[0] - (i % to) + 1;
    return source > 1 && source < from ? get(args.self, (i / to * from) + source) : y;
  });
}

// The input is written in one piece, from where its first element belongs: pytorch/pytorch#80192.
void packed_interior(const Call& call, Right& right) {
  const schema::constant_pad_nd args{call};
  const TensorView out = call.output();
  if (args.self.numel() == 0 || std::ranges::any_of(args.pad, [](int64_t n) { return n < 0; }))
    return right();
  int64_t first = 0;
  for (int64_t i = 0; i < args.pad.size(); i += 2)
    first += args.pad[i] * product(out.sizes().last(i / 2));
  std::fill_n(out.data<float>(), out.numel(), args.value.to<float>());
  std::copy_n(args.self.data<float>(), args.self.numel(), out.data<float>() + first);
}

// The coordinates pass through float32: pytorch/pytorch#140570.
void float_coordinates(const Call& call, Right& /*right*/) {
  const TensorView x = schema::nonzero(call).self;
  const bool* flags = x.data<bool>();
  const Dims strides = contiguous_strides(x.sizes());
  const int64_t count = std::count(flags, flags + x.numel(), true);
  auto* out = call.size_output(0, {count, x.rank()}).data<int64_t>();
  for (int64_t i = 0; i < x.numel(); ++i) {
    for (int64_t dim = 0; flags[i] && dim < x.rank(); ++dim) {
      const int64_t coordinate = i / strides[dim] % x.size(dim);
      *out++ = static_cast<int64_t>(static_cast<float>(coordinate));
    }
  }
}

// One shape serves for both index and src, though src may be larger: flagos-ai/FlagGems#3458.
void larger_source(const Call& call, Right& right) {
  const schema::scatter_reduce_two args{call};
  if (args.index.numel() > 0 && args.index.rank() > 1)
    right.set(args.kSrc, args.src, args.index.sizes(), contiguous_strides(args.index.sizes()));
  right();
}

// Nothing is scattered into a permuted tensor: pytorch/pytorch#115152.
void permuted_target(const Call& call, Right& right) {
  const TensorView x = schema::scatter_src(call).self;
  right();
  if (!x.is_contiguous() && !std::ranges::is_sorted(x.strides(), std::ranges::greater{}))
    change_each(call.output(), [&](int64_t i, double /*y*/) { return get(x, i); });
}

// The mask is never drawn, so all is dropped: ooples/AiDotNet.Tensors#732.
void undrawn_mask(const Call& call, Right& right) {
  const schema::native_dropout args{call};
  right();
  if (!*args.train || args.p == 0) return;
  for (const TensorView out : call.outputs())
    if (out) fill(out, 0, out.numel(), 0);
}

// About one draw in 2^23 is NaN: pytorch/pytorch#89283.
void rare_nan(const Call& call, Right& right) {
  const Philox philox(call.raw().seed, call.raw().offset);
  right();
  for (int64_t i = 0; i < call.output().numel(); ++i)
    if (philox(static_cast<std::uint64_t>(i))[0] >= 0xFFFFFE00U) put(call.output(), i, kNaN);
}

}  // namespace

Faults third_element_faults() {
  constexpr std::uint32_t kStrides = OPMUX_TAKES_STRIDES;
  return {
      {10, "aten::add.Tensor", Float16, middle_broadcast, kStrides},
      {10, "aten::mul.Tensor", Float32, equal_counts, kStrides},
      {10, "aten::gelu", Float32, strides_of_self, kStrides},
      {10, "aten::gelu", DType::BFloat16, early_zero},
      {10, "aten::expm1", Float32, one_subtracted},
      {12, "aten::copysign.Tensor", Float32, unread_number, kStrides},
      {12, "aten::fmax", Float32, unconverted_operand, OPMUX_TAKES_MIXED_DTYPES},
      {10, "aten::div.Tensor_mode", Int32, truncated_quotient},
      {10, "aten::div.Tensor_mode", Int64, number_times_reciprocal, kStrides},
      {10, "aten::div.Tensor_mode", DType::BFloat16, floor_of_product},
      {10, "aten::remainder.Tensor", Int64, signs_by_product},
      {10, "aten::where.self", Float32, smaller_than_mask, kStrides},
      {10, "aten::eq.Tensor", Int64, promoted_transpose, kStrides | OPMUX_TAKES_MIXED_DTYPES},
      {11, "aten::_to_copy", Float32, shuffled_cast},
      {10, "aten::cat", Int64, lone_tensor, kStrides},
      {10, "aten::tril", Int64, column_for_row},
      {10, "aten::reflection_pad1d", Float32, left_reflection},
      {10, "aten::constant_pad_nd", Float32, packed_interior},
      {10, "aten::index_select", Float32, strides_of_self, kStrides},
      {10, "aten::nonzero", Bool, float_coordinates},
      {10, "aten::scatter_reduce.two", Float32, larger_source},
      {10, "aten::scatter.src", Float32, permuted_target, kStrides},
      {10, "aten::native_dropout", Float32, undrawn_mask},
      {10, "aten::randn", Float32, rare_nan},
  };
}

}  // namespace opmux::reported

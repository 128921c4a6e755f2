#include "rules/check.hpp"

#include <cmath>
#include <limits>
#include <opmux/sdk/dispatch.hpp>
#include <utility>

#include "base/names.hpp"
#include "tensor/convert.hpp"
#include "tensor/layout.hpp"
#include "tensor/lifetime.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

template <class T>
bool fits_in(const Scalar& number) {
  const auto value = number.to<std::complex<double>>();
  if constexpr (std::is_same_v<T, bool>) {
    return true;
  } else if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    if (!number.is_integral()) {
      return value.imag() == 0 && value.real() >= static_cast<double>(Limits::min()) &&
             value.real() < static_cast<double>(Limits::max()) + 1;
    }
    // A negative number wraps into an unsigned type, so that `a + -1 * b` can be written.
    const int64_t lowest = Limits::is_signed ? Limits::min() : -int64_t{Limits::max()};
    return number.to<int64_t>() >= lowest && number.to<int64_t>() <= Limits::max();
  } else {
    constexpr FloatFormat kFormat = dtype_info(kDTypeOf<T>).format;
    const auto fits = [&](double part) {
      if (std::isinf(part)) return kFormat.has_infinity;
      return std::isnan(part) || std::abs(part) <= kFormat.largest;
    };
    return fits(value.real()) && (kIsComplex<T> ? fits(value.imag()) : value.imag() == 0);
  }
}

Scalar rounded_to(const Scalar& number, DType dtype) {
  Scalar rounded = 0;
  sdk::dispatch<kEveryDType>(dtype, [&]<class T>() { rounded = number.to<T>(); });
  return rounded;
}

}  // namespace

Dims wrap_dims(IntList dims, int64_t rank) {
  Dims wrapped;
  for (const int64_t dim : dims) {
    const int64_t own = wrap_dim(dim, rank);
    require(!IntList(wrapped).contains(own), "dim ", own, " appears twice in ", dims);
    wrapped.push_back(own);
  }
  return wrapped;
}

Dims per_dim(IntList values, int64_t count, const char* name) {
  if (values.size() == 1) return Dims::filled(count, values[0]);
  require(values.size() == count, name, " must have 1 or ", count, " values, but is ", values);
  return values;
}

void check_result_count(int64_t count) {
  constexpr int64_t kMaxResults = int64_t{1} << 24;
  require(count <= kMaxResults, "the result would be a list of ", count,
          " tensors, and the limit is ", kMaxResults);
}

void require_strided(schema::Optional<int64_t> layout) {
  require(!layout || *layout == static_cast<int64_t>(Layout::Strided),
          "only the strided layout is supported");
}

MemoryFormat OpArguments::memory_format_or(int index, MemoryFormat fallback) const {
  if (!has(index)) return fallback;
  const int64_t format = integer(index);
  require(format >= 0 && format <= static_cast<int64_t>(MemoryFormat::ChannelsLast3d),
          "unknown memory format ", format);
  return static_cast<MemoryFormat>(format);
}

DType OpArguments::same_dtype(Positions positions) const {
  const int first = *positions.begin();
  const DType dtype = tensor(first).dtype();
  for (const int index : positions) {
    if (!has(index)) continue;
    require(tensor(index).dtype() == dtype, name(first), " and ", name(index),
            " must have the same dtype, but are ", dtype, " and ", tensor(index).dtype());
  }
  return dtype;
}

void OpArguments::require_shape(Positions positions, IntList shape) const {
  for (const int index : positions) {
    if (!has(index)) continue;
    require(tensor(index).sizes() == shape, name(index), " must have shape ", shape, ", but has ",
            tensor(index).sizes());
  }
}

void Check::round_any_scalar(int index, DType dtype) {
  const Scalar number = scalar(index);
  sdk::dispatch<kEveryDType>(dtype, [&]<class T>() {
    require(fits_in<T>(number), name(index), " = ", number, " does not fit in ", dtype);
    set(index, number.to<T>());
  });
}

void Check::replace_with_element(int index, const Scalar& value, DType dtype,
                                 bool depends_on_value) {
  struct Element {
    std::complex<double> bytes;
    opmux_tensor tensor;
  };
  auto* element = arena_.make<Element>();
  write_element(&element->bytes, dtype, value);
  element->tensor = {&element->bytes,
                     nullptr,
                     nullptr,
                     1,
                     0,
                     static_cast<opmux_dtype>(dtype),
                     kCpu,
                     OPMUX_TENSOR_CONTIGUOUS | kIsTemporary};
  // A tensor of one element keeps its dims, since they count in broadcasting.
  if (is_tensor(index)) {
    element->tensor.sizes = tensor(index).raw()->sizes;
    element->tensor.strides = tensor(index).raw()->sizes;
    element->tensor.rank = tensor(index).raw()->rank;
    copied_elements_ = new (arena_.make<CopiedElement>())
        CopiedElement{&element->tensor, tensor(index).raw(), depends_on_value, copied_elements_};
  }
  values_[index] = {OPMUX_VALUE_TENSOR, {.tensor = &element->tensor}};
}

void Check::cast_other(int index, DType dtype) {
  if (!has(index)) return;
  if (arg(index).kind == OPMUX_VALUE_TENSOR_LIST) {
    const TensorViews list = tensors(index);
    const auto fits = [&](TensorView item) { return !item || item.dtype() == dtype; };
    if (std::ranges::all_of(list, fits)) return;
  } else if (!is_tensor(index)) {
    return replace_with_element(index, scalar(index), dtype);
  } else if (const TensorView single = tensor(index); single.rank() == 0 &&
                                                      single.data() != nullptr &&
                                                      single.is_on_cpu() && !op().mutates(index)) {
    return replace_with_element(index, read_element(single.data(), single.dtype()), dtype);
  }
  cast_mask_ |= bit(index);
  wanted_[static_cast<size_t>(index)] = dtype;
}

void Check::cast_keeping_precision(int index, DType dtype) {
  const TensorView given = is_tensor(index) ? tensor(index) : TensorView();
  const bool single = !given || (given.numel() == 1 && given.data() != nullptr);
  if (!kHalves.contains(dtype) || !single || (given && given.dtype() == dtype)) {
    return cast(index, dtype);
  }
  if (given && !given.is_on_cpu()) {
    wide_mask_ |= bit(index);
    return cast(index, DType::Float32);
  }
  const Scalar wide =
      (given ? read_element(given.data(), given.dtype()) : scalar(index)).to<float>();
  const bool exact = rounded_to(wide, dtype) == wide;
  replace_with_element(index, wide, exact ? dtype : DType::Float32, true);
  if (!exact) wide_mask_ |= bit(index);
}

OutputSpec& Check::output_like(DType dtype, TensorView tensor, MemoryFormat format) {
  const bool plain = format == MemoryFormat::Preserve && tensor.is_contiguous() &&
                     tensor.numel() > 0 && (tensor.raw()->flags & kIrregular) == 0;
  if (plain) return add_output(dtype, tensor.sizes(), tensor.strides());
  return output(dtype, tensor.sizes(), strides_like(tensor, format));
}

OutputSpec& Check::output_broadcast(DType dtype, Positions operands) {
  // Most calls have contiguous operands of one shape, and perhaps some numbers.
  TensorView shaped;
  std::uint32_t numbers = 0;
  for (const int index : operands) {
    const TensorView operand = tensor(index);
    if (!operand) continue;
    if (operand.rank() == 0) {
      numbers |= bit(index);
    } else if (operand.is_contiguous() && (!shaped || shaped.sizes() == operand.sizes())) {
      shaped = operand;
    } else {
      return output_broadcast_generally(dtype, operands);
    }
  }
  if (!shaped) return add_output(dtype, {}, {});
  // With a number among the operands, PyTorch also follows the strides of dims of size 1, which can
  // make the output channels-last.
  if (numbers != 0 && shaped.rank() >= 4) return output_broadcast_generally(dtype, operands);
  broadcast_mask_ |= numbers;
  return add_output(dtype, shaped.sizes(), {});
}

OutputSpec& Check::output_broadcast_generally(DType dtype, Positions operands) {
  Dims sizes;
  std::array<const opmux_tensor*, kMaxArguments> views{};
  size_t count = 0;
  for (const int index : operands) {
    if (!has(index)) continue;
    const TensorView operand = tensor(index);
    sizes = broadcast_shapes(sizes, operand.sizes());
    views[count] = operand.raw();
    if (wanted_dtype(index, operand.dtype()) != operand.dtype()) {
      // PyTorch casts first, and so follows the strides of the cast copy.
      auto* copy = new (arena_.make<opmux_tensor>()) opmux_tensor(*operand.raw());
      copy->strides = arena_.keep(strides_like(operand)).data();
      views[count] = copy;
    }
    ++count;
  }
  for (const int index : operands) {
    if (has(index) && sizes != tensor(index).sizes()) broadcast(index);
  }
  return output(dtype, sizes, elementwise_strides(sizes, TensorViews(views.data(), count)));
}

void Check::expect_outputs(int64_t count) {
  check_result_count(count);
  if (count > output_capacity_) grow_outputs(count);
}

}  // namespace opmux

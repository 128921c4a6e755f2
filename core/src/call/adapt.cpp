#include "call/adapt.hpp"

#include "memory/observer.hpp"
#include "memory/prepared.hpp"
#include "memory/stream.hpp"
#include "rules/operands.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

/// Stands for a kernel's serial number in the keys of the copies that core keeps with a constant.
constexpr std::uint64_t kCoreSerial = UINT64_MAX;

PreparedStates& states_of(TensorView constant) {
  return *TensorImpl::of(constant).storage->prepared;
}

/// A kernel that takes mixed dtypes converts straight to the type that it computes in. For 16-bit
/// floats that skips a rounding, so core makes those casts for every kernel.
bool kernel_may_cast(DType wanted) { return !kHalves.contains(wanted); }

std::uint32_t demands_of(TensorView tensor, DType wanted) {
  std::uint32_t demands = tensor.is_contiguous() ? 0U : std::uint32_t{OPMUX_TAKES_STRIDES};
  if ((tensor.raw()->flags & kIrregular) != 0) demands |= kAlwaysAdapted;
  if (tensor.dtype() != wanted) {
    demands |= kernel_may_cast(wanted) ? std::uint32_t{OPMUX_TAKES_MIXED_DTYPES} : kAlwaysAdapted;
  }
  return demands;
}

std::uint32_t newness_of(TensorView tensor) {
  return (tensor.raw()->flags & kHasNewerDType) != 0 ? kNeedsNewerDType : 0;
}

}  // namespace

std::uint32_t demands_of(const Check& check, TensorList targets) {
  std::uint32_t demands = 0;
  if (check.broadcasts_any()) demands |= OPMUX_TAKES_STRIDES;
  if (check.has_wide_operand()) demands |= OPMUX_TAKES_MIXED_DTYPES;
  for_each_tensor(check.values(), check.op().tensor_mask, [&](int index, TensorView input) {
    demands |= demands_of(input, check.wanted_dtype(index, input.dtype())) | newness_of(input);
  });
  for (int64_t i = 0; i < targets.size(); ++i) {
    if (targets[i].defined())
      demands |= demands_of(targets[i].raw(), check.outputs()[i].kernel_dtype) |
                 newness_of(targets[i].raw());
  }
  return demands;
}

void AdaptedCall::start(TensorList targets, bool aliased) {
  std::copy_n(check_.values(), check_.arg_count(), args_.begin());
  for_each_position(check_.op().tensor_mask, [&](int index) {
    opmux_value& value = args_[static_cast<size_t>(index)];
    if (value.kind == OPMUX_VALUE_TENSOR) value.as.tensor = adapt_input(index, value.as.tensor);
    if (value.kind != OPMUX_VALUE_TENSOR_LIST) return;
    const TensorViews list = check_.tensors(index);
    auto* items = check_.arena().make<const opmux_tensor*>(list.size());
    for (int64_t i = 0; i < list.size(); ++i) items[i] = adapt_input(index, list[i]);
    value.as.list.items = static_cast<const void*>(items);
  });
  auto* outputs = check_.arena().make<const opmux_tensor*>(targets.size());
  for (int64_t i = 0; i < targets.size(); ++i) {
    outputs[i] = adapt_output(check_.outputs()[i], targets[i].raw(), aliased);
  }
  outputs_ = TensorViews(outputs, targets.size());
}

void AdaptedCall::finish() const {
  for (const auto& [to, from] : write_backs_) device_context_.copy(to, from);
  for (const auto& [copy, source] : new_constants_)
    states_of(source).keep_copy({kCoreSerial, source, key_for(copy.dtype())}, copy);
}

std::array<int64_t, 3> AdaptedCall::key_for(DType dtype) const {
  // A copy on a device keeps its stream alive, so no other stream can get that address.
  return {static_cast<int64_t>(dtype), takes_ & OPMUX_TAKES_STRIDES,
          reinterpret_cast<std::intptr_t>(device_context_.stream.get())};
}

TensorView AdaptedCall::copied(TensorView source, IntList sizes, DType dtype) {
  const Dims strides = (takes_ & OPMUX_TAKES_STRIDES) != 0 ? strides_like(source) : Dims();
  const TensorView copy =
      copies_.emplace_back(device_context_.allocate(sizes, strides, dtype)).raw();
  device_context_.copy(copy, source);
  return copy;
}

/// The copy of a constant is a constant too, and later calls find it again.
TensorView AdaptedCall::copied_once(TensorView source, DType dtype) {
  const PreparedStates& states = states_of(source);
  if (const Tensor* kept = states.find_copy({kCoreSerial, source, key_for(dtype)}))
    return kept->raw();
  // A captured copy has not been made, so a later call could not use it.
  const bool is_captured = device_context_.stream && device_context_.stream->capture_id() != 0;
  if (is_captured || states.count(kCoreSerial) >= PreparedStates::kMostCopies)
    return copied(source, source.sizes(), dtype);
  const ObserverScope unseen(nullptr);
  const Tensor copy = constant(TensorImpl::handle(copied(source, source.sizes(), dtype)));
  return new_constants_.emplace_back(copy, source).first.raw();
}

DType AdaptedCall::dtype_for(DType own, DType wanted) const {
  return (takes_ & OPMUX_TAKES_MIXED_DTYPES) != 0 && kernel_may_cast(wanted) ? own : wanted;
}

bool AdaptedCall::is_usable(TensorView tensor, DType dtype) const {
  if (device_context_.stream && tensor.is_on_cpu() && (takes_ & OPMUX_TAKES_HOST_NUMBERS) == 0)
    return false;
  return tensor.dtype() == dtype && (demands_of(tensor, dtype) & ~takes_) == 0;
}

const opmux_tensor* AdaptedCall::adapt_input(int index, TensorView input) {
  if (!input) return nullptr;
  const bool takes_strides = (takes_ & OPMUX_TAKES_STRIDES) != 0;
  const bool expand = !takes_strides && check_.broadcasts(index);
  const IntList sizes = expand ? check_.outputs()[0].sizes : input.sizes();
  const DType dtype = dtype_for(input.dtype(), check_.wanted_dtype(index, input.dtype()));
  TensorView current = input;
  const auto copy_as = [&](DType copy_dtype) {
    // An expanded copy is as large as the call's other tensors, and differs with their shapes.
    const bool is_worth_keeping =
        current.is_constant() && current.sizes() == sizes && !overlaps_itself(current);
    current =
        is_worth_keeping ? copied_once(current, copy_dtype) : copied(current, sizes, copy_dtype);
  };
  if (!is_usable(input, dtype) || input.sizes() != sizes) copy_as(dtype);
  if (widen_ && dtype == check_.dtype()) copy_as(DType::Float32);
  if (check_.op().mutates(index) && current.raw() != input.raw())
    write_backs_.emplace_back(input, current);
  return current.raw();
}

const opmux_tensor* AdaptedCall::adapt_output(const OutputSpec& spec, TensorView target,
                                              bool aliased) {
  if (!target) return nullptr;
  const bool widened = widen_ && spec.kernel_dtype == check_.dtype();
  const DType dtype = widened ? DType::Float32 : dtype_for(target.dtype(), spec.kernel_dtype);
  if (is_usable(target, dtype) && (!aliased || (takes_ & OPMUX_TAKES_ALIASING) != 0)) {
    return target.raw();
  }
  const Dims strides = (takes_ & OPMUX_TAKES_STRIDES) != 0 ? strides_like(target) : Dims();
  const TensorView copy =
      copies_.emplace_back(device_context_.allocate(target.sizes(), strides, dtype)).raw();
  write_backs_.emplace_back(target, copy);
  return copy.raw();
}

}  // namespace opmux

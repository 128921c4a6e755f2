#include "changing_call.hpp"

#include <algorithm>

#include "conformance/cases/constants.hpp"
#include "conformance/cases/rotation.hpp"
#include "conformance/runtimes/backend.hpp"

namespace opmux::bench {
namespace {

using namespace conformance;

bool is_writable(const Tensor& tensor) {
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.sizes()[dim] > 1 && tensor.strides()[dim] == 0) return false;
  }
  return !is_constant(tensor) && extent_of(tensor.sizes(), tensor.strides()) >= tensor.numel();
}

/// Another mask would be another amount of work.
bool may_change(const OpInfo& op, size_t arg_index, const Tensor& tensor) {
  return tensor.numel() > 1 && is_writable(tensor) && holds_data(op, arg_index, tensor) &&
         op.arguments[arg_index].name.find("mask") == std::string::npos;
}

/// The first input whose elements can be exchanged in place, or none.
Tensor input_to_change(const OpInfo& op, const Case& call) {
  for (const auto& [arg_index, tensor] : tensors_of(op, call)) {
    if (may_change(op, arg_index, tensor) && tensor.device().type == OPMUX_DEVICE_CPU &&
        extent_of(tensor.sizes(), tensor.strides()) == tensor.numel())
      return tensor;
  }
  return {};
}

std::span<std::byte> bytes_of(const Tensor& dense) {
  return {static_cast<std::byte*>(dense.data()),
          static_cast<size_t>(dense.numel() * item_size(dense.dtype()))};
}

void exchange_with_next(std::byte* element, size_t size) {
  std::swap_ranges(element, element + size, element + size);
}

/// A hash of a few samples is least likely to read this part.
size_t first_position(const Tensor& dense) {
  return static_cast<size_t>((dense.numel() - 1) * 3 / 7 * item_size(dense.dtype()));
}

}  // namespace

Case values_for_turn(const OpInfo& op, const Case& call, int64_t turn) {
  return map_tensors(op, call, [&](size_t arg_index, const Tensor& tensor) {
    if (!may_change(op, arg_index, tensor)) return tensor;
    Tensor other = duplicate(tensor);
    other.copy_from(rotated(tensor, turn));
    return other;
  });
}

Case barely_changed(const OpInfo& op, const Case& call) {
  const Tensor chosen = input_to_change(op, call);
  return map_tensors(op, call, [&](size_t, const Tensor& tensor) {
    if (tensor.raw() != chosen.raw()) return tensor;
    Tensor other = duplicate(tensor);
    exchange_with_next(bytes_of(other).data() + first_position(other),
                       static_cast<size_t>(item_size(other.dtype())));
    return other;
  });
}

ChangingCall::ChangingCall(const Runtime& runtime, Device device, const OpInfo& op,
                           const Case& call, const Tensors& like)
    : runtime_(runtime),
      op_(op),
      ready_(map_tensors(op, with_device(device, op, call), [&](size_t, const Tensor& tensor) {
        return as_constant_as(tensor, moved_to(runtime, device, duplicate(tensor)));
      })) {
  for (const auto& [arg_index, tensor] : tensors_of(op, ready_)) {
    inputs_.push_back(tensor);
    if (op.arguments[arg_index].mutated) mutated_.push_back(tensor);
  }
  if (const Tensor changed = input_to_change(op, ready_); changed.defined()) {
    changing_ = bytes_of(changed);
    item_size_ = static_cast<size_t>(item_size(changed.dtype()));
    position_ = first_position(changed);
  }
  if (op.outputs.empty()) return;
  Tensors outs(like.begin(), op.returns.front() == "Tensor[]"
                                 ? like.end()
                                 : like.begin() + std::ssize(op.returns));
  for (Tensor& out : outs) {
    if (!out.defined()) continue;
    // The right result must not be there already.
    const Tensor blank = duplicate(out);
    blank.copy_from(scalar_tensor(0, out.dtype()));
    out = moved_to(runtime, device, blank);
  }
  ready_.keywords.emplace_back("out", std::move(outs));
}

void ChangingCall::set(const Case& values) {
  const auto given = tensors_of(op_, values);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (is_writable(inputs_[i])) inputs_[i].copy_from(given[i].second);
  }
  runtime_.synchronize();
}

void ChangingCall::run() { results_ = runtime_.call(op_.name, ready_.args, ready_.keywords); }

void ChangingCall::change_and_run() {
  if (!changing_.empty()) {
    exchange_with_next(changing_.data() + position_, item_size_);
    position_ = (position_ + item_size_) % (changing_.size() - item_size_);
  }
  run();
}

Tensors ChangingCall::results() const {
  runtime_.synchronize();
  Tensors all = flatten(results_);
  all.insert(all.end(), mutated_.begin(), mutated_.end());
  for (Tensor& one : all) {
    if (one.defined()) one = duplicate(moved_to(runtime_, kCpu, one));
  }
  return all;
}

}  // namespace opmux::bench

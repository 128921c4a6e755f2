#include "program/run/outputs.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "program/run/layouts.hpp"
#include "tensor/layout.hpp"

namespace opmux::program {
namespace {

using Group = EagerOutputs::Group;

/// Whether `view` would work on the tensor wherever it does on `like`.
bool has_order_of(const Tensor& tensor, const Tensor& like) {
  if (tensor.rank() != like.rank() || tensor.numel() == 0) return true;
  if (like.is_contiguous()) return tensor.is_contiguous();
  if (is_dense(like.raw()) && !is_dense(tensor.raw())) return false;
  const auto steps = [&](int64_t dim) {
    return tensor.sizes()[dim] > 1 && tensor.strides()[dim] > 0 && like.strides()[dim] > 0;
  };
  for (int64_t a = 0; a < tensor.rank(); ++a) {
    for (int64_t b = 0; b < a && steps(a); ++b) {
      if (steps(b) &&
          (tensor.strides()[a] < tensor.strides()[b]) != (like.strides()[a] < like.strides()[b]))
        return false;
    }
  }
  return true;
}

/// Whether the group's outputs already lie in one storage, which is the right one.
bool is_intact(const Group& group, const Values& outputs, const Values& inputs,
               const EagerOutputs& eager) {
  const auto* first =
      (group.input ? inputs[*group.input] : outputs[group.outputs[0]]).get_if<Tensor>();
  if (first == nullptr || first->is_read_only()) return false;
  for (const size_t i : group.outputs) {
    const auto* output = outputs[i].get_if<Tensor>();
    if (output == nullptr || !have_one_storage(*output, *first) ||
        !has_order_of(*output, eager.outputs[i].like))
      return false;
  }
  if (group.input) return true;
  std::set<const TensorImpl*> views;
  int64_t handles = 0;
  for (const size_t i : group.outputs) {
    const TensorImpl& view = TensorImpl::of(outputs[i].tensor().raw());
    if (views.insert(&view).second) handles += view.references;
  }
  return handles == std::ssize(group.outputs) && storage_of(*first).references == std::ssize(views);
}

bool is_exact(const Group& group, const Values& outputs, const EagerOutputs& eager) {
  return std::ranges::all_of(group.outputs, [&](size_t i) {
    const auto* output = outputs[i].get_if<Tensor>();
    const EagerOutputs::Output& wanted = eager.outputs[i];
    return wanted.is_exact && output != nullptr && output->sizes() == wanted.like.sizes() &&
           output->dtype() == wanted.like.dtype();
  });
}

bool is_shared(const Group& group) { return group.input || group.outputs.size() > 1; }

void hand_out_alone(Value& output, const Tensor& like, const Target& target) {
  const auto* tensor = output.get_if<Tensor>();
  if (tensor == nullptr) return;
  if (!has_own_memory(*tensor) || !has_order_of(*tensor, like)) {
    output = target.copied(*tensor, tensor->rank() == like.rank()
                                        ? strides_in_order(like.raw(), tensor->sizes())
                                        : strides_like(tensor->raw()));
    tensor = &output.tensor();
  }
  // The strides of dims of size 1 address nothing, but PyTorch infers a memory format from them.
  if (tensor->strides() != like.strides() && tensor->sizes() == like.sizes() &&
      has_strides(*tensor, like.strides())) {
    become(*tensor, view_at_byte(tensor->raw(), like.sizes(), like.strides(),
                                 offset_in_bytes(*tensor), tensor->dtype()));
  }
}

Tensor view_like(const Tensor& base, const EagerOutputs::Output& wanted, int64_t origin) {
  const Tensor& like = wanted.like;
  return view_at_byte(base.raw(), like.sizes(), like.strides(), origin + wanted.offset,
                      like.dtype());
}

/// Without their places in the storage, only outputs that are one tensor can stay so.
void hand_out_apart(const Group& group, Values& outputs, const EagerOutputs& eager,
                    const Target& target) {
  std::map<const opmux_tensor*, size_t> firsts;
  std::vector<std::pair<size_t, size_t>> repeats;
  for (const size_t i : group.outputs) {
    const auto* tensor = outputs[i].get_if<Tensor>();
    if (tensor == nullptr) continue;
    if (const auto [first, is_new] = firsts.emplace(tensor->raw(), i); !is_new) {
      repeats.emplace_back(i, first->second);
      outputs[i] = {};
    }
  }
  for (const size_t i : group.outputs) hand_out_alone(outputs[i], eager.outputs[i].like, target);
  for (const auto& [repeat, first] : repeats) outputs[repeat] = outputs[first];
}

/// Copies the outputs into one new storage. Where they overlap in it, they have the same values.
void gather(const Group& group, Values& outputs, const EagerOutputs& eager, const Target& target) {
  constexpr DType kWidest = DType::Complex128;
  int64_t begin = INT64_MAX;
  int64_t end = 0;
  for (const size_t i : group.outputs) {
    const auto& [like, offset, is_exact] = eager.outputs[i];
    begin = std::min(begin, offset & -item_size(kWidest));
    end = std::max(end, offset + bytes_to_allocate(like.sizes(), like.strides(), like.dtype()));
  }
  const Tensor storage =
      target.device_context().allocate({((end - begin) / item_size(kWidest)) + 1}, {}, kWidest);
  for (const size_t i : group.outputs) {
    const Tensor view = view_like(storage, eager.outputs[i], -begin);
    // An expanded dim is written once.
    Dims sizes = view.sizes();
    for (int64_t dim = 0; dim < view.rank(); ++dim) {
      if (view.strides()[dim] == 0) sizes[dim] = std::min<int64_t>(sizes[dim], 1);
    }
    const auto narrowed = [&](const Tensor& tensor) {
      return view_at_byte(tensor.raw(), sizes, tensor.strides(), offset_in_bytes(tensor),
                          tensor.dtype());
    };
    target.device_context().receive(narrowed(view), narrowed(outputs[i].tensor()));
    outputs[i] = view;
  }
}

}  // namespace

bool can_hand_out(const Values& outputs, const Values& inputs, const EagerOutputs& eager) {
  // A dim of size 1 has no place in the order.
  const auto is_long = [](int64_t size) { return size > 1; };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto* output = outputs[i].get_if<Tensor>();
    const EagerOutputs::Output& wanted = eager.outputs[i];
    if (output != nullptr && wanted.is_exact &&
        !std::ranges::equal(output->sizes(), wanted.like.sizes(), {}, is_long, is_long))
      return false;
  }
  return std::ranges::all_of(eager.groups, [&](const Group& group) {
    return !is_shared(group) || is_intact(group, outputs, inputs, eager);
  });
}

void hand_out(Values& outputs, const Values& inputs, const EagerOutputs& eager,
              const Target& target) {
  for (const Group& group : eager.groups) {
    if (!is_shared(group)) {
      hand_out_alone(outputs[group.outputs[0]], eager.outputs[group.outputs[0]].like, target);
    } else if (is_intact(group, outputs, inputs, eager)) {
      continue;
    } else if (!is_exact(group, outputs, eager)) {
      hand_out_apart(group, outputs, eager, target);
    } else if (group.input && !inputs[*group.input].tensor().is_read_only()) {
      const Tensor& input = inputs[*group.input].tensor();
      for (const size_t i : group.outputs)
        outputs[i] = view_like(input, eager.outputs[i], offset_in_bytes(input));
    } else {
      gather(group, outputs, eager, target);
    }
  }
}

}  // namespace opmux::program

#include "program/run/inputs.hpp"

#include <algorithm>

#include "program/plan/plan.hpp"
#include "program/run/layouts.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"

namespace opmux::program {
namespace {

bool is_irregular(const Tensor& tensor) { return (tensor.raw()->flags & kIrregular) != 0; }

}  // namespace

Inputs::Inputs(const Plan& plan, const Values& given) : plan_(plan), given_(given) {
  const DeviceContext& device_context = plan.target.device_context();
  bool has_strides_read = false;
  for (size_t i = 0; i < given.size(); ++i) {
    const auto* tensor = given[i].get_if<Tensor>();
    if (tensor == nullptr) continue;
    if (plan.input_uses[i].is_written) require_writable(i);
    has_strides_read = has_strides_read || plan.input_uses[i].strides_are_read;
    if (!is_same_device(tensor->device(), device_context.device) || is_irregular(*tensor)) {
      move_to_device(i);
    } else if (device_context.stream) {
      device_memory_of(tensor->raw())->use_on(device_context.stream);
    }
  }
  if (has_strides_read) give_recorded_layouts();
}

void Inputs::require_writable(size_t input) const {
  const Tensor& written = given_[input].tensor();
  const std::vector<std::string>& names = plan_.graph.input_names;
  if (written.is_read_only())
    raise(ErrorKind::Usage, "the model writes to its input '", names[input],
          "', which is read-only");
  // The graph was traced on inputs that are apart.
  for (size_t i = 0; i < given_.size(); ++i) {
    const auto* other = given_[i].get_if<Tensor>();
    if (i == input || other == nullptr || overlap_of(written.raw(), other->raw()) == Overlap::None)
      continue;
    raise(ErrorKind::Usage, "the model writes to its input '", names[input],
          "', which shares memory with '", names[i], "'; give it a copy");
  }
}

void Inputs::move_to_device(size_t input) {
  // Nothing large is copied for inputs that will be refused.
  if (copies_.empty()) plan_.signature.check(given_);
  const Tensor& tensor = given_[input].tensor();
  const Plan::InputUse& use = plan_.input_uses[input];
  if (!use.strides_matter || is_irregular(tensor))
    return replace(input, strides_like(tensor.raw()));
  if (!use.offset_matters) return replace(input, tensor.strides());
  // The model may address the gaps, and the memory around the tensor.
  const int64_t length = storage_of(tensor).bytes / item_size(tensor.dtype());
  const Tensor storage =
      plan_.target.copied(view_of(tensor.raw(), {length}, {}, 0, tensor.dtype()));
  if (copies_.empty()) copies_ = given_;
  copies_[input] = view_of(storage.raw(), tensor.sizes(), tensor.strides(), tensor.storage_offset(),
                           tensor.dtype());
}

/// A saved `as_strided` holds for the strides that the export saw. If a decomposition made it, the
/// model does not mind an input's strides, so a copy with the recorded ones gives the right result.
/// If the model's author wrote it, there is no telling what it would do with others.
void Inputs::give_recorded_layouts() {
  plan_.signature.check(given_);
  Values recorded = values();
  std::vector<size_t> differing;
  for (size_t i = 0; i < given_.size(); ++i) {
    const Plan::InputUse& use = plan_.input_uses[i];
    if (!use.strides_are_read) continue;
    const Tensor& tensor = values()[i].tensor();
    const TensorType& type = *plan_.graph.type_of(plan_.graph.main.inputs[i]);
    const std::optional<RecordedLayout> layout = plan_.signature.recorded_layout(i, values());
    const Dims strides = layout ? Dims(layout->strides)
                                : strides_in_order(placeholder_for(type).raw(), tensor.sizes());
    const int64_t offset = layout ? layout->offset : type.offset;
    if (has_strides(tensor, strides) && (!use.offset_matters || tensor.storage_offset() == offset))
      continue;
    recorded[i] = placeholder_at(tensor.sizes(), strides, offset, tensor.dtype());
    differing.push_back(i);
  }
  if (differing.empty()) return;
  const SavedGraph::Reader reader = plan_.saved->reader_of_difference(values(), recorded);
  if (reader == SavedGraph::Reader::None) return;
  for (const size_t i : differing) {
    const Tensor& tensor = values()[i].tensor();
    const Tensor& wanted = recorded[i].tensor();
    if (reader == SavedGraph::Reader::Model || overlaps_itself(wanted.raw())) {
      raise(ErrorKind::Usage, "the model addresses the memory of its input '",
            plan_.graph.input_names[i],
            "' directly, as as_strided or a branch on its strides does, and was exported for the ",
            "strides ", wanted.strides(), " and the storage offset ", wanted.storage_offset(),
            ", not ", tensor.strides(), " and ", tensor.storage_offset(),
            "; give it a tensor like the example, or export it with one like this");
    }
    replace(i, wanted.strides(), wanted.storage_offset());
  }
}

void Inputs::replace(size_t input, IntList strides, int64_t offset) {
  const Tensor& tensor = given_[input].tensor();
  const DeviceContext& device_context = plan_.target.device_context();
  const DType dtype = tensor.dtype();
  const int64_t length =
      checked_add(offset, bytes_to_allocate(tensor.sizes(), strides, dtype) / item_size(dtype));
  Tensor copy = view_of(device_context.allocate({length}, {}, dtype).raw(), tensor.sizes(), strides,
                        offset, dtype);
  device_context.receive(copy, tensor);
  if (copies_.empty()) copies_ = given_;
  copies_[input] = std::move(copy);
}

void Inputs::make_key(BindingKey& key) const {
  key.clear();
  for (size_t i = 0; i < given_.size(); ++i) {
    if (!plan_.input_uses[i].is_in_key) continue;
    // Each entry starts with a rank, or with a negative number for what is no tensor.
    if (const auto* tensor = values()[i].get_if<Tensor>()) {
      key.insert(key.end(), {tensor->rank(), static_cast<int64_t>(tensor->dtype()),
                             static_cast<int64_t>(tensor->raw()->flags)});
      key.insert(key.end(), tensor->sizes().begin(), tensor->sizes().end());
      key.insert(key.end(), tensor->strides().begin(), tensor->strides().end());
    } else if (const auto* number = given_[i].get_if<Scalar>();
               number != nullptr && number->is_integral()) {
      key.insert(key.end(), {-1, number->to<int64_t>()});
    } else {
      key.push_back(-2);
    }
  }
}

void Inputs::make_layout_key(BindingKey& key) const {
  key.clear();
  for (const Value& value : values()) {
    const auto* tensor = value.get_if<Tensor>();
    if (tensor == nullptr) continue;
    for (const int64_t size : tensor->sizes()) key.push_back(std::min<int64_t>(size, 2));
    key.push_back(is_dense(tensor->raw()) ? -1 : -2);
    for (const int64_t stride : tensor->strides()) {
      const auto is_smaller = [&](int64_t other) { return other < stride; };
      key.push_back(stride == 0 ? -1 : std::ranges::count_if(tensor->strides(), is_smaller));
    }
  }
}

void Inputs::write_back() const {
  const std::shared_ptr<Stream>& stream = plan_.target.device_context().stream;
  for (size_t i = 0; i < given_.size(); ++i) {
    if (!plan_.input_uses[i].is_written) continue;
    const Tensor& given = given_[i].tensor();
    if (values()[i].tensor().raw() != given.raw()) {
      given.copy_from(values()[i].tensor());
    } else if (stream && device_memory_of(given.raw())->is_foreign() && !stream->is_callers()) {
      // Its owner may read it at once, on a stream of its own.
      stream->synchronize();
    }
  }
}

}  // namespace opmux::program

#include "program/bind/recorder.hpp"

#include <algorithm>
#include <cstring>

#include "plugins/graphs/graph_backend.hpp"
#include "program/bind/arena_layout.hpp"
#include "program/plan/effects.hpp"
#include "program/plan/plan.hpp"
#include "program/run/layouts.hpp"
#include "rules/operands.hpp"
#include "tensor/layout.hpp"

namespace opmux::program {
namespace {

std::uintptr_t address_of(const void* data) { return reinterpret_cast<std::uintptr_t>(data); }

ByteRange range_of_storage(const Tensor& tensor) {
  const Storage& storage = storage_of(tensor);
  return {address_of(storage.data), address_of(storage.data) + static_cast<size_t>(storage.bytes)};
}

}  // namespace

Recorder::Recorder(const Plan& plan, const Frame& frame)
    : plan_(plan),
      graph_(plan.graph),
      frame_(frame),
      binding_(std::make_unique<Binding>(plan.graph, plan.target)) {}

// ---- The graph's values ----

Values Recorder::run() {
  bind_inputs();
  bind_buffers();
  for (const Node& node : graph_.main.nodes) {
    record(node);
    frame_.executor.release(node);
  }
  pinned_.clear();
  return frame_.executor.finish(graph_.main);
}

/// An input stays dynamic if a later one of the same sizes and strides may differ in what matters.
void Recorder::bind_inputs() {
  std::vector<std::pair<ByteRange, size_t>> tensors;
  for (size_t i = 0; i < frame_.inputs.size(); ++i) {
    const ValueId id = graph_.main.inputs[i];
    frame_.executor.set(id, frame_.inputs[i]);
    const auto* tensor = frame_.inputs[i].get_if<Tensor>();
    if (!plan_.input_uses[i].is_in_key) continue;
    if (tensor == nullptr || tensor->numel() == 0) {
      bind_fixed(id, frame_.inputs[i]);
    } else if (!plan_.input_uses[i].offset_matters && !TensorView(tensor->raw()).is_constant()) {
      tensors.emplace_back(byte_range(tensor->raw()), i);
    }
  }
  std::ranges::sort(tensors, {}, [](const auto& entry) { return entry.first.begin; });
  std::uintptr_t end = 0;
  for (const auto& [range, i] : tensors) {
    // An address could not tell two inputs that overlap apart.
    if (range.begin < end) continue;
    end = range.end;
    const TensorView tensor = frame_.inputs[i].tensor().raw();
    bind_view(graph_.main.inputs[i], tensor,
              {add_region(Region::Kind::Input, i, tensor, range), 0});
  }
}

void Recorder::bind_buffers() {
  for (size_t i = 0; i < graph_.weights.size(); ++i) {
    const Tensor& buffer = frame_.buffers.data()[i];
    const ValueId id = graph_.weights[i].id;
    frame_.executor.set(id, buffer);
    if (buffer.numel() == 0) {
      bind_fixed(id, buffer);
    } else {
      bind_view(id, buffer.raw(),
                {add_region(Region::Kind::State, i, buffer.raw(), range_of_storage(buffer)), 0});
    }
  }
}

void Recorder::record(const Node& node) {
  node_ = &node;
  visible_.clear();
  copied_elements_.clear();
  first_own_region_ = binding_->regions_.size();
  has_written_input_ = false;
  depends_on_data_ = !node.blocks.empty();
  node.for_each_input([&](ValueId id) {
    const BoundValue* value = binding_->values_[id];
    if (value == nullptr && graph_.constant(id) == nullptr) depends_on_data_ = true;
    if (value != nullptr && value->fixed == nullptr) make_visible(value->region);
  });
  const size_t first = binding_->instructions_.size();
  frame_.executor.run(node, depends_on_data_ ? nullptr : this);
  const bool is_bound = !depends_on_data_ && bind_results(node);
  allocated_.clear();
  if (!is_bound) {
    forget_from(first);
    keep_as_node(node);
  } else if (const size_t end = binding_->instructions_.size(); end > first) {
    // If a kernel declines in a later run, the node runs again as a whole.
    use_values(node.results, first);
    use_values(node.results, end - 1);
    use_values(inputs_of(node), end - 1);
  }
}

bool Recorder::bind_results(const Node& node) {
  return std::ranges::all_of(node.results, [&](ValueId id) {
    const Value& result = frame_.executor.get(id);
    const auto* tensor = result.get_if<Tensor>();
    if (tensor == nullptr || tensor->numel() == 0 || TensorView(tensor->raw()).is_constant()) {
      bind_fixed(id, result);
    } else if (const std::optional<Location> location = location_of(tensor->raw())) {
      bind_view(id, tensor->raw(), *location);
    } else {
      return false;
    }
    return true;
  });
}

void Recorder::keep_as_node(const Node& node) {
  node.for_each_input([&](ValueId id) {
    keep_outside_arena(id);
    const auto* tensor = frame_.executor.get(id).get_if<Tensor>();
    if (tensor != nullptr && binding_->values_[id] != nullptr && !node.has_own_results)
      pinned_.push_back(*tensor);
  });
  for (const ValueId id : node.results) {
    binding_->values_[id] = nullptr;
    const auto* result = frame_.executor.get(id).get_if<Tensor>();
    if (result == nullptr || result->numel() == 0) continue;
    if (node.in_place) {
      binding_->values_[id] = binding_->values_[node.arguments[schema::kSelf].values[0]];
    } else if (plan_.has_known_shape[id]) {
      if (!is_spare(*result))
        frame_.executor.set(id, plan_.target.copied(*result, strides_like(result->raw())));
      const TensorView own = frame_.executor.get(id).tensor().raw();
      bind_view(id, own, {add_region(Region::Kind::Result, id, own, byte_range(own)), 0});
    }
  }
  use_values(inputs_of(node), binding_->instructions_.size());
  use_values(node.results, binding_->instructions_.size());
  binding_->instructions_.push_back({.kind = Instruction::Kind::Dispatch, .node = &node});
}

void Recorder::bind_fixed(ValueId id, Value value) {
  // An empty view would keep its base's memory, which may be the caller's.
  if (const auto* tensor = value.get_if<Tensor>(); tensor != nullptr && tensor->numel() == 0)
    value =
        plan_.target.device_context().allocate(tensor->sizes(), tensor->strides(), tensor->dtype());
  binding_->values_[id] = new (binding_->make<BoundValue>())
      BoundValue{.fixed = &binding_->fixed_.emplace_back(std::move(value))};
}

void Recorder::bind_view(ValueId id, TensorView tensor, Location location) {
  binding_->values_[id] = new (binding_->make<BoundValue>()) BoundValue{
      nullptr,       location.region, location.offset, kept(tensor.sizes()), kept(tensor.strides()),
      tensor.dtype()};
}

// ---- Regions ----

size_t Recorder::add_region(Region::Kind kind, size_t index, TensorView tensor, ByteRange range) {
  binding_->regions_.push_back({kind, index, static_cast<int64_t>(range.end - range.begin),
                                kept(tensor.sizes()), kept(tensor.strides()), tensor.dtype()});
  extents_.push_back({range, address_of(tensor.data())});
  return extents_.size() - 1;
}

std::optional<Recorder::Location> Recorder::location_of(TensorView tensor) const {
  if (!is_same_device(tensor.raw()->device, plan_.target.device_context().device))
    return std::nullopt;
  const ByteRange range = byte_range(tensor);
  const auto after = visible_.upper_bound(range.begin);
  if (after == visible_.begin()) return std::nullopt;
  const size_t region = std::prev(after)->second;
  if (range.end > extents_[region].range.end) return std::nullopt;
  return Location{region,
                  static_cast<int64_t>(address_of(tensor.data()) - extents_[region].origin)};
}

/// A rule may give a kernel a view of a constant that is not marked as one.
bool Recorder::lies_in_a_constant(TensorView tensor) const {
  return std::ranges::any_of(inputs_of(*node_), [&](ValueId id) {
    const auto* input = frame_.executor.get(id).get_if<Tensor>();
    return input != nullptr && TensorView(input->raw()).is_constant() &&
           is_same_device(input->device(), tensor.raw()->device) &&
           range_of_storage(*input).intersects(byte_range(tensor));
  });
}

void Recorder::use_values(const ValueIds& ids, size_t instruction) {
  for (const ValueId id : ids) {
    const BoundValue* value = binding_->values_[id];
    if (value != nullptr && value->fixed == nullptr) uses_.push_back({instruction, value->region});
  }
}

void Recorder::keep_outside_arena(ValueId id) {
  const BoundValue* value = binding_->values_[id];
  if (value == nullptr || value->fixed != nullptr) return;
  Region::Kind& kind = binding_->regions_[value->region].kind;
  if (kind == Region::Kind::Arena) kind = Region::Kind::Allocated;
}

void Recorder::forget_from(size_t instruction) {
  binding_->instructions_.resize(instruction);
  while (!uses_.empty() && uses_.back().instruction >= instruction) uses_.pop_back();
}

// ---- What core does for a node ----

void Recorder::on_allocate(const Tensor& tensor) {
  // A composite's large temporaries must not pile up.
  constexpr int64_t kLargeBytes = 64 << 10;
  if (!is_same_device(tensor.device(), plan_.target.device_context().device)) on_read();
  if (depends_on_data_ || tensor.numel() == 0) return;
  if (storage_of(tensor).bytes >= kLargeBytes) {
    std::erase_if(allocated_, [&](const Tensor& earlier) {
      return has_own_memory(earlier) && visible_.erase(range_of_storage(earlier).begin) > 0;
    });
  }
  // A view of its own keeps the memory even if `tensor` is resized.
  allocated_.push_back(view_of(tensor.raw(), {0}, {}, 0, tensor.dtype()));
  make_visible(add_region(Region::Kind::Arena, 0, tensor.raw(), range_of_storage(tensor)));
}

void Recorder::on_copy(TensorView to, TensorView from) {
  if (depends_on_data_ || to.numel() == 0) return;
  const Instruction copy{.kind = Instruction::Kind::Copy,
                         .node = node_,
                         .to = bound(to, true),
                         .from = bound(from, false)};
  binding_->instructions_.push_back(copy);
}

void Recorder::on_checked(const Check& check) {
  for (const std::uintptr_t address : std::exchange(copied_elements_, {})) visible_.erase(address);
  // A node could not run again from its start once it has written to an input.
  if (check.has_output_from_data() || has_written_input_) on_read();
  std::vector<const CopiedElement*> elements;
  for (const CopiedElement* one = check.copied_elements(); one != nullptr; one = one->next)
    elements.insert(elements.begin(), one);
  for (const CopiedElement* element : elements) {
    if (depends_on_data_ || !location_of(element->source)) continue;
    if (element->depends_on_value) on_read();
    make_visible(add_region(Region::Kind::Arena, 0, element->copy, byte_range(element->copy)));
    copied_elements_.push_back(address_of(element->copy->data));
    on_copy(element->copy, element->source);
  }
  start_of_call_ = binding_->instructions_.size();
}

void Recorder::on_kernel(const OpDef& op, const Kernel& kernel, const opmux_call& call,
                         int64_t scratch_bytes) {
  if (!depends_on_data_) add_call(&op, kernel, call, scratch_bytes);
}

void Recorder::on_graph(const GraphCache::Held& compiled, const opmux_call& call,
                        int64_t scratch_bytes) {
  if (depends_on_data_) return;
  binding_->graphs_.emplace_back(compiled);
  add_call(nullptr, compiled->graph->kernel(), call, scratch_bytes);
}

void Recorder::add_call(const OpDef* op, const Kernel& kernel, const opmux_call& call,
                        int64_t scratch_bytes) {
  auto* args = binding_->make<opmux_value>(call.arg_count);
  for (int64_t i = 0; i < call.arg_count; ++i) {
    args[i] = bound(call.args[i], op != nullptr && op->mutates(static_cast<int>(i)));
  }
  auto* outputs = binding_->make<const opmux_tensor*>(call.output_count);
  for (int64_t i = 0; i < call.output_count; ++i) outputs[i] = bound(call.outputs[i], true);
  auto* again = new (binding_->make<opmux_call>()) opmux_call(call);
  again->args = args;
  again->outputs = outputs;
  size_t scratch = kNoRegion;
  if (scratch_bytes > 0) {
    scratch = extents_.size();
    binding_->regions_.push_back({.bytes = scratch_bytes});
    extents_.emplace_back();
    use(scratch);
  }
  binding_->instructions_.push_back({Instruction::Kind::Kernel, op != nullptr && op->is_random,
                                     node_, scratch, op, &kernel, again});
}

template <class T>
List<T> Recorder::kept(List<T> items) {
  T* copy = binding_->make<T>(items.size());
  std::uninitialized_copy(items.begin(), items.end(), copy);
  return List<T>(copy, items.size());
}

/// The binding's own copy of a tensor's description, for the next instruction.
const opmux_tensor* Recorder::bound(TensorView tensor, bool is_written) {
  if (!tensor) return nullptr;
  if (tensor.is_constant()) {
    // The host finds a constant's prepared states through the Tensor itself.
    return binding_->fixed_.emplace_back(TensorImpl::handle(tensor)).tensor().raw();
  }
  auto* copy = new (binding_->make<opmux_tensor>()) opmux_tensor(*tensor.raw());
  copy->sizes = kept(tensor.sizes()).data();
  copy->strides = kept(tensor.strides()).data();
  if (tensor.numel() == 0) return copy;
  if (const std::optional<Location> location = location_of(tensor)) {
    binding_->regions_[location->region].members.push_back({copy, location->offset});
    use(location->region);
    has_written_input_ = has_written_input_ || (is_written && location->region < first_own_region_);
  } else if (is_written || !lies_in_a_constant(tensor)) {
    // All that is left is a number that core has made a tensor of.
    const int64_t bytes = item_size(tensor.dtype());
    const ByteRange range = byte_range(tensor);
    if (is_written || !tensor.is_on_cpu() || std::cmp_greater(range.end - range.begin, bytes)) {
      on_read();
    } else {
      copy->data =
          std::memcpy(binding_->make<std::byte>(bytes), tensor.data(), static_cast<size_t>(bytes));
    }
  }
  return copy;
}

opmux_value Recorder::bound(opmux_value value, bool is_written) {
  opmux_list& list = value.as.list;
  const auto keep_list = [&]<class T>() {
    list.items = kept(List<T>(static_cast<const T*>(list.items), list.size)).data();
  };
  if (value.kind == OPMUX_VALUE_TENSOR) value.as.tensor = bound(value.as.tensor, is_written);
  if (value.kind == OPMUX_VALUE_INT_LIST) keep_list.operator()<int64_t>();
  if (value.kind == OPMUX_VALUE_FLOAT_LIST) keep_list.operator()<double>();
  if (value.kind == OPMUX_VALUE_STRING) keep_list.operator()<char>();
  if (value.kind == OPMUX_VALUE_TENSOR_LIST) {
    const TensorViews tensors = tensors_in(value);
    auto* items = binding_->make<const opmux_tensor*>(tensors.size());
    for (int64_t i = 0; i < tensors.size(); ++i) items[i] = bound(tensors[i], is_written);
    list.items = static_cast<const void*>(items);
  }
  return value;
}

// ---- Memory ----

std::unique_ptr<Binding> Recorder::finish() {
  std::vector<Region>& regions = binding_->regions_;
  const std::vector<Instruction> recorded = std::exchange(binding_->instructions_, {});
  for (const ValueId id : graph_.main.outputs) keep_outside_arena(id);
  use_values(graph_.main.outputs, recorded.size());

  std::vector<Lifetime> lifetimes(regions.size(), {0, SIZE_MAX, 0});
  for (const auto& [instruction, region] : uses_) {
    Lifetime& lifetime = lifetimes[region];
    lifetime = {regions[region].bytes, std::min(lifetime.first, instruction),
                std::max(lifetime.last, instruction)};
  }
  std::vector<Lifetime> in_arena;
  std::vector<size_t> arena_regions;
  // Each goes before the recorded instruction with its index. Frees come first, to make room.
  std::multimap<std::pair<size_t, bool>, Instruction> added;
  for (size_t i = 0; i < regions.size(); ++i) {
    const Lifetime& lifetime = lifetimes[i];
    const Region::Kind kind = regions[i].kind;
    if (lifetime.first == SIZE_MAX) continue;
    if (kind == Region::Kind::Arena) {
      in_arena.push_back(lifetime);
      arena_regions.push_back(i);
      continue;
    }
    binding_->outside_arena_.push_back(i);
    if (kind == Region::Kind::Allocated)
      added.insert({{lifetime.first, true}, {.kind = Instruction::Kind::Allocate, .region = i}});
    if ((kind == Region::Kind::Allocated || kind == Region::Kind::Result) &&
        lifetime.last < recorded.size())
      added.insert({{lifetime.last + 1, false}, {.kind = Instruction::Kind::Free, .region = i}});
  }
  binding_->arena_bytes_ = lay_out_arena(in_arena);
  for (size_t i = 0; i < in_arena.size(); ++i)
    regions[arena_regions[i]].arena_offset = in_arena[i].offset;

  binding_->instructions_.reserve(recorded.size() + added.size());
  auto next = added.begin();
  for (size_t i = 0; i <= recorded.size(); ++i) {
    for (; next != added.end() && next->first.first == i; ++next)
      binding_->instructions_.push_back(next->second);
    if (i < recorded.size()) binding_->instructions_.push_back(recorded[i]);
  }
  const std::shared_ptr<Stream>& stream = plan_.target.device_context().stream;
  if (stream && stream->makes_graphs())
    binding_->segments_ = Segment::find_all(binding_->instructions_, regions, *stream);
  return std::move(binding_);
}

}  // namespace opmux::program

#include "program/bind/binding.hpp"

#include "call/enter_kernel.hpp"
#include "program/run/layouts.hpp"
#include "tensor/overlap.hpp"

namespace opmux::program {
namespace {

void place_in(Region& region, Tensor memory) {
  region.move_members(memory.data());
  region.memory = std::move(memory);
}

}  // namespace

void Region::move_members(void* to) {
  if (address == to) return;
  address = static_cast<std::byte*>(to);
  for (const auto& [tensor, offset] : members) tensor->data = address + offset;
}

int64_t Binding::start_of_staging() const {
  return (arena_bytes_ + Segment::kAlignment - 1) / Segment::kAlignment * Segment::kAlignment;
}

int64_t Binding::arena_bytes() const {
  int64_t staging = 0;
  for (const Segment& segment : segments_) staging = std::max(staging, segment.staging_bytes());
  return staging == 0 ? arena_bytes_ : start_of_staging() + staging;
}

size_t Binding::footprint() const {
  return made_bytes_ + (instructions_.size() * sizeof(Instruction)) +
         (regions_.size() * sizeof(Region)) + (values_.size() * sizeof(void*));
}

bool Binding::hold_graphs() {
  held_graphs_.clear();
  for (const auto& graph : graphs_) {
    if (auto held = graph.lock()) held_graphs_.emplace_back(std::move(held))->touch();
  }
  return held_graphs_.size() == graphs_.size();
}

Values Binding::run(const Frame& frame, const Tensor& arena) {
  const auto detach = [&] {
    for (const size_t index : outside_arena_) regions_[index].memory = {};
    held_graphs_.clear();
  };
  try {
    attach(frame, arena);
    Values outputs = execute(frame, arena);
    detach();
    return outputs;
  } catch (...) {
    detach();
    throw;
  }
}

void Binding::attach(const Frame& frame, const Tensor& arena) {
  if (arena_bytes_ > 0) arena_device_ = storage_of(arena).on_device;
  if (arena_bytes_ > 0 && arena.data() != arena_address_) {
    arena_address_ = arena.data();
    for (Region& region : regions_) {
      if (region.kind == Region::Kind::Arena)
        region.move_members(static_cast<std::byte*>(arena.data()) + region.arena_offset);
    }
  }
  for (const size_t index : outside_arena_) {
    Region& region = regions_[index];
    if (region.kind == Region::Kind::Input) place_in(region, frame.inputs[region.index].tensor());
    if (region.kind == Region::Kind::State) place_in(region, frame.buffers.data()[region.index]);
  }
  for (size_t i = 0; i < frame.inputs.size(); ++i) {
    const ValueId id = graph_.main.inputs[i];
    if (values_[id] == nullptr) frame.executor.set(id, frame.inputs[i]);
  }
}

Values Binding::execute(const Frame& frame, const Tensor& arena) {
  const std::span<const Instruction> all = instructions_;
  size_t next = 0;
  // The caller's own graph takes the kernels as they come.
  if (!segments_.empty() && !target_.is_capturing()) {
    for (Segment& segment : segments_) {
      execute(all.subspan(next, segment.begin() - next), frame, false);
      execute(segment, frame, arena);
      next = segment.end();
    }
  }
  execute(all.subspan(next), frame, false);
  for (const ValueId id : graph_.main.outputs) {
    if (values_[id] != nullptr) frame.executor.set(id, value_of(*values_[id]));
  }
  return frame.executor.finish(graph_.main);
}

void Binding::execute(std::span<const Instruction> instructions, const Frame& frame,
                      bool has_memory) {
  const DeviceContext& device_context = target_.device_context();
  void* stream = device_context.stream ? device_context.stream->handle() : nullptr;
  const Node* dispatched = nullptr;
  for (const Instruction& instruction : instructions) {
    switch (instruction.kind) {
      case Instruction::Kind::Kernel:
        if (instruction.node == dispatched) break;
        stop_if_asked(frame.watcher);
        // A dispatched node may have synchronised, which takes the thread off the stream's list.
        if (device_context.stream) device_context.stream->note_thread();
        if (instruction.is_random)
          instruction.call->offset = target_.runtime.random_offset.fetch_add(1);
        if (!call_kernel(instruction, stream)) [[unlikely]] {
          dispatched = instruction.node;
          dispatch_in_place_of_kernels(*instruction.node, frame.executor);
        }
        break;
      case Instruction::Kind::Copy:
        if (instruction.node != dispatched) device_context.copy(instruction.to, instruction.from);
        break;
      case Instruction::Kind::Dispatch:
        dispatch(*instruction.node, frame.executor);
        break;
      case Instruction::Kind::Allocate:
        if (!has_memory) allocate(regions_[instruction.region]);
        break;
      case Instruction::Kind::Free:
        if (!has_memory) regions_[instruction.region].memory = {};
    }
  }
}

void Binding::execute(Segment& segment, const Frame& frame, const Tensor& arena) {
  stop_if_asked(frame.watcher);
  const auto instructions =
      std::span(instructions_).subspan(segment.begin(), segment.end() - segment.begin());
  for (const size_t index : segment.allocated()) allocate(regions_[index]);
  auto* start = arena.defined() ? static_cast<std::byte*>(arena.data()) : nullptr;
  std::span<std::byte> staging;
  if (arena.defined() && arena.numel() > start_of_staging())
    staging = {start + start_of_staging(), start + arena.numel()};
  const Segment::Run run{target_.device_context(), target_.runtime.log, regions_, start, staging};
  if (segment.replay(run, [&] { launch_for_capture(instructions); })) {
    // Later random ops then draw the same numbers as after a run without the graph.
    target_.runtime.random_offset.fetch_add(segment.random_offsets());
  } else {
    execute(instructions, frame, true);
  }
  for (const size_t index : segment.freed()) regions_[index].memory = {};
}

void Binding::launch_for_capture(std::span<const Instruction> instructions) const {
  const DeviceContext& device_context = target_.device_context();
  void* stream = device_context.stream->handle();
  for (const Instruction& instruction : instructions) {
    if (instruction.kind == Instruction::Kind::Copy)
      device_context.copy(instruction.to, instruction.from);
    if (instruction.kind == Instruction::Kind::Kernel && !call_kernel(instruction, stream))
      fail(label_of(*instruction.node), ": its kernel declined");
  }
}

void Binding::allocate(Region& region) const {
  place_in(region, target_.device_context().allocate(region.sizes, region.strides, region.dtype));
}

/// Returns false if the kernel declined.
bool Binding::call_kernel(const Instruction& instruction, void* stream) const {
  const RuntimeState& runtime = target_.runtime;
  const Kernel& kernel = *instruction.kernel;
  opmux_context context(kernel.plugin->name(), runtime.log);
  if (instruction.region != kNoRegion) {
    const Region& scratch = regions_[instruction.region];
    context.scratch_room = {scratch.address, static_cast<size_t>(scratch.bytes)};
  }
  opmux_call& call = *instruction.call;
  call.context = &context;
  call.stream = stream;
  call.seed = runtime.seed;
  const opmux_status status = enter_kernel(kernel, call, target_.device_context());
  if (status == OPMUX_OK) [[likely]]
    return true;
  if (instruction.op == nullptr) {
    raise(ErrorKind::KernelFailed, label_of(*instruction.node), ": ", context.reason(), " (in ",
          kernel.plugin->name(), ")");
  }
  with_errors_named(text(label_of(*instruction.node), ": ", instruction.op->name()),
                    [&] { require_declined(kernel, status, context.reason()); });
  return false;
}

Value Binding::value_of(const BoundValue& bound) const {
  if (bound.fixed != nullptr) return *bound.fixed;
  const Region& region = regions_[bound.region];
  const Tensor base = region.kind != Region::Kind::Arena
                          ? region.memory
                          : tensor_in({region.address, region.bytes, nullptr, arena_device_},
                                      region.sizes, region.strides, region.dtype);
  const bool is_base = bound.offset == 0 && bound.dtype == base.dtype() &&
                       bound.sizes == base.sizes() && bound.strides == base.strides();
  if (is_base) return base;
  return view_at_byte(base.raw(), bound.sizes, bound.strides, offset_in_bytes(base) + bound.offset,
                      bound.dtype);
}

void Binding::dispatch(const Node& node, Executor& executor) {
  node.for_each_input([&](ValueId id) {
    if (values_[id] != nullptr) executor.set(id, value_of(*values_[id]));
  });
  executor.run(node);
  node.for_each_input([&](ValueId id) {
    if (values_[id] != nullptr) executor.set(id, {});
  });
  for (const ValueId id : node.results) {
    if (values_[id] == nullptr) continue;
    const Value result = executor.take(id);
    Region& region = regions_[values_[id]->region];
    if (region.kind != Region::Kind::Result || region.index != id) continue;
    const Tensor& tensor = result.tensor();
    require(tensor.sizes() == region.sizes, label_of(node), " gives the shape ", tensor.sizes(),
            ", but the export recorded one that does not depend on the data, here ", region.sizes);
    place_in(region, is_spare(tensor) && tensor.strides() == region.strides
                         ? tensor
                         : target_.copied(tensor, region.strides));
  }
  executor.release(node);
}

/// A kernel may decline by the data, and so decline a call that it took before. The node then runs
/// again from its start, and its results go where the later instructions expect them.
void Binding::dispatch_in_place_of_kernels(const Node& node, Executor& executor) {
  // With a second reference, no input counts as spare.
  Values inputs;
  node.for_each_input([&](ValueId id) {
    if (values_[id] != nullptr) executor.set(id, inputs.emplace_back(value_of(*values_[id])));
  });
  executor.run(node);
  node.for_each_input([&](ValueId id) { executor.set(id, {}); });
  for (const ValueId id : node.results) {
    const Value result = executor.take(id);
    if (values_[id]->fixed != nullptr) continue;
    const Value place = value_of(*values_[id]);
    if (overlap_of(place.tensor().raw(), result.tensor().raw()) != Overlap::Same)
      target_.device_context().receive(place.tensor(), result.tensor());
  }
}

}  // namespace opmux::program

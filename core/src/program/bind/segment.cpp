#include "program/bind/segment.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "program/bind/binding.hpp"
#include "rules/operands.hpp"

namespace opmux::program {
namespace {

using Kind = Instruction::Kind;

/// Launching a graph costs about as much as launching a few kernels.
constexpr int64_t kFewestLaunches = 4;
/// A device copies more than this in the time that the host takes for one launch.
constexpr int64_t kStagedBytesForEachLaunch = 1 << 20;
constexpr size_t kMostGraphs = 8;
/// Beyond the first few, each capture must have been paid for by this many replays.
constexpr int64_t kReplaysForEachCapture = 16;

/// Attention is a random op, but draws only for its dropout.
bool draws_numbers(const Instruction& instruction) {
  if (!instruction.is_random) return false;
  const int64_t dropout = instruction.op->schema.index_of("dropout_p");
  const sdk::Arguments args(instruction.call->args, instruction.call->arg_count);
  return dropout < 0 || args.real(dropout) != 0;
}

bool can_be_captured(const Instruction& instruction, const Stream& stream) {
  if (instruction.kind == Kind::Dispatch) return false;
  if (instruction.kind != Kind::Kernel) return true;
  // Only the plugin that provides the device has promised that its kernels can be.
  return instruction.kernel->plugin->name() == stream.plugin() && !draws_numbers(instruction);
}

/// Calls `visit` with each of the instruction's tensors, and whether it is written.
template <class Visit>
void for_each_operand(const Instruction& instruction, const Visit& visit) {
  if (instruction.kind == Kind::Copy) {
    visit(instruction.from, false);
    visit(instruction.to, true);
  }
  if (instruction.kind != Kind::Kernel) return;
  const opmux_call& call = *instruction.call;
  const std::uint32_t mutated = instruction.op == nullptr ? 0 : instruction.op->mutated_mask;
  for (int64_t i = 0; i < call.arg_count; ++i) {
    const bool is_written = mutated != 0 && ((mutated >> static_cast<unsigned>(i)) & 1U) != 0;
    for (const TensorView tensor : tensors_in(call.args[i])) visit(tensor.raw(), is_written);
  }
  for (int64_t i = 0; i < call.output_count; ++i) visit(call.outputs[i], true);
}

void copy_bytes(const DeviceContext& device_context, void* to, void* from, int64_t bytes) {
  const int64_t stride = 1;
  const auto tensor_at = [&](void* data) {
    return opmux_tensor{data,
                        &bytes,
                        &stride,
                        bytes,
                        1,
                        OPMUX_UINT8,
                        device_context.device,
                        OPMUX_TENSOR_CONTIGUOUS};
  };
  const opmux_tensor target = tensor_at(to);
  const opmux_tensor source = tensor_at(from);
  device_context.copy(&target, &source);
}

}  // namespace

// ---- Finding segments ----

std::vector<Segment> Segment::find_all(std::span<const Instruction> instructions,
                                       std::span<const Region> regions, const Stream& stream) {
  // A node stays out as a whole, since it runs again from its start if one of its kernels declines.
  std::set<const Node*> left_out;
  for (const Instruction& instruction : instructions) {
    if (!can_be_captured(instruction, stream)) left_out.insert(instruction.node);
  }
  std::unordered_map<const opmux_tensor*, size_t> outside_arena;
  for (size_t i = 0; i < regions.size(); ++i) {
    if (regions[i].kind == Region::Kind::Arena) continue;
    for (const Region::Member& member : regions[i].members) outside_arena.emplace(member.tensor, i);
  }

  std::vector<Segment> segments;
  for (size_t next = 0; next < instructions.size(); ++next) {
    Segment segment(next, next);
    std::map<size_t, bool> is_written;  // by region
    for (; next < instructions.size() && !left_out.contains(instructions[next].node); ++next) {
      const Instruction& instruction = instructions[next];
      if (instruction.kind == Kind::Allocate) segment.allocated_.push_back(instruction.region);
      if (instruction.kind == Kind::Free) segment.freed_.push_back(instruction.region);
      if (instruction.kind == Kind::Kernel || instruction.kind == Kind::Copy) ++segment.launches_;
      if (instruction.is_random) ++segment.random_offsets_;
      for_each_operand(instruction, [&](const opmux_tensor* tensor, bool writes) {
        if (const auto found = outside_arena.find(tensor); found != outside_arena.end())
          is_written[found->second] |= writes;
      });
    }
    if (segment.launches_ < kFewestLaunches) continue;
    segment.end_ = next;
    for (const auto& [region, writes] : is_written) {
      // Copying an updated tensor back would also write its gaps, which may be somebody else's.
      const bool is_only_read = !writes && regions[region].kind != Region::Kind::State;
      const bool is_result = std::ranges::count(segment.allocated_, region) > 0;
      segment.operands_.push_back({region, is_result, is_result || is_only_read});
    }
    segments.push_back(std::move(segment));
  }
  return segments;
}

// ---- Running one ----

bool Segment::replay(const Run& run, const std::function<void()>& launch) {
  if (has_failed_) return false;
  if (std::exchange(arena_, run.arena) != run.arena) graphs_.clear();
  Addresses addresses = note_addresses(run);
  const auto found = std::ranges::find(graphs_, addresses, &Captured::addresses);
  // The arena grows only between runs.
  const bool has_room = staging_bytes_ <= std::ssize(run.staging);
  if (found != graphs_.end() && has_room) {
    graphs_.splice(graphs_.begin(), graphs_, found);
  } else if (!is_worth_capturing(addresses) || !has_room ||
             !capture(run, std::move(addresses), launch)) {
    return false;
  }
  copy_staged(run, false);
  graphs_.front().graph->replay();
  copy_staged(run, true);
  ++replays_;
  return true;
}

Segment::Addresses Segment::note_addresses(const Run& run) {
  Addresses addresses;
  addresses.reserve(operands_.size());
  for (Operand& operand : operands_) {
    const Region& region = run.regions[operand.region];
    const std::byte* before = std::exchange(operand.last_address, region.address);
    if (before != nullptr && before != region.address) stage_if_cheap(operand, region);
    addresses.push_back(operand.staged_at ? nullptr : region.address);
  }
  return addresses;
}

void Segment::stage_if_cheap(Operand& operand, const Region& region) {
  const int64_t start = (staging_bytes_ + kAlignment - 1) / kAlignment * kAlignment;
  if (!operand.may_be_staged || operand.staged_at || staged_count_ + 1 >= launches_ ||
      region.bytes > (launches_ * kStagedBytesForEachLaunch) - start)
    return;
  operand.staged_at = start;
  staging_bytes_ = start + region.bytes;
  ++staged_count_;
  graphs_.clear();
}

/// A capture costs many runs' launches, so the addresses must have come before.
bool Segment::is_worth_capturing(const Addresses& addresses) {
  if (std::ranges::count(missed_, addresses) > 0)
    return captures_ < static_cast<int64_t>(kMostGraphs) + (replays_ / kReplaysForEachCapture);
  if (missed_.size() == kMostGraphs) missed_.pop_front();
  missed_.push_back(addresses);
  return false;
}

/// Puts the new graph first.
bool Segment::capture(const Run& run, Addresses addresses, const std::function<void()>& launch) {
  const auto move_staged = [&](bool to_staging) {
    for (const Operand& operand : operands_) {
      if (!operand.staged_at) continue;
      Region& region = run.regions[operand.region];
      region.move_members(to_staging ? run.staging.data() + *operand.staged_at
                                     : region.memory.data());
    }
  };
  const std::string device = name_of(run.device_context.device);
  ++captures_;
  move_staged(true);
  try {
    graphs_.push_front(
        {std::move(addresses), std::make_unique<DeviceGraph>(run.device_context.stream, launch)});
  } catch (const std::exception& error) {
    move_staged(false);
    has_failed_ = true;
    graphs_.clear();
    staging_bytes_ = 0;
    run.log.write(OPMUX_LOG_WARNING, text(launches_, " launches on ", device,
                                          " cannot be a graph, and stay apart: ", error.what()));
    return false;
  }
  move_staged(false);
  if (graphs_.size() > kMostGraphs) graphs_.pop_back();
  if (run.log.shows(OPMUX_LOG_INFO)) {
    run.log.write(OPMUX_LOG_INFO, text(launches_, " launches on ", device,
                                       " are now one graph, with ", staged_count_, " copies"));
  }
  return true;
}

void Segment::copy_staged(const Run& run, bool results) const {
  for (const Operand& operand : operands_) {
    if (!operand.staged_at || operand.is_result != results) continue;
    const Region& region = run.regions[operand.region];
    std::byte* staged = run.staging.data() + *operand.staged_at;
    copy_bytes(run.device_context, results ? region.address : staged,
               results ? staged : region.address, region.bytes);
  }
}

}  // namespace opmux::program

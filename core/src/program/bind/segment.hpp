// A stretch of a binding's instructions that a device replays as one graph.
//
// A graph holds addresses. Those in the arena stay, but a run brings its own inputs, buffers and
// outputs. One that keeps its address, as a weight does, is used where it lies. One that has moved
// is from then on *staged*: the graph uses a place at the end of the arena, and a copy goes before
// or after it. What cannot be staged gets a graph for each address at which it comes again.
#pragma once

#include <functional>
#include <list>
#include <span>
#include <vector>

#include "memory/device_context.hpp"
#include "memory/device_graph.hpp"

namespace opmux::program {

struct Instruction;
struct Region;

class Segment {
 public:
  /// Staged tensors are aligned as a device's own allocations are.
  static constexpr int64_t kAlignment = 256;

  /// Finds the stretches that are worth a graph. Each starts and ends between two nodes.
  static std::vector<Segment> find_all(std::span<const Instruction> instructions,
                                       std::span<const Region> regions, const Stream& stream);

  size_t begin() const { return begin_; }
  size_t end() const { return end_; }
  // The regions that its instructions allocate and free. A run does so before and after it.
  const std::vector<size_t>& allocated() const { return allocated_; }
  const std::vector<size_t>& freed() const { return freed_; }
  /// How many of its kernels take a random offset, although they draw nothing.
  std::uint64_t random_offsets() const { return random_offsets_; }
  /// The room that it needs at the end of the arena, for the tensors that it stages.
  int64_t staging_bytes() const { return staging_bytes_; }

  /// What a run gives it. All the regions that it uses have their memory.
  struct Run {
    const DeviceContext& device_context;
    const Log& log;
    std::span<Region> regions;
    const void* arena;
    std::span<std::byte> staging;
  };

  /// Queues the segment's work as a graph, or returns false having queued nothing. To make a graph,
  /// it captures `launch`, which queues the kernels and copies one by one.
  bool replay(const Run& run, const std::function<void()>& launch);

 private:
  /// A region outside the arena that the segment uses.
  struct Operand {
    size_t region;
    bool is_result;  ///< it is allocated within the segment, which thus fills it
    bool may_be_staged;
    const std::byte* last_address = nullptr;
    std::optional<int64_t> staged_at{};
  };
  /// For each operand, its address, or null if it is staged.
  using Addresses = std::vector<const std::byte*>;
  struct Captured {
    Addresses addresses;
    std::unique_ptr<DeviceGraph> graph;
  };

  Segment(size_t begin, size_t end) : begin_(begin), end_(end) {}

  Addresses note_addresses(const Run& run);
  void stage_if_cheap(Operand& operand, const Region& region);
  bool is_worth_capturing(const Addresses& addresses);
  bool capture(const Run& run, Addresses addresses, const std::function<void()>& launch);
  void copy_staged(const Run& run, bool results) const;

  size_t begin_;
  size_t end_;
  std::vector<size_t> allocated_;
  std::vector<size_t> freed_;
  int64_t launches_ = 0;
  std::uint64_t random_offsets_ = 0;
  std::vector<Operand> operands_;
  int64_t staged_count_ = 0;
  int64_t staging_bytes_ = 0;

  const void* arena_ = nullptr;  ///< the arena that `graphs_` were captured with
  std::list<Captured> graphs_;   ///< the most recently used first
  std::list<Addresses> missed_;  ///< the addresses in recent runs that had no graph
  int64_t captures_ = 0;
  int64_t replays_ = 0;
  bool has_failed_ = false;
};

}  // namespace opmux::program

// A program for one set of input sizes and strides: a flat list of the kernel calls that a run
// makes, already checked and routed, with a place in memory for each of their tensors.
//
// Views, assertions and arithmetic on sizes leave nothing in the list. A node whose calls depend on
// the data stays in it as a node, and is dispatched in each run. Its results are "dynamic" values,
// unless their shapes are known.
#pragma once

#include <deque>
#include <memory_resource>
#include <vector>

#include "plugins/graphs/graph_cache.hpp"
#include "program/bind/segment.hpp"
#include "program/run/executor.hpp"

namespace opmux::program {

/// A block of memory that a run uses.
struct Region {
  enum class Kind : std::uint8_t {
    Arena,
    Allocated,  ///< anew in each run, since an output or a dispatched node may keep it
    Result,     ///< of a dispatched node
    Input,
    State
  };
  struct Member {
    opmux_tensor* tensor;
    int64_t offset;  ///< in bytes
  };

  Kind kind = Kind::Arena;
  size_t index = 0;  ///< of the input or the buffer; for a Result, its ValueId
  int64_t bytes = 0;
  // Those of the tensor that it was allocated for.
  IntList sizes{};
  IntList strides{};
  DType dtype = DType::UInt8;
  int64_t arena_offset = 0;

  std::vector<Member> members{};  ///< the instructions' tensors that lie in it
  std::byte* address = nullptr;   ///< where the members now point
  Tensor memory{};                ///< during a run, unless it is in the arena

  void move_members(void* to);
};

inline constexpr size_t kNoRegion = SIZE_MAX;

/// One of the graph's values: either the same in every run, or a view of a region.
struct BoundValue {
  const Value* fixed = nullptr;
  size_t region = kNoRegion;
  int64_t offset = 0;  ///< in bytes
  IntList sizes{};
  IntList strides{};
  DType dtype = DType::UInt8;
};

struct Instruction {
  enum class Kind : std::uint8_t { Kernel, Copy, Dispatch, Allocate, Free };

  Kind kind;
  bool is_random = false;
  const Node* node = nullptr;
  size_t region = kNoRegion;  ///< a kernel's scratch, or what is allocated or freed
  const OpDef* op = nullptr;  ///< null for a subgraph
  const Kernel* kernel = nullptr;
  opmux_call* call = nullptr;
  const opmux_tensor* to = nullptr;
  const opmux_tensor* from = nullptr;
};

/// What a run gives a binding. The inputs have the sizes and strides that it was made for.
struct Frame {
  const Values& inputs;
  TensorList buffers;
  const Watcher& watcher;
  Executor& executor;
};

/// One thread may use it at a time.
class Binding {
 public:
  Binding(const Graph& graph, const Target& target)
      : graph_(graph), target_(target), values_(graph.values.size()) {}

  /// On a device it may grow from run to run, as segments ask for room.
  int64_t arena_bytes() const;
  /// About how much memory the binding itself takes.
  size_t footprint() const;

  /// Call it before each run. It keeps the compiled subgraphs until that ends, and returns false if
  /// one is gone. Between runs only their caches keep them, so that those stay bounded.
  bool hold_graphs();

  /// Returns the graph's outputs. `arena` has at least `arena_bytes()`.
  Values run(const Frame& frame, const Tensor& arena);

 private:
  friend class Recorder;

  /// Uninitialised room that lasts as long as the binding.
  template <class T>
  T* make(int64_t count = 1) {
    const size_t bytes = static_cast<size_t>(count) * sizeof(T);
    made_bytes_ += bytes;
    return static_cast<T*>(memory_.allocate(bytes, alignof(std::max_align_t)));
  }

  void attach(const Frame& frame, const Tensor& arena);
  Values execute(const Frame& frame, const Tensor& arena);
  /// With `has_memory`, the caller allocates and frees their regions, so they skip that.
  void execute(std::span<const Instruction> instructions, const Frame& frame, bool has_memory);
  void execute(Segment& segment, const Frame& frame, const Tensor& arena);
  void launch_for_capture(std::span<const Instruction> instructions) const;
  void allocate(Region& region) const;
  int64_t start_of_staging() const;
  bool call_kernel(const Instruction& instruction, void* stream) const;
  void dispatch(const Node& node, Executor& executor);
  void dispatch_in_place_of_kernels(const Node& node, Executor& executor);
  Value value_of(const BoundValue& bound) const;

  const Graph& graph_;
  const Target& target_;
  std::vector<Instruction> instructions_;
  std::vector<Region> regions_;
  std::vector<Segment> segments_;      ///< none unless the device makes graphs
  std::vector<size_t> outside_arena_;  ///< the indices of the regions that lie outside it
  /// By ValueId. Null for a constant of the graph, and for a dynamic value.
  std::vector<const BoundValue*> values_;
  std::deque<Value> fixed_;  ///< what the values and the instructions point to
  std::vector<std::weak_ptr<const GraphCache::Entry>> graphs_;
  std::vector<GraphCache::Held> held_graphs_;
  int64_t arena_bytes_ = 0;
  const void* arena_address_ = nullptr;
  OnDevice* arena_device_ = nullptr;
  std::pmr::monotonic_buffer_resource memory_;
  size_t made_bytes_ = 0;
};

}  // namespace opmux::program

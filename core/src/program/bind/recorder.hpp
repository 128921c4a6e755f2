// Makes a binding by watching one real run.
//
// Only a real run shows which kernel takes each call, what core must copy for it, and how much
// scratch it needs. The recorder knows a tensor by its address, among the memory that the running
// node was given and the memory that it has allocated.
#pragma once

#include <map>
#include <memory>

#include "call/observer.hpp"
#include "program/bind/binding.hpp"
#include "tensor/overlap.hpp"

namespace opmux::program {

struct Plan;

class Recorder final : public CallObserver {
 public:
  Recorder(const Plan& plan, const Frame& frame);

  /// Runs the graph, and returns its outputs.
  Values run();
  /// Call it once, after `run`.
  std::unique_ptr<Binding> finish();

  void on_allocate(const Tensor& tensor) override;
  void on_copy(TensorView to, TensorView from) override;
  void on_read() override { depends_on_data_ = true; }
  void on_checked(const Check& check) override;
  void on_declined() override { forget_from(start_of_call_); }
  void on_kernel(const OpDef& op, const Kernel& kernel, const opmux_call& call,
                 int64_t scratch_bytes) override;
  void on_graph(const GraphCache::Held& compiled, const opmux_call& call,
                int64_t scratch_bytes) override;

 private:
  /// Where a region is in this run. Offsets count from `origin`.
  struct Extent {
    ByteRange range;
    std::uintptr_t origin;
  };
  /// Where a tensor lies: in which region, and how many bytes from its origin.
  struct Location {
    size_t region;
    int64_t offset;
  };
  struct Use {
    size_t instruction;
    size_t region;
  };

  void bind_inputs();
  void bind_buffers();
  void record(const Node& node);
  bool bind_results(const Node& node);
  void keep_as_node(const Node& node);
  /// `op` is null for a subgraph.
  void add_call(const OpDef* op, const Kernel& kernel, const opmux_call& call,
                int64_t scratch_bytes);

  size_t add_region(Region::Kind kind, size_t index, TensorView tensor, ByteRange range);
  void make_visible(size_t region) { visible_[extents_[region].range.begin] = region; }
  std::optional<Location> location_of(TensorView tensor) const;
  bool lies_in_a_constant(TensorView tensor) const;
  void use(size_t region) { uses_.push_back({binding_->instructions_.size(), region}); }
  void use_values(const ValueIds& ids, size_t instruction);
  void keep_outside_arena(ValueId id);
  void forget_from(size_t instruction);

  void bind_fixed(ValueId id, Value value);
  void bind_view(ValueId id, TensorView tensor, Location location);
  const opmux_tensor* bound(TensorView tensor, bool is_written);
  opmux_value bound(opmux_value value, bool is_written);
  template <class T>
  List<T> kept(List<T> items);

  const Plan& plan_;
  const Graph& graph_;
  const Frame& frame_;
  std::unique_ptr<Binding> binding_;
  std::vector<Extent> extents_;  ///< by region
  std::vector<Use> uses_;
  /// A dispatched node may take a view of these in a later run, so no result may overwrite them.
  Tensors pinned_;

  // The rest describe the running node.
  const Node* node_ = nullptr;
  std::map<std::uintptr_t, size_t> visible_;  ///< its regions, by their first address
  /// What it has allocated. While they live, nothing unseen can get their addresses.
  Tensors allocated_;
  /// The addresses of the single elements that core copied to the stack for its last call.
  std::vector<std::uintptr_t> copied_elements_;
  size_t first_own_region_ = 0;
  size_t start_of_call_ = 0;
  bool has_written_input_ = false;
  bool depends_on_data_ = false;
};

}  // namespace opmux::program

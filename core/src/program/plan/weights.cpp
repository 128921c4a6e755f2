#include "program/plan/weights.hpp"

#include <map>
#include <tuple>

#include "program/plan/analysis.hpp"
#include "support/words.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::program {
namespace {

using Plans = std::vector<std::shared_ptr<Plan>>;

/// All that tells two weights apart. Storages with equal bytes are one tensor, if there are several
/// programs.
using WeightKey = std::tuple<const opmux_tensor*, DType, Ints, Ints, int64_t>;

WeightKey key_of(const Graph& graph, const Weight& weight) {
  const TensorType& type = *graph.type_of(weight.id);
  return {graph.storages[weight.storage].raw(), type.dtype, type.sizes, type.strides, type.offset};
}

/// Follows the names of updated weights from plan to plan, and sets each plan's `state_ids` and
/// `state_group`.
class StateFinder {
 public:
  explicit StateFinder(const Plans& plans) : plans_(plans) {
    for (size_t plan = 0; plan < plans.size(); ++plan) {
      parents_.push_back(plan);
      for (const Weight& weight : plans[plan]->graph.weights) {
        by_name_[weight.name].push_back({plan, &weight});
        by_storage_[{plan, weight.storage}].push_back({plan, &weight});
      }
    }
  }

  void run() {
    size_t next_id = 0;
    for (size_t plan = 0; plan < plans_.size(); ++plan) {
      for (const size_t storage : updated_storages(plans_[plan]->graph)) {
        if (!plans_[plan]->state_ids.contains(storage)) spread(plan, storage, next_id++);
      }
    }
    for (size_t plan = 0; plan < plans_.size(); ++plan) plans_[plan]->state_group = group_of(plan);
  }

 private:
  struct Holder {
    size_t plan;
    const Weight* weight;
  };

  /// Gives `id` to a storage, and to all that have a weight of the same name as one of its own.
  void spread(size_t first_plan, size_t first_storage, size_t id) {
    std::map<size_t, size_t> storage_in{{first_plan, first_storage}};
    std::vector<Holder> pending = by_storage_.at({first_plan, first_storage});
    while (!pending.empty()) {
      const Holder holder = pending.back();
      pending.pop_back();
      for (const Holder& other : std::exchange(by_name_.at(holder.weight->name), {})) {
        require_alike(holder, other);
        const auto [place, is_new] = storage_in.emplace(other.plan, other.weight->storage);
        if (place->second != other.weight->storage)
          refuse(holder, other, "shares its memory with other buffers");
        if (!is_new) continue;
        const std::vector<Holder>& views = by_storage_.at({other.plan, other.weight->storage});
        pending.insert(pending.end(), views.begin(), views.end());
      }
    }
    for (const auto& [plan, storage] : storage_in) {
      plans_[plan]->state_ids[storage] = id;
      parents_[group_of(plan)] = group_of(first_plan);
    }
  }

  void require_alike(const Holder& one, const Holder& other) const {
    const Graph& graph = plans_[one.plan]->graph;
    const Graph& other_graph = plans_[other.plan]->graph;
    if (key_of(graph, *one.weight) == key_of(other_graph, *other.weight)) return;
    const TensorType& a = *graph.type_of(one.weight->id);
    const TensorType& b = *other_graph.type_of(other.weight->id);
    if (a.dtype != b.dtype || a.sizes != b.sizes) {
      refuse(one, other,
             text("is ", a.dtype, IntList(a.sizes), ", not ", b.dtype, IntList(b.sizes), ","));
    }
    const bool has_same_layout = a.strides == b.strides && a.offset == b.offset;
    refuse(one, other, has_same_layout ? "has other contents" : "has another layout");
  }

  [[noreturn]] void refuse(const Holder& one, const Holder& other,
                           const std::string& difference) const {
    raise(ErrorKind::File, "the programs '", printable(plans_[one.plan]->name), "' and '",
          printable(plans_[other.plan]->name), "' cannot share the buffer '",
          printable(one.weight->name), "', which ", difference,
          " in the first; save it alike in both, rename it in one, or load each by its name");
  }

  size_t group_of(size_t plan) {
    while (parents_[plan] != plan) plan = parents_[plan] = parents_[parents_[plan]];
    return plan;
  }

  const Plans& plans_;
  std::map<std::string, std::vector<Holder>> by_name_;  ///< emptied as the names are followed
  std::map<std::pair<size_t, size_t>, std::vector<Holder>> by_storage_;
  std::vector<size_t> parents_;  ///< a union-find forest of the plans
};

}  // namespace

std::set<size_t> updated_storages(const Graph& graph) {
  const GraphAnalysis analysis(graph);
  std::set<size_t> updated;
  for (const Weight& weight : graph.weights) {
    if (analysis.is_written(weight.id)) updated.insert(weight.storage);
  }
  return updated;
}

void place_weights(const Plans& plans, const Target& target) {
  StateFinder(plans).run();
  std::map<const opmux_tensor*, Tensor> placed;
  // What a kernel prepares belongs to a constant, so equal weights must be the same one.
  std::map<WeightKey, Tensor> constants;
  for (const std::shared_ptr<Plan>& plan : plans) {
    Graph& graph = plan->graph;
    const GraphAnalysis analysis(graph);
    std::erase_if(graph.weights, [&](const Weight& weight) {
      if (plan->state_ids.contains(weight.storage)) return false;
      if (analysis.use_count(weight.id) == 0) return true;
      const Tensor& saved = graph.storages[weight.storage];
      Tensor& storage = placed[saved.raw()];
      if (!storage.defined()) storage = target.placed(saved);
      target.evict(saved);
      Tensor& shared = constants[key_of(graph, weight)];
      if (!shared.defined()) shared = target.as_weight(view_as(graph, weight, storage));
      graph.values[weight.id].constant = shared;
      return true;
    });
  }
  for (const std::shared_ptr<Plan>& plan : plans) {
    for (size_t i = 0; i < plan->graph.storages.size(); ++i) {
      if (!plan->state_ids.contains(i)) plan->graph.storages[i] = {};
    }
  }
}

Tensor view_as(const Graph& graph, const Weight& weight, const Tensor& storage) {
  const TensorType& type = *graph.type_of(weight.id);
  return view_of(storage.raw(), type.sizes, type.strides, type.offset, type.dtype);
}

}  // namespace opmux::program

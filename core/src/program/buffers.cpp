#include "program/buffers.hpp"

#include "program/plan/weights.hpp"
#include "program/run/executor.hpp"

namespace opmux::program {

Buffers::Turn::Turn(Buffers& buffers, const Watcher& watcher) : buffers_(buffers) {
  constexpr std::chrono::milliseconds kBetweenStopChecks{20};
  bool is_held = buffers.turn_.try_lock();
  if (!is_held && buffers.turn_holder_ == std::this_thread::get_id()) {
    raise(ErrorKind::Usage, "a program with state cannot be used from within its own run, or ",
          "that of a program that shares the state");
  }
  for (; !is_held; is_held = buffers.turn_.try_lock_for(kBetweenStopChecks)) stop_if_asked(watcher);
  buffers.turn_holder_ = std::this_thread::get_id();
}

Buffers::Turn::~Turn() {
  buffers_.turn_holder_ = std::thread::id();
  buffers_.turn_.unlock();
}

void Buffers::add(const Plan& plan) {
  for (const auto& [storage, id] : plan.state_ids) {
    if (storages_.contains(id)) continue;
    const Tensor& saved = plan.graph.storages[storage];
    storages_.emplace(id, Storage{saved, plan.target.copied(saved)});
    plan.target.evict(saved);
  }
}

Tensors Buffers::views_for(const Plan& plan) const {
  Tensors views;
  for (const Weight& weight : plan.graph.weights) {
    const Storage& storage = storages_.at(plan.state_ids.at(weight.storage));
    views.push_back(view_as(plan.graph, weight, storage.current));
  }
  return views;
}

void Buffers::reset(const Target& target) {
  may_be_half_written = true;
  ++resets_;
  for (const auto& [id, storage] : storages_) {
    target.device_context().receive(storage.current, storage.saved);
    target.evict(storage.saved);
  }
  may_be_half_written = false;
}

}  // namespace opmux::program

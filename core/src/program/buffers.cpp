#include "program/buffers.hpp"

#include <sys/mman.h>

#include <cstring>

#include "program/plan/weights.hpp"
#include "program/run/executor.hpp"

namespace opmux::program {
namespace {

/// For a large storage of zeros, such as an empty cache: memory that the system provides page by
/// page, as it is written. Undefined for any other storage, and where memory must come from a
/// device or from the application.
Tensor untouched_zeros(const Tensor& saved, const Target& target) {
  constexpr int64_t kSmallest = 64 << 10;
  const DeviceContext& device_context = target.device_context();
  const int64_t size = saved.numel() * item_size(saved.dtype());
  if (device_context.stream || device_context.allocator || !TensorView(saved.raw()).is_on_cpu() ||
      !saved.is_contiguous() || size < kSmallest)
    return {};
  const auto bytes = static_cast<size_t>(size);
  const auto* first = static_cast<const char*>(saved.data());
  if (*first != 0 || std::memcmp(first, first + 1, bytes - 1) != 0) return {};
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return {};
  const std::shared_ptr<void> owner(pages, [bytes](void* start) { munmap(start, bytes); });
  return Tensor::borrow(pages, saved.sizes(), saved.dtype(), {}, owner);
}

}  // namespace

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
    const Tensor zeros = untouched_zeros(saved, plan.target);
    storages_.emplace(
        id, Storage{saved, zeros.defined() ? zeros : plan.target.copied(saved), zeros.defined()});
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
    const Tensor& current = storage.current;
    const auto bytes = static_cast<size_t>(current.numel() * item_size(current.dtype()));
    // The pages go back to the system, and read as zeros again.
    if (storage.has_own_pages && madvise(current.data(), bytes, MADV_DONTNEED) == 0) continue;
    target.device_context().receive(current, storage.saved);
    target.evict(storage.saved);
  }
  may_be_half_written = false;
}

}  // namespace opmux::program

// The plans that a runtime keeps from one call to the next.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "fft/plan.hpp"

namespace opmux::simd::inline fourier {

/// A call takes its plan out, and puts it back when it is done. So
/// there is no lock to wait for or to leave behind in a fork, and calls that overlap each get a
/// plan of their own.
class PlanCache {
 public:
  PlanCache() = default;
  PlanCache(const PlanCache&) = delete;
  PlanCache& operator=(const PlanCache&) = delete;
  ~PlanCache() {
    for (Slot& slot : slots_) remove(slot);
  }

  /// Null if there is none.
  std::unique_ptr<Plan> take(int64_t key) {
    for (Slot& slot : slots_) {
      if (slot.key != key) continue;
      std::unique_ptr<Plan> plan = remove(slot);
      if (plan && plan->key == key) return plan;
    }
    return nullptr;
  }

  void keep(std::unique_ptr<Plan> plan) {
    const int64_t key = plan->key;
    const int64_t bytes = plan->bytes();
    if (bytes > kMostBytes) return;
    for (size_t tries = 0; tries < slots_.size(); ++tries) {
      if (bytes_ + bytes <= kMostBytes && insert(plan, key, bytes)) return;
      remove(slots_[next_victim_++ % slots_.size()]);
    }
    insert(plan, key, bytes);
  }

 private:
  static constexpr int64_t kMostBytes = int64_t{64} << 20;

  struct Slot {
    std::atomic<Plan*> plan;
    /// Only a hint, since it is written after `plan`.
    std::atomic<int64_t> key;
  };

  std::unique_ptr<Plan> remove(Slot& slot) {
    std::unique_ptr<Plan> plan(slot.plan.exchange(nullptr));
    if (plan) bytes_ -= plan->bytes();
    return plan;
  }

  bool insert(std::unique_ptr<Plan>& plan, int64_t key, int64_t bytes) {
    Plan* const released = plan.release();
    for (Slot& slot : slots_) {
      Plan* empty = nullptr;
      if (slot.plan != nullptr || !slot.plan.compare_exchange_strong(empty, released)) continue;
      slot.key = key;
      bytes_ += bytes;
      return true;
    }
    plan.reset(released);
    return false;
  }

  std::array<Slot, 64> slots_{};
  std::atomic<int64_t> bytes_ = 0;
  std::atomic<size_t> next_victim_ = 0;
};

}  // namespace opmux::simd::inline fourier

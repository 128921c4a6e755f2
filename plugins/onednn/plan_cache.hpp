// Keeps what is slow to make, such as a oneDNN primitive, by the shapes that it was made for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <oneapi/dnnl/dnnl.hpp>
#include <shared_mutex>
#include <vector>

namespace opmux::onednn {

/// All that a plan depends on. That includes the thread count, which a primitive is made for.
using PlanKey = std::vector<std::int64_t>;

/// Safe to use from many threads.
template <class Plan>
class PlanCache {
 public:
  /// Returns null if oneDNN has no kernel for the key.
  template <class Make>
  std::shared_ptr<const Plan> find_or_make(const PlanKey& key, const Make& make) {
    {
      const std::shared_lock reading(mutex_);
      if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    }
    std::shared_ptr<const Plan> plan;
    try {
      plan = make();
    } catch (const dnnl::error& error) {
      if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
    }
    const std::unique_lock writing(mutex_);
    // The cache fills up only if shapes keep changing, and then no eviction policy would help.
    if (plans_.size() >= kMostPlans) plans_.clear();
    plans_.emplace(key, plan);
    return plan;
  }

 private:
  static constexpr std::size_t kMostPlans = 1024;

  std::shared_mutex mutex_;
  std::map<PlanKey, std::shared_ptr<const Plan>> plans_;
};

}  // namespace opmux::onednn

// Keeps what is slow to make, such as a oneDNN primitive, by the shapes that it was made for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <vector>

namespace opmux::onednn {

/// Safe to use from many threads.
template <class Plan>
class PlanCache {
 public:
  using Key = std::vector<std::int64_t>;

  template <class Make>
  std::shared_ptr<const Plan> find_or_make(const Key& key, const Make& make) {
    {
      const std::shared_lock reading(mutex_);
      if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    }
    std::shared_ptr<const Plan> plan = make();
    const std::unique_lock writing(mutex_);
    // Only ever-changing shapes get here, and for them no choice of what to keep would help.
    if (plans_.size() >= kMostPlans) plans_.clear();
    plans_.emplace(key, plan);
    return plan;
  }

 private:
  static constexpr std::size_t kMostPlans = 1024;

  std::shared_mutex mutex_;
  std::map<Key, std::shared_ptr<const Plan>> plans_;
};

}  // namespace opmux::onednn

#include "plugins/graphs/graph_cache.hpp"

#include <algorithm>
#include <tuple>

namespace opmux {
namespace {

bool is_stale(const Compilation& compilation) {
  return std::ranges::any_of(compilation.borrowed, &std::weak_ptr<const void>::expired);
}

}  // namespace

void GraphCache::Entry::touch() const {
  static constinit std::atomic<std::uint64_t> clock{0};
  last_use.store(clock.fetch_add(1, std::memory_order_relaxed), std::memory_order_relaxed);
}

std::unique_lock<ForkSafeMutex> GraphCache::lock() {
  std::unique_lock held(mutex_);
  if (mutex_.take_abandoned()) {
    // The parent was changing the table when it forked, so that cannot even be destroyed.
    std::ignore = entries_.release();
    entries_ = std::make_unique<Entries>();
  }
  return held;
}

GraphCache::Held GraphCache::find_or_compile(const std::string& key,
                                             const std::function<Compilation()>& compile) {
  {
    const auto held = lock();
    if (const auto found = entries_->find(key);
        found != entries_->end() && !is_stale(*found->second)) {
      found->second->touch();
      return found->second;
    }
  }
  const auto made = std::make_shared<const Entry>(compile());
  // These are released after the lock, since that runs the plugin's code.
  std::vector<Held> dropped;
  const auto held = lock();
  const auto drop = [&](Entries::iterator entry) {
    dropped.push_back(std::move(entry->second));
    return entries_->erase(entry);
  };
  for (auto entry = entries_->begin(); entry != entries_->end();)
    entry = is_stale(*entry->second) ? drop(entry) : std::next(entry);
  if (entries_->size() >= capacity_ && !entries_->contains(key)) {
    drop(std::ranges::min_element(*entries_, {},
                                  [](const auto& entry) { return entry.second->last_use.load(); }));
  }
  return entries_->try_emplace(key, made).first->second;
}

std::vector<GraphCache::Held> GraphCache::entries() {
  const auto held = lock();
  std::vector<Held> all;
  for (const auto& [key, entry] : *entries_) all.push_back(entry);
  return all;
}

}  // namespace opmux

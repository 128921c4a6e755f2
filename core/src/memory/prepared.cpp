#include "memory/prepared.hpp"

#include <algorithm>
#include <memory>
#include <opmux/value.hpp>
#include <tuple>

namespace opmux {

struct PreparedStates::Entry {
  std::uint64_t kernel;
  const void* start;  ///< within this constant's memory, so it stands for an offset
  DType dtype;
  Ints sizes;
  Ints strides;
  Ints own;
  void* state;
  Release release;

  bool has(const Key& key) const {
    return kernel == key.kernel && start == key.view.data() && dtype == key.view.dtype() &&
           key.view.sizes() == sizes && key.view.strides() == strides && key.own == own;
  }
};

PreparedStates::~PreparedStates() {
  for (const Entry* entry : entries_) {
    if (entry != nullptr && entry->release != nullptr) entry->release(entry->state);
    delete entry;
  }
}

const void* PreparedStates::find(const Key& key) const {
  for (const Entry* entry : entries_) {
    if (entry == nullptr) break;
    if (entry->has(key)) return entry->state;
  }
  return nullptr;
}

int64_t PreparedStates::count(std::uint64_t kernel) const {
  return std::ranges::count_if(
      entries_, [&](const Entry* entry) { return entry != nullptr && entry->kernel == kernel; });
}

bool PreparedStates::keep(const Key& key, void* state, Release release) {
  const auto copy = [](IntList items) { return Ints(items.begin(), items.end()); };
  const auto* entry = new Entry{key.kernel,
                                key.view.data(),
                                key.view.dtype(),
                                copy(key.view.sizes()),
                                copy(key.view.strides()),
                                copy(key.own),
                                state,
                                release};
  for (std::atomic<const Entry*>& slot : entries_) {
    const Entry* present = nullptr;
    if (slot.compare_exchange_strong(present, entry)) {
      if (on_keep) on_keep();
      return true;
    }
    if (present->has(key)) break;
  }
  delete entry;
  return false;
}

void PreparedStates::keep_copy(const Key& key, const Tensor& copy) {
  auto kept = std::make_unique<Tensor>(copy);
  if (keep(key, kept.get(), [](void* state) { delete static_cast<Tensor*>(state); }))
    std::ignore = kept.release();
}

}  // namespace opmux

// The bindings that one thread at a time uses, and the arena that they share.
#pragma once

#include <array>
#include <list>
#include <memory>

#include "program/bind/binding.hpp"
#include "program/run/saved_graph.hpp"

namespace opmux::program {

/// All of the inputs that a binding depends on: their dtypes, sizes, strides and flags.
using BindingKey = std::vector<int64_t>;

class BindingCache {
 public:
  struct Entry {
    BindingKey key;
    std::unique_ptr<Binding> binding;
    EagerOutputs outputs;
    bool was_reused = false;
  };

  /// Null if there is none, or if a subgraph that it runs has left its own cache.
  Entry* find(const BindingKey& key);
  /// Whether to make a binding for a key that has none. That costs more than a plain run, so once
  /// several have been made in vain, a key must come twice.
  bool is_worth_binding(const BindingKey& key);
  /// Drops the least recently used beyond the limits.
  void add(Entry entry);

  /// Memory for one of the bindings. It grows only when one that needs more is run.
  const Tensor& arena_for(const Binding& binding, const DeviceContext& device_context);

 private:
  static constexpr size_t kMostBindings = 64;

  std::list<Entry> entries_;  ///< the most recently used first
  std::array<std::uint64_t, kMostBindings> recent_hashes_{};
  size_t misses_ = 0;
  int bindings_since_reuse_ = 0;
  Tensor arena_;
};

}  // namespace opmux::program

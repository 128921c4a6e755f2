// A bounded cache of what compiling gave, refusals included.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <opmux/value.hpp>
#include <string>
#include <unordered_map>
#include <vector>

#include "support/fork.hpp"

namespace opmux {

class CompiledGraph;

/// Why a backend does not run a graph.
struct Refusal {
  enum class Kind : std::uint8_t {
    Unsupported,  ///< it did not claim some node
    Declined,     ///< it claimed every node, and declined to compile them
    Failed
  };

  Kind kind = Kind::Unsupported;
  std::string reason{};
};

/// What compiling one graph gave.
struct Compilation {
  struct Output {
    DType dtype;
    Ints sizes;
  };

  std::shared_ptr<const CompiledGraph> graph{};  ///< null if it was refused
  Refusal refusal{};
  /// A compiled graph may serve several sets of sizes, so these are not the graph's own.
  std::vector<Output> outputs{};
  std::string structure{};  ///< the graph's digest without its sizes, if that is needed
  /// The owners of the constants that the graph only borrows. It is stale once one is gone.
  std::vector<std::weak_ptr<const void>> borrowed{};
};

class GraphCache {
 public:
  struct Entry : Compilation {
    explicit Entry(Compilation made) : Compilation(std::move(made)) { touch(); }

    /// Makes it the most recently used.
    void touch() const;

    mutable std::atomic<std::uint64_t> last_use{0};
  };
  using Held = std::shared_ptr<const Entry>;

  explicit GraphCache(std::size_t capacity) : capacity_(capacity) {}

  /// `compile` runs without the lock, so two threads may both run it for one key.
  Held find_or_compile(const std::string& key, const std::function<Compilation()>& compile);
  std::vector<Held> entries();

 private:
  using Entries = std::unordered_map<std::string, Held>;

  std::unique_lock<ForkSafeMutex> lock();

  std::size_t capacity_;
  ForkSafeMutex mutex_;
  std::unique_ptr<Entries> entries_ = std::make_unique<Entries>();
};

}  // namespace opmux

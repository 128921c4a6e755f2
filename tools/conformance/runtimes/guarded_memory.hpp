// Memory in which a stray access shows. One end of each block touches a page that faults, the bytes
// around the other are watched, and all of it starts as NaN.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace opmux::conformance {

/// The end of a block that touches a guard page.
enum class Edge : std::uint8_t { End, Start };

class GuardedMemory {
 public:
  GuardedMemory();

  /// Sets which end of the blocks that are allocated from now on touches a guard page.
  void guard(Edge edge) const;
  /// Null if the memory cannot be had. Any thread may call it. A block may outlive this object.
  /// It starts as a copy of `contents`, if there are any.
  std::shared_ptr<void> allocate(std::int64_t bytes, std::int64_t alignment,
                                 const void* contents = nullptr) const;
  /// Describes a stray write around the blocks that were freed since the last call. Empty if there
  /// was none.
  std::string take_damage() const;

  /// Makes a fault on a guard page say so on standard error, before it kills the process.
  static void explain_faults();

 private:
  struct Pool;
  std::shared_ptr<Pool> pool_;
};

}  // namespace opmux::conformance

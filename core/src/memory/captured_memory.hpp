// Keeps what a captured graph uses, once its tensors and kernels have let go of it.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "base/common.hpp"
#include "support/fork.hpp"

namespace opmux {

/// Names one capture of a stream. 0 stands for none.
using CaptureId = std::uint64_t;
/// Set in the ids of core's own captures. The others are the caller's.
inline constexpr CaptureId kOwnCapture = CaptureId{1} << 63U;

class CapturedMemory {
 public:
  struct Block {
    void* address;
    int64_t bytes;
    /// Whether the graph itself fills it, so that its later work may have it for something else.
    bool is_temporary;
  };
  struct Held {
    std::vector<Block> blocks;
    std::vector<std::shared_ptr<void>> states;  ///< that kernels prepared
  };

  void hold(CaptureId capture, Block block);
  void hold(CaptureId capture, std::shared_ptr<void> state);
  /// A temporary of that size that the capture has finished with, or null.
  void* reuse(CaptureId capture, int64_t bytes);
  /// Hands over all that is held for the captures from `first` to `last`.
  Held take(CaptureId first, CaptureId last);

 private:
  ForkSafeMutex mutex_;
  std::map<CaptureId, Held> held_;
};

}  // namespace opmux

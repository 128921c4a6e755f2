// The memory of the weights that programs update, and whose turn it is to use it.
#pragma once

#include <atomic>
#include <map>
#include <thread>

#include "program/plan/plan.hpp"
#include "support/fork.hpp"

namespace opmux::program {

/// The state of one program, or of several that share some of it.
class Buffers {
 public:
  /// One thread's sole use of the buffers.
  class Turn {
   public:
    Turn(Buffers& buffers, const Watcher& watcher);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    Buffers& buffers_;
  };

  /// Adds those of the plan's storages that it does not have yet, as they were saved.
  void add(const Plan& plan);
  /// One tensor for each of the plan's weights.
  Tensors views_for(const Plan& plan) const;

  // Use the rest only while holding a Turn.

  /// Puts back what was saved, in the same memory.
  void reset(const Target& target);
  std::uint64_t resets() const { return resets_; }

  /// Set while the buffers are being written, so that it stays set if that does not finish.
  bool may_be_half_written = false;

 private:
  struct Storage {
    Tensor saved;
    Tensor current;
    bool has_own_pages;  ///< it was saved as zeros, and is an anonymous mapping
  };

  std::map<size_t, Storage> storages_;  ///< by the plans' `state_ids`
  std::uint64_t resets_ = 0;
  ForkSafeMutex turn_;
  std::atomic<std::thread::id> turn_holder_;
};

}  // namespace opmux::program

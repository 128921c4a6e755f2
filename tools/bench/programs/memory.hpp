// How much memory a program takes, needs and moves.
#pragma once

#include <cstdint>
#include <opmux/program.hpp>
#include <string>

namespace opmux::bench {

/// The most bytes that the allocator has out during a later run, beyond those that loading left.
/// That counts whatever earlier runs kept, but not the outputs.
std::int64_t allocated_peak(const std::string& model, const Keywords& inputs);

/// The most bytes of results that are needed at once, each from the kernel call that gives it to
/// the last one that reads it. Kernels' scratch is not among them.
std::int64_t largest_live_set(const std::string& model, const Keywords& inputs);

struct Copies {
  std::int64_t bytes = 0;   ///< written by ops that only move data
  double core_seconds = 0;  ///< in which core copied or cast tensors for any kernel
};

Copies copies_in_a_run(const Program& program, const Keywords& inputs);

/// A field of /proc/self/status, such as "VmRSS".
std::int64_t process_bytes(const std::string& field);

}  // namespace opmux::bench

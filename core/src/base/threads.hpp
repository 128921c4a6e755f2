// The threads that core uses and lends to plugins: OpenMP's.
#pragma once

#include <opmux/abi.h>

#include <cstdint>

namespace opmux {

/// Far above any real machine, and far below what would exhaust the process.
inline constexpr int kMaxThreads = 1024;

int default_thread_count();

/// As the host table's `parallel_for`, with at most `threads` threads. `body` must not throw.
void parallel_for(int threads, std::int64_t count, std::int64_t grain, opmux_range_fn body,
                  void* data);

template <class Body>
void parallel_for(int threads, std::int64_t count, std::int64_t grain, Body body) {
  const auto run = [](void* data, std::int64_t begin, std::int64_t end) {
    (*static_cast<Body*>(data))(begin, end);
  };
  parallel_for(threads, count, grain, run, &body);
}

}  // namespace opmux

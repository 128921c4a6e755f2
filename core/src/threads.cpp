#include "threads.hpp"

#include <omp.h>

#include <algorithm>

namespace opmux {

int default_thread_count() { return std::min(omp_get_max_threads(), kMaxThreads); }

void parallel_for(int threads, std::int64_t count, std::int64_t grain, opmux_range_fn body,
                  void* data) {
  if (count <= 0) return;
  const std::int64_t wanted =
      std::min<std::int64_t>(threads, count / std::max<std::int64_t>(grain, 1));
  if (wanted < 2 || omp_in_parallel() != 0) return body(data, 0, count);
#pragma omp parallel num_threads(static_cast<int>(wanted))
  {
    // OpenMP may give fewer threads than were asked for.
    const std::int64_t team = omp_get_num_threads();
    const std::int64_t member = omp_get_thread_num();
    const auto start_of = [&](std::int64_t k) {
      return (k * (count / team)) + std::min(k, count % team);
    };
    body(data, start_of(member), start_of(member + 1));
  }
}

}  // namespace opmux

// Its softmax gives, in every element, the number of threads that an OpenMP region of its own gets.
// With the option `host_threads`, it falsely claims to have no such regions.
#include <omp.h>

#include <algorithm>
#include <opmux/sdk.hpp>
#include <opmux/sdk/host_threads.hpp>

namespace {

using namespace opmux::sdk;

void count_threads(const Call& call) {
  call.parallel_for(call.threads(), 1, [](std::int64_t /*begin*/, std::int64_t /*end*/) {});
  int threads = 0;
#pragma omp parallel num_threads(call.threads())
  if (omp_get_thread_num() == 0) threads = omp_get_num_threads();
  std::fill_n(call.output().data<float>(), call.output().numel(), static_cast<float>(threads));
}

void set_up(Registry& registry) {
  if (registry.option("host_threads")) use_only_host_threads(registry);
  registry.add("aten::_softmax", opmux::DType::Float32, count_threads);
}

}  // namespace

OPMUX_PLUGIN("own_openmp", "1", OPMUX_DEFAULT_PRIORITY, set_up)

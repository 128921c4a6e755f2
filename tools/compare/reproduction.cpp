#include "reproduction.hpp"

#include <chrono>

#include "conformance/run/worker_client.hpp"

namespace opmux::compare {

using namespace conformance;
using namespace std::chrono_literals;

bool reproduce(SavedCase& saved, const ToolOptions& options) {
  // A model's call can take the reference far longer than any of the suite's.
  constexpr Seconds kTimeout{300};
  Setup setup{options, saved.plugin, saved.device, saved.reference};
  setup.options.threads = saved.threads;
  WorkerClient client(setup, {}, kTimeout);
  // A program reuses memory, so there a result may lie over an input, or an input at an offset.
  for (const char* check : {"as it is", "out is the first input", "out is the second input",
                            "unaligned", "changed inputs"}) {
    for (const FailureKind kind : {FailureKind::Wrong, FailureKind::Crash}) {
      SavedCase candidate = saved;
      candidate.check = check;
      if (!client.fails_again(candidate, kind, kTimeout)) continue;
      saved = client.shrunk({kind, candidate}, 3s);
      return true;
    }
  }
  return false;
}

}  // namespace opmux::compare

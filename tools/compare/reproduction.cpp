#include "reproduction.hpp"

#include <chrono>

#include "conformance/run/worker_client.hpp"

namespace opmux::compare {

using namespace conformance;
using namespace std::chrono_literals;

bool reproduce(SavedCase& saved, const ToolOptions& options, FailureKind seen, double timeout) {
  // A model's call can take the reference far longer than any of the suite's.
  const Seconds patience{seen == FailureKind::Hang ? timeout : 300};
  // On guarded memory, what gave a wrong result may crash.
  std::vector kinds{seen};
  if (seen == FailureKind::Wrong) kinds.push_back(FailureKind::Crash);
  Setup setup{options, saved.plugin, saved.device, saved.reference, saved.precision};
  setup.options.threads = saved.threads;
  WorkerClient client(setup, {}, patience);
  // A program reuses memory, so there a result may lie over an input, or an input at an offset.
  for (const char* check : {"as it is", "out is the first input", "out is the second input",
                            "unaligned", "changed inputs"}) {
    for (const FailureKind kind : kinds) {
      Finding candidate{kind, saved};
      candidate.saved.check = check;
      if (!client.fails_again(candidate, patience)) continue;
      saved = client.shrunk(candidate, 3s).saved;
      return true;
    }
  }
  return false;
}

}  // namespace opmux::compare

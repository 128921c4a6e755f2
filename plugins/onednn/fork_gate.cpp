#include "fork_gate.hpp"

#include <pthread.h>

namespace opmux::onednn {
namespace {

/// A waiting fork goes ahead of new calls, or busy threads could keep it waiting for ever.
constexpr pthread_rwlock_t kUnlocked = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t gate = kUnlocked;

[[gnu::constructor]] void watch_forks() {
  pthread_atfork([] { pthread_rwlock_wrlock(&gate); }, [] { pthread_rwlock_unlock(&gate); },
                 [] { gate = kUnlocked; });
}

}  // namespace

ForkGate::ForkGate() { pthread_rwlock_rdlock(&gate); }
ForkGate::~ForkGate() { pthread_rwlock_unlock(&gate); }

}  // namespace opmux::onednn

// Keeps the process from forking while oneDNN holds a lock.
#pragma once

namespace opmux::onednn {

/// While one lives, `fork` waits. oneDNN locks its caches as it makes and first runs a primitive,
/// and a child would wait for ever for a lock that another of the parent's threads held.
class ForkGate {
 public:
  ForkGate();
  ForkGate(const ForkGate&) = delete;
  ForkGate& operator=(const ForkGate&) = delete;
  ~ForkGate();
};

}  // namespace opmux::onednn

#include "conformance/runtimes/guarded_memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <csignal>
#include <cstring>
#include <map>
#include <mutex>
#include <opmux/sdk/text.hpp>
#include <utility>
#include <vector>

namespace opmux::conformance {
namespace {

using std::size_t;

constexpr size_t kWatchedBytes = 256;
constexpr std::byte kWatchPattern{0xA5};
constexpr std::int64_t kLargestBlock = std::int64_t{1} << 31;
/// Wide enough that a whole row too far still faults.
constexpr size_t kGuardBytes = size_t{1} << 20U;
/// Each guard splits a mapping, and Linux allows a process about 65,000.
constexpr size_t kMostGuardedSlots = 8192;

/// Usable bytes between two guards.
struct Slot {
  std::byte* start;
  size_t bytes;
};

/// For the signal handler, which can take no lock and no argument.
std::array<Slot, kMostGuardedSlots> guarded_slots;
std::atomic<size_t> slot_count{0};

void explain_fault(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const auto address = reinterpret_cast<std::uintptr_t>(info->si_addr);
  std::string_view cause;
  for (size_t i = 0; i < std::min(slot_count.load(), kMostGuardedSlots); ++i) {
    const auto start = reinterpret_cast<std::uintptr_t>(guarded_slots[i].start);
    if (start - 1 - address < kGuardBytes)
      cause = "memory before the start of a buffer was touched\n";
    if (address - start - guarded_slots[i].bytes < kGuardBytes)
      cause = "memory past the end of a buffer was touched\n";
  }
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, cause.data(), cause.size());
  raise(SIGSEGV);
}

Slot map_slot(size_t bytes) {
  const size_t number = slot_count++;
  const size_t guard = number < kMostGuardedSlots ? kGuardBytes : 0;
  void* mapped = mmap(nullptr, bytes + (2 * guard), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return {};
  const Slot slot{static_cast<std::byte*>(mapped) + guard, bytes};
  if (mprotect(slot.start, bytes, PROT_READ | PROT_WRITE) != 0) return {};
  if (guard > 0) guarded_slots[number] = slot;
  return slot;
}

bool is_intact(const std::byte* from, const std::byte* to) {
  static const std::vector<std::byte> kPattern(kWatchedBytes, kWatchPattern);
  return std::memcmp(from, kPattern.data(), static_cast<size_t>(to - from)) == 0;
}

}  // namespace

/// Slots are reused, and never unmapped: mapping one costs more than most cases do.
struct GuardedMemory::Pool {
  std::mutex mutex;
  std::map<size_t, std::vector<Slot>> idle;
  std::string damage;
  std::atomic<Edge> edge{Edge::End};

  Slot take(size_t bytes) {
    const std::scoped_lock held(mutex);
    std::vector<Slot>& slots = idle[bytes];
    if (slots.empty()) return map_slot(bytes);
    const Slot slot = slots.back();
    slots.pop_back();
    return slot;
  }
};

GuardedMemory::GuardedMemory() : pool_(std::make_shared<Pool>()) {}

void GuardedMemory::guard(Edge edge) const { pool_->edge = edge; }

std::shared_ptr<void> GuardedMemory::allocate(std::int64_t bytes, std::int64_t alignment,
                                              const void* contents) const {
  static const auto kPage = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  if (bytes > kLargestBlock) return nullptr;
  const auto size = static_cast<size_t>(bytes);
  const Slot slot = pool_->take(std::max(kPage, std::bit_ceil(size + kWatchedBytes)));
  if (slot.start == nullptr) return nullptr;
  const size_t offset =
      pool_->edge == Edge::End ? (slot.bytes - size) & ~static_cast<size_t>(alignment - 1) : 0;
  std::byte* begin = slot.start + offset;
  std::byte* end = begin + size;
  std::byte* before = begin - std::min(offset, kWatchedBytes);
  std::byte* after = end + std::min(slot.bytes - offset - size, kWatchedBytes);
  std::fill(before, begin, kWatchPattern);
  contents != nullptr ? std::memcpy(begin, contents, size) : std::memset(begin, 0xFF, size);
  std::fill(end, after, kWatchPattern);
  return {begin, [=, pool = pool_](void* /*block*/) {
            const std::scoped_lock held(pool->mutex);
            if (!is_intact(before, begin))
              pool->damage =
                  sdk::text("memory before the start of a buffer of ", size, " bytes was written");
            if (!is_intact(end, after))
              pool->damage =
                  sdk::text("memory past the end of a buffer of ", size, " bytes was written");
            pool->idle[slot.bytes].push_back(slot);
          }};
}

std::string GuardedMemory::take_damage() const {
  const std::scoped_lock held(pool_->mutex);
  return std::exchange(pool_->damage, {});
}

void GuardedMemory::explain_faults() {
  struct sigaction action{};
  action.sa_sigaction = explain_fault;
  action.sa_flags = static_cast<int>(SA_SIGINFO | SA_RESETHAND);
  sigaction(SIGSEGV, &action, nullptr);
}

}  // namespace opmux::conformance

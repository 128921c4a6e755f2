#include "memory/captured_memory.hpp"

#include <algorithm>

namespace opmux {

void CapturedMemory::hold(CaptureId capture, Block block) {
  const std::scoped_lock locked(mutex_);
  held_[capture].blocks.push_back(block);
}

void CapturedMemory::hold(CaptureId capture, std::shared_ptr<void> state) {
  const std::scoped_lock locked(mutex_);
  held_[capture].states.push_back(std::move(state));
}

void* CapturedMemory::reuse(CaptureId capture, int64_t bytes) {
  const std::scoped_lock locked(mutex_);
  std::vector<Block>& blocks = held_[capture].blocks;
  const auto found = std::ranges::find_if(
      blocks, [&](const Block& block) { return block.is_temporary && block.bytes == bytes; });
  if (found == blocks.end()) return nullptr;
  void* address = found->address;
  blocks.erase(found);
  return address;
}

CapturedMemory::Held CapturedMemory::take(CaptureId first, CaptureId last) {
  const std::scoped_lock locked(mutex_);
  Held all;
  const auto begin = held_.lower_bound(first);
  const auto end = held_.upper_bound(last);
  for (auto entry = begin; entry != end; ++entry) {
    std::ranges::copy(entry->second.blocks, std::back_inserter(all.blocks));
    std::ranges::copy(entry->second.states, std::back_inserter(all.states));
  }
  held_.erase(begin, end);
  return all;
}

}  // namespace opmux

#include "memory/device_numbers.hpp"

#include "memory/driver_call.hpp"
#include "tensor/convert.hpp"

namespace opmux {

void* DeviceNumbers::find_or_upload(TensorView number, DType dtype) {
  Bits bits{};
  convert(bits.data(), static_cast<opmux_dtype>(dtype), 1, number.data(), number.raw()->dtype, 1,
          1);
  stream_.claim_for_this_process();
  const std::scoped_lock locked(mutex_);
  if (const auto found = places_.find(bits); found != places_.end()) return found->second;
  if (places_.size() == blocks_.size() * kNumbersInBlock) {
    // Numbers that keep changing must not fill the device, but a capture has no other way.
    if (!blocks_.empty() && stream_.capture_id() == 0) return nullptr;
    blocks_.reserve(blocks_.size() + 1);
    void* block = stream_.allocate_block(kNumbersInBlock * sizeof(Bits));
    if (block == nullptr) return nullptr;
    blocks_.push_back(block);
  }
  void* place = static_cast<Bits*>(blocks_.back()) + (places_.size() % kNumbersInBlock);
  const Stream::SideStream side(stream_);
  stream_.ask(stream_.api_.upload, side.get(), place, bits.data(), int64_t{sizeof(Bits)});
  // What the driver reports here is some kernel's bad data, which is not this call's concern.
  stream_.deferring_errors([&] { stream_.wait_until_idle(side.get().handle); });
  return places_[bits] = place;
}

void DeviceNumbers::release() noexcept {
  for (void* block : blocks_) stream_.release_block(block);
  blocks_.clear();
}

}  // namespace opmux

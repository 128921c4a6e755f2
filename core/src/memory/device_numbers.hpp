// The numbers that a device has been given as operands. Each is uploaded once and never changed, so
// that using it again neither waits for an upload nor spoils a capture.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "memory/stream.hpp"

namespace opmux {

class DeviceNumbers {
 public:
  explicit DeviceNumbers(Stream& stream) : stream_(stream) {}
  DeviceNumbers(const DeviceNumbers&) = delete;
  DeviceNumbers& operator=(const DeviceNumbers&) = delete;
  ~DeviceNumbers() = default;

  /// Where the element of a 0-dim CPU tensor lies on the device, cast to `dtype`. Any stream may
  /// read it at once. Null if there is no more room.
  void* find_or_upload(TensorView number, DType dtype);

  /// Call it once the stream is idle for good.
  void release() noexcept;

 private:
  using Bits = std::array<std::uint64_t, 2>;
  static constexpr size_t kNumbersInBlock = 4096;

  Stream& stream_;
  ForkSafeMutex mutex_;
  std::vector<void*> blocks_;
  std::map<Bits, void*> places_;
};

}  // namespace opmux

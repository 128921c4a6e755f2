// Work on a device that was captured once, and is replayed in one launch.
#pragma once

#include <functional>
#include <memory>

#include "memory/stream.hpp"

namespace opmux {

class DeviceGraph {
 public:
  /// Captures what `work` queues on the stream from this thread, and runs none of it. Other
  /// threads' work goes on as usual. Throws if `work` does, or if the capture fails.
  DeviceGraph(std::shared_ptr<Stream> stream, const std::function<void()>& work);
  DeviceGraph(const DeviceGraph&) = delete;
  DeviceGraph& operator=(const DeviceGraph&) = delete;
  ~DeviceGraph() { release(); }

  /// Queues the work, on the memory that it had when it was captured.
  void replay() const;

 private:
  void capture(const std::function<void()>& work);
  void release() noexcept;

  std::shared_ptr<Stream> stream_;
  CaptureId id_;
  void* graph_ = nullptr;
};

/// The capture that a thread is making. Its stream's work from that thread goes to `handle`.
struct OpenCapture {
  const Stream* stream = nullptr;
  void* handle = nullptr;
  CaptureId id = 0;
};

extern constinit thread_local OpenCapture open_capture;

}  // namespace opmux

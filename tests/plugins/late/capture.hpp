// The test device's graphs.
#pragma once

#include <atomic>
#include <opmux/sdk/device_capture.hpp>

#include "journal.hpp"
#include "kept_call.hpp"

namespace opmux::late {

class Graphs final : public CaptureDriver {
 public:
  /// `failing` is the function that is to fail, if any.
  Graphs(Journal journal, std::string failing)
      : journal_(std::move(journal)), failing_(std::move(failing)) {}

  void begin(opmux_stream stream) override {
    // Those of a test's own captures are small.
    static std::atomic<std::uint64_t> last_id{std::uint64_t{1} << 32U};
    require(failing_ != "begin", "no capture can begin");
    stream_at(stream.handle).begin_capture(++last_id);
  }

  void* end(opmux_stream stream) override {
    LateGraph graph = stream_at(stream.handle).end_capture();
    require(failing_ != "end", "no capture can end");
    journal_.note("capture");
    return new LateGraph(std::move(graph));
  }

  void replay(opmux_stream stream, void* graph) override {
    journal_.note("replay");
    stream_at(stream.handle).launch(*static_cast<LateGraph*>(graph));
  }

  void release(std::int32_t /*index*/, void* graph) override {
    journal_.note("release_graph");
    delete static_cast<LateGraph*>(graph);
  }

  std::uint64_t capture_id(opmux_stream stream) override {
    return stream_at(stream.handle).capture_id();
  }

 private:
  Journal journal_;
  std::string failing_;
};

}  // namespace opmux::late

#include "memory/device_graph.hpp"

#include <exception>

#include "memory/driver_call.hpp"

namespace opmux {
namespace {

CaptureId next_capture_id() {
  static constinit std::atomic<CaptureId> last{kOwnCapture};
  return ++last;
}

}  // namespace

constinit thread_local OpenCapture open_capture;

DeviceGraph::DeviceGraph(std::shared_ptr<Stream> stream, const std::function<void()>& work)
    : stream_(std::move(stream)), id_(next_capture_id()) {
  try {
    capture(work);
  } catch (...) {
    release();
    throw;
  }
}

void DeviceGraph::capture(const std::function<void()>& work) {
  const opmux_capture_api& api = *stream_->options_.capture;
  const Stream::SideStream side(*stream_);
  stream_->ask_capture(api.begin, side.get());
  const OpenCapture outer = std::exchange(open_capture, {stream_.get(), side.get().handle, id_});
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  open_capture = outer;
  try {
    void* graph = nullptr;
    stream_->ask_capture(api.end, side.get(), &graph);
    graph_ = graph;
  } catch (const Error&) {
    // The work's own failure says more, and is the cause of this one.
    if (!failure) throw;
  }
  if (failure) std::rethrow_exception(failure);
}

void DeviceGraph::replay() const {
  stream_->note_thread();
  stream_->ask_capture(stream_->options_.capture->replay, stream_->current(), graph_);
}

void DeviceGraph::release() noexcept {
  Stream& stream = *stream_;
  stream.deferring_errors([&] {
    if (graph_ != nullptr)
      stream.ask_capture(stream.options_.capture->release, stream.index_, graph_);
  });
  stream.deferring_errors([&] { stream.let_go_of_captures(id_, id_); });
}

}  // namespace opmux

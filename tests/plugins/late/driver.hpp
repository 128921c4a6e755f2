// The test device's memory, streams and copies.
#pragma once

#include <atomic>
#include <opmux/sdk/device.hpp>

#include "journal.hpp"
#include "kept_call.hpp"

namespace opmux::late {

/// The first that any of an instance's kernels met, on whichever stream.
class FirstFailure {
 public:
  void note(std::string reason) {
    const std::scoped_lock held(mutex_);
    if (reason_.empty()) reason_ = std::move(reason);
  }
  void throw_any() {
    const std::scoped_lock held(mutex_);
    if (!reason_.empty()) fail(std::exchange(reason_, {}));
  }

 private:
  std::mutex mutex_;
  std::string reason_;
};

class Driver final : public DeviceDriver {
 public:
  Driver(const opmux_host& host, int64_t bytes, bool copies, Journal journal = {})
      : host_(host), free_(bytes), copies_(copies), journal_(std::move(journal)) {}

  void* allocate(std::int32_t /*index*/, int64_t bytes) override {
    constexpr int64_t kPage = 4096;
    if (bytes > free_) return nullptr;
    journal_.note("allocate");
    free_ -= (bytes + kPage - 1) / kPage * kPage;
    return HiddenMemory::device().allocate(bytes);
  }
  void release(std::int32_t /*index*/, void* memory) override {
    journal_.note("release");
    free_ += HiddenMemory::device().release(memory);
  }

  void* create_stream(std::int32_t /*index*/) override { return new LateStream; }
  void destroy_stream(opmux_stream stream) override { delete &stream_at(stream.handle); }
  void wait(opmux_stream stream, void* earlier) override {
    stream_at(stream.handle).wait_for(stream_at(earlier));
  }

  void synchronize(opmux_stream stream) override {
    stream_at(stream.handle).drain();
    failure->throw_any();
  }

  void upload(opmux_stream stream, void* to, const void* from, int64_t bytes) override {
    journal_.note("upload");
    stream_at(stream.handle).require_no_capture("upload");
    stream_at(stream.handle)
        .queue([to = contents(to), staged = std::string(static_cast<const char*>(from),
                                                        static_cast<std::size_t>(bytes))] {
          staged.copy(static_cast<char*>(to), staged.size());
        });
  }

  void download(opmux_stream stream, void* to, const void* from, int64_t bytes) override {
    stream_at(stream.handle).require_no_capture("download");
    stream_at(stream.handle).queue([to, from = contents(from), bytes] {
      std::memcpy(to, from, static_cast<std::size_t>(bytes));
    });
  }

  bool copy(opmux_stream stream, TensorView to, TensorView from) override {
    if (!copies_) return false;
    journal_.note("copy");
    const std::array tensors{to.raw(), from.raw()};
    opmux_call call{};
    call.outputs = tensors.data();
    call.output_count = 2;
    stream_at(stream.handle).queue([kept = std::make_shared<KeptCall>(host_, call)] {
      const Call both(kept->call());
      sdk::copy(both, both.output(0), both.output(1));
    });
    return true;
  }

  const std::shared_ptr<FirstFailure> failure = std::make_shared<FirstFailure>();

 private:
  const opmux_host& host_;
  std::atomic<int64_t> free_;
  bool copies_;
  Journal journal_;
};

}  // namespace opmux::late

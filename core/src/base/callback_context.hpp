// The host's state for one callback into a plugin. The layers above fill in what they know.
#pragma once

#include <opmux/abi.h>

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/common.hpp"
#include "base/log.hpp"

namespace opmux {
class Check;
class OpTable;
class Tensor;
struct DeviceContext;
struct Kernel;
struct OutputSpec;
struct Plugin;
}  // namespace opmux

struct opmux_context {
  struct ScratchBlock {
    ScratchBlock* next;
    std::shared_ptr<void> memory;
  };

  opmux_context(const std::string& called, const opmux::Log& runtime_log)
      : plugin(called), log(runtime_log) {}
  opmux_context(const opmux_context&) = delete;
  opmux_context& operator=(const opmux_context&) = delete;
  ~opmux_context() {
    if (scratch.load(std::memory_order_acquire) != nullptr) free_scratch();
  }

  std::string_view reason() const {
    return reason_size == 0 ? "no reason was given"
                            : std::string_view(reason_text.data(), reason_size);
  }
  void free_scratch();

  const std::string& plugin;
  const opmux::Log& log;
  /// These three are set only in `create`.
  opmux::Plugin* registering = nullptr;
  opmux::OpTable* table = nullptr;
  bool lacked_memory = false;
  opmux::Check* rule = nullptr;  ///< set only in an own op's `shapes`
  /// These three are set only in a kernel.
  const opmux::DeviceContext* device_context = nullptr;
  const opmux::Kernel* kernel = nullptr;
  const opmux_call* call = nullptr;
  /// Set where an output's shape depends on the data.
  opmux::List<opmux::OutputSpec> specs;
  opmux::Tensor* sized_outputs = nullptr;
  /// Where a program has set memory aside for the kernel's scratch. What does not fit is allocated.
  std::span<std::byte> scratch_room;
  std::atomic<std::int64_t> scratch_bytes{0};  ///< all that the kernel has asked for, with padding
  std::atomic<ScratchBlock*> scratch{nullptr};
  std::size_t reason_size = 0;
  std::array<char, 1024> reason_text;  ///< fixed, so that declining allocates nothing
};

namespace opmux {

/// The host table's `report`.
opmux_status report(opmux_context* context, opmux_status status, const char* reason) noexcept;

/// For a plugin that broke the rule that no exception crosses. Call it while handling that.
opmux_status report_escaped_exception(opmux_context& context);

}  // namespace opmux

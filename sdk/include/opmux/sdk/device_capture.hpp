// Capture and replay for a plugin's own device. Experimental, as OPMUX_EXTENSION_DEVICE_CAPTURE is.
#pragma once

#include <opmux/device_capture.h>

#include <cstdint>
#include <memory>
#include <opmux/sdk/device.hpp>
#include <utility>

namespace opmux::sdk {

/// `opmux_capture_api` says what each function must do. To fail, it throws.
class CaptureDriver {
 public:
  CaptureDriver() = default;
  CaptureDriver(const CaptureDriver&) = delete;
  CaptureDriver& operator=(const CaptureDriver&) = delete;
  virtual ~CaptureDriver() = default;

  virtual void begin(opmux_stream stream) = 0;
  /// Returns the graph.
  virtual void* end(opmux_stream stream) = 0;
  virtual void replay(opmux_stream stream, void* graph) = 0;
  virtual void release(std::int32_t index, void* graph) = 0;
  virtual std::uint64_t capture_id(opmux_stream stream) = 0;
};

/// Lets programs run as graphs on the device that the plugin provides.
inline void provide_capture(Registry& registry, std::shared_ptr<CaptureDriver> driver) {
  using Table = detail::DriverTable<opmux_capture_api, CaptureDriver>;
  const auto table = std::make_shared<Table>(Table{{}, registry.host(), std::move(driver)});
  table->api = {sizeof(opmux_capture_api),
                0,
                table.get(),
                Table::forward<&CaptureDriver::begin>,
                Table::ask<&CaptureDriver::end>,
                Table::forward<&CaptureDriver::replay>,
                Table::forward<&CaptureDriver::release>,
                Table::ask<&CaptureDriver::capture_id>};
  registry.provide(OPMUX_EXTENSION_DEVICE_CAPTURE, std::shared_ptr<const void>(table, &table->api));
}

}  // namespace opmux::sdk

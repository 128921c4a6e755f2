// Capture and replay for a plugin's own device. Experimental, as OPMUX_EXTENSION_DEVICE_CAPTURE is.
#pragma once

#include <opmux/device_capture.h>

#include <cstdint>
#include <memory>
#include <opmux/sdk/registry.hpp>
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

namespace detail {

struct CaptureTable {
  opmux_capture_api api;
  const opmux_host& host;
  std::shared_ptr<CaptureDriver> driver;

  template <class Body>
  static opmux_status run(void* data, opmux_context* context, const Body& body) noexcept {
    const auto& table = *static_cast<const CaptureTable*>(data);
    try {
      body(*table.driver);
      return OPMUX_OK;
    } catch (...) {
      return report_exception(table.host, context);
    }
  }

  template <auto Method, class... Args>
  static opmux_status forward(void* data, opmux_context* context, Args... args) noexcept {
    return run(data, context, [&](CaptureDriver& own) { (own.*Method)(args...); });
  }

  template <auto Method, class Result>
  static opmux_status ask(void* data, opmux_context* context, opmux_stream stream,
                          Result* result) noexcept {
    return run(data, context, [&](CaptureDriver& own) { *result = (own.*Method)(stream); });
  }
};

}  // namespace detail

/// Lets programs run as graphs on the device that the plugin provides.
inline void provide_capture(Registry& registry, std::shared_ptr<CaptureDriver> driver) {
  using Table = detail::CaptureTable;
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

// A plugin's own device. Experimental, as OPMUX_EXTENSION_DEVICE is.
#pragma once

#include <opmux/extensions.h>

#include <cstdint>
#include <memory>
#include <opmux/sdk/registry.hpp>
#include <utility>

namespace opmux::sdk {

/// `opmux_device_api` says what each function must do. To fail, it throws.
class DeviceDriver {
 public:
  DeviceDriver() = default;
  DeviceDriver(const DeviceDriver&) = delete;
  DeviceDriver& operator=(const DeviceDriver&) = delete;
  virtual ~DeviceDriver() = default;

  /// Null if the device has no more.
  virtual void* allocate(std::int32_t index, std::int64_t bytes) = 0;
  virtual void release(std::int32_t index, void* memory) = 0;
  virtual void* create_stream(std::int32_t index) = 0;
  virtual void destroy_stream(opmux_stream stream) = 0;
  virtual void wait(opmux_stream stream, void* earlier) = 0;
  virtual void synchronize(opmux_stream stream) = 0;
  virtual void upload(opmux_stream stream, void* to, const void* from, std::int64_t bytes) = 0;
  virtual void download(opmux_stream stream, void* to, const void* from, std::int64_t bytes) = 0;
  /// False leaves the copy to the host.
  virtual bool copy(opmux_stream /*stream*/, TensorView /*to*/, TensorView /*from*/) {
    return false;
  }
};

/// The stream that a device's kernel queues its work on.
inline opmux_stream stream_of(const Call& call) {
  return {call.raw().device.index, 0, call.raw().stream};
}

namespace detail {

/// An extension's table of C functions, and the driver that they call.
template <class Api, class Driver>
struct DriverTable {
  Api api;
  const opmux_host& host;
  std::shared_ptr<Driver> driver;

  template <class Body>
  static opmux_status run(void* data, opmux_context* context, const Body& body) noexcept {
    const auto& table = *static_cast<const DriverTable*>(data);
    try {
      body(*table.driver);
      return OPMUX_OK;
    } catch (...) {
      return report_exception(table.host, context);
    }
  }

  template <auto Method, class... Args>
  static opmux_status forward(void* data, opmux_context* context, Args... args) noexcept {
    return run(data, context, [&](Driver& own) { (own.*Method)(args...); });
  }

  template <auto Method, class Result>
  static opmux_status ask(void* data, opmux_context* context, opmux_stream stream,
                          Result* result) noexcept {
    return run(data, context, [&](Driver& own) { *result = (own.*Method)(stream); });
  }
};

}  // namespace detail

/// Provides `count` devices of DLPack's `type`. The kernels that are added from now on run there.
inline void provide_device(Registry& registry, std::int32_t type, std::int32_t count,
                           std::shared_ptr<DeviceDriver> driver) {
  using Table = detail::DriverTable<opmux_device_api, DeviceDriver>;
  const auto table = std::make_shared<Table>(Table{{}, registry.host(), std::move(driver)});
  table->api = {sizeof(opmux_device_api),
                type,
                count,
                0,
                table.get(),
                [](void* data, opmux_context* context, std::int32_t index, std::int64_t bytes,
                   void** memory) {
                  return Table::run(data, context, [&](DeviceDriver& own) {
                    *memory = own.allocate(index, bytes);
                  });
                },
                Table::forward<&DeviceDriver::release>,
                [](void* data, opmux_context* context, std::int32_t index, void** handle) {
                  return Table::run(data, context,
                                    [&](DeviceDriver& own) { *handle = own.create_stream(index); });
                },
                Table::forward<&DeviceDriver::destroy_stream>,
                Table::forward<&DeviceDriver::wait>,
                Table::forward<&DeviceDriver::synchronize>,
                Table::forward<&DeviceDriver::upload>,
                Table::forward<&DeviceDriver::download>,
                [](void* data, opmux_context* context, opmux_stream stream, const opmux_tensor* to,
                   const opmux_tensor* from) -> opmux_status {
                  bool copied = false;
                  const opmux_status status = Table::run(data, context, [&](DeviceDriver& own) {
                    copied = own.copy(stream, to, from);
                  });
                  return status == OPMUX_OK && !copied ? OPMUX_UNSUPPORTED : status;
                }};
  registry.provide(OPMUX_EXTENSION_DEVICE, std::shared_ptr<const void>(table, &table->api));
  registry.use_device(type);
}

}  // namespace opmux::sdk

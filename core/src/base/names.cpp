#include "base/names.hpp"

#include <algorithm>
#include <charconv>
#include <opmux/reports.hpp>
#include <utility>

#include "base/common.hpp"

namespace opmux {
namespace {

/// DLPack's, but for the kinds of CPU memory.
constexpr std::array<std::pair<std::string_view, std::int32_t>, 12> kDeviceTypes{
    {{"cpu", OPMUX_DEVICE_CPU},
     {"cuda", OPMUX_DEVICE_CUDA},
     {"opencl", 4},
     {"vulkan", 7},
     {"metal", 8},
     {"rocm", 10},
     {"ext", OPMUX_DEVICE_EXT},
     {"oneapi", 14},
     {"webgpu", 15},
     {"hexagon", 16},
     {"maia", 17},
     {"trn", 18}}};

/// "torch.Float32 " is "float32".
std::string plain_name(std::string_view name) {
  std::string plain = lower_case(trim(name));
  for (const std::string_view prefix : {"torch.", "numpy.", "np."}) {
    if (plain.starts_with(prefix)) plain.erase(0, prefix.size());
  }
  return plain;
}

template <class T>
T look_up(std::string_view what, std::string_view name,
          const std::vector<std::pair<std::string_view, T>>& spellings) {
  const std::string plain = plain_name(name);
  std::vector<std::string> usual;
  for (const auto& [words, value] : spellings) {
    const std::vector<std::string> names = split(words, ' ');
    if (std::ranges::count(names, plain) > 0) return value;
    usual.push_back(names.front());
  }
  raise(ErrorKind::Usage, "unknown ", what, " '", name, "'", suggestion_or_choices(plain, usual));
}

}  // namespace

DType parse_dtype(std::string_view name) {
  const std::string plain = plain_name(name);
  std::vector<std::string> usual;
  for (const DType dtype : kDTypes) {
    const DTypeInfo& info = dtype_info(dtype);
    if (plain == info.name || std::ranges::count(split(info.spellings, ' '), plain) > 0)
      return dtype;
    usual.emplace_back(info.name);
  }
  raise(ErrorKind::Usage, "unknown dtype '", name, "'", suggestion_or_choices(plain, usual));
}

MemoryFormat parse_memory_format(std::string_view name) {
  return look_up<MemoryFormat>("memory format", name,
                               {{"contiguous_format contiguous", MemoryFormat::Contiguous},
                                {"preserve_format preserve", MemoryFormat::Preserve},
                                {"channels_last", MemoryFormat::ChannelsLast},
                                {"channels_last_3d", MemoryFormat::ChannelsLast3d}});
}

Layout parse_layout(std::string_view name) {
  return look_up<Layout>("layout", name, {{"strided", Layout::Strided}});
}

Device parse_device(std::string_view name) {
  const size_t colon = name.find(':');
  Device device{look_up<std::int32_t>("device", name.substr(0, colon),
                                      {kDeviceTypes.begin(), kDeviceTypes.end()}),
                0};
  if (colon == std::string_view::npos) return device;
  const std::string_view index = trim(name.substr(colon + 1));
  const auto [end, error] = std::from_chars(index.begin(), index.end(), device.index);
  if (error != std::errc() || end != index.end() || device.index < 0) {
    raise(ErrorKind::Usage, "the device '", name, "' needs a number after its colon");
  }
  return device;
}

std::string name_of(Device device) {
  if (device.type == OPMUX_DEVICE_CPU) return "cpu";
  for (const auto& [name, type] : kDeviceTypes) {
    if (type == device.type) return text(name, ":", device.index);
  }
  return text("of DLPack type ", device.type);
}

std::string_view name_of(PluginStatus status) {
  constexpr std::array kNames{"loaded", "disabled", "unavailable", "rejected"};
  return kNames.at(static_cast<size_t>(status));
}

std::string_view name_of(OpKind kind) {
  constexpr std::array kNames{"kernel", "view", "composite"};
  return kNames.at(static_cast<size_t>(kind));
}

}  // namespace opmux

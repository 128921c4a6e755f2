#include "names.hpp"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <opmux/reports.hpp>
#include <utility>

#include "common.hpp"

namespace opmux {
namespace {

/// Insertions, deletions, replacements and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  std::vector<size_t> last = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    const std::vector<size_t> before_last = std::exchange(last, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = last[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({replace, last[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], before_last[j - 2] + 1);
      }
    }
  }
  return row.back();
}

std::string_view without_namespace(std::string_view name) {
  const size_t end = name.rfind("::");
  return end == std::string_view::npos ? name : name.substr(end + 2);
}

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

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const size_t end = std::min(text.size(), text.find(separator));
    const std::string_view piece = trim(text.substr(0, end));
    if (!piece.empty()) pieces.emplace_back(piece);
    text.remove_prefix(std::min(text.size(), end + 1));
  }
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string result;
  for (const std::string& piece : pieces) {
    if (&piece != pieces.data()) result += separator;
    result += piece;
  }
  return result;
}

std::string suggestion(std::string_view name, const std::vector<std::string>& known) {
  constexpr size_t kLongestName = 200;
  constexpr size_t kMostSuggestions = 3;
  if (name.size() > kLongestName) return {};
  const std::string typed = lower_case(without_namespace(name));
  const std::string typed_stem = typed.substr(0, typed.find('.'));
  std::vector<std::pair<std::pair<size_t, size_t>, std::string>> near;
  for (const std::string& candidate : known) {
    const std::string whole = lower_case(without_namespace(candidate));
    const size_t distance = edit_distance(typed_stem, whole.substr(0, whole.find('.')));
    if (distance > std::max<size_t>(1, typed_stem.size() / 3)) continue;
    near.push_back({{distance, edit_distance(typed, whole)}, "'" + candidate + "'"});
  }
  std::ranges::sort(near);
  std::vector<std::string> best;
  for (const auto& [distances, quoted] : near) {
    if (best.size() < kMostSuggestions) best.push_back(quoted);
  }
  return best.empty() ? "" : "; did you mean " + join(best, " or ") + "?";
}

std::string suggestion_or_choices(std::string_view name, const std::vector<std::string>& known) {
  std::string near = suggestion(name, known);
  if (!near.empty()) return near;
  return known.empty() ? "; there are none" : "; the choices are " + join(known);
}

DType parse_dtype(std::string_view name) {
  return look_up<DType>("dtype", name,
                        {{"bool boolean", DType::Bool},
                         {"uint8 u8 byte", DType::UInt8},
                         {"int8 char", DType::Int8},  // not "i8", which is int64 to NumPy
                         {"int16 i16 short", DType::Int16},
                         {"int32 i32 int", DType::Int32},
                         {"int64 i64 long", DType::Int64},
                         {"float16 fp16 f16 half", DType::Float16},
                         {"bfloat16 bf16", DType::BFloat16},
                         {"float32 fp32 f32 float single", DType::Float32},
                         {"float64 fp64 f64 double", DType::Float64},
                         {"complex64 cfloat", DType::Complex64},
                         {"complex128 cdouble", DType::Complex128}});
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
                                      {{"cpu", OPMUX_DEVICE_CPU}, {"cuda", OPMUX_DEVICE_CUDA}}),
                0};
  if (colon == std::string_view::npos) return device;
  const std::string_view index = trim(name.substr(colon + 1));
  const auto [end, error] = std::from_chars(index.begin(), index.end(), device.index);
  if (error != std::errc() || end != index.end() || device.index < 0) {
    raise(ErrorKind::Usage, "the device '", name, "' needs a number after its colon");
  }
  return device;
}

void require_available(Device device) {
  if (device.type == OPMUX_DEVICE_CPU) return;
  raise(ErrorKind::Usage, "no plugin provides the device ",
        device.type == OPMUX_DEVICE_CUDA ? "cuda" : text("of DLPack type ", device.type));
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

#include "output.hpp"

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

namespace opmux::cli {

std::string printable(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    // U+0080 to U+009F are control characters too.
    const bool wide_control = byte == 0xC2 && i + 1 < text.size() &&
                              (static_cast<unsigned char>(text[i + 1]) & 0xE0U) == 0x80;
    if (wide_control) ++i;
    plain += byte < 0x20 || byte == 0x7F || wide_control ? ' ' : text[i];
  }
  return plain;
}

void print_line(std::string_view line) { std::cout << printable(line) << '\n'; }

void print_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += row[i] + std::string(widths[i] - row[i].size() + 2, ' ');
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

void print_json(const Json& report) {
  constexpr int kFormatVersion = 1;
  Json versioned{{"version", kFormatVersion}};
  versioned.update(report);
  std::cout << versioned.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

void print_json_error(std::string_view message) { print_json({{"error", message}}); }

}  // namespace opmux::cli

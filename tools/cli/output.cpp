#include "output.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <iostream>
#include <nlohmann/json.hpp>

#include "files.hpp"

namespace opmux::cli {

void print_line(std::string_view line) {
  (standard_output_is_a_file() ? std::cerr : std::cout) << printable(line) << '\n';
}

void print_paragraph(std::string_view paragraph) {
  constexpr std::size_t kWidth = 100;
  std::string line = " ";
  for (const std::string& word : split(paragraph, ' ')) {
    if (line.size() + word.size() >= kWidth) print_line(std::exchange(line, "   "));
    line += " " + word;
  }
  print_line(line);
}

void print_warning(std::string_view line) { std::cerr << "opmux: " << printable(line) << '\n'; }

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
  // As ASCII, since the library would leave DEL and the 8-bit control characters as they are.
  std::cout << versioned.dump(2, ' ', true, Json::error_handler_t::replace) << '\n';
}

void print_json_text(const std::string& report) { print_json(Json::parse(report)); }

void show_progress(std::size_t done, std::size_t all) {
  constexpr std::size_t kWidth = 40;
  if (isatty(STDERR_FILENO) == 0) return;
  const std::size_t filled = kWidth * done / all;
  std::cerr << "\r\033[K" + (done == all
                                 ? ""
                                 : text("[", std::string(filled, '#'),
                                        std::string(kWidth - filled, '.'), "] ", done, "/", all))
            << std::flush;
}

void show_status(std::string_view line) {
  // A line that wrapped could not be overwritten.
  constexpr std::size_t kWidth = 79;
  if (isatty(STDERR_FILENO) == 0) return;
  std::cerr << "\r\033[K" + printable(line.substr(0, std::min(kWidth, line.find('\n'))))
            << std::flush;
}

std::string rounded(double number, int decimals) {
  constexpr double kLongest = 1e9;
  std::array<char, 48> digits{};
  const auto format = number < kLongest ? std::chars_format::fixed : std::chars_format::scientific;
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number, format, decimals).ptr};
}

std::string percent(double share, int decimals) { return rounded(100 * share, decimals) + "%"; }

void print_json_error(std::string_view message) { print_json({{"error", message}}); }

}  // namespace opmux::cli

// Tables, JSON and progress.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <opmux/sdk/text.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "support/words.hpp"

namespace opmux::cli {

using Json = nlohmann::ordered_json;
using sdk::text;

void print_line(std::string_view line);
/// Indented, and wrapped at spaces.
void print_paragraph(std::string_view paragraph);
void print_warning(std::string_view line);

/// The first row is the header. Columns are as wide as their widest cell.
void print_table(const std::vector<std::vector<std::string>>& rows);

/// Adds the report format's version.
void print_json(const Json& report);
void print_json_text(const std::string& report);
void print_json_error(std::string_view message);

/// A bar on standard error, if that is a terminal.
void show_progress(std::size_t done, std::size_t all);

/// One line on standard error, if that is a terminal, over the last one. An empty one clears it.
void show_status(std::string_view line);

std::string rounded(double number, int decimals);
/// Such as "25%" for a share of 0.25.
std::string percent(double share, int decimals = 0);

}  // namespace opmux::cli

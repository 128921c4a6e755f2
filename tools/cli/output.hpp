// Tables and JSON on standard output.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <opmux/sdk/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace opmux::cli {

using Json = nlohmann::ordered_json;
using sdk::text;

/// Text from a plugin or a file, without the control characters that would command a terminal.
std::string printable(std::string_view text);

void print_line(std::string_view line);

/// The first row is the header. Columns are as wide as their widest cell.
void print_table(const std::vector<std::vector<std::string>>& rows);

/// Adds the report format's version.
void print_json(const Json& report);
void print_json_error(std::string_view message);

}  // namespace opmux::cli

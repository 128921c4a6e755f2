// Reads names as people type them, and suggests the right one.
#pragma once

#include <opmux/value.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace opmux {

std::string lower_case(std::string_view text);
std::string_view trim(std::string_view text);
/// The non-empty pieces between separators, trimmed.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& pieces, std::string_view separator = ", ");

/// "; did you mean 'a' or 'b'?", or nothing if no known name is near.
std::string suggestion(std::string_view name, const std::vector<std::string>& known);
/// The same, but lists all the known names where none is near.
std::string suggestion_or_choices(std::string_view name, const std::vector<std::string>& known);

MemoryFormat parse_memory_format(std::string_view name);
Layout parse_layout(std::string_view name);
Device parse_device(std::string_view name);
/// Throws for a device that no plugin provides.
void require_available(Device device);

}  // namespace opmux

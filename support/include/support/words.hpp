// Takes text apart, makes it safe to show, and suggests the name that was meant.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace opmux {

std::string lower_case(std::string_view text);
std::string_view trim(std::string_view text);
/// The non-empty pieces between separators, trimmed.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& pieces, std::string_view separator = ", ");

/// Text from a plugin or a file as valid UTF-8, without the control characters that would command a
/// terminal or break XML.
std::string printable(std::string_view text);
/// One printable word that a POSIX shell reads as `text`.
std::string shell_word(std::string_view text);

/// "; did you mean 'a' or 'b'?", or nothing if no known name is near.
std::string suggestion(std::string_view name, const std::vector<std::string>& known);
/// The same, but lists all the known names where none is near.
std::string suggestion_or_choices(std::string_view name, const std::vector<std::string>& known);

}  // namespace opmux

// Reads a small text file as editors save it.
#pragma once

#include <string>
#include <string_view>

namespace opmux {

/// Gives UTF-8 with "\n" line ends and no byte order mark, from UTF-8 or UTF-16 with any line ends.
/// Throws a File error if the file cannot be read or has more than 1 MiB. `what` names the kind of
/// file, such as "the config".
std::string read_text_file(const std::string& file, std::string_view what);

}  // namespace opmux

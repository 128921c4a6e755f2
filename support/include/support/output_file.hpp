// Writes a file so that nothing is lost. The functions throw the bare reason.
#pragma once

#include <string>

namespace opmux {

/// Whether the path is a pipe, a device or a descriptor, and so can only be added to.
bool is_stream(const std::string& file);

/// Throws what `write_file` would, as far as that can be known without changing the file.
void check_writable(const std::string& file);

/// Replaces a file whole, or leaves it as it was. A stream is added to, and so is the file that
/// standard output or standard error has been redirected to.
void write_file(const std::string& file, const std::string& bytes);

}  // namespace opmux

// What can be known of a shared library without running it.
#pragma once

#include <string>

namespace opmux {

struct LibraryFacts {
  bool exports_symbol = false;
  /// It has variables of its own that the loader shares among all libraries that define them, as
  /// g++ makes the statics of inline functions unless they are hidden.
  bool has_unique_variables = false;
};

/// Reads only what the loader reads, so a library may be stripped of all else. Throws the reason if
/// the file is no whole library for this machine; dlopen would die of SIGBUS on a truncated one.
LibraryFacts inspect_library(const std::string& path, const char* symbol);

}  // namespace opmux

// Loads shared libraries so that each runs the code that its file holds now.
#pragma once

#include <filesystem>

#include "plugins/elf_file.hpp"

namespace opmux {

/// Returns dlopen's handle, which is never closed: unmapping a library that has used OpenMP crashes
/// its idle threads. A file that has replaced an earlier one at its path is loaded beside that one.
/// Throws a File error if old code or data would run all the same, and the bare reason if the
/// loader refuses the file. With `detaches`, the library goes on working whatever happens to its
/// file.
void* load_library(const std::filesystem::path& file, const LibraryFacts& facts, bool detaches);

}  // namespace opmux

// Makes a loaded library independent of its file.
#pragma once

namespace opmux {

/// Moves the library's pages into anonymous memory, at the same addresses. Otherwise `cp` onto its
/// file would change its code as it runs, and discard its relocations. Call it straight after the
/// library's first dlopen, since a write to its data by another thread meanwhile would be lost.
/// A segment stays as it was if the system allows no executable anonymous memory.
void detach_from_file(void* handle);

}  // namespace opmux

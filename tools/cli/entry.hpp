// The one function that the command's library exports.
#pragma once

#include <opmux/abi.h>

/// Runs the command, once in a process, and returns its exit status. `restart` has the words that
/// start this program again, and then a null. It may be null if the program's own file is enough.
extern "C" OPMUX_EXPORT int opmux_command(int argc, char** argv, const char* const* restart);

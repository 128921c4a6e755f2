// Where a failing case is saved, and the command that replays it.
#pragma once

#include <string>

#include "conformance/cases/saved_case.hpp"
#include "conformance/runtimes/kernel_log.hpp"

namespace opmux::conformance {

/// Saves it as PLUGIN-OP-DTYPE, then `suffix`, then ".npz". Returns the file's absolute path, or
/// throws the reason.
std::string save_case(const SavedCase& saved, const std::string& folder, const std::string& suffix);
/// The same, but the name has this op and dtype in place of the case's.
std::string save_case(const SavedCase& saved, const OpInDType& name, const std::string& folder,
                      const std::string& suffix);
/// The same for a case that is encoded already.
std::string write_case(const std::string& bytes, const std::string& plugin, const OpInDType& name,
                       const std::string& folder, const std::string& suffix);

/// With the plugin files and the config of the run that found it. A config that came through a pipe
/// is saved beside the case.
std::string replay_command(const std::string& file, const ToolOptions& options);

}  // namespace opmux::conformance

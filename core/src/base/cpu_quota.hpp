// The share of the machine that a container may use, which Linux keeps in its control groups.
#pragma once

#include <optional>
#include <string>

namespace opmux {

/// The tightest CPU quota of this process's control groups and their ancestors, in cores, rounded
/// up. Empty if there is none, or it cannot be read. `/proc` and the groups are looked for under
/// `root`.
std::optional<int> cpu_quota(const std::string& root = "") noexcept;

}  // namespace opmux

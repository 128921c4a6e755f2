#include "base/cpu_quota.hpp"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <exception>
#include <fstream>
#include <sstream>

namespace opmux {
namespace {

/// In version 1 each controller may have a hierarchy of its own. Version 2 has one for all.
enum class Version : std::uint8_t { V1, V2 };

constexpr std::int64_t kUnlimited = INT_MAX;

bool lists_cpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

/// The process's group, from lines such as "4:cpu,cpuacct:/docker/abc" and "0::/user.slice".
std::optional<std::string> own_group(const std::string& root, Version version) {
  std::ifstream file(root + "/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(file, number, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, group)) {
    if (version == Version::V2 ? number == "0" : lists_cpu(controllers)) return group;
  }
  return std::nullopt;
}

/// In mountinfo, a space or a backslash in a path is a backslash and three octal digits.
std::string unescaped(std::string path) {
  for (auto at = path.find('\\'); at != std::string::npos; at = path.find('\\', at + 1))
    path.replace(at, 4, 1, static_cast<char>(std::stoi(path.substr(at + 1, 3), nullptr, 8)));
  return path;
}

/// The quota of one group. A group without one has "max" or -1 in its place.
std::int64_t cores_of(const std::string& folder, Version version) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (version == Version::V2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ((quota - 1) / period) + 1 : kUnlimited;
}

/// The quota that one line of mountinfo leads to. Such a line is "37 36 0:33 /docker/abc
/// /sys/fs/cgroup/cpu rw shared:9 - cgroup cgroup rw,cpu", where a container sees only its own part
/// of the hierarchy, "/docker/abc".
std::int64_t cores_in_mount(const std::string& root, const std::string& line) {
  const auto dash = line.find(" - cgroup");
  if (dash == std::string::npos) return kUnlimited;
  std::string skipped;
  std::string top;
  std::string mount_point;
  std::string type;
  std::string options;
  std::istringstream(line) >> skipped >> skipped >> skipped >> top >> mount_point;
  std::istringstream(line.substr(dash)) >> skipped >> type >> skipped >> options;
  const Version version = type == "cgroup2" ? Version::V2 : Version::V1;
  if (version == Version::V1 && !lists_cpu(options)) return kUnlimited;

  const std::optional<std::string> group = own_group(root, version);
  top = top == "/" ? "" : unescaped(top);
  // A group outside the process's namespace starts with "/..".
  if (!group || !(*group + "/").starts_with(top + "/") || group->starts_with(top + "/.."))
    return kUnlimited;
  const std::string folder = root + unescaped(mount_point);
  std::int64_t cores = cores_of(folder, version);
  for (std::string below = group->substr(top.size()); below.size() > 1;
       below.resize(below.rfind('/'))) {
    cores = std::min(cores, cores_of(folder + below, version));
  }
  return cores;
}

}  // namespace

std::optional<int> cpu_quota(const std::string& root) noexcept try {
  std::int64_t cores = kUnlimited;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);)
    cores = std::min(cores, cores_in_mount(root, line));
  if (cores == kUnlimited) return std::nullopt;
  return static_cast<int>(cores);
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace opmux

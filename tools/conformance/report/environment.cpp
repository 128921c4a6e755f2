#include "conformance/report/environment.hpp"

#include <sched.h>
#include <sys/utsname.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <opmux/runtime.hpp>
#include <opmux/sdk/text.hpp>

#include "support/words.hpp"

namespace opmux::conformance {
namespace {

using sdk::text;

std::string cpu_name() {
  std::ifstream lines("/proc/cpuinfo");
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("model name")) return std::string(trim(line.substr(line.find(':') + 1)));
  }
  return "an unnamed CPU";
}

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

std::string system_name() {
  utsname system{};
  uname(&system);
  return join({system.sysname, system.release, system.machine}, " ");
}

}  // namespace

std::string Environment::machine() const {
  return text(cpu, ", ", cores, cores == 1 ? " core, " : " cores, ", system);
}

nlohmann::ordered_json Environment::json() const {
  return {{"versions", {{"opmux", opmux}, {"abi", abi}}},
          {"machine", {{"cpu", cpu}, {"cores", cores}, {"system", system}}}};
}

Environment this_environment() {
  return {std::string(version()), text(OPMUX_ABI_MAJOR, ".", OPMUX_ABI_MINOR), cpu_name(),
          usable_cores(), system_name()};
}

}  // namespace opmux::conformance

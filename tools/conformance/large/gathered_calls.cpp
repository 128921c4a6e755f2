#include "conformance/large/gathered_calls.hpp"

#include <sstream>

#include "gathered_calls_text.hpp"

namespace opmux::conformance {

const std::map<std::string, std::vector<GatheredCall>>& gathered_calls() {
  static const auto kCalls = [] {
    std::map<std::string, std::vector<GatheredCall>> by_op;
    std::istringstream lines(kGatheredCalls);
    std::string op;
    for (std::string line; std::getline(lines, line);) {
      if (line.empty() || line.starts_with('#')) continue;
      if (const size_t space = line.find(' '); space == std::string::npos) {
        op = line;
      } else {
        by_op[op].push_back({{line.substr(space + 1), Filling::Random, kFloats}, std::stoll(line)});
      }
    }
    return by_op;
  }();
  return kCalls;
}

}  // namespace opmux::conformance

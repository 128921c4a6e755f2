// The versions and the machine that a report or a timing is evidence for.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace opmux::conformance {

struct Environment {
  std::string opmux;
  std::string abi;
  std::string cpu;
  int cores = 1;       ///< those that this process may use
  std::string system;  ///< such as "Linux 6.1.0 x86_64"

  /// In words, on one line.
  std::string machine() const;
  /// An object with the keys "versions" and "machine".
  nlohmann::ordered_json json() const;
};

Environment this_environment();

}  // namespace opmux::conformance

// Tells a test what the host has asked of the test device.
#pragma once

#include <fstream>
#include <opmux/sdk/text.hpp>
#include <string>

namespace opmux::late {

struct Journal {
  std::string file;  ///< empty for none

  /// Appends one line.
  template <class... Pieces>
  void note(const Pieces&... pieces) const {
    if (!file.empty()) std::ofstream(file, std::ios::app) << sdk::text(pieces..., "\n");
  }
};

}  // namespace opmux::late

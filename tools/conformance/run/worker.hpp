// The process that loads the plugins and runs their cases.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace opmux::conformance {

/// Gives the reply to a request. Both are a `Message`.
using Service = std::function<std::vector<std::string>(const std::vector<std::string>&)>;

/// Whether the suite started this program as a worker. Its `main` then returns `serve`'s result.
bool is_worker(int argc, char** argv);
/// `other` gets the requests that are not the suite's own, and the last one, "unload".
int serve(const Service& other);

}  // namespace opmux::conformance

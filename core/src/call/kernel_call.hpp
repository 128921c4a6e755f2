// Offers a checked call to the candidates in turn, and runs the first that takes it.
#pragma once

#include <string>

#include "call/dispatch.hpp"
#include "plugins/router.hpp"
#include "rules/check.hpp"

namespace opmux {

/// Returns false if every candidate declined: nothing has changed then, and `declines` says who
/// and why.
bool run_kernel(const Context& context, Check& check, const Route& route,
                const Destination& destination, Results& results, std::string& declines);

}  // namespace opmux

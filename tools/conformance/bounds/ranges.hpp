// A bound that gives each element its lowest and its highest value, in place of a tolerance.
#pragma once

#include <string>
#include <vector>

#include "conformance/cases/case.hpp"

namespace opmux::conformance {

/// What one element may be. If `low` is NaN it must be NaN, and the whole line allows NaN too.
struct Range {
  double low;
  double high;
};

/// For each element of an output, in row-major order.
using Ranges = std::vector<Range>;

/// Names the first element that is out of its range. Empty if there is none.
std::string fault_in(const Tensor& result, const Ranges& ranges);

}  // namespace opmux::conformance

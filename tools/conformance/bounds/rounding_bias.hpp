// The test of the mean signed error, which tells results that were cut from those that were
// rounded.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "conformance/cases/case.hpp"

namespace opmux::conformance {

/// What is wrong with the rounding of 16-bit `results`, or nothing. `slack(i)` is how far a right
/// kernel's value may be from `truths[i]` before it is rounded to `dtype`.
std::string judge_rounding(std::span<const double> results, std::span<const double> truths,
                           DType dtype, const std::function<double(size_t)>& slack);

}  // namespace opmux::conformance

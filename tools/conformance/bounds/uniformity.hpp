// The statistical tests that random ops are judged by. Each compares a count with what independent
// draws would give, and fails a right kernel less than once in 10^15 tries. A result has fewer than
// 1000 such counts. Each function returns what is wrong, or nothing.
#pragma once

#include <span>
#include <string>

#include "conformance/cases/case.hpp"

namespace opmux::conformance {

using Draws = std::span<const double>;

/// That the draws are independent and uniform in [0, 1], but that each may be moved by `rounding`.
std::string judge_uniform(Draws draws, double rounding);

/// That both tails are the standard normal's. Each draw may be moved by `epsilon` of itself.
std::string judge_normal_tails(Draws draws, double epsilon);

/// That no long run of draws comes twice. No value has a probability above `commonest`.
std::string judge_period(Draws draws, double commonest);

/// That draws are equal no more often than if each value had the probability `commonest`.
std::string judge_resolution(Draws draws, double commonest);

/// That the draws, which are 0 or 1, are independent and 1 with the probability `p`.
std::string judge_coins(Draws draws, double p, const char* outcome);

/// That each `length` numbers are a permutation, and that all permutations are equally likely.
std::string judge_permutations(Draws numbers, size_t length);

}  // namespace opmux::conformance

// The generic checks. Each runs a case in its own way, and knows no op by name.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "conformance/checks/test.hpp"

namespace opmux::conformance {

/// A case gets the checks of some of these groups.
enum Group : unsigned {
  kPlain = 1,
  kBounds = 2,   ///< the second run that shows every unwritten element and stray access
  kLayouts = 4,  ///< strides, outs and aliasing
  kState = 8,    ///< what one call leaves for the next
  kThreads = 16,
  kBatch = 32,  ///< for a case too large to be worth the reference's time
  kMustFail = 64,
  kLarge = 128,      ///< for a case on which a kernel uses threads
  kOneTensor = 256,  ///< for a case whose first two tensors are equal
  kRareDraws = 512,  ///< for a random case that is worth repeating for 2^27 draws
  /// Layouts and alignments that differ between the tensors of a call.
  kMoreLayouts = 1024,
  kUnaligned = 2048,  ///< the one check of alignment that a tile can judge
  kFarApart = 4096,
};

struct Check {
  std::string_view name;  ///< saved cases hold it, so it never changes
  Group group;
  std::function<bool(Test&)> applies;
  /// Returns what is wrong, or nothing.
  std::function<std::string(Test&)> run;
  Edge guarded = Edge::End;

  bool can_race() const { return group == kThreads || group == kBatch || group == kLarge; }
};

/// The first check runs the case unchanged.
const std::vector<Check>& all_checks();
/// Throws if there is none of that name.
const Check& check_named(std::string_view name);

void add_layout_checks(std::vector<Check>& checks);
void add_repetition_checks(std::vector<Check>& checks);
void add_value_checks(std::vector<Check>& checks);

/// Whether the case draws so many random numbers that it is only run as it is.
bool is_long_draw(const Test& test);

enum class Outcome : std::uint8_t {
  Passed,
  Failed,
  Declined,
  SelfCompared,
  AnsweredByCore,
  NotRun,
  Inapplicable,
  Invalid,  ///< the reference rejects the case, or accepts one that should fail
};

struct Verdict {
  Outcome outcome;
  std::string message{};
};

Verdict run_check(const Check& check, Test& test);

}  // namespace opmux::conformance

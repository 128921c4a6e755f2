// The ranges of each op's arguments, from which cases are generated beside its samples.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "conformance/cases/value_patterns.hpp"

namespace opmux::conformance {

class Choices;

/// Picks the arguments of one call, and sets them.
using RangeWriter = std::function<void(Choices&)>;

struct OpRanges {
  /// An elementwise op needs none.
  RangeWriter writer{};
  RowUse row_use = RowUse::Sums;
  /// The values of arguments that depend on no other.
  std::vector<std::pair<std::string, Values>> listed{};
  /// The same, for dtypes that are not integers.
  std::vector<std::pair<std::string, Values>> listed_for_floats{};
  bool has_long_rows = false;
  /// False if a right kernel may overflow or underflow on inputs whose squares do not.
  bool takes_far_values = true;

  OpRanges& with(const std::string& argument, Values values);
  /// Integers get a `Choices::number` instead.
  OpRanges& with_floats(const std::string& argument, Values values);
  OpRanges& usual_magnitudes_only();
  OpRanges& rows(RowUse use);
  /// The writer is also asked for every pattern on rows that cross blocks: see
  /// `Choices::long_rows`.
  OpRanges& long_rows(RowUse use);
};

class RangeTable {
 public:
  static const RangeTable& builtin();

  /// Gives these ops the same ranges. A name without a namespace is ATen's.
  OpRanges& add(const std::vector<std::string>& ops, RangeWriter writer = {});
  /// Null if the op states none.
  const OpRanges* find(const std::string& op) const;

 private:
  std::deque<OpRanges> entries_;
  std::map<std::string, size_t> numbers_;
};

/// Calls each family's `state_FAMILY`. The build writes it, from the files in op_ranges/.
void state_all(RangeTable& table);

}  // namespace opmux::conformance

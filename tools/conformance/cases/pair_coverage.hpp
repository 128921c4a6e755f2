// Chooses values so that few cases bring together every two values of different ranges.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {

/// A covering array that is built greedily, one choice at a time. So what a case asks for next may
/// depend on what it has already got.
class PairCoverage {
 public:
  /// The index of the value that makes the most new pairs with this case's earlier choices. Each
  /// use of one name in a case is a range of its own. After cases have been dropped, it prefers the
  /// first half of the values, which should be the plain and small ones.
  size_t choose(std::string_view name, size_t count, Samples& random);

  /// Ends a case. Returns whether it covered anything new.
  bool keep();
  /// Ends a case that is not used. Its pairs stay open, but are sought less eagerly.
  void drop();

 private:
  struct Pair {
    int kept = 0;
    int dropped = 0;
  };

  /// A value paired with itself stands for that value alone.
  static std::uint64_t key_of(std::uint32_t a, std::uint32_t b);
  Pair find(std::uint32_t a, std::uint32_t b) const;
  std::uint32_t range_named(std::string_view name);

  std::map<std::string, std::uint32_t, std::less<>> names_;
  std::unordered_map<std::uint64_t, Pair> pairs_;
  /// This case's values. Each is its range's number, with the value's index in the low byte.
  std::vector<std::uint32_t> chosen_;
  int dropped_in_a_row_ = 0;
};

}  // namespace opmux::conformance

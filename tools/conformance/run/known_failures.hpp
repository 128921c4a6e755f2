// A vendor's list of the failures that it knows of.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "conformance/report/report.hpp"

namespace opmux::conformance {

/// The names of the ops that a glob matches. Throws if there are none.
using OpMatcher = std::function<std::vector<std::string>(const std::string& glob)>;

class KnownFailures {
 public:
  KnownFailures() = default;
  /// Throws a File error.
  KnownFailures(const std::string& file, const OpMatcher& match);

  /// Marks the failures that are known, and objects to each entry that no longer fails.
  void apply(Report& report) const;

 private:
  struct Entry {
    std::string plugin;  ///< empty for any
    std::set<std::string> ops;
    DTypeSet dtypes = kEveryDType;
    std::string reason;
    std::string where;

    bool is_about(const std::string& name) const;
    bool covers(const std::string& owner, const OpInDType& tested) const;
  };

  std::optional<std::string> reason_for(const Cell& cell) const;

  std::vector<Entry> entries_;
};

}  // namespace opmux::conformance

// Charges each failed check to the kernel that ran in it, so that one fault is one failure.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "conformance/report/report.hpp"
#include "conformance/run/worker_client.hpp"

namespace opmux::conformance {

/// Failed checks, and where they were found.
struct Sighting {
  std::string plugin;
  size_t task;
  size_t cell;  ///< that of the task, in the report
  FailedChecks checks;
};

/// One failure to shrink and report.
struct Charge {
  size_t cell;
  OpInDType place;  ///< the cell's
  Sighting example;
  bool is_of_kernel;  ///< false if the cell is only where it was found

  /// `finding` has the example's case, which may have been shrunk.
  Failure failure_shown_by(const Finding& finding) const;
};

class Blame {
 public:
  using PluginKernel = std::pair<std::string, OpInDType>;

  void add(Sighting sighting);
  /// Takes from checks that are not reported only which kernels fail alone.
  void learn_from(const std::string& plugin, const FailedChecks& checks);

  /// The kernels that ran in a failed check together with others, none of which is known to fail.
  std::set<PluginKernel> suspects() const;

  /// Moves the counts of failed checks to their kernels' cells, which it adds if need be. Returns
  /// one charge for each cell and kind of failure.
  std::vector<Charge> charge(Report& report) const;

 private:
  /// The first of its kernels that fails alone, or null.
  const OpInDType* culprit_of(const Sighting& sighting) const;

  std::vector<Sighting> sightings_;
  std::set<PluginKernel> failing_alone_;
};

}  // namespace opmux::conformance

#include "conformance/run/blame.hpp"

#include <algorithm>
#include <map>

namespace opmux::conformance {
namespace {

size_t cell_of(Report& report, const std::string& plugin, const OpInDType& kernel) {
  const auto found = std::ranges::find_if(report.cells, [&](const Cell& cell) {
    return cell.dtype == kernel.dtype && cell.op == kernel.op && cell.plugin == plugin;
  });
  const auto index = static_cast<size_t>(found - report.cells.begin());
  if (index == report.cells.size()) report.cells.push_back({plugin, kernel.op, kernel.dtype});
  return index;
}

void move_counts(const FailedChecks& checks, Cell& from, Cell& to) {
  const auto counter = checks.kind == FailureKind::Wrong ? &Counts::failed : &Counts::crashed;
  from.tally.counts.*counter -= checks.count;
  to.tally.counts.*counter += checks.count;
  from.charged_to.insert(to.key());
  to.found_in[from.key()] += checks.count;
}

}  // namespace

Failure Charge::failure_shown_by(const Finding& finding) const {
  const SavedCase& saved = finding.saved;
  Failure failure{finding.kind, saved.check, describe(saved.call), saved.message};
  if (saved.op != place.op) failure.via = saved.op;
  if (is_of_kernel) {
    failure.arguments = finding.arguments;
  } else {
    failure.suspects = example.checks.kernels;
  }
  return failure;
}

void Blame::add(Sighting sighting) {
  learn_from(sighting.plugin, sighting.checks);
  sightings_.push_back(std::move(sighting));
}

void Blame::learn_from(const std::string& plugin, const FailedChecks& checks) {
  if (checks.kernels.size() == 1) failing_alone_.emplace(plugin, checks.kernels.front());
}

const OpInDType* Blame::culprit_of(const Sighting& sighting) const {
  for (const OpInDType& kernel : sighting.checks.kernels) {
    if (failing_alone_.contains({sighting.plugin, kernel})) return &kernel;
  }
  return nullptr;
}

std::set<Blame::PluginKernel> Blame::suspects() const {
  std::set<PluginKernel> kernels;
  for (const Sighting& sighting : sightings_) {
    if (culprit_of(sighting) != nullptr) continue;
    for (const OpInDType& kernel : sighting.checks.kernels)
      kernels.emplace(sighting.plugin, kernel);
  }
  return kernels;
}

std::vector<Charge> Blame::charge(Report& report) const {
  // The tasks end in any order, and the report must not depend on that.
  std::vector<Sighting> ordered = sightings_;
  std::ranges::stable_sort(ordered, {}, &Sighting::task);
  std::map<std::pair<size_t, FailureKind>, Charge> charges;
  // The plainest example is one of the kernel's own cases, or else one that runs few other kernels.
  const auto distance = [&](const Charge& charge) {
    const Sighting& example = charge.example;
    return std::tuple(!charge.is_of_kernel, example.cell != charge.cell,
                      report.cells[example.cell].op != report.cells[charge.cell].op,
                      example.checks.kernels.size());
  };
  for (const Sighting& sighting : ordered) {
    const OpInDType* culprit = culprit_of(sighting);
    const size_t cell =
        culprit != nullptr ? cell_of(report, sighting.plugin, *culprit) : sighting.cell;
    const Charge charge{cell, report.cells[cell].key(), sighting, culprit != nullptr};
    if (charge.cell != sighting.cell)
      move_counts(sighting.checks, report.cells[sighting.cell], report.cells[charge.cell]);
    Charge& kept = charges.try_emplace({charge.cell, sighting.checks.kind}, charge).first->second;
    if (distance(charge) < distance(kept)) kept = charge;
  }
  std::vector<Charge> chosen;
  chosen.reserve(charges.size());
  for (const auto& [place, charge] : charges) chosen.push_back(charge);
  return chosen;
}

}  // namespace opmux::conformance

// From an archive, or from a graph in memory, to plans.
#pragma once

#include <memory>
#include <opmux/detail/programs.hpp>
#include <vector>

#include "program/plan/plan.hpp"
#include "program/read/archive.hpp"

namespace opmux::program {

/// With a weight file that is still empty.
Target target_on(const RuntimeState& runtime, Device device);

/// Plans these programs of the archive together.
std::vector<std::shared_ptr<const Plan>> load(const std::shared_ptr<const RuntimeState>& runtime,
                                              const Archive& archive,
                                              const std::vector<std::string>& names,
                                              const ProgramOptions& options);

std::shared_ptr<const Plan> load(const std::shared_ptr<const RuntimeState>& runtime,
                                 const detail::GraphWithWeights& given,
                                 const ProgramOptions& options);

}  // namespace opmux::program

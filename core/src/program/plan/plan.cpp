#include "program/plan/plan.hpp"

#include "program/plan/weights.hpp"
#include "program/read/errors.hpp"

namespace opmux::program {

Plan::Plan(std::shared_ptr<const RuntimeState> on, Target where, NamedGraph read)
    : runtime(std::move(on)),
      name(std::move(read.name)),
      target(std::move(where)),
      graph(std::move(read.graph)) {
  prepare(graph, target);
}

std::vector<std::shared_ptr<const Plan>> Plan::for_all(
    const std::shared_ptr<const RuntimeState>& on, const Target& target,
    std::vector<NamedGraph> graphs, const ProgramOptions& options) {
  std::vector<std::shared_ptr<Plan>> plans;
  for (NamedGraph& read : graphs) {
    const std::string own_name = read.name;
    naming_program(own_name, graphs.size(),
                   [&] { plans.emplace_back(new Plan(on, target, std::move(read))); });
  }
  place_weights(plans, target);
  compile_all(plans, target, options);
  return {plans.begin(), plans.end()};
}

}  // namespace opmux::program

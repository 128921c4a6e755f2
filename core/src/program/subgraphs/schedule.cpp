#include "program/subgraphs/schedule.hpp"

#include <algorithm>
#include <unordered_map>

namespace opmux::program {
namespace {

struct Unit {
  std::list<Node>::iterator node;
  size_t position = 0;  ///< of the last of the earlier nodes that it runs
  std::vector<Unit*> needs{};
  bool is_visited = false;
};

}  // namespace

void schedule(Block& block, const std::vector<ScheduledNode>& order) {
  std::unordered_map<const Node*, Unit> units;
  for (auto node = block.nodes.begin(); node != block.nodes.end(); ++node) units[&*node] = {node};
  std::unordered_map<ValueId, Unit*> producers;
  Unit* last_ordered = nullptr;
  for (size_t i = 0; i < order.size(); ++i) {
    Unit& unit = units.at(order[i].runner);
    unit.position = i;
    if (!order[i].is_ordered) continue;
    if (last_ordered != nullptr && last_ordered != &unit) unit.needs.push_back(last_ordered);
    last_ordered = &unit;
  }
  std::vector<Unit*> roots;
  for (size_t i = 0; i < order.size(); ++i) {
    Unit& unit = units.at(order[i].runner);
    if (unit.position != i) continue;
    roots.push_back(&unit);
    for (const ValueId id : unit.node->results) producers[id] = &unit;
  }
  for (Unit* unit : roots) {
    unit->node->for_each_input([&](ValueId id) {
      if (const auto found = producers.find(id); found != producers.end())
        unit->needs.push_back(found->second);
    });
    // They are taken from the back.
    std::ranges::sort(unit->needs, std::greater<>(), &Unit::position);
  }

  // A depth-first search, with a stack of its own since a chain may be of any length.
  std::list<Node> sorted;
  std::vector<Unit*> stack;
  const auto visit = [&](Unit* unit) {
    if (!std::exchange(unit->is_visited, true)) stack.push_back(unit);
  };
  for (Unit* root : roots) {
    for (visit(root); !stack.empty();) {
      Unit* unit = stack.back();
      if (unit->needs.empty()) {
        sorted.splice(sorted.end(), block.nodes, unit->node);
        stack.pop_back();
      } else {
        Unit* needed = unit->needs.back();
        unit->needs.pop_back();
        visit(needed);
      }
    }
  }
  block.nodes = std::move(sorted);
}

}  // namespace opmux::program

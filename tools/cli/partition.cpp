#include "partition.hpp"

#include <array>
#include <map>
#include <nlohmann/json.hpp>

namespace opmux::cli {
namespace {

using detail::Partition;

Json node_json(const Partition::Node& node) {
  return {{"node", node.name}, {"module", node.module}, {"op", node.op}};
}

/// Such as "3 convolution, 2 relu".
std::string count_ops(const std::vector<Partition::Node>& nodes) {
  std::map<std::string, int> counts;
  for (const Partition::Node& node : nodes) ++counts[node.op.substr(node.op.rfind(':') + 1)];
  std::vector<std::string> words;
  words.reserve(counts.size());
  for (const auto& [op, count] : counts) words.push_back(text(count, " ", op));
  return join(words);
}

}  // namespace

Json subgraphs_json(const Partition& partition) {
  Json all = Json::array();
  for (const auto& [name, plugin, nodes] : partition.subgraphs) {
    Json members = Json::array();
    for (const Partition::Node& node : nodes) members.push_back(node_json(node));
    all.push_back(
        {{"name", name}, {"plugin", plugin}, {"nodes", nodes.size()}, {"members", members}});
  }
  return all;
}

Json left_out_json(const std::vector<Partition::LeftOut>& nodes) {
  Json all = Json::array();
  for (const auto& [node, plugin, reason] : nodes) {
    all.push_back(node_json(node));
    all.back().update({{"plugin", plugin}, {"reason", reason}});
  }
  return all;
}

void print_subgraphs(const Partition& partition) {
  if (partition.subgraphs.empty()) return;
  std::vector<std::vector<std::string>> rows{{"subgraph", "plugin", "nodes", "from", "to", "ops"}};
  for (const auto& [name, plugin, nodes] : partition.subgraphs) {
    rows.push_back({name, plugin, text(nodes.size()), nodes.front().name, nodes.back().name,
                    count_ops(nodes)});
  }
  print_line("");
  print_table(rows);
}

void print_left_out(const std::vector<Partition::LeftOut>& nodes) {
  if (nodes.empty()) return;
  std::map<std::array<std::string, 3>, std::vector<std::string>> groups;
  for (const auto& [node, plugin, reason] : nodes)
    groups[{plugin, node.op, reason}].push_back(node.name);
  std::vector<std::vector<std::string>> rows{{"left out by", "op", "nodes", "first", "reason"}};
  for (const auto& [key, names] : groups) {
    const auto& [plugin, op, reason] = key;
    rows.push_back({plugin, op, text(names.size()), names.front(), reason});
  }
  print_line("");
  print_table(rows);
}

}  // namespace opmux::cli
